//! The axum preset, through real routers on a paused clock.

#[path = "../support/mod.rs"]
mod support;

mod memory;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Path, Request},
    http::{Method, StatusCode},
    response::Response,
    routing::{any, get},
};
use support::*;
use tokio::time::{Instant, sleep};
use tower::ServiceExt;
use tower_backoff::{
    BackoffLayer, Gate, Outcome, Phase, Policy, Rejected,
    axum::{AxumLayer, Route},
};

async fn echo(Path(status): Path<u16>) -> StatusCode {
    StatusCode::from_u16(status).unwrap()
}

/// `/orders/500` answers 500, and so on.
fn routes() -> Router {
    Router::new()
        .route("/orders/{status}", get(echo).post(echo))
        .route("/any/{status}", any(echo))
        .route("/health", get(async || "alive"))
}

fn request(line: &str) -> Request {
    let (method, path) = line.split_once(' ').unwrap();
    Request::builder().method(method).uri(path).body(Body::empty()).unwrap()
}

async fn answer(app: &Router, line: &str) -> Response {
    app.clone().oneshot(request(line)).await.unwrap()
}

async fn status(app: &Router, line: &str) -> u16 {
    answer(app, line).await.status().as_u16()
}

fn keys(layer: &AxumLayer) -> Vec<String> {
    let mut keys: Vec<_> = layer.gates().list().iter().map(|(key, _)| key.to_string()).collect();
    keys.sort();
    keys
}

