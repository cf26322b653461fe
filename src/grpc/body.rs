//! The body that watches for a call's real end.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::Grpc;
use crate::{Outcome, Permit};

pin_project! {
    /// A gRPC response body that reports the call's outcome as it ends. Frames and size hints pass
    /// through unchanged. The default is the empty body of a rejection.
    pub struct ResponseBody<B> {
        #[pin]
        inner: Option<B>,
        // Until the outcome is known.
        call: Option<(Grpc, Permit)>,
    }
}

impl<B: Body> ResponseBody<B> {
    #[inline]
    pub(super) fn new(inner: B, grpc: Grpc, mut permit: Option<Permit>) -> Self {
        // Nobody polls a body that says it has ended.
        if let Some(permit) = permit.take_if(|_| inner.is_end_stream()) {
            permit.report(grpc.end_outcome(None));
        }
        Self { inner: Some(inner), call: permit.map(|permit| (grpc, permit)) }
    }
}

impl<B: Body> Body for ResponseBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let this = self.project();
        let Some(mut inner) = this.inner.as_pin_mut() else { return Poll::Ready(None) };
        let frame = ready!(inner.as_mut().poll_frame(cx));
        // hyper and tonic drop a body after its last frame, without polling it to `None`.
        match (&frame, this.call.take()) {
            (_, None) => {}
            (Some(Ok(frame)), Some((grpc, mut permit))) => {
                if frame.is_trailers() || inner.is_end_stream() {
                    permit.report(grpc.end_outcome(frame.trailers_ref()));
                } else {
                    permit.established();
                    *this.call = Some((grpc, permit));
                }
            }
            (Some(Err(_)), Some((_, permit))) => permit.report(Outcome::Failure),
            (None, Some((grpc, permit))) => permit.report(grpc.end_outcome(None)),
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().is_none_or(B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.as_ref().map_or(SizeHint::with_exact(0), B::size_hint)
    }
}

impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self { inner: None, call: None }
    }
}

impl<B: fmt::Debug> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").field("inner", &self.inner).finish_non_exhaustive()
    }
}
