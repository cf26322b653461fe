//! The client's side: which answers count.

use std::{error::Error, time::Duration};

use http::{HeaderMap, Response, StatusCode};
use tower::BoxError;

use super::{
    blame::{Blame, report_any},
    hints::{self, quota_spent, retry_after},
    report_status,
};
use crate::{BackoffLayer, Classify, Gate, Outcome, Permit, Reject, Rejected};

/// The hooks of [`BackoffLayer::http_client`].
#[derive(Clone, Copy, Debug, Default)]
pub struct HttpClient;

impl BackoffLayer<HttpClient> {
    /// Guards an HTTP client: errors, 408 and most 5xx are failures, and 429 is an overload. It
    /// obeys `Retry-After` and quota headers.
    ///
    /// Responses are passed on as they are. A rejected call fails with [`Rejected`] in a
    /// [`BoxError`]. For reqwest, use `BackoffLayer::reqwest`.
    ///
    /// ```
    /// use hyper_util::{
    ///     client::legacy::{Client, connect::HttpConnector},
    ///     rt::TokioExecutor,
    /// };
    /// use tower::Layer;
    /// use tower_backoff::{Backoff, BackoffLayer, Policy, http::HttpClient};
    ///
    /// let client: Backoff<Client<HttpConnector, String>, HttpClient> =
    ///     BackoffLayer::http_client(Policy::default())
    ///         .layer(Client::builder(TokioExecutor::new()).build_http());
    /// ```
    #[track_caller]
    pub fn http_client(gate: impl Into<Gate>) -> Self {
        BackoffLayer::with_gate(gate).classify_with(HttpClient).reject_with(HttpClient)
    }
}

/// What a response says about the server that sent it. This serves clients with response types of
/// their own, and hooks that change what counts.
///
/// ```
/// use http::{HeaderMap, StatusCode};
/// use tower_backoff::{Outcome, http::client_outcome};
///
/// let outcome = client_outcome(StatusCode::TOO_MANY_REQUESTS, &HeaderMap::new());
/// assert_eq!(outcome, Outcome::Overloaded);
/// ```
#[inline]
pub fn client_outcome(status: StatusCode, headers: &HeaderMap) -> Outcome {
    match status.as_u16() {
        403 | 429 => refusal_outcome(status, headers),
        408 | 500 | 502..=504 | 506..=599 => retry_after(headers).map_or(Outcome::Failure, hinted),
        _ => Outcome::Success,
    }
}

/// `Retry-After` goes before a quota's reset, which may be the time until all of it is back.
#[cold]
fn refusal_outcome(status: StatusCode, headers: &HeaderMap) -> Outcome {
    let asked = retry_after(headers);
    let wait = asked.filter(|wait| !wait.is_zero()).or_else(|| hints::spent(headers)).or(asked);
    match wait {
        Some(wait) => hinted(wait),
        None if status == StatusCode::FORBIDDEN => Outcome::Success,
        None => hints::bare_reset_after(headers).map_or(Outcome::Overloaded, hinted),
    }
}

fn hinted(wait: Duration) -> Outcome {
    if wait.is_zero() { Outcome::Overloaded } else { Outcome::RetryAfter(wait) }
}

/// What a client's error says about the server: nothing if the request or its body was at fault,
/// and otherwise that it failed.
///
/// It knows the errors of hyper, hyper-util and h2 wherever they are among the sources, and so most
/// of reqwest's. The `reqwest` feature adds the rest: bad URLs, redirects and `error_for_status`.
///
/// ```
/// use hyper_util::{client::legacy::Client, rt::TokioExecutor};
/// use tower_backoff::{Outcome, http::error_outcome};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let client = Client::builder(TokioExecutor::new()).build_http::<String>();
/// let error = client.get(http::Uri::from_static("/relative")).await.unwrap_err();
/// assert_eq!(error_outcome(&error), Outcome::Ignore);
/// # }
/// ```
pub fn error_outcome(error: &(dyn Error + 'static)) -> Outcome {
    if Blame::of(error) != Blame::Dependency {
        return Outcome::Ignore;
    }
    #[cfg(feature = "reqwest")]
    if let Some(status) = super::blame::find(error).and_then(reqwest::Error::status) {
        return client_outcome(status, &HeaderMap::new());
    }
    Outcome::Failure
}

/// Reports a response to a client's gate.
#[inline(always)]
pub(crate) fn report_response(permit: Permit, status: StatusCode, headers: &HeaderMap) {
    if status.as_u16() < 400 && !permit.has_met_hint() {
        permit.succeed();
    } else {
        report_with_hints(permit, status, headers);
    }
}

#[cold]
fn report_with_hints(permit: Permit, status: StatusCode, headers: &HeaderMap) {
    let outcome = match client_outcome(status, headers) {
        Outcome::Success if permit.has_met_hint() => {
            quota_spent(headers).map_or(Outcome::Success, Outcome::QuotaSpent)
        }
        outcome => outcome,
    };
    report_status(permit, outcome, status);
}

impl<B, E: 'static> Classify<Response<B>, E> for HttpClient {
    type Response = Response<B>;

    #[inline(always)]
    fn classify(&self, result: &Result<Response<B>, E>, permit: Permit) -> Option<Permit> {
        match result {
            Ok(response) => report_response(permit, response.status(), response.headers()),
            Err(error) => {
                report_any(permit, error, |error| error.map_or(Outcome::Failure, error_outcome))
            }
        }
        None
    }

    #[inline(always)]
    fn wrap(&self, response: Response<B>, _: Option<Permit>) -> Response<B> {
        response
    }
}

impl<Request, T, E: Into<BoxError>> Reject<Request, T, E> for HttpClient {
    type Answer = BoxError;

    #[inline]
    fn reject(&self, rejected: Rejected, _: Request) -> BoxError {
        Box::new(rejected)
    }
}