#[tokio::test(start_paused = true)]
async fn a_dead_route_backs_off_alone_however_busy_the_others_are() {
    for (policy, sent) in [(Policy::default(), 11), (strict(), 1)] {
        let app = routes().layer(BackoffLayer::axum(policy));
        for call in 0..20 {
            let expected = if call < sent { 500 } else { 503 };
            assert_eq!(status(&app, &format!("GET /orders/500?{call}")).await, expected);
            for _ in 0..20 {
                assert_eq!(status(&app, "GET /health").await, 200);
            }
        }
        assert_eq!(answer(&app, "GET /orders/200").await.headers()["retry-after"], "1");
        assert_eq!(status(&app, "POST /orders/200").await, 200);
        sleep(MIN).await;
        assert_eq!(status(&app, "GET /orders/200").await, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn what_callers_make_up_gets_no_key() {
    let layer = BackoffLayer::axum(strict());
    let app = routes().layer(layer.clone());
    for n in 0..100 {
        assert_eq!(status(&app, &format!("GET /missing/{n}")).await, 404);
        assert_eq!(status(&app, &format!("M{n} /health")).await, 405);
        assert_eq!(status(&app, &format!("M{n} /any/{}", 200 + n)).await, 200 + n);
    }
    assert_eq!(keys(&layer), ["OTHER /any/{status}", "OTHER /health"]);
    assert_eq!(layer.gates().ungated(), 0);
}

#[tokio::test(start_paused = true)]
async fn services_without_a_route_never_stop_each_other_but_obey_a_pause() {
    let layer = BackoffLayer::axum(strict());
    let app = Router::new()
        .nest_service("/dead", any(async || StatusCode::BAD_GATEWAY))
        .fallback(async || "a page")
        .layer(layer.clone());
    for _ in 0..20 {
        assert_eq!(status(&app, "GET /dead/file").await, 502);
        assert_eq!(status(&app, "GET /page").await, 200);
    }
    layer.gates().parent().pause(FOREVER);
    assert_eq!(status(&app, "GET /page").await, 503);
}

#[tokio::test(start_paused = true)]
async fn nested_routers_are_told_apart_by_their_prefix() {
    let layer = BackoffLayer::axum(strict());
    let app = Router::new()
        .nest("/v1", routes().layer(layer.clone()))
        .nest_service("/v2", routes().layer(layer.clone()));
    assert_eq!(status(&app, "GET /v1/orders/500").await, 500);
    assert_eq!(status(&app, "GET /v1/orders/200").await, 503);
    assert_eq!(status(&app, "GET /v2/orders/200").await, 200);
    assert_eq!(keys(&layer), ["GET /v1/orders/{status}", "GET /v2/orders/{status}"]);

    layer.gates().get(&Route::new(&Method::GET, "/v2/health")).pause(FOREVER);
    assert_eq!(status(&app, "GET /v2/health").await, 503);
}

#[tokio::test(start_paused = true)]
async fn a_route_under_two_layers_of_one_gate_recovers_after_one_period() {
    for policy in [tolerant(), strict()] {
        for max_wait in [ms(0), FOREVER] {
            let gate = Gate::new(policy.clone());
            let layer = || BackoffLayer::axum(&gate).delay(max_wait);
            let app = Router::new().nest("/v1", routes().layer(layer())).layer(layer());
            while gate.status().backoffs == 0 {
                assert_eq!(status(&app, "GET /v1/orders/500").await, 500);
            }
            sleep(MIN).await;
            let start = Instant::now();
            assert_eq!(status(&app, "GET /v1/orders/200").await, 200);
            assert_eq!(start.elapsed(), ms(0));
            let status = gate.status();
            assert_eq!((status.backoffs, status.probes, status.rejections), (1, 1, 0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_passes_a_rejection_on_and_its_route_does_not_back_off_too() {
    let database = Gate::named("secret-name", strict());
    let up = Arc::new(AtomicBool::new(false));
    let handler = {
        let (database, up) = (database.clone(), up.clone());
        async move || {
            let query = async { if up.load(SeqCst) { Ok("a row") } else { Err("secret cause") } };
            Ok::<_, Rejected>(database.run(query).max_wait(ms(0)).await?.unwrap_or("no row"))
        }
    };
    let layer = BackoffLayer::axum(strict());
    let app = Router::new().route("/", get(handler)).layer(layer.clone());
    assert_eq!(status(&app, "GET /").await, 200);
    for _ in 0..20 {
        let (head, body) = answer(&app, "GET /").await.into_parts();
        assert!(head.status == 503 && head.headers["retry-after"] == "1");
        assert!(!format!("{head:?}").contains("secret"));
        assert!(to_bytes(body, 100).await.unwrap().is_empty());
    }
    up.store(true, SeqCst);
    database.reset();
    assert_eq!(status(&app, "GET /").await, 200);
    assert_eq!(layer.gates().parent().status().backoffs, 0);
}

#[tokio::test(start_paused = true)]
async fn it_delays_and_takes_hooks() {
    let app = routes().layer(BackoffLayer::axum(strict()).delay(secs(1)));
    let start = Instant::now();
    assert_eq!(status(&app, "GET /orders/503").await, 503);
    assert_eq!(status(&app, "GET /health").await, 200);
    assert_eq!(start.elapsed(), ms(0));
    assert_eq!(status(&app, "GET /orders/200").await, 200);
    assert_eq!(start.elapsed(), MIN);

    let layer = BackoffLayer::axum(strict())
        .classify(|result| match result.as_ref().map(Response::status) {
            Ok(StatusCode::IM_A_TEAPOT) => Outcome::Failure,
            _ => Outcome::Success,
        })
        .reject(|_, _| Ok(Response::new(Body::from("from the cache"))));
    let app = routes().layer(layer);
    assert_eq!(status(&app, "GET /orders/500").await, 500);
    assert_eq!(status(&app, "GET /orders/418").await, 418);
    assert_eq!(status(&app, "GET /orders/418").await, 200);
}

#[tokio::test(start_paused = true)]
async fn a_route_that_hangs_backs_off_once_its_callers_give_up() {
    let layer = BackoffLayer::axum(Policy::default());
    let app = routes().route("/hang", get(std::future::pending::<()>)).layer(layer.clone());
    for _ in 0..12 {
        _ = tokio::time::timeout(ms(500), answer(&app, "GET /hang")).await;
        assert_eq!(status(&app, "GET /health").await, 200);
    }
    let status = layer.gates().get(&Route::new(&Method::GET, "/hang")).status();
    assert_ne!(status.phase, Phase::Healthy);
    assert!(status.cause.unwrap().starts_with("nothing was answered"));
}

#[cfg(feature = "tracing")]
#[tokio::test(start_paused = true)]
async fn the_log_has_the_users_line_the_route_and_the_status() {
    let log = Log::capture();
    let (app, line) = (routes().layer(BackoffLayer::axum(strict())), line!());
    status(&app, "GET /orders/502?token=secret").await;
    let gate = format!(r#"gate="{}:{line}[GET /orders/{{status}}]""#, file!());
    let [logged] = &log.lines()[..] else { panic!("{:?}", log.lines()) };
    assert!(logged.contains(&gate) && logged.contains(r#"cause="HTTP 502""#), "{logged}");
}

#[tokio::test(start_paused = true)]
async fn around_a_whole_router_it_sees_no_route() {
    let layer = BackoffLayer::axum(strict());
    let app = tower::Layer::layer(&layer, routes());
    for _ in 0..2 {
        assert_eq!(app.clone().oneshot(request("GET /orders/500")).await.unwrap().status(), 500);
    }
    assert!(keys(&layer).is_empty());
}
