//! The keyed presets on linked gates.

use axum::{Router, body::Body, routing::get};
use http::{Request, StatusCode, header::RETRY_AFTER};
use reqwest_middleware::ClientBuilder;
use tokio::net::TcpListener;
use tower::ServiceExt;
use tower_backoff::{BackoffLayer, Policy, Rejected};

use crate::{redis_server::RedisServer, replica::*, support::*};

async fn serve(app: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

#[tokio::test]
async fn an_origins_hint_to_one_client_holds_for_another() {
    let server = RedisServer::start(&[]);
    let busy = get(async || (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "200")]));
    let busy = serve(Router::new().route("/", busy)).await;
    let calm = serve(Router::new().route("/", get(async || "ok"))).await;
    let client = |parent: &Replica| {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        ClientBuilder::new(client).with(BackoffLayer::reqwest(&**parent)).build()
    };
    let first = Replica::join(&server, Policy::default()).await;
    let told = client(&first);

    assert_eq!(told.get(&busy).send().await.unwrap().status(), 429);
    let hints = || command::<u64>(&server, &["ZCARD", "tower-backoff:{v1:db}:hints"]);
    eventually("it is shared", || hints() == 1).await;
    let late = Replica::join(&server, Policy::default()).await;
    let other = client(&late);
    let error = other.get(&busy).send().await.unwrap_err();
    assert!(Rejected::find(&error).unwrap().retry_after() > secs(170));
    assert_eq!(other.get(&calm).send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn servers_take_turns_to_probe_a_broken_route() {
    let server = RedisServer::start(&[]);
    let fleet = fleet::<5>(&server, Policy::tolerant(ms(50), ms(100))).await;
    let apps = fleet.each_ref().map(|parent| {
        Router::new()
            .route("/broken/{id}", get(async || StatusCode::INTERNAL_SERVER_ERROR))
            .route("/fine", get(async || "ok"))
            .layer(BackoffLayer::axum(&**parent))
    });
    let periods = || fleet.iter().map(|parent| parent.status().backoffs).min().unwrap();
    while periods() < 20 {
        for app in &apps {
            let call = |path| app.clone().oneshot(Request::get(path).body(Body::empty()).unwrap());
            call("/broken/7").await.unwrap();
            assert_eq!(call("/fine").await.unwrap().status(), 200);
        }
        tokio::time::sleep(ms(2)).await;
    }
    let probes: u64 = fleet.iter().map(|parent| parent.status().probes).sum();
    assert!(probes <= 2 * periods(), "{probes} probes in {} periods", periods());
}
