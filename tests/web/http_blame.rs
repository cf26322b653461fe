//! Whose fault each error of hyper, hyper-util and reqwest is, on real connections.

use std::{convert::Infallible, io};

use axum::{Router, body::Body, http::StatusCode, routing::any};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response, Version};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::mpsc,
};
use tower::{BoxError, Layer, ServiceBuilder, service_fn};
use tower_backoff::{
    BackoffLayer, Gate,
    Outcome::{self, *},
    Phase,
    http::{error_outcome, error_response, handler_error_outcome},
};
use tower_http::timeout::TimeoutLayer;

use crate::{loopback::*, support::*};

#[path = "../../examples/reverse_proxy.rs"]
#[allow(dead_code, reason = "the example's `main`")]
mod reverse_proxy;

fn streaming_client(http2: bool) -> Client<HttpConnector, Body> {
    Client::builder(TokioExecutor::new()).http2_only(http2).build_http()
}

/// Answers once it has read the whole request.
fn reader() -> Port {
    let port = Port::new();
    port.serve(app().route("/upload", any(async |_: Bytes| ())));
    port
}

fn failing_body() -> Body {
    let fail = async {
        tokio::task::yield_now().await;
        Err(io::Error::from(io::ErrorKind::ConnectionReset))
    };
    Body::from_stream(stream::iter([Ok("start")]).chain(stream::once(fail)))
}

/// Checks what the error's function says, and what the preset does with the boxed and the typed error.
async fn assert_sorted(http2: bool, request: impl Fn() -> Request<Body>, expected: Outcome) {
    let boxed = BackoffLayer::http_client(lasting());
    let error = boxed.layer(streaming_client(http2)).oneshot(request()).await.unwrap_err();
    assert_eq!(error_outcome(&*error), expected, "{error:?}");

    let typed = BackoffLayer::http_client(lasting()).reject(|_, _| unreachable!());
    let error = typed.layer(streaming_client(http2)).oneshot(request()).await.unwrap_err();
    for gate in [boxed.gate(), typed.gate()] {
        assert_eq!(gate.status().phase == Phase::BackingOff, expected == Failure, "{error:?}");
    }
}

#[tokio::test]
async fn a_request_that_cannot_be_sent_is_ignored() {
    let port = reader();
    let post = || Request::post(port.url("upload"));
    for http2 in [false, true] {
        assert_sorted(http2, || post().body(failing_body()).unwrap(), Ignore).await;
        assert_sorted(http2, || Request::get("/relative").body(Body::empty()).unwrap(), Ignore)
            .await;
        assert_sorted(
            http2,
            || post().version(Version::HTTP_3).body(Body::empty()).unwrap(),
            Ignore,
        )
        .await;
    }
    assert_sorted(false, || post().version(Version::HTTP_2).body(Body::empty()).unwrap(), Ignore)
        .await;
    let short = || Body::from_stream(stream::iter([Ok::<_, Infallible>("short")]));
    assert_sorted(false, || post().header("content-length", 99).body(short()).unwrap(), Ignore)
        .await;
    let connect = || Request::connect(port.address.to_string());
    assert_sorted(
        false,
        || connect().version(Version::HTTP_10).body(Body::empty()).unwrap(),
        Ignore,
    )
    .await;
    assert_sorted(
        true,
        || connect().header("content-length", 5).body("hello".into()).unwrap(),
        Ignore,
    )
    .await;
}

/// Reads the start of each request, writes `reply` and hangs up.
fn raw_server(reply: &'static str) -> Port {
    let port = Port::new();
    let listener = port.listen();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            _ = stream.read(&mut [0; 1024]).await;
            _ = stream.write_all(reply.as_bytes()).await;
        }
    });
    port
}

