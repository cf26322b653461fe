//! The manual's database recipe, on a real PostgreSQL that is stopped and frozen.

#![cfg(unix)]

#[path = "../support/mod.rs"]
mod support;

mod recipe;
mod server;

use axum::{
    Router,
    body::Body,
    extract::Request,
    http::StatusCode,
    routing::{get, post},
};
use futures_util::future::join_all;
use recipe::{Database, sign_up};
use server::Postgres;
use support::*;
use tokio::time::{sleep, timeout};
use tower::ServiceExt;
use tower_backoff::{BackoffLayer, Gate, Phase, Policy, Rejected};

fn database(postgres: &Postgres, policy: Policy) -> Database {
    Database { pool: postgres.pool(), gate: Gate::named("postgres", policy) }
}

/// Calls eight at a time until the gate has backed off, and returns why.
async fn call_until_backoff(database: &Database) -> String {
    let calling = async {
        while database.gate.status().backoffs == 0 {
            let results = join_all((0..8).map(|_| database.add_user("lost"))).await;
            assert!(results.iter().all(Result::is_err));
            sleep(ms(5)).await;
        }
    };
    timeout(secs(60), calling).await.expect("no backoff");
    database.gate.status().cause.unwrap()
}

async fn call_until_recovery(database: &Database, name: &str) {
    let calling = async {
        for attempt in 0.. {
            if database.add_user(&format!("{name}{attempt}")).await.is_ok() {
                break;
            }
            sleep(ms(20)).await;
        }
    };
    timeout(secs(60), calling).await.expect("no recovery");
    assert!(matches!(database.gate.status().phase, Phase::Healthy | Phase::Pacing));
}

#[test]
fn the_manual_has_this_recipe() {
    assert!(include_str!("../../docs/recipes.md").contains(include_str!("recipe.rs")));
}

#[tokio::test]
async fn the_callers_own_mistakes_start_no_backoff() {
    let postgres = Postgres::new().await;
    database(&postgres, strict()).add_user("ann").await.unwrap();
    for policy in [Policy::default(), strict()] {
        let database = database(&postgres, policy);
        for _ in 0..50 {
            let error = database.add_user("ann").await.unwrap_err();
            let error = error.downcast_ref::<tokio_postgres::Error>().unwrap();
            assert_eq!(error.code().unwrap().code(), "23505");
        }
        for query in ["SELEC 1", "SELECT 1 / 0", "SELECT 1 WHERE false", "SELECT $1::int"] {
            let query = async { Ok(database.pool.get().await?.query_one(query, &[]).await?) };
            database.guard(query).await.unwrap_err();
        }
        let status = database.gate.status();
        assert_eq!((status.phase, status.backoffs, status.failures), (Phase::Healthy, 0, 0));
    }
}

#[tokio::test]
async fn a_stopped_and_a_frozen_server_are_told_apart_and_recovered_from() {
    let mut postgres = Postgres::new().await;
    for (name, policy) in [("default", Policy::default()), ("strict", strict())] {
        let stopped = database(&postgres, policy.clone());
        stopped.add_user(name).await.unwrap();
        postgres.stop();
        let cause = call_until_backoff(&stopped).await;
        let signs = ["No such file", "Closed", "administrator command"];
        assert!(signs.iter().any(|sign| cause.contains(sign)), "{cause}");
        postgres.start().await;
        call_until_recovery(&stopped, &format!("{name} started")).await;

        let frozen = database(&postgres, policy);
        frozen.add_user(&format!("{name} before")).await.unwrap();
        postgres.freeze();
        let cause = call_until_backoff(&frozen).await;
        assert!(cause.contains("Elapsed"), "{cause}");
        postgres.thaw();
        call_until_recovery(&frozen, &format!("{name} thawed")).await;
    }
}

#[tokio::test]
async fn a_query_that_loses_its_connection_is_a_failure() {
    let postgres = Postgres::new().await;
    let database = database(&postgres, Policy::strict(secs(600), secs(600)));
    let end_session = "SELECT pg_terminate_backend(pg_backend_pid())";
    let query = async { Ok(database.pool.get().await?.batch_execute(end_session).await?) };
    database.guard(query).await.unwrap_err();
    let error = database.add_user("ann").await.unwrap_err();
    assert_eq!(Rejected::find(&*error).unwrap().gate(), "postgres");
}

#[tokio::test]
async fn handlers_answer_while_it_is_down() {
    let mut postgres = Postgres::new().await;
    let database = database(&postgres, Policy::tolerant(secs(600), secs(600)));
    let app = Router::new()
        .route("/users/{name}", post(sign_up))
        .route("/health", get(async || "alive"))
        .layer(BackoffLayer::axum(Policy::default()))
        .with_state(database.clone());
    let send = |method, path| {
        let request = Request::builder().method(method).uri(path).body(Body::empty());
        app.clone().oneshot(request.unwrap())
    };
    assert_eq!(send("POST", "/users/ann").await.unwrap().status(), StatusCode::CREATED);
    for _ in 0..50 {
        assert_eq!(send("POST", "/users/ann").await.unwrap().status(), StatusCode::CONFLICT);
    }

    postgres.stop();
    assert_eq!(send("POST", "/users/bob").await.unwrap().status(), StatusCode::BAD_GATEWAY);
    call_until_backoff(&database).await;
    let response = timeout(secs(60), send("POST", "/users/bob")).await.unwrap().unwrap();
    assert_eq!(response.status(), StatusCode::SERVICE_UNAVAILABLE);
    assert!(response.headers().contains_key("retry-after"));
    assert_eq!(send("GET", "/health").await.unwrap().status(), StatusCode::OK);
}
