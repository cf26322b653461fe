//! Which gRPC answers count, frame by frame.

use std::{
    collections::VecDeque,
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, SizeHint};
use tokio::time::sleep;
use tower::{Layer, service_fn};
use tower_backoff::{
    BackoffLayer, Gate,
    Outcome::{self, *},
    Phase, Policy,
    grpc::{Grpc, ResponseBody},
};

use crate::{
    http_rules::{headers, odd_value},
    support::*,
};

type Preset = fn(Gate) -> BackoffLayer<Grpc>;
const SERVER: Preset = BackoffLayer::grpc_server;
const CLIENT: Preset = BackoffLayer::grpc_client;

/// A body of given frames. `None` ends it without having said so.
#[derive(Debug)]
struct Frames(VecDeque<Option<io::Result<Frame<Bytes>>>>);

impl Body for Frames {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        Poll::Ready(self.0.pop_front().flatten())
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.len() as u64)
    }
}

fn message() -> Option<io::Result<Frame<Bytes>>> {
    Some(Ok(Frame::data("message".into())))
}

fn status(code: &str) -> Option<io::Result<Frame<Bytes>>> {
    Some(Ok(Frame::trailers(headers(&[("grpc-status", code)]))))
}

fn stream<const N: usize>(frames: [Option<io::Result<Frame<Bytes>>>; N]) -> Response<Frames> {
    Response::new(Frames(frames.into()))
}

fn head(http_status: u16, headers: HeaderMap) -> Response<Frames> {
    let mut response = Response::builder().status(http_status).body(Frames([].into())).unwrap();
    *response.headers_mut() = headers;
    response
}

async fn answer(
    layer: &BackoffLayer<Grpc>,
    response: Response<Frames>,
) -> Response<ResponseBody<Frames>> {
    let echo = service_fn(async |response| Ok::<_, io::Error>(response));
    layer.layer(echo).oneshot(response).await.unwrap()
}

/// Reads as hyper does: never past a body's word that it has ended.
async fn drain(mut body: ResponseBody<Frames>) {
    while !body.is_end_stream() && matches!(body.frame().await, Some(Ok(_))) {}
}

/// The outcome of a response, read off what it does to a gate when it is the probe.
async fn outcome(preset: Preset, response: Response<Frames>) -> Outcome {
    let gate = due(strict()).await;
    drain(answer(&preset(gate.clone()), response).await.into_body()).await;
    match (gate.status().phase, gate.status().time_left) {
        (Phase::Healthy, _) => Success,
        (_, Duration::ZERO) => Ignore,
        (_, left) if left <= 2 * MIN && gate.status().backoffs == 2 => Failure,
        (_, left) => RetryAfter(left),
    }
}