#[tokio::test]
async fn a_server_that_refuses_hangs_up_resets_or_babbles_has_failed() {
    let get = |port: &Port| Request::get(port.url("")).body(Body::empty()).unwrap();
    let resets = Port::new();
    resets.serve(service_fn(async |_| Err::<Response<String>, _>("broken")));
    for port in
        [Port::new(), raw_server(""), raw_server("HTTP/1.1 200"), raw_server("+OK\r\n"), resets]
    {
        for http2 in [false, true] {
            assert_sorted(http2, || get(&port), Failure).await;
            let endless = || Body::from_stream(stream::repeat(Ok::<_, Infallible>(&[0; 4096][..])));
            assert_sorted(http2, || Request::post(port.url("")).body(endless()).unwrap(), Failure)
                .await;
        }
    }
}

#[tokio::test]
async fn an_error_is_known_by_its_type_however_it_is_wrapped() {
    let error = client().request(request("/relative".into())).await.unwrap_err();
    assert_eq!(error_outcome(&io::Error::other(error.to_string())), Failure);
    assert_eq!(error_outcome(&io::Error::other(error)), Ignore);
    assert_eq!(error_outcome(&Request::get("not a uri").body(()).unwrap_err()), Ignore);
}

#[tokio::test]
async fn reqwests_errors() {
    let port = Port::new();
    let again = async || axum::response::Redirect::to("/loop");
    port.serve(app().route("/loop", any(again)).route("/upload", any(async |_: Bytes| ())));
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let body = reqwest::Body::wrap(http_body_util::StreamBody::new(stream::iter([Err::<
        hyper::body::Frame<Bytes>,
        _,
    >(
        io::Error::other("no such file"),
    )])));
    let with_feature = |outcome| if cfg!(feature = "reqwest") { outcome } else { Failure };
    let closed = Port::new();
    for (request, expected, status) in [
        (http.get(closed.url("")), Failure, 502),
        (http.get(port.url(503)), Failure, 502),
        (
            http.get(port.url("hang")).timeout(ms(1)),
            Failure,
            if cfg!(feature = "reqwest") { 504 } else { 502 },
        ),
        (http.post(port.url("upload")).body(body), Ignore, 400),
        (http.get("ftp://127.0.0.1/"), with_feature(Ignore), 502),
        (http.get(port.url("loop")), with_feature(Ignore), 502),
        (http.get(port.url(404)), with_feature(Success), 502),
    ] {
        let error = request.send().await.and_then(|ok| ok.error_for_status()).unwrap_err();
        assert_eq!(error_outcome(&error), expected, "{error:?}");
        assert_eq!(error_response::<()>(error).status(), status);
    }
}

#[tokio::test]
async fn a_servers_own_timeout_is_a_failure() {
    let (gate, port) = (lasting(), Port::new());
    let timeout = TimeoutLayer::with_status_code(StatusCode::REQUEST_TIMEOUT, ms(5));
    port.serve_axum(app().layer(timeout).layer(BackoffLayer::http_server(&gate)));
    assert_eq!(fetch(port.url("hang")).await.status(), 408);
    assert_eq!(gate.status().phase, Phase::BackingOff);
    assert_eq!(gate.status().cause.as_deref(), Some("HTTP 408"));
}

async fn start_upload(port: &Port) -> TcpStream {
    let mut stream = TcpStream::connect(port.address).await.unwrap();
    let start = b"POST /upload HTTP/1.1\r\nhost: test\r\ncontent-length: 1000\r\n\r\nstart";
    stream.write_all(start).await.unwrap();
    stream
}

#[tokio::test]
async fn a_handler_that_passes_on_a_broken_uploads_error_has_not_failed() {
    let (gate, port, (outcomes, mut outcome)) = (lasting(), Port::new(), mpsc::unbounded_channel());
    let handler = service_fn(move |request: Request<Incoming>| {
        let outcomes = outcomes.clone();
        async move {
            let read = request.collect().await;
            read.inspect_err(|error| outcomes.send(handler_error_outcome(error)).unwrap())?;
            Ok::<_, hyper::Error>(Response::new(String::new()))
        }
    });
    port.serve(BackoffLayer::http_server(&gate).layer(handler));
    drop(start_upload(&port).await);
    assert_eq!(outcome.recv().await, Some(GaveUp));
    assert_eq!(fetch(port.url("")).await.status(), 200);

    let refused = client().request(request(Port::new().url(""))).await.unwrap_err();
    assert_eq!(handler_error_outcome(&refused), Failure);
}

