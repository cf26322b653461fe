//! The hook that decides what a result says about the dependency.

use super::Plain;
use crate::{Outcome, Permit};

/// Decides what the result of a call says about the dependency.
///
/// The presets implement this, and so does any `Fn(&Result<T, E>) -> Outcome + Clone`: see
/// [`BackoffLayer::classify`](crate::BackoffLayer::classify). A type of your own goes in
/// [`classify_with`](crate::BackoffLayer::classify_with). Unlike a closure it can be named, and it
/// can carry the permit on until the response has been read.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot classify a `Result<{T}, {E}>`",
    note = "the HTTP and gRPC presets need a service whose response is an `http::Response`",
    note = "for other responses, use `.classify(|result| ...)`; the closure must be `Clone`"
)]
pub trait Classify<T, E>: Clone {
    /// The response that the caller gets: `T`, or a wrapper that carries the permit.
    type Response;

    /// Reports on `permit`, or returns it for [`wrap`](Self::wrap) to carry on.
    ///
    /// This runs once for each call that finishes, and for an error from the inner `poll_ready`,
    /// unless [`error_outcome`](Self::error_outcome) has settled it.
    fn classify(&self, result: &Result<T, E>, permit: Permit) -> Option<Permit>;

    /// Turns the inner response into the caller's.
    fn wrap(&self, response: T, permit: Option<Permit>) -> Self::Response;

    /// The outcome of an `Err`, for the service to report. The service knows how to show the error
    /// as the [cause](crate::Status::cause), which a classifier of any `E` doesn't.
    fn error_outcome(&self, _result: &Result<T, E>) -> Option<Outcome> {
        None
    }
}

impl<T, E> Classify<T, E> for Plain {
    type Response = T;

    #[inline(always)]
    fn classify(&self, result: &Result<T, E>, permit: Permit) -> Option<Permit> {
        permit.report(Outcome::of(result));
        None
    }

    #[inline(always)]
    fn wrap(&self, response: T, _: Option<Permit>) -> T {
        response
    }

    #[inline]
    fn error_outcome(&self, _: &Result<T, E>) -> Option<Outcome> {
        Some(Outcome::Failure)
    }
}

#[diagnostic::do_not_recommend]
impl<T, E, F> Classify<T, E> for F
where
    F: Fn(&Result<T, E>) -> Outcome + Clone,
{
    type Response = T;

    #[inline(always)]
    fn classify(&self, result: &Result<T, E>, permit: Permit) -> Option<Permit> {
        permit.report(self(result));
        None
    }

    #[inline(always)]
    fn wrap(&self, response: T, _: Option<Permit>) -> T {
        response
    }

    #[inline]
    fn error_outcome(&self, result: &Result<T, E>) -> Option<Outcome> {
        Some(self(result))
    }
}
