//! Waiting for readiness and then calling, in a form that rustc can prove `Send`.
//!
//! Tower's `Oneshot` has a field of type `S::Future`. To look at it inside an `async` block, rustc
//! proves `S: Service` again with every lifetime forgotten, which fails if `BoxError` appears in
//! the type of a closure or of a boxed service. Here the future's type is a parameter instead.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;
use tower_service::Service;

pin_project! {
    pub(crate) struct Oneshot<F, S, Request> {
        // At most one of the two is set.
        waiting: Option<(S, Request)>,
        #[pin]
        called: Option<F>,
    }
}

impl<F, S, Request> Oneshot<F, S, Request> {
    #[inline]
    pub(crate) fn new(service: S, request: Request) -> Self {
        Self { waiting: Some((service, request)), called: None }
    }
}

impl<F, S, Request> Future for Oneshot<F, S, Request>
where
    S: Service<Request, Future = F>,
    F: Future<Output = Result<S::Response, S::Error>>,
{
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        if let Some((service, _)) = this.waiting {
            ready!(service.poll_ready(cx))?;
            this.called
                .set(this.waiting.take().map(|(mut service, request)| service.call(request)));
        }
        this.called.as_pin_mut().expect("future polled after a panic").poll(cx)
    }
}
