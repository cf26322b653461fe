//! The preset for axum routers: [`BackoffLayer::axum`], with a gate per [`Route`].
//!
//! A [`Rejected`] is a response too, so a handler can use `?` on a gate of its own.

mod route;

use axum::response::IntoResponse;
use http::{Response, StatusCode, header::RETRY_AFTER};

pub use self::route::{ByRoute, Route};
use crate::{
    BackoffLayer, Classify, Gate, Outcome, Permit, Rejected, http::HttpServer, keyed::KeyedLayer,
};

/// The layer that [`BackoffLayer::axum`] makes.
pub type AxumLayer = KeyedLayer<Route, ByRoute, Axum, HttpServer>;

/// The classifier of [`BackoffLayer::axum`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Axum;

impl BackoffLayer<Axum> {
    /// Guards a router as [`http_server`](BackoffLayer::http_server) does, but with a gate for each
    /// matched route and method. `gate` is their [parent](crate::keyed::Gates).
    ///
    /// Give it to `Router::layer`, where the route is known. A request that matches no route, as
    /// for a fallback or under `nest_service`, costs no memory, and only a pause holds it back.
    ///
    /// A handler's own 503 with `Retry-After` is ignored. It is what a [`Rejected`] turns into, so
    /// another gate is holding those calls back, and a second backoff would only delay recovery.
    ///
    /// ```
    /// use axum::{Router, routing::get};
    /// use tower_backoff::{BackoffLayer, Policy};
    ///
    /// let app: Router = Router::new()
    ///     .route("/orders/{id}", get(async || "an order"))
    ///     .route("/health", get(async || "alive"))
    ///     .layer(BackoffLayer::axum(Policy::default()));
    /// ```
    #[track_caller]
    pub fn axum(gate: impl Into<Gate>) -> AxumLayer {
        BackoffLayer::http_server(gate).classify_with(Axum).keyed_with(ByRoute)
    }
}

impl<B, E: 'static> Classify<Response<B>, E> for Axum {
    type Response = Response<B>;

    #[inline]
    fn classify(&self, result: &Result<Response<B>, E>, permit: Permit) -> Option<Permit> {
        if result.as_ref().is_ok_and(is_rejection) {
            permit.report(Outcome::Ignore);
            return None;
        }
        HttpServer.classify(result, permit)
    }

    #[inline(always)]
    fn wrap(&self, response: Response<B>, _: Option<Permit>) -> Response<B> {
        response
    }
}

#[inline]
fn is_rejection<B>(response: &Response<B>) -> bool {
    response.status() == StatusCode::SERVICE_UNAVAILABLE
        && response.headers().contains_key(RETRY_AFTER)
}

/// An empty 503 with `Retry-After`. It tells the caller neither the gate's name nor the cause.
///
/// ```
/// use axum::extract::State;
/// use tower_backoff::{Gate, Rejected};
///
/// async fn report(State(gate): State<Gate>) -> Result<&'static str, Rejected> {
///     gate.try_enter()?.succeed();
///     Ok("a report")
/// }
/// # let _: axum::Router<Gate> = axum::Router::new().route("/", axum::routing::get(report));
/// ```
impl IntoResponse for Rejected {
    fn into_response(self) -> axum::response::Response {
        self.into()
    }
}
