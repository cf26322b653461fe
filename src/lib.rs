//! A [Tower](tower) layer that backs off after errors.
//!
//! [`BackoffLayer`] puts one shared [`Gate`] in front of any service. After an error, the gate
//! rejects or delays calls until an exponentially growing period has passed. Then it lets one
//! probe through, and a success resets it.
//!
//! ```
//! use std::time::Duration;
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_backoff::{BackoffLayer, Policy};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
//! let service = ServiceBuilder::new()
//!     .layer(BackoffLayer::with_gate(Policy::default()))
//!     .timeout(Duration::from_secs(2)) // inside the layer, so that a hang counts
//!     .service_fn(async |name: &str| Ok::<_, std::io::Error>(format!("hello, {name}")));
//!
//! assert_eq!(service.oneshot("gate").await?, "hello, gate");
//! # Ok(()) }
//! ```
//!
//! # Phases
//!
//! ```text
//!              error, with no                    the period ends,
//!              passes left                       one caller is admitted
//!   Healthy ---------------------> BackingOff ---------------------------> Probing
//!      ^                            ^      ^                                 |  |
//!      |                            |      '------ error: longer period -----'  |
//!      |                      error |                                           |
//!      |     limit lifted           |                 success                   |
//!      '----------------------- Recovering <------------------------------------'
//!                        (skipped without slow_start)
//!
//!   Paused lies over any of these, from Gate::pause until it ends.
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "grpc")]
pub mod grpc;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "keyed")]
pub mod keyed;

mod admission;
mod classify;
#[cfg(feature = "serde")]
mod config;
mod error;
#[cfg(feature = "redis")]
mod fleet;
mod future;
mod gate;
mod layer;
mod machine;
mod outcome;
mod policy;
mod reject;
mod renew;
mod service;
mod status;

#[cfg(feature = "redis")]
pub use self::fleet::Link;
pub use self::{
    classify::Classify,
    error::Rejected,
    future::ResponseFuture,
    gate::{Gate, Permit},
    layer::{BackoffLayer, Plain},
    outcome::Outcome,
    policy::Policy,
    reject::Reject,
    service::Backoff,
    status::{Event, Phase, Status},
};
