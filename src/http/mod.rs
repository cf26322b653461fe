//! Presets for HTTP servers and clients: axum, hyper, and anything else on the `http` types.
//!
//! [`http_server`] rejects with 503 and `Retry-After`, and [`http_client`] with [`Rejected`]. The
//! status decides; bodies pass through untouched. The manual's `docs/presets.md` has what each
//! counts, and the hints that the client reads.
//!
//! To change what counts, give [`classify`](BackoffLayer::classify) a closure that falls back on
//! the preset's own functions:
//!
//! | Preset | For a response | For an error |
//! |---|---|---|
//! | [`http_server`] | [`server_outcome`] | [`handler_error_outcome`] |
//! | [`http_client`] | [`client_outcome`], [`quota_spent`] | [`error_outcome`] |
//!
//! To change the rejection's body, give [`reject`](BackoffLayer::reject) a closure that starts from
//! `Response::from(rejected)`.
//!
//! ```
//! use axum::{Router, body::Body, http::StatusCode, response::Response, routing::get};
//! use tower_backoff::{BackoffLayer, Outcome, Policy, http::server_outcome};
//!
//! let layer = BackoffLayer::http_server(Policy::default())
//!     .classify(|result| match result.as_ref().map(Response::status) {
//!         Ok(StatusCode::INTERNAL_SERVER_ERROR) => Outcome::Ignore,
//!         Ok(status) => server_outcome(status),
//!         Err(_) => Outcome::Failure,
//!     })
//!     .reject(|rejected, _| Ok(Response::from(rejected).map(|()| Body::from("back soon"))));
//! let app: Router = Router::new().route("/", get(async || "hello").layer(layer));
//! ```
//!
//! [`http_server`]: BackoffLayer::http_server
//! [`http_client`]: BackoffLayer::http_client
//! [`Rejected`]: crate::Rejected

pub(crate) mod blame;
pub(crate) mod client;
mod hints;
mod server;

use http::StatusCode;

pub use self::{
    client::{HttpClient, client_outcome, error_outcome},
    hints::{quota_spent, retry_after},
    server::{HttpServer, error_response, handler_error_outcome, server_outcome},
};
#[cfg(doc)]
use crate::BackoffLayer;
use crate::{Outcome, Permit};

/// Reports an outcome with the status as its cause.
#[cold]
pub(crate) fn report_status(permit: Permit, outcome: Outcome, status: StatusCode) {
    permit.report_with(outcome, &format_args!("HTTP {}", status.as_u16()));
}
