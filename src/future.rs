//! The response future.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use pin_project_lite::pin_project;

use crate::{Classify, Permit, Plain, Rejected, reject::Answer};

pin_project! {
    /// The future of a [`Backoff`](crate::Backoff) service. It is `Unpin` if `F` is.
    ///
    /// # Cancel safety
    ///
    /// Dropping it cancels the call as dropping a [`Permit`] does.
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<F, C = Plain, A = Rejected> {
        #[pin]
        kind: Kind<F, C, A>,
    }
}

pin_project! {
    #[project = KindProjection]
    enum Kind<F, C, A> {
        Called { #[pin] inner: F, classify: C, permit: Option<Permit> },
        Rejected { answer: Option<A> },
    }
}

impl<F, C, A> ResponseFuture<F, C, A> {
    #[inline]
    pub(crate) fn called(inner: F, classify: C, permit: Permit) -> Self {
        Self { kind: Kind::Called { inner, classify, permit: Some(permit) } }
    }

    #[inline]
    pub(crate) fn rejected(answer: A) -> Self {
        Self { kind: Kind::Rejected { answer: Some(answer) } }
    }
}

impl<F, C, A, T, E> Future for ResponseFuture<F, C, A>
where
    F: Future<Output = Result<T, E>>,
    C: Classify<T, E>,
    A: Answer<C::Response, E>,
{
    type Output = Result<C::Response, A::Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        const DONE: &str = "ResponseFuture polled after completion";
        Poll::Ready(match self.project().kind.project() {
            KindProjection::Called { inner, classify, permit } => {
                let polled = inner.poll(cx);
                let Poll::Ready(result) = &polled else { return Poll::Pending };
                let permit = classify.classify(result, permit.take().expect(DONE));
                return match polled {
                    Poll::Ready(Ok(response)) => Poll::Ready(Ok(classify.wrap(response, permit))),
                    Poll::Ready(Err(error)) => Poll::Ready(Err(A::inner_error(error))),
                    Poll::Pending => Poll::Pending,
                };
            }
            KindProjection::Rejected { answer } => answer.take().expect(DONE).into_result(),
        })
    }
}

impl<F, C, A> fmt::Debug for ResponseFuture<F, C, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
