//! Whose fault each way for a tonic call to end is, gRPC-Web included.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Router, http::StatusCode, response::Html};
use bytes::Bytes;
use http::Response;
use http_body_util::{BodyExt, Full};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::time::sleep;
use tonic::{
    Code, Request, Status,
    body::Body,
    transport::{Channel, Server, server::TcpIncoming},
};
use tonic_health::pb::{health_client::HealthClient, health_server::HealthServer};
use tonic_types::{ErrorDetails, StatusExt};
use tonic_web::{GrpcWebClientLayer, GrpcWebLayer};
use tower::{BoxError, Layer, ServiceBuilder, service_fn};
use tower_backoff::{
    Backoff, BackoffLayer, Gate,
    Outcome::{self, *},
    Phase, Policy,
    grpc::Grpc,
};

use crate::{
    loopback::*,
    support::*,
    tonic_stacks::{Scripted, ask, channel, serve_bare},
};

/// The codes and outcomes that a layer's `codes` hook has seen.
#[derive(Clone, Default)]
pub struct Seen(Arc<Mutex<Vec<(i32, Outcome)>>>);

impl Seen {
    pub fn by(layer: BackoffLayer<Grpc>) -> (BackoffLayer<Grpc>, Self) {
        let seen = Self::default();
        let sink = seen.clone();
        let layer = layer.codes(move |code, usual| {
            sink.0.lock().unwrap().push((code, usual));
            usual
        });
        (layer, seen)
    }

