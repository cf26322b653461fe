//! A unary gRPC response, with headers, one message and trailers, that is read to its end.

use std::{
    convert::Infallible,
    future::poll_fn,
    hint::black_box,
    pin::{Pin, pin},
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use http_body::{Body, Frame};
use tower::Layer;
use tower_backoff::{BackoffLayer, grpc::Grpc};

use super::{
    answering,
    breakers::breakers,
    harness::{Read, finish, reading},
    healthy, policy,
    table::{Table, row},
};

const STATUS: &str = "grpc-status";

/// Has yielded so many frames.
#[derive(Default)]
struct Unary(u8);

impl Body for Unary {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0 += 1;
        Poll::Ready(black_box(match self.0 {
            1 => Some(Ok(Frame::data(Bytes::from_static(b"\0\0\0\0\x02\x08\x01")))),
            2 => Some(Ok(Frame::trailers(header(const { HeaderName::from_static(STATUS) }, "0")))),
            _ => None,
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.0 >= 2
    }
}

#[inline(never)]
fn header(name: HeaderName, value: &'static str) -> HeaderMap {
    HeaderMap::from_iter([(name, HeaderValue::from_static(value))])
}

fn response() -> Response<Unary> {
    let mut response = Response::new(Unary::default());
    *response.headers_mut() = header(CONTENT_TYPE, "application/grpc");
    black_box(response)
}

/// Stops after the trailers, as hyper and tonic do, and returns what `judge` says of them.
#[inline(always)]
fn read(response: Response<impl Body>, judge: impl Fn(&HeaderMap) -> bool) -> bool {
    let mut body = pin!(black_box(response).into_body());
    while let Some(Ok(frame)) = finish(poll_fn(|cx| body.as_mut().poll_frame(cx))) {
        if let Some(trailers) = black_box(&frame).trailers_ref() {
            return judge(trailers);
        }
    }
    false
}

#[inline(always)]
fn is_ok(headers: &HeaderMap) -> Option<bool> {
    headers.iter().find(|(name, _)| name.as_str() == STATUS).map(|(_, code)| code == "0")
}

/// The look-ups that the presets make in the head of a call that succeeds.
#[inline(always)]
fn head_failed(response: &Response<Unary>) -> bool {
    !is_ok(response.headers()).unwrap_or_else(|| {
        response.status() == StatusCode::OK
            && response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/grpc")
    })
}

pub fn add(table: &mut Table) {
    let (load, inner, target) = (healthy(), answering(response), Some([2.0, 4.0]));
    let ours = |layer: BackoffLayer<Grpc>| {
        reading(&load, layer.layer(inner.clone()), |response| read(response, |_| true))
    };
    let ours = vec![
        row("`grpc_server`", target, ours(BackoffLayer::grpc_server(policy()))),
        row("`grpc_client`", target, ours(BackoffLayer::grpc_client(policy()))),
    ];
    // A peer's layer counts a call at its head. The status in the trailers is looked up for it, but
    // it is spared the wrapper around the body that would carry that status back to it.
    let judging: Read<_> = |response| read(response, |trailers| is_ok(trailers) == Some(true));
    let peers = breakers(&load, inner.clone(), head_failed, Some(judging));
    table.add("gRPC", reading(&load, inner, |response| read(response, |_| true)), peers, ours);
}
