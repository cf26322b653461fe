//! The server's side: which answers count, and the 503.

use http::{Response, StatusCode, header::RETRY_AFTER};
use tower::BoxError;

use crate::{BackoffLayer, Classify, Gate, Outcome, Permit, Reject, Rejected};

/// The hooks of [`BackoffLayer::http_server`].
#[derive(Clone, Copy, Debug, Default)]
pub struct HttpServer;

impl BackoffLayer<HttpServer> {
    /// Guards an HTTP server: backs off on 5xx answers, and rejects with 503 and `Retry-After`.
    ///
    /// The response and error types stay as they are, so this fits axum without a
    /// `HandleErrorLayer`. The 503 has the body type's `Default`.
    ///
    /// ```
    /// use axum::{Router, routing::get};
    /// use tower_backoff::{BackoffLayer, Policy};
    ///
    /// let app: Router = Router::new()
    ///     .route("/", get(async || "hello"))
    ///     .layer(BackoffLayer::http_server(Policy::default()));
    /// ```
    pub fn http_server(gate: impl Into<Gate>) -> Self {
        BackoffLayer::with_gate(gate).classify_with(HttpServer).reject_with(HttpServer)
    }
}

/// What a server's own answer says about its health.
///
/// A caller's mistake or quota is ignored, so that it can neither start a backoff nor end one.
#[inline]
pub fn server_outcome(status: StatusCode) -> Outcome {
    match status.as_u16() {
        400..=499 | 501 | 505 => Outcome::Ignore,
        500..=599 => Outcome::Failure,
        _ => Outcome::Success,
    }
}

impl<B, E> Classify<Response<B>, E> for HttpServer {
    type Response = Response<B>;

    #[inline]
    fn classify(&self, result: &Result<Response<B>, E>, permit: Permit) -> Option<Permit> {
        permit.report(result.as_ref().map_or(Outcome::Failure, |ok| server_outcome(ok.status())));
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

/// What a handler answers when its guarded client fails: 503 with `Retry-After` for a
/// [`Rejected`], however deep among the error's sources, and 502 for anything else.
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
    Rejected::find(&*error.into()).map_or_else(|| empty(StatusCode::BAD_GATEWAY), Response::from)
}

fn empty<B: Default>(status: StatusCode) -> Response<B> {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}