#[tokio::test(start_paused = true)]
async fn codes_count_as_the_table_says_in_headers_and_trailers() {
    for (codes, server, client) in [
        (&["0"][..], Success, Success),
        (&["1"], Ignore, Ignore),
        (&["3", "5", "6", "7", "8", "9", "10", "11", "12", "16"], Ignore, Success),
        (&["2", "4", "13", "14", "15", "17", "-1", "ok", ""], Failure, Failure),
    ] {
        for code in codes {
            for (preset, expected) in [(SERVER, server), (CLIENT, client)] {
                assert_eq!(
                    outcome(preset, head(200, headers(&[("grpc-status", code)]))).await,
                    expected,
                    "{code}"
                );
                assert_eq!(outcome(preset, stream([status(code), None])).await, expected, "{code}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_client_takes_a_pushback() {
    for (preset, code, pushback, expected) in [
        (CLIENT, "14", "9000", RetryAfter(secs(9))),
        (CLIENT, "8", "9000", RetryAfter(secs(9))),
        (CLIENT, "14", "1234567890123456789012345", RetryAfter(secs(300))),
        (CLIENT, "14", "1234567890123456789012345x", Failure),
        (CLIENT, "14", "-1", Failure),
        (CLIENT, "14", "", Failure),
        (CLIENT, "8", "soon", Success),
        (CLIENT, "5", "9000", Success),
        (SERVER, "14", "9000", Failure),
        (SERVER, "8", "9000", Ignore),
    ] {
        let headers = headers(&[("grpc-status", code), ("grpc-retry-pushback-ms", pushback)]);
        assert_eq!(outcome(preset, head(200, headers)).await, expected, "{code} {pushback}");
    }
}

#[tokio::test(start_paused = true)]
async fn answers_without_a_status() {
    type Make = fn() -> Response<Frames>;
    let cases: [(Make, _, _); 8] = [
        (|| head(502, headers(&[])), Ignore, Failure),
        (|| head(429, headers(&[("retry-after", "9")])), Ignore, RetryAfter(secs(9))),
        (|| head(401, headers(&[])), Ignore, Success),
        (|| stream([]), Success, Failure),
        (|| stream([message()]), Success, Failure),
        (|| stream([message(), None]), Success, Failure),
        (|| stream([Some(Ok(Frame::trailers(headers(&[])))), None]), Success, Failure),
        (|| stream([message(), Some(Err(io::Error::other("reset")))]), Failure, Failure),
    ];
    for (number, (response, server, client)) in cases.into_iter().enumerate() {
        assert_eq!(outcome(SERVER, response()).await, server, "case {number}");
        assert_eq!(outcome(CLIENT, response()).await, client, "case {number}");
    }
}

#[tokio::test(start_paused = true)]
async fn codes_can_be_changed() {
    let preset: Preset =
        |gate| SERVER(gate).codes(|code, usual| if code == 8 { Failure } else { usual });
    assert_eq!(outcome(preset, stream([status("8")])).await, Failure);
    assert_eq!(outcome(preset, stream([status("5")])).await, Ignore);
}

#[tokio::test(start_paused = true)]
async fn messages_before_an_error_do_not_hide_it() {
    let layer = CLIENT(Gate::new(tolerant()));
    for _ in 0..11 {
        drain(answer(&layer, stream([message(), message(), status("14")])).await.into_body()).await;
    }
    assert_eq!(layer.gate().status().phase, Phase::BackingOff);
}

#[tokio::test(start_paused = true)]
async fn a_probe_proves_itself_with_its_first_message_and_counts_once() {
    let layer = CLIENT(due(tolerant()).await);
    let mut body = answer(&layer, stream([message(), message(), status("0")])).await.into_body();
    assert_eq!((layer.gate().status().phase, body.size_hint().exact()), (Phase::Probing, Some(3)));
    assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "message");
    assert_eq!(layer.gate().status().phase, Phase::Healthy);
    drain(body).await;
    layer.gate().mark_fail();
    assert_eq!(layer.gate().status().phase, Phase::BackingOff);
}

#[tokio::test(start_paused = true)]
async fn endless_streams_do_not_hold_the_slots_of_a_slow_start() {
    let layer = CLIENT(due(strict().slow_start(8)).await);
    let mut streams = Vec::new();
    for _ in 0..7 {
        let mut body = answer(&layer, stream([message(), message()])).await.into_body();
        body.frame().await.unwrap().unwrap();
        streams.push(body);
    }
    assert_eq!(layer.gate().status().phase, Phase::Healthy);
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_slow_only_if_it_is_slow_to_begin() {
    let layer = CLIENT(Gate::new(strict().slow_call(secs(1))));
    let long = answer(&layer, stream([message(), status("0")])).await;
    sleep(secs(60)).await;
    drop(long);
    assert_eq!(layer.gate().status().phase, Phase::Healthy);

    let late = service_fn(async |()| {
        sleep(secs(2)).await;
        Ok::<_, io::Error>(stream([message(), status("0")]))
    });
    let _response = layer.layer(late).oneshot(()).await.unwrap();
    assert_eq!(layer.gate().status().phase, Phase::BackingOff);
}

#[tokio::test(start_paused = true)]
async fn a_rejection_is_trailers_only() {
    for (period, pushback) in [(MIN, "250"), (FOREVER, "2147483647")] {
        let layer = SERVER(Gate::new(Policy::strict(period, period)));
        let down = service_fn(async |()| Err::<Response<Frames>, _>("down"));
        assert_eq!(layer.layer(down).oneshot(()).await.unwrap_err(), "down");
        let (head, mut body) = answer(&layer, stream([message()])).await.into_parts();
        let expected = headers(&[
            ("content-type", "application/grpc"),
            ("grpc-status", "14"),
            ("grpc-message", "backing off"),
            ("grpc-retry-pushback-ms", pushback),
        ]);
        assert_eq!((head.status.as_u16(), head.headers), (200, expected));
        assert!(body.is_end_stream() && body.size_hint().exact() == Some(0));
        assert!(body.frame().await.is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn odd_trailers_pass_through_unchanged() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..3000 {
        let mut trailers = HeaderMap::new();
        for _ in 0..rng.u8(1..5) {
            let name = rng.choice(["grpc-status", "grpc-retry-pushback-ms"]).unwrap();
            trailers.append(name, odd_value(&mut rng));
        }
        let layer = CLIENT(Gate::new(strict()));
        let response = answer(&layer, stream([Some(Ok(Frame::trailers(trailers.clone())))])).await;
        assert_eq!(response.collect().await.unwrap().trailers(), Some(&trailers));
        assert!(layer.gate().status().time_left <= secs(300));
    }
}
