//! The keyed response future.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;
use tower_service::Service;

pin_project! {
    /// The future of a [`Keyed`](super::Keyed) service: in delay mode it waits for `S` to be ready,
    /// and then it is `F`.
    ///
    /// # Cancel safety
    ///
    /// Dropping it cancels the call as dropping a [`Permit`](crate::Permit) does.
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<F, S, Request> {
        // Exactly one of the two is set. Boxed, to keep the future of a healthy call small.
        waiting: Option<Box<(S, Request)>>,
        #[pin]
        called: Option<F>,
    }
}

impl<F, S, Request> ResponseFuture<F, S, Request> {
    #[inline]
    pub(super) fn called(future: F) -> Self {
        Self { waiting: None, called: Some(future) }
    }

    pub(super) fn waiting(service: S, request: Request) -> Self {
        Self { waiting: Some(Box::new((service, request))), called: None }
    }
}

impl<F, S, Request> Future for ResponseFuture<F, S, Request>
where
    S: Service<Request, Future = F>,
    F: Future<Output = Result<S::Response, S::Error>>,
{
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        if let Some(waiting) = this.waiting {
            ready!(waiting.0.poll_ready(cx))?;
            this.called.set(this.waiting.take().map(|waiting| {
                let (mut service, request) = *waiting;
                service.call(request)
            }));
        }
        this.called.as_pin_mut().expect("ResponseFuture polled after a panic").poll(cx)
    }
}

impl<F, S, Request> fmt::Debug for ResponseFuture<F, S, Request> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