    pub fn take(&self) -> Vec<(i32, Outcome)> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

fn watched(channel: Channel) -> (HealthClient<Backoff<Channel, Grpc>>, Seen) {
    let (layer, seen) = Seen::by(BackoffLayer::grpc_client(lasting()));
    (HealthClient::new(layer.layer(channel)), seen)
}

#[tokio::test]
async fn a_callers_deadline_is_giving_up() {
    let port = serve_bare();
    let (mut client, seen) = watched(channel(&port));
    let mut request = Request::new(ask("hang"));
    request.set_timeout(ms(5));
    assert_eq!(client.check(request).await.unwrap_err().code(), Code::Cancelled);
    client.check(ask(0)).await.unwrap();
    assert_eq!(seen.take(), [(1, GaveUp), (0, Success)]);
}

#[tokio::test]
async fn a_callers_cancellation_is_giving_up() {
    let port = Port::new();
    let reads_all = async |_: Bytes| ();
    port.serve(Router::new().fallback(reads_all));
    let (layer, seen) = Seen::by(BackoffLayer::grpc_client(lasting()));
    // What the body of tonic's request gives when its caller cancels it.
    let cancelled = Status::from(h2::Error::from(h2::Reason::CANCEL));
    let frames = futures_util::stream::iter([Err::<hyper::body::Frame<Bytes>, _>(cancelled)]);
    let request =
        http::Request::post("/a/b").body(Body::new(http_body_util::StreamBody::new(frames)));
    layer.layer(channel(&port)).oneshot(request.unwrap()).await.unwrap_err();
    assert_eq!(seen.take(), [(1, GaveUp)]);
    assert_eq!(layer.gate().status().phase, Phase::Healthy);
}

#[tokio::test]
async fn an_oversized_request_is_ignored() {
    let port = serve_bare();
    let (client, seen) = watched(channel(&port));
    let mut client = client.max_encoding_message_size(10);
    client.check(ask("x".repeat(100))).await.unwrap_err();
    client.check(ask(0)).await.unwrap();
    assert_eq!(seen.take(), [(3, Ignore), (0, Success)]);
}

#[tokio::test]
async fn a_refused_connection_and_a_broken_stream_are_unavailable() {
    let port = Port::new();
    let (mut client, seen) = watched(channel(&port));
    client.check(ask(0)).await.unwrap_err();
    assert_eq!(seen.take(), [(14, Failure)]);

    let server = port.serve(HealthServer::new(Scripted));
    let (mut client, seen) = watched(channel(&port));
    let mut stream = client.watch(ask("hang")).await.unwrap().into_inner();
    stream.message().await.unwrap();
    stop(server).await;
    stream.message().await.unwrap_err();
    assert_eq!(seen.take(), [(14, Failure)]);
}

#[tokio::test]
async fn a_reset_counts_by_its_reason() {
    for (reason, expected) in [
        (h2::Reason::INTERNAL_ERROR, (14, Failure)),
        (h2::Reason::CANCEL, (1, GaveUp)),
        (h2::Reason::ENHANCE_YOUR_CALM, (8, Overloaded)),
    ] {
        let port = Port::new();
        port.serve(service_fn(move |_| async move {
            Err::<Response<String>, _>(h2::Error::from(reason))
        }));
        let (mut client, seen) = watched(channel(&port));
        client.check(ask(0)).await.unwrap_err();
        assert_eq!(seen.take(), [expected]);
    }
}

#[tokio::test]
async fn a_hung_server_that_answers_cancelled_starts_a_backoff() {
    let (gate, port) = (Gate::new(Policy::default()), Port::new());
    let router = Server::builder().timeout(ms(20)).add_service(HealthServer::new(Scripted));
    tokio::spawn(router.serve_with_incoming(TcpIncoming::from(port.listen())));
    let (layer, seen) = Seen::by(BackoffLayer::grpc_client(&gate).delay(FOREVER));
    let mut client = HealthClient::new(layer.layer(channel(&port)));
    tokio::spawn(async move { while client.check(ask("hang")).await.is_err() {} });
    eventually("the hang is noticed", || gate.status().backoffs > 0).await;
    assert!(seen.take().iter().all(|&seen| seen == (1, GaveUp)));
}

#[tokio::test(start_paused = true)]
async fn a_status_that_middleware_returns_as_an_error_counts_by_its_code() {
    let retry_info = || ErrorDetails::with_retry_info(Some(secs(30)));
    for (code, server, client) in [
        (Code::InvalidArgument, Ignore, Ignore),
        (Code::Unavailable, Failure, RetryAfter(secs(30))),
    ] {
        let status = move || Status::with_error_details(code, "", retry_info());
        let typed = service_fn(move |()| async move { Err::<Response<Body>, _>(status()) });
        let boxed =
            service_fn(move |()| async move { Err::<Response<Body>, BoxError>(status().into()) });
        type Preset = fn(Gate) -> BackoffLayer<Grpc>;
        for (preset, expected) in
            [(BackoffLayer::grpc_server as Preset, server), (BackoffLayer::grpc_client, client)]
        {
            let (layer, seen) = Seen::by(preset(lasting()));
            layer.layer(typed).oneshot(()).await.unwrap_err();
            assert_eq!(layer.gate().status().phase == Phase::Healthy, expected == Ignore);
            layer.gate().reset();
            layer.layer(boxed).oneshot(()).await.unwrap_err();
            assert_eq!(seen.take(), [(code as i32, expected); 2]);
        }
    }
}

#[tokio::test]
async fn the_hook_can_overrule_errors_and_proxies() {
    let (closed, proxy) = (Port::new(), Port::new());
    proxy.serve(Router::new().fallback(async || StatusCode::BAD_GATEWAY));
    for port in [closed, proxy] {
        let spared = [14];
        let layer = BackoffLayer::grpc_client(lasting())
            .codes(move |code, usual| if spared.contains(&code) { Ignore } else { usual });
        HealthClient::new(layer.layer(channel(&port))).check(ask(0)).await.unwrap_err();
        assert_eq!(layer.gate().status().phase, Phase::Healthy);
    }
}

#[tokio::test(start_paused = true)]
async fn malformed_and_cancelled_calls_leave_the_good_ones_served() {
    const GOOD: &[u8] = b"\0\0\0\0\x03\x0a\x010";
    const HANGS: &[u8] = b"\0\0\0\0\x03\x0a\x01h";
    const UNDECODABLE: &[u8] = b"\0\0\0\0\x02\xff\xff";
    // An empty body is also what a handler sees of a call that was cancelled before its message.
    let kinds = [&[UNDECODABLE, b""][..], &[HANGS], &[UNDECODABLE, b"", HANGS]];
    for (bad, earlier_successes) in kinds.into_iter().flat_map(|bad| [(bad, 0), (bad, 100)]) {
        let server =
            BackoffLayer::grpc_server(Policy::default()).layer(HealthServer::new(Scripted));
        let call = async |message: &'static [u8]| {
            let request = http::Request::post("/grpc.health.v1.Health/Check");
            let call =
                server.clone().oneshot(request.body(Full::new(Bytes::from(message))).unwrap());
            let Ok(Ok(response)) = tokio::time::timeout(Duration::ZERO, call).await else {
                return false;
            };
            response
                .collect()
                .await
                .unwrap()
                .trailers()
                .is_some_and(|end| end["grpc-status"] == "0")
        };
        for _ in 0..earlier_successes {
            assert!(call(GOOD).await);
            sleep(ms(50)).await;
        }
        let (mut rng, mut sent, mut served) = (fastrand::Rng::with_seed(5), 0, 0);
        for _ in 0..220 * 60 {
            if rng.u8(0..11) == 0 {
                sent += 1;
                served += u32::from(call(GOOD).await);
            } else {
                assert!(!call(rng.choice(bad).unwrap()).await);
            }
            sleep(ms(rng.u64(4..=5))).await;
        }
        assert!(served * 100 >= sent * 92, "{served} of {sent} with {bad:?}");
    }
}

