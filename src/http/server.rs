//! The server's side: which answers count, and the 503.

use std::error::Error;

use http::{Response, StatusCode, header::RETRY_AFTER};
use tower::BoxError;

use super::{
    blame::{Blame, is_timeout, may_be_broken_upload, report_any},
    report_status,
};
use crate::{BackoffLayer, Classify, Gate, Outcome, Permit, Reject, Rejected};

/// The hooks of [`BackoffLayer::http_server`].
#[derive(Clone, Copy, Debug, Default)]
pub struct HttpServer;

impl BackoffLayer<HttpServer> {
    /// Guards an HTTP server: 408 and most 5xx are failures, and a rejection is a 503 with
    /// `Retry-After`.
    ///
    /// The response and error types stay as they are, and the 503 has the body type's `Default`.
    /// Everything behind the layer shares one gate, so for a router use `BackoffLayer::axum`.
    ///
    /// ```
    /// use axum::{Router, routing::get};
    /// use tower_backoff::{BackoffLayer, Policy};
    ///
    /// let orders = get(async || "an order").layer(BackoffLayer::http_server(Policy::default()));
    /// let app: Router = Router::new().route("/orders", orders);
    /// ```
    #[track_caller]
    pub fn http_server(gate: impl Into<Gate>) -> Self {
        BackoffLayer::with_gate(gate).classify_with(HttpServer).reject_with(HttpServer)
    }
}

/// What a server's own answer says about its health.
///
/// A caller's mistake or quota is ignored, so that it can neither start a backoff nor end one. A
/// 408 is a failure, because timeout layers answer with it.
#[inline]
pub fn server_outcome(status: StatusCode) -> Outcome {
    match status.as_u16() {
        408 => Outcome::Failure,
        400..=499 | 501 | 505 => Outcome::Ignore,
        500..=599 => Outcome::Failure,
        _ => Outcome::Success,
    }
}

/// What the error of a server's handler says about its health.
///
/// It is a failure, unless the body of the caller's request broke off: see `docs/presets.md`.
pub fn handler_error_outcome(error: &(dyn Error + 'static)) -> Outcome {
    if Blame::of(error) == Blame::RequestBody {
        Outcome::Ignore
    } else if may_be_broken_upload(error) {
        Outcome::GaveUp
    } else {
        Outcome::Failure
    }
}

impl<B, E: 'static> Classify<Response<B>, E> for HttpServer {
    type Response = Response<B>;

    #[inline(always)]
    fn classify(&self, result: &Result<Response<B>, E>, permit: Permit) -> Option<Permit> {
        match result.as_ref().map(Response::status) {
            Ok(status) if status.as_u16() < 400 => permit.succeed(),
            Ok(status) => report_status(permit, server_outcome(status), status),
            Err(error) => report_any(permit, error, |error| {
                error.map_or(Outcome::Failure, handler_error_outcome)
            }),
        }
        None
    }

    #[inline(always)]
    fn wrap(&self, response: Response<B>, _: Option<Permit>) -> Response<B> {
        response
    }
}

impl<Request, B: Default, E> Reject<Request, Response<B>, E> for HttpServer {
    type Answer = Result<Response<B>, E>;

    fn reject(&self, rejected: Rejected, _: Request) -> Self::Answer {
        Ok(rejected.into())
    }
}

/// A 503 whose `Retry-After` is rounded up to whole seconds.
impl<B: Default> From<Rejected> for Response<B> {
    fn from(rejected: Rejected) -> Self {
        let mut response = empty(StatusCode::SERVICE_UNAVAILABLE);
        response.headers_mut().insert(RETRY_AFTER, rejected.millis().div_ceil(1000).into());
        response
    }
}

/// What a handler answers when its guarded client fails.
///
/// | Among the error's sources | Answer | Logged at |
/// |---|---|---|
/// | a [`Rejected`] | 503 with `Retry-After` | |
/// | the failure of the request's body, which a proxy got from its caller | 400 | DEBUG |
/// | a timeout | 504 | WARN |
/// | anything else | 502 | WARN |
///
/// ```
/// use axum::{extract::{Request, State}, response::Response};
/// use hyper::body::Incoming;
/// use hyper_util::client::legacy::{Client, connect::HttpConnector};
/// use tower_backoff::{Backoff, http::{HttpClient, error_response}};
///
/// type Prices = Backoff<Client<HttpConnector, String>, HttpClient>;
///
/// async fn price(State(prices): State<Prices>) -> Result<Response<Incoming>, Response> {
///     let request = Request::get("http://prices.example/42").body(String::new()).unwrap();
///     prices.oneshot(request).await.map_err(error_response)
/// }
/// # let _: axum::Router<Prices> = axum::Router::new().route("/", axum::routing::get(price));
/// ```
pub fn error_response<B: Default>(error: impl Into<BoxError>) -> Response<B> {
    let error = error.into();
    Rejected::find(&*error).map_or_else(|| empty(error_status(&*error)), Response::from)
}

fn error_status(error: &(dyn Error + 'static)) -> StatusCode {
    let status = match Blame::of(error) {
        Blame::RequestBody => StatusCode::BAD_REQUEST,
        _ if is_timeout(error) => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::BAD_GATEWAY,
    };
    #[cfg(feature = "tracing")]
    log(status, error);
    status
}

#[cfg(feature = "tracing")]
fn log(status: StatusCode, error: &(dyn Error + 'static)) {
    use crate::cause::{Chain, Reason};

    let cause = || Reason::Errors.describe(Some(&Chain(error)));
    if status.is_server_error() {
        tracing::warn!(target: "tower_backoff", status = status.as_u16(), cause = ?cause(), "upstream call failed");
    } else {
        tracing::debug!(target: "tower_backoff", status = status.as_u16(), cause = ?cause(), "request body failed");
    }
}

fn empty<B: Default>(status: StatusCode) -> Response<B> {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}
