//! The response future.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use pin_project_lite::pin_project;
use tower::BoxError;

use super::{Answer, Classify, Plain};
use crate::Permit;

pin_project! {
    /// The future of a [`Backoff`](crate::Backoff) service. It is `Unpin` if `F` is.
    ///
    /// # Cancel safety
    ///
    /// Dropping it gives the call up, as dropping a [`Permit`] does.
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<F, C = Plain, A = BoxError> {
        #[pin]
        kind: Kind<F, C, A>,
    }
}

pin_project! {
    // In this order an answer shares its bytes with the permit, and the inner future is copied whole.
    #[project = KindProjection]
    #[repr(u8)]
    enum Kind<F, C, A> {
        Called { permit: Permit, classify: C, #[pin] inner: F },
        Rejected { answer: Option<A> },
    }
}

impl<F, C, A> ResponseFuture<F, C, A> {
    #[inline(always)]
    pub(crate) fn called(inner: F, classify: C, permit: Permit) -> Self {
        Self { kind: Kind::Called { inner, classify, permit } }
    }

    #[inline]
    pub(super) fn rejected(answer: A) -> Self {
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
        match self.project().kind.project() {
            KindProjection::Called { inner, classify, permit } => {
                poll_call::<F, C, A, T, E>(inner, classify, permit, cx)
            }
            KindProjection::Rejected { answer } => {
                Poll::Ready(answer.take().expect("polled after completion").into_result())
            }
        }
    }
}

/// Polls a call, and reports its result.
#[inline(always)]
pub(super) fn poll_call<F, C, A, T, E>(
    inner: Pin<&mut F>,
    classify: &C,
    permit: &mut Permit,
    cx: &mut Context<'_>,
) -> Poll<Result<C::Response, A::Error>>
where
    F: Future<Output = Result<T, E>>,
    C: Classify<T, E>,
    A: Answer<C::Response, E>,
{
    // The result stays where it is until it is returned, as each move of a large one is a copy.
    let polled = permit.during(|| inner.poll(cx));
    let kept = match &polled {
        Poll::Ready(result @ Ok(_)) => classify.classify(result, permit.take()),
        _ => None,
    };
    match polled {
        Poll::Ready(Ok(response)) => Poll::Ready(Ok(classify.wrap(response, kept))),
        Poll::Ready(Err(error)) => {
            Poll::Ready(Err(report_error::<C, A, T, E>(error, classify, permit.take())))
        }
        Poll::Pending => Poll::Pending,
    }
}

#[inline]
pub(super) fn report_error<C, A, T, E>(error: E, classify: &C, permit: Permit) -> A::Error
where
    C: Classify<T, E>,
    A: Answer<C::Response, E>,
{
    let result = Err(error);
    let unreported = match classify.error_outcome(&result) {
        Some(outcome) => Some((permit, outcome)),
        None => {
            classify.classify(&result, permit);
            None
        }
    };
    let Err(error) = result else { unreachable!("made from an error above") };
    let error = A::inner_error(error);
    if let Some((permit, outcome)) = unreported {
        permit.report_with(outcome, &Shown(&error, A::show));
    }
    error
}

struct Shown<'a, E>(&'a E, fn(&E, &mut fmt::Formatter<'_>) -> fmt::Result);

impl<E> fmt::Display for Shown<'_, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.1(self.0, f)
    }
}

impl<F, C, A> fmt::Debug for ResponseFuture<F, C, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
