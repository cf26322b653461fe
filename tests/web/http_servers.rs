//! `http_server` under axum and hyper.

use std::convert::Infallible;

use axum::{
    Router,
    body::Body,
    extract::State,
    handler::Handler,
    http::{Request, Response, StatusCode, Version},
    routing::get,
};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::{io::AsyncWriteExt, net::TcpStream, sync::mpsc};
use tower::{Layer, ServiceBuilder, service_fn};
use tower_backoff::{
    BackoffLayer, Outcome, Phase,
    http::{error_response, server_outcome},
};

use crate::{http_rules::headers, loopback::*, support::*};

#[tokio::test]
async fn axum_shares_one_gate_wherever_the_layer_goes() {
    let layer = || BackoffLayer::http_server(lasting());
    for app in [
        app().layer(layer()),
        app().route_layer(layer()),
        Router::new().route("/{status}", get(echo_status.layer(layer()))),
        app().layer(layer().delay(secs(1))),
    ] {
        let port = Port::new();
        port.serve_axum(app);
        assert_eq!(fetch(port.url(404)).await.status(), 404);
        assert_eq!(fetch(port.url(502)).await.status(), 502);
        let rejected = fetch(port.url(200)).await;
        assert_eq!(rejected.status(), 503);
        let retry_after: u64 = rejected.headers()["retry-after"].to_str().unwrap().parse().unwrap();
        assert!((500..=600).contains(&retry_after));
    }
}

#[tokio::test]
async fn axum_delays_until_the_gate_recovers() {
    let (gate, port) = (lasting(), Port::new());
    port.serve_axum(app().layer(BackoffLayer::http_server(&gate).delay(FOREVER)));
    fetch(port.url(500)).await;
    let waiting = tokio::spawn(fetch(port.url(200)));
    eventually("the request waits", || gate.status().waiters == 1).await;
    gate.mark_success();
    assert_eq!(waiting.await.unwrap().status(), 200);
}

#[tokio::test]
async fn plain_hyper_serves_both_versions_in_both_modes() {
    let handler = service_fn(async |request: Request<Incoming>| {
        Response::builder().status(&request.uri().path()[1..]).body(Full::<Bytes>::from("hello"))
    });
    for version in [Version::HTTP_11, Version::HTTP_2] {
        for (layer, expected) in [
            (BackoffLayer::http_server(lasting()), (503, "")),
            (BackoffLayer::http_server(brief()).delay(FOREVER), (200, "hello")),
        ] {
            let port = Port::new();
            port.serve(layer.layer(handler));
            let client = Client::builder(TokioExecutor::new())
                .http2_only(version == Version::HTTP_2)
                .build_http();
            assert_eq!(client.request(request(port.url(500))).await.unwrap().status(), 500);
            let response = client.request(request(port.url(200))).await.unwrap();
            assert_eq!((response.version(), response.status().as_u16()), (version, expected.0));
            assert_eq!(response.collect().await.unwrap().to_bytes(), expected.1);
        }
    }
}

#[tokio::test]
async fn statuses_and_the_rejections_body_can_be_changed() {
    let layer = BackoffLayer::http_server(lasting())
        .classify(|result| match result.as_ref().map(Response::status) {
            Ok(StatusCode::IM_A_TEAPOT) | Err(_) => Outcome::Failure,
            Ok(status) => server_outcome(status),
        })
        .reject(|rejected, _| Ok(Response::from(rejected).map(|()| Body::from("back soon"))));
    let port = Port::new();
    port.serve_axum(app().layer(layer));
    fetch(port.url(418)).await;
    let rejected = fetch(port.url(200)).await;
    assert!(rejected.status() == 503 && rejected.headers().contains_key("retry-after"));
    assert_eq!(rejected.collect().await.unwrap().to_bytes(), "back soon");
}

#[tokio::test]
async fn a_client_that_disconnects_mid_probe_strands_nothing() {
    let (gate, port) = (brief(), Port::new());
    port.serve_axum(app().layer(BackoffLayer::http_server(&gate).delay(FOREVER)));
    fetch(port.url(500)).await;
    // Long enough that only the disconnection can end the probe.
    gate.set_policy(tower_backoff::Policy::strict(ms(20), secs(600)).probe_timeout(secs(600)));
    let mut probe = TcpStream::connect(port.address).await.unwrap();
    probe.write_all(b"GET /hang HTTP/1.1\r\nhost: test\r\n\r\n").await.unwrap();
    eventually("the probe runs", || gate.status().probes == 1).await;
    drop(probe);
    eventually("the probe is cancelled", || gate.status().phase == Phase::BackingOff).await;
    assert_eq!(fetch(port.url(200)).await.status(), 200);
    assert_eq!((gate.status().phase, gate.status().backoffs), (Phase::Healthy, 1));
}

#[tokio::test]
async fn a_handler_passes_its_clients_rejection_on() {
    let (upstream, port) = (Port::new(), Port::new());
    let client = BackoffLayer::http_client(lasting()).layer(client());
    let url = upstream.url(200);
    let proxy = async move |State(client): State<tower_backoff::Backoff<Client<_, String>, _>>| {
        client.oneshot(request(url)).await.map_err(error_response::<Body>)
    };
    port.serve_axum(Router::new().route("/", get(proxy)).with_state(client));
    assert_eq!(fetch(port.url("")).await.status(), 502);
    let rejected = fetch(port.url("")).await;
    assert!(rejected.status() == 503 && rejected.headers().contains_key("retry-after"));
}

#[tokio::test]
async fn bodies_stream_through_both_presets_with_their_trailers() {
    let (frames, receiver) = mpsc::unbounded_channel::<Result<Frame<Bytes>, Infallible>>();
    let receiver = std::sync::Arc::new(std::sync::Mutex::new(receiver));
    let server =
        ServiceBuilder::new().layer(BackoffLayer::http_server(lasting())).service_fn(move |_| {
            let receiver = receiver.clone();
            let stream =
                futures_util::stream::poll_fn(move |cx| receiver.lock().unwrap().poll_recv(cx));
            async { Ok::<_, Infallible>(Response::new(Body::new(StreamBody::new(stream)))) }
        });
    let port = Port::new();
    port.serve(server);
    let client = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
    let client = BackoffLayer::http_client(lasting()).layer(client);
    let mut body = client.oneshot(request(port.url(""))).await.unwrap().into_body();

    frames.send(Ok(Frame::data("first".into()))).unwrap();
    assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "first");
    frames.send(Ok(Frame::trailers(headers(&[("checksum", "7")])))).unwrap();
    assert_eq!(body.frame().await.unwrap().unwrap().into_trailers().unwrap()["checksum"], "7");
}
