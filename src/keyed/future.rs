//! The keyed response future.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use pin_project_lite::pin_project;
use tower_service::Service;

use crate::service::Oneshot;

pin_project! {
    /// The future of a [`Keyed`](super::Keyed) service: in delay mode it waits for `S` to be ready,
    /// and then it is `F`.
    ///
    /// # Cancel safety
    ///
    /// Dropping it cancels the call as dropping a [`Permit`](crate::Permit) does.
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<F, S, Request> {
        #[pin]
        kind: Kind<F, S, Request>,
    }
}

pin_project! {
    #[project = KindProjection]
    enum Kind<F, S, Request> {
        Called { #[pin] future: F },
        // Boxed, to keep the future of a healthy call small.
        Waiting { future: Pin<Box<Oneshot<F, S, Request>>> },
    }
}

impl<F, S, Request> ResponseFuture<F, S, Request> {
    #[inline(always)]
    pub(super) fn called(future: F) -> Self {
        Self { kind: Kind::Called { future } }
    }

    pub(super) fn waiting(service: S, request: Request) -> Self {
        Self { kind: Kind::Waiting { future: Box::pin(Oneshot::new(service, request)) } }
    }
}

impl<F, S, Request> Future for ResponseFuture<F, S, Request>
where
    S: Service<Request, Future = F>,
    F: Future<Output = Result<S::Response, S::Error>>,
{
    type Output = F::Output;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        match self.project().kind.project() {
            KindProjection::Called { future } => future.poll(cx),
            KindProjection::Waiting { future } => future.as_mut().poll(cx),
        }
    }
}

impl<F, S, Request> fmt::Debug for ResponseFuture<F, S, Request> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