#[tokio::test]
async fn an_uploader_that_hangs_up_closes_neither_of_a_proxys_gates() {
    for http2 in [false, true] {
        let (upstream, port, gates) = (reader(), Port::new(), [lasting(), lasting()]);
        let client = BackoffLayer::http_client(&gates[0]).layer(streaming_client(http2));
        let (url, (statuses, mut status)) = (upstream.url("upload"), mpsc::unbounded_channel());
        let forward = async move |body: Body| {
            // In a task, so that the call ends with its error rather than by being dropped.
            let call = client.oneshot(Request::post(url).body(body).unwrap());
            let answer = tokio::spawn(async move {
                let status = call
                    .await
                    .map_or_else(|error| error_response::<()>(error).status(), |ok| ok.status());
                statuses.send(status).unwrap();
                status
            });
            answer.await.unwrap()
        };
        port.serve_axum(
            Router::new().fallback(forward).layer(BackoffLayer::http_server(&gates[1])),
        );
        drop(start_upload(&port).await);
        assert_eq!(status.recv().await.unwrap(), 400);
        assert_eq!(fetch(port.url("")).await.status(), 200);
        assert_eq!(gates.map(|gate| gate.status().backoffs), [0, 0]);
    }
}

#[tokio::test]
async fn only_an_upstreams_own_trouble_closes_it_in_the_example_proxy() {
    let (upstream, port, gate) = (Port::new(), Port::new(), lasting());
    let (steps, mut step) = mpsc::unbounded_channel();
    let upload = async move |body: Body| {
        steps.send(()).unwrap();
        _ = body.collect().await;
    };
    let over_quota = async || (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "60")]);
    upstream.serve(app().route("/upload", any(upload)).route("/greedy", any(over_quota)));
    port.serve_axum(reverse_proxy::proxy(upstream.address, gate.clone()));

    let mut uploader = start_upload(&port).await;
    step.recv().await.unwrap();
    uploader.shutdown().await.unwrap();
    _ = uploader.read_to_end(&mut Vec::new()).await;
    assert_eq!(fetch(port.url("greedy")).await.status(), 429);
    assert_eq!(fetch(port.url(200)).await.status(), 200);
    assert_eq!(fetch(port.url(500)).await.status(), 500);
    assert_eq!(fetch(port.url(200)).await.status(), 503);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_is_answered_with_504() {
    let hang = || std::future::pending::<io::Result<()>>();
    let tower = ServiceBuilder::new().timeout(ms(1)).service_fn(|()| hang());
    let errors: [BoxError; 3] = [
        tower::ServiceExt::oneshot(tower, ()).await.unwrap_err(),
        tokio::time::timeout(ms(1), hang()).await.unwrap_err().into(),
        io::Error::other(io::Error::from(io::ErrorKind::TimedOut)).into(),
    ];
    assert_eq!(errors.map(|error| error_response::<()>(error).status()), [504; 3]);
    assert_eq!(error_response::<()>("timed out").status(), 502);
}

#[cfg(feature = "tracing")]
#[test]
fn an_answered_error_is_logged_without_secrets_and_a_rejection_is_not() {
    let (gate, log) = (lasting(), Log::capture());
    error_response::<()>("no route to http://user:secret@host/path?key=secret\nforged");
    let lines = log.lines();
    assert!(lines.len() == 1 && lines[0].starts_with("WARN"), "{lines:?}");
    assert!(lines[0].contains("no route to") && !lines[0].contains("secret"), "{lines:?}");

    gate.mark_fail();
    let before = log.lines();
    error_response::<()>(gate.try_enter().unwrap_err());
    assert_eq!(log.lines(), before);
}

#[tokio::test]
async fn a_failure_comes_with_its_cause() {
    let (port, closed) = (reader(), Port::new());
    for (url, cause) in [(port.url(503), "HTTP 503"), (closed.url(""), "refused")] {
        let gate: Gate = lasting();
        _ = BackoffLayer::http_client(&gate).layer(client()).oneshot(request(url)).await;
        assert!(gate.status().cause.unwrap().contains(cause));
    }
}
