//! The client's side: which answers count.

use http::{HeaderMap, Response, StatusCode};
use tower::BoxError;

use super::retry_after;
use crate::{BackoffLayer, Classify, Gate, Outcome, Permit, Reject, Rejected};

/// The hooks of [`BackoffLayer::http_client`].
#[derive(Clone, Copy, Debug, Default)]
pub struct HttpClient;

impl BackoffLayer<HttpClient> {
    /// Guards an HTTP client: backs off on errors, 5xx, 408 and 429, and obeys `Retry-After`.
    ///
    /// Responses are passed on as they are. A rejected call fails with [`Rejected`] in a
    /// [`BoxError`]. reqwest has response types of its own: see [`client_outcome`] for it.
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
    pub fn http_client(gate: impl Into<Gate>) -> Self {
        BackoffLayer::with_gate(gate).classify_with(HttpClient).reject_with(HttpClient)
    }
}

/// What a response says about the server that sent it. This serves clients with response types of
/// their own, such as reqwest.
///
/// ```
/// use tower::Layer;
/// use tower_backoff::{BackoffLayer, Outcome, Policy, http::client_outcome};
///
/// let client = BackoffLayer::with_gate(Policy::default())
///     .classify(|result: &reqwest::Result<reqwest::Response>| match result {
///         Ok(response) => client_outcome(response.status(), response.headers()),
///         Err(_) => Outcome::Failure,
///     })
///     .layer(reqwest::Client::new());
/// ```
#[inline]
pub fn client_outcome(status: StatusCode, headers: &HeaderMap) -> Outcome {
    match status.as_u16() {
        429 => retry_after(headers).map_or(Outcome::Overloaded, Outcome::RetryAfter),
        408 | 500 | 502..=504 | 506..=599 => Outcome::failure(retry_after(headers)),
        _ => Outcome::Success,
    }
}

impl<B, E> Classify<Response<B>, E> for HttpClient {
    type Response = Response<B>;

    #[inline]
    fn classify(&self, result: &Result<Response<B>, E>, permit: Permit) -> Option<Permit> {
        permit.report(match result {
            Ok(response) => client_outcome(response.status(), response.headers()),
            Err(_) => Outcome::Failure,
        });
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
