//! The preset for reqwest: [`BackoffLayer::reqwest`], a middleware with a gate per [`Origin`].

mod middleware;
mod origin;

use reqwest::Response;
use reqwest_middleware::{Error, Result};

pub use self::origin::{ByOrigin, Origin};
use crate::{
    BackoffLayer, Classify, Gate, Outcome, Permit, Reject, Rejected,
    http::{client::report_response, error_outcome},
    keyed::KeyedLayer,
};

/// The middleware that [`BackoffLayer::reqwest`] makes.
pub type ReqwestLayer = KeyedLayer<Origin, ByOrigin, Reqwest>;

/// The hooks of [`BackoffLayer::reqwest`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Reqwest;

impl BackoffLayer<Reqwest> {
    /// Guards a client of reqwest-middleware as [`http_client`](BackoffLayer::http_client) does,
    /// with a gate for each origin. `gate` is their [parent](crate::keyed::Gates).
    ///
    /// A rejected call fails with an error in which [`Rejected::find`] finds the rejection. Add
    /// this after a middleware that retries, so that each attempt counts.
    ///
    /// ```
    /// use std::time::Duration;
    /// use reqwest_middleware::ClientBuilder;
    /// use tower_backoff::{BackoffLayer, Policy};
    ///
    /// let client = ClientBuilder::new(reqwest::Client::new())
    ///     .with(BackoffLayer::reqwest(Policy::default()).delay(Duration::from_secs(30)))
    ///     .build();
    /// ```
    #[track_caller]
    pub fn reqwest(gate: impl Into<Gate>) -> ReqwestLayer {
        let layer = BackoffLayer::with_gate(gate).classify_with(Reqwest).reject_with(Reqwest);
        layer.keyed_with(ByOrigin)
    }
}

/// What the result of a request says about its origin, for a [`classify`](KeyedLayer::classify)
/// closure to fall back on.
///
/// ```
/// use reqwest::{Response, StatusCode};
/// use tower_backoff::{BackoffLayer, Outcome, Policy, reqwest::outcome};
///
/// let layer = BackoffLayer::reqwest(Policy::default()).classify(|result| {
///     match result.as_ref().map(Response::status) {
///         Ok(StatusCode::INTERNAL_SERVER_ERROR) => Outcome::Ignore,
///         _ => outcome(result),
///     }
/// });
/// # reqwest_middleware::ClientBuilder::new(reqwest::Client::new()).with(layer);
/// ```
pub fn outcome(result: &Result<Response>) -> Outcome {
    match result {
        Ok(response) => crate::http::client_outcome(response.status(), response.headers()),
        // Another gate, further in, kept the request from being sent.
        Err(error) if Rejected::find(error).is_some() => Outcome::Ignore,
        Err(error) => error_outcome(error),
    }
}

impl Classify<Response, Error> for Reqwest {
    type Response = Response;

    #[inline]
    fn classify(&self, result: &Result<Response>, permit: Permit) -> Option<Permit> {
        match result {
            Ok(response) => report_response(permit, response.status(), response.headers()),
            Err(_) => permit.report(outcome(result)),
        }
        None
    }

    #[inline(always)]
    fn wrap(&self, response: Response, _: Option<Permit>) -> Response {
        response
    }

    fn error_outcome(&self, result: &Result<Response>) -> Option<Outcome> {
        Some(outcome(result))
    }
}

impl<Request> Reject<Request, Response, Error> for Reqwest {
    type Answer = Result<Response>;

    fn reject(&self, rejected: Rejected, _: Request) -> Result<Response> {
        Err(Error::middleware(rejected))
    }
}
