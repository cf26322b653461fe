//! Which gRPC answers count, frame by frame.

use std::{
    collections::VecDeque,
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD},
};
use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, SizeHint};
use tokio::time::sleep;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};
use tower::{Layer, service_fn};
use tower_backoff::{
    BackoffLayer, Gate,
    Outcome::{self, *},
    Phase, Policy,
    grpc::{Grpc, ResponseBody},
};

use crate::{
    grpc_blame::Seen,
    http_hints::mutated,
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

/// The one decision that the preset makes for a response, checked against what it does to a gate.
async fn decision(preset: Preset, response: Response<Frames>) -> (i32, Outcome) {
    let (layer, seen) = Seen::by(preset(Gate::new(strict())));
    drain(answer(&layer, response).await.into_body()).await;
    let [(code, outcome)] = seen.take()[..] else { panic!("not exactly one decision") };
    let wait = match outcome {
        Failure | Overloaded => MIN,
        RetryAfter(wait) => wait.clamp(MIN, secs(300)),
        _ => Duration::ZERO,
    };
    assert_eq!(layer.gate().status().time_left, wait);
    (code, outcome)
}

async fn outcome(preset: Preset, response: Response<Frames>) -> Outcome {
    decision(preset, response).await.1
}

#[tokio::test(start_paused = true)]
async fn codes_count_as_the_table_says_in_headers_and_trailers() {
    for (codes, server, client) in [
        (&["0"][..], Success, Success),
        (&["1"], Ignore, GaveUp),
        (&["8"], Ignore, Overloaded),
        (&["3", "5", "6", "7", "9", "10", "11", "12", "16"], Ignore, Success),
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
        (CLIENT, "14", "1234567890123456789012345", RetryAfter(ms(u64::MAX))),
        (CLIENT, "14", "1234567890123456789012345x", Failure),
        (CLIENT, "14", "-1", Failure),
        (CLIENT, "14", "", Failure),
        (CLIENT, "14", "0", Failure),
        (CLIENT, "8", "soon", Overloaded),
        (CLIENT, "8", "-1", Overloaded),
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
    let cases: [(Make, _, _); 12] = [
        (|| head(502, headers(&[])), Ignore, Failure),
        (|| head(429, headers(&[("retry-after", "9")])), Ignore, RetryAfter(secs(9))),
        (|| head(429, headers(&[])), Ignore, Overloaded),
        (|| head(401, headers(&[])), Ignore, Ignore),
        (|| head(408, headers(&[])), Failure, Failure),
        (|| head(302, headers(&[])), Ignore, Failure),
        (|| head(200, headers(&[("content-type", "text/html")])), Ignore, Failure),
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
    let layer: BackoffLayer<Grpc> =
        SERVER(Gate::new(strict())).codes(|code, usual| if code == 8 { Failure } else { usual });
    for (code, phase) in [("5", Phase::Healthy), ("8", Phase::BackingOff)] {
        drain(answer(&layer, stream([status(code)])).await.into_body()).await;
        assert_eq!(layer.gate().status().phase, phase);
    }
    assert_eq!(layer.gate().status().cause.as_deref(), Some("gRPC 8"));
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
async fn a_probe_succeeds_with_its_first_message_and_a_later_error_counts() {
    let layer = CLIENT(due(strict()).await);
    let mut body = answer(&layer, stream([message(), message(), status("14")])).await.into_body();
    assert_eq!((layer.gate().status().phase, body.size_hint().exact()), (Phase::Probing, Some(3)));
    assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "message");
    assert_eq!(layer.gate().status().phase, Phase::Healthy);
    drain(body).await;
    assert_eq!(layer.gate().status().phase, Phase::BackingOff);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_stream_as_the_probe_is_joined_by_another() {
    let layer = CLIENT(due(tolerant()).await);
    let _quiet = answer(&layer, stream([message(), status("0")])).await;
    assert!(layer.gate().try_enter().is_err());
    sleep(2 * MIN).await;
    drain(answer(&layer, stream([message(), status("0")])).await.into_body()).await;
    assert!(layer.gate().try_enter().is_ok());
}

fn retry_info(wait: Duration) -> Vec<u8> {
    let details = ErrorDetails::with_retry_info(Some(wait));
    Status::with_error_details(Code::Unavailable, "busy", details).details().to_vec()
}

fn with_details(code: &str, details: &str) -> Response<Frames> {
    let trailers = headers(&[("grpc-status", code), ("grpc-status-details-bin", details)]);
    stream([Some(Ok(Frame::trailers(trailers)))])
}

#[tokio::test(start_paused = true)]
async fn only_a_client_takes_retry_info() {
    for wait in [secs(30), ms(30_500)] {
        for details in
            [BASE64_STANDARD, BASE64_STANDARD_NO_PAD].map(|base64| base64.encode(retry_info(wait)))
        {
            for code in ["8", "14"] {
                assert_eq!(outcome(CLIENT, with_details(code, &details)).await, RetryAfter(wait));
            }
            assert_eq!(outcome(CLIENT, with_details("5", &details)).await, Success);
            assert_eq!(outcome(SERVER, with_details("14", &details)).await, Failure);
        }
    }
    // A delay of the least `i64` in seconds.
    let negative = "CA4aRAoodHlwZS5nb29nbGVhcGlzLmNvbS9nb29nbGUucnBjLlJldHJ5SW5mbxIYChYIgICAgICAgICAARD///////////8B";
    for garbage in ["", "not base64!", "////", negative] {
        assert_eq!(outcome(CLIENT, with_details("8", garbage)).await, Overloaded);
        assert_eq!(outcome(CLIENT, with_details("14", garbage)).await, Failure);
    }
}

fn web_message(flags: u8, content: &[u8]) -> Vec<u8> {
    [&[flags][..], &(content.len() as u32).to_be_bytes(), content].concat()
}

fn web_response(content_type: &str, body: &[u8], piece: usize) -> Response<Frames> {
    let frames = body.chunks(piece).map(|piece| Some(Ok(Frame::data(piece.to_vec().into()))));
    Response::builder().header("content-type", content_type).body(Frames(frames.collect())).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_grpc_web_status_is_found_however_the_body_is_cut() {
    let decoy = web_message(0, &web_message(0x80, b"grpc-status:13\r\n"));
    for (end, expected) in [
        (web_message(0x80, b"grpc-status:0\r\n"), (0, Success)),
        (web_message(0x80, b"a: b\r\nGrpc-Status: 14\r\n"), (14, Failure)),
        (
            web_message(0x80, b"grpc-status:8\r\ngrpc-retry-pushback-ms:9000"),
            (8, RetryAfter(secs(9))),
        ),
        (web_message(0x81, b"compressed"), (0, Success)),
        (web_message(0x80, b""), (2, Failure)),
        (Vec::new(), (2, Failure)),
    ] {
        let messages = [decoy.clone(), web_message(0, b""), end];
        let text = messages.each_ref().map(|message| BASE64_STANDARD.encode(message)).concat();
        for piece in [1, 2, 3, 5, 7, 1000] {
            let binary = web_response("application/grpc-web+proto", &messages.concat(), piece);
            assert_eq!(decision(CLIENT, binary).await, expected);
            let text = web_response("application/grpc-web-text", text.as_bytes(), piece);
            assert_eq!(decision(CLIENT, text).await, expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn mangled_details_and_web_bodies_get_one_decision_under_the_limit() {
    let mut rng = fastrand::Rng::with_seed(6);
    let web = [web_message(0, b"hello"), web_message(0x80, b"grpc-status:14\r\n")].concat();
    for _ in 0..2000 {
        let details = BASE64_STANDARD.encode(mutated(&mut rng, &retry_info(ms(30_500))));
        assert!(matches!(
            outcome(CLIENT, with_details("8", &details)).await,
            Overloaded | RetryAfter(_)
        ));
        let (binary, text) =
            (mutated(&mut rng, &web), mutated(&mut rng, BASE64_STANDARD.encode(&web).as_bytes()));
        decision(CLIENT, web_response("application/grpc-web", &binary, rng.usize(1..40))).await;
        decision(CLIENT, web_response("application/grpc-web-text", &text, rng.usize(1..40))).await;
    }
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
