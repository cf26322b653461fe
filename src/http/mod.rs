//! Presets for HTTP servers and clients: axum, hyper, and anything else on the `http` types.
//!
//! | Preset | Failure | Ignored | Hints | Rejection |
//! |---|---|---|---|---|
//! | [`http_server`] | 5xx, `Err` | 4xx, 501, 505 | no | 503 with `Retry-After` |
//! | [`http_client`] | 5xx but 501 and 505; 408, 429, `Err` | | `Retry-After` | [`Rejected`] |
//!
//! Anything else is a success. The status decides; bodies pass through untouched.
//!
//! To change what counts, give [`classify`](BackoffLayer::classify) a closure that falls back on
//! [`server_outcome`] or [`client_outcome`]. To change the rejection's body, give
//! [`reject`](BackoffLayer::reject) one that starts from `Response::from(rejected)`.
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
//! let app: Router = Router::new().route("/", get(async || "hello")).layer(layer);
//! ```
//!
//! [`http_server`]: BackoffLayer::http_server
//! [`http_client`]: BackoffLayer::http_client
//! [`Rejected`]: crate::Rejected

mod client;
mod retry_after;
mod server;

pub use self::{
    client::{HttpClient, client_outcome},
    retry_after::retry_after,
    server::{HttpServer, error_response, server_outcome},
};
#[cfg(doc)]
use crate::BackoffLayer;
