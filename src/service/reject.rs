//! The hook that decides what a rejected caller gets.

use std::{any::type_name, fmt};

use tower::BoxError;

use super::Plain;
use crate::{Rejected, cause::Chain};

/// Decides what a rejected caller gets.
///
/// The presets implement this, and so does any `Fn(Rejected, Request) -> Result<T, E>`: see
/// [`BackoffLayer::reject`](crate::BackoffLayer::reject). A type of your own goes in
/// [`reject_with`](crate::BackoffLayer::reject_with).
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot answer a rejected `{Request}` in place of a `Result<{T}, {E}>`",
    note = "by default the inner error must convert into `tower::BoxError`",
    note = "`http_server` needs a response body that implements `Default`",
    note = "a `.reject(...)` closure must return the inner service's own response and error types"
)]
pub trait Reject<Request, T, E> {
    /// Either `Result<T, E>`, which keeps the inner error type, or a [`BoxError`], which becomes
    /// the service's error type.
    type Answer: Answer<T, E>;

    /// Runs in `call`, for a request that the inner service will not see.
    fn reject(&self, rejected: Rejected, request: Request) -> Self::Answer;
}

impl<Request, T, E: Into<BoxError>> Reject<Request, T, E> for Plain {
    type Answer = BoxError;

    #[inline]
    fn reject(&self, rejected: Rejected, _: Request) -> BoxError {
        Box::new(rejected)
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
    /// The service's error type.
    type Error;

    /// What the rejected caller gets.
    fn into_result(self) -> Result<T, Self::Error>;

    /// Turns the inner service's error into the service's.
    fn inner_error(error: E) -> Self::Error;

    /// Writes an error as the [cause](crate::Status::cause) of a backoff.
    ///
    /// # Errors
    ///
    /// If the formatter fails.
    fn show(error: &Self::Error, f: &mut fmt::Formatter<'_>) -> fmt::Result;
}

impl<T, E: Into<BoxError>> Answer<T, E> for BoxError {
    type Error = BoxError;

    #[inline]
    fn into_result(self) -> Result<T, BoxError> {
        Err(self)
    }

    #[inline]
    fn inner_error(error: E) -> BoxError {
        error.into()
    }

    fn show(error: &BoxError, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Chain(&**error))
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

    /// Nothing is known of `E` but its name.
    fn show(_: &E, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an error of type {}", type_name::<E>())
    }
}