#[tokio::test]
async fn a_probe_that_gets_no_grpc_has_failed() {
    for (status, cause) in
        [(302, "HTTP 302"), (400, "HTTP 400"), (200, "HTTP 200 that is not gRPC")]
    {
        let (gate, port) = (brief(), Port::new());
        let status = StatusCode::from_u16(status).unwrap();
        port.serve(Router::new().fallback(async move || (status, Html("<p>Please sign in</p>"))));
        gate.mark_fail();
        let layer = BackoffLayer::grpc_client(&gate).delay(FOREVER);
        HealthClient::new(layer.layer(channel(&port))).check(ask(0)).await.unwrap_err();
        assert_eq!((gate.status().phase, gate.status().period), (Phase::BackingOff, ms(40)));

        gate.reset();
        HealthClient::new(layer.layer(channel(&port))).check(ask(0)).await.unwrap_err();
        assert_eq!(gate.status().cause.as_deref(), Some(cause));
    }
}

#[tokio::test]
async fn retry_info_from_a_real_server_is_obeyed() {
    for code in [Code::ResourceExhausted, Code::Unavailable] {
        let port = Port::new();
        port.serve(service_fn(move |_| async move {
            let details = ErrorDetails::with_retry_info(Some(secs(30)));
            Ok::<_, BoxError>(Status::with_error_details(code, "", details).into_http::<Body>())
        }));
        let (mut client, seen) = watched(channel(&port));
        client.check(ask(0)).await.unwrap_err();
        assert_eq!(seen.take(), [(code as i32, RetryAfter(secs(30)))]);
    }
}

#[tokio::test]
async fn grpc_web_counts_the_same_on_either_side_of_the_translation() {
    let [(server_web, a), (server_plain, b)] =
        [(); 2].map(|()| Seen::by(BackoffLayer::grpc_server(lasting())));
    let [(client_web, c), (client_plain, d)] =
        [(); 2].map(|()| Seen::by(BackoffLayer::grpc_client(lasting())));
    let port = Port::new();
    let server =
        ServiceBuilder::new().layer(server_web).layer(GrpcWebLayer::new()).layer(server_plain);
    port.serve(server.service(HealthServer::new(Scripted)));
    let client = ServiceBuilder::new()
        .layer(client_plain)
        .layer(GrpcWebClientLayer::new())
        .layer(client_web)
        .service(Client::builder(TokioExecutor::new()).build_http());
    let mut client = HealthClient::with_origin(client, port.url("").parse().unwrap());

    client.check(ask(0)).await.unwrap();
    let mut stream = client.watch(ask(14)).await.unwrap().into_inner();
    stream.message().await.unwrap();
    assert_eq!(stream.message().await.unwrap_err().code(), Code::Unavailable);
    for seen in [a, b, c, d] {
        assert_eq!(seen.take(), [(0, Success), (14, Failure)]);
    }
}
