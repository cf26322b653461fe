//! The presets with a gate per key.

use axum::extract::{MatchedPath, Request};
use tonic::transport::{Server, server::TcpIncoming};
use tonic_health::pb::health_server::HealthServer;
use tower::Layer;
use tower_backoff::BackoffLayer;

use crate::{
    loopback::*,
    support::*,
    tonic_stacks::{Scripted, ask, assert_rejected, channel, serve_bare},
};

#[tokio::test]
async fn a_client_by_host() {
    for (gate, max_wait) in [(lasting(), secs(0)), (brief(), FOREVER)] {
        let (bad, good) = (Port::new(), Port::new());
        good.serve(app());
        let layer = BackoffLayer::http_client(&gate).delay(max_wait);
        let client = layer
            .keyed(|request: &Request<String>| request.uri().authority().cloned())
            .layer(client());
        client.clone().oneshot(request(bad.url(200))).await.unwrap_err();
        client.clone().oneshot(request(good.url(200))).await.unwrap();
        bad.serve(app());
        let again = client.oneshot(request(bad.url(200))).await;
        assert_eq!((again.is_ok(), gate.status().backoffs), (max_wait == FOREVER, 1));
    }
}

#[tokio::test]
async fn a_server_by_route() {
    let route = |request: &Request| {
        request.extensions().get().map(|path: &MatchedPath| path.as_str().to_owned())
    };
    let app = app().route("/other/{status}", axum::routing::get(echo_status));
    let port = Port::new();
    port.serve_axum(app.layer(BackoffLayer::http_server(lasting()).keyed(route)));
    fetch(port.url(500)).await;
    assert_eq!(fetch(port.url(200)).await.status(), 503);
    assert_eq!(fetch(port.url("other/200")).await.status(), 200);
}

#[tokio::test]
async fn grpc_by_method_on_either_side() {
    use tonic_health::pb::health_client::HealthClient;
    let method = |request: &Request<tonic::body::Body>| request.uri().path().to_owned();

    let guarded = Port::new();
    let mut server = Server::builder().layer(BackoffLayer::grpc_server(lasting()).keyed(method));
    let router = server.add_service(HealthServer::new(Scripted));
    tokio::spawn(router.serve_with_incoming(TcpIncoming::from(guarded.listen())));
    let mut client = HealthClient::new(channel(&guarded));
    client.check(ask(14)).await.unwrap_err();
    assert_rejected(client.check(ask(0)).await.unwrap_err());
    client.watch(ask(0)).await.unwrap();

    let bare = serve_bare();
    let mut client =
        HealthClient::new(BackoffLayer::grpc_client(lasting()).keyed(method).layer(channel(&bare)));
    client.check(ask(14)).await.unwrap_err();
    assert_rejected(client.check(ask(0)).await.unwrap_err());
    client.watch(ask(0)).await.unwrap();
}
