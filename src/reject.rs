//! The hook that decides what a rejected caller gets.

use tower::BoxError;

use crate::{Plain, Rejected};

/// Decides what a rejected caller gets.
///
/// The presets implement this, and so does any `Fn(Rejected, Request) -> Result<T, E>`: see
/// [`BackoffLayer::reject`](crate::BackoffLayer::reject).
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot answer a rejected `{Request}` in place of a `Result<{T}, {E}>`",
    note = "by default the inner error must convert into `tower::BoxError`",
    note = "`http_server` needs a response body that implements `Default`",
    note = "a `.reject(...)` closure must return the inner service's own response and error types"
)]
pub trait Reject<Request, T, E> {
    /// Either `Result<T, E>`, which keeps the inner error type, or [`Rejected`], which makes it
    /// [`BoxError`].
    type Answer: Answer<T, E>;

    /// Runs in `call`, for a request that the inner service will not see.
    fn reject(&self, rejected: Rejected, request: Request) -> Self::Answer;
}

impl<Request, T, E: Into<BoxError>> Reject<Request, T, E> for Plain {
    type Answer = Rejected;

    #[inline]
    fn reject(&self, rejected: Rejected, _: Request) -> Rejected {
        rejected
    }
}

#[diagnostic::do_not_recommend]
impl<Request, T, E, F> Reject<Request, T, E> for F
where
    F: Fn(Rejected, Request) -> Result<T, E>,
{
    type Answer = Result<T, E>;

    #[inline]
    fn reject(&self, rejected: Rejected, request: Request) -> Result<T, E> {
        self(rejected, request)
    }
}

/// What a response future holds for a rejected call. Its type fixes the service's error type.
///
/// It is not always a `Result`, so that the plain layer's future needs no room for a response.
pub trait Answer<T, E> {
    type Error;

    fn into_result(self) -> Result<T, Self::Error>;
    fn inner_error(error: E) -> Self::Error;
}

impl<T, E: Into<BoxError>> Answer<T, E> for Rejected {
    type Error = BoxError;

    #[inline]
    fn into_result(self) -> Result<T, BoxError> {
        Err(Box::new(self))
    }

    #[inline]
    fn inner_error(error: E) -> BoxError {
        error.into()
    }
}

impl<T, E> Answer<T, E> for Result<T, E> {
    type Error = E;

    #[inline]
    fn into_result(self) -> Self {
        self
    }

    #[inline]
    fn inner_error(error: E) -> E {
        error
    }
}
