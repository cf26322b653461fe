//! The body that watches for a call's real end.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use http::{HeaderMap, Response};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::{
    Grpc,
    web::{Found, Scanner},
};
use crate::Permit;

pin_project! {
    /// A gRPC response body that reports the call's outcome as it ends. Frames and size hints pass
    /// through unchanged. The default is the empty body of a rejection.
    pub struct ResponseBody<B> {
        #[pin]
        inner: Option<B>,
        call: Option<Call>,
    }
}

/// A call whose outcome is still to come in the body.
pub(super) struct Call {
    grpc: Grpc,
    permit: Permit,
    web: Option<Box<Scanner>>,
}

impl Call {
    /// `None` if the outcome is known already, and has been reported.
    #[inline(always)]
    pub(super) fn begin(
        grpc: &Grpc,
        permit: Permit,
        response: &Response<impl Body>,
    ) -> Option<Self> {
        let (permit, web) = grpc.begin_body(permit, response.headers())?;
        // Nobody polls a body that says it has ended.
        if response.body().is_end_stream() {
            grpc.report_end(permit, None);
            return None;
        }
        Some(Self { grpc: grpc.clone(), permit, web })
    }
}

#[inline]
fn end(call: &mut Option<Call>, trailers: Option<&HeaderMap>) {
    if let Some(call) = call.take() {
        call.grpc.report_end(call.permit, trailers);
    }
}

impl<B> ResponseBody<B> {
    #[inline(always)]
    pub(super) fn new(inner: B, call: Option<Call>) -> Self {
        Self { inner: Some(inner), call }
    }
}

impl<B: Body<Error: 'static>> Body for ResponseBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let this = self.project();
        let Some(mut inner) = this.inner.as_pin_mut() else { return Poll::Ready(None) };
        // Looked at where it lies, as each move of a frame is a copy.
        let polled = inner.as_mut().poll_frame(cx);
        match (&polled, &mut *this.call) {
            (Poll::Pending, _) | (_, None) => {}
            (Poll::Ready(Some(Ok(frame))), Some(call)) => {
                let found = match (&mut call.web, frame.data_ref()) {
                    (Some(scanner), Some(data)) => scanner.scan(data),
                    _ => Found::Message,
                };
                // hyper and tonic drop a body after its last frame, without polling it to `None`.
                let is_last = frame.is_trailers() || inner.is_end_stream();
                match found {
                    Found::Trailers(trailers) => end(this.call, Some(&trailers)),
                    Found::Unreadable => {
                        if let Some(call) = this.call.take() {
                            call.grpc.report_ok(call.permit);
                        }
                    }
                    _ if is_last => end(this.call, frame.trailers_ref()),
                    Found::Message => call.permit.established(),
                    Found::Nothing => {}
                }
            }
            (Poll::Ready(Some(Err(error))), _) => {
                if let Some(call) = this.call.take() {
                    call.grpc.report_error(call.permit, error);
                }
            }
            (Poll::Ready(None), _) => end(this.call, None),
        }
        polled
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
