//! A [Tower](tower) layer that holds calls back only where that helps.
//!
//! [`BackoffLayer`] puts one shared [`Gate`] in front of any service. With the default [`Policy`],
//! the gate tells three kinds of trouble apart by itself:
//!
//! | The dependency is | The gate |
//! |---|---|
//! | dead or hung | *backs off*: it rejects or delays calls for a growing period, then *probes* with one |
//! | overloaded | *paces* calls, at the rate that the dependency can take |
//! | flaky | lets everything through |
//!
//! A [strict](Policy::strict) gate only backs off, and does so on every error.
//!
//! ```
//! use std::time::Duration;
//! use tower::ServiceBuilder;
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
//! | To | Use |
//! |---|---|
//! | guard an axum router, or reqwest | `BackoffLayer::axum`, `BackoffLayer::reqwest` |
//! | guard hyper or tonic | `BackoffLayer::http_server`, `http_client`, `grpc_server`, `grpc_client` |
//! | wait instead of being rejected | [`BackoffLayer::delay`] |
//! | choose what counts, or answer with a fallback | [`BackoffLayer::classify`], [`BackoffLayer::reject`] |
//! | set the schedule | [`Policy`] |
//! | back off without Tower, or watch and control a backoff | [`Gate`] |
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `http`, `grpc` (default) | the presets, in the modules of those names |
//! | `tracing` (default) | a log line when a backoff or pacing starts or ends |
//! | `axum` | `BackoffLayer::axum`: a gate per route; [`Rejected`] is a response |
//! | `reqwest` | `BackoffLayer::reqwest`: a middleware with a gate per origin; all presets know reqwest's errors |
//! | `keyed` | `BackoffLayer::keyed`: a gate per host, route or tenant |
//! | `metrics` | `tower_backoff_*` series for the `metrics` crate's recorder |
//! | `serde` | `Deserialize` for [`Policy`], `Serialize` for [`Status`] |
//! | `redis` | `Gate::link`: one backoff for a fleet of processes |
//! | `redis-cluster`, `redis-sentinel` | the same on Redis Cluster, or through Sentinel |
//!
//! # Phases
//!
//! ```text
//!                         dead, hung, or a hint            the period ends
//!   Healthy <---> Pacing ------------------------> BackingOff ---------------> Probing
//!      ^   overloaded  ^     (from Healthy too)          ^                       |  |
//!      |               |                                 '-- error: longer ------'  |
//!      '---------------'------- Recovering <------------------- success ------------'
//!                       (skipped without slow_start)
//!
//!   Paused lies over any of these, from Gate::pause until it ends.
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "axum")]
pub mod axum;
#[cfg(feature = "grpc")]
pub mod grpc;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "keyed")]
pub mod keyed;
#[cfg(feature = "reqwest")]
pub mod reqwest;

mod cause;
#[cfg(feature = "serde")]
mod config;
mod error;
#[cfg(feature = "redis")]
mod fleet;
mod gate;
#[cfg(any(feature = "keyed", feature = "redis"))]
mod key_index;
#[cfg(test)]
mod lock_tests;
mod machine;
mod new_gate;
mod observe;
mod outcome;
mod policy;
mod service;
mod status;
mod sync;
mod text;

#[cfg(feature = "redis")]
pub use self::fleet::{FleetClient, Link};
pub use self::{
    error::Rejected,
    gate::{Gate, Permit},
    outcome::Outcome,
    policy::Policy,
    service::{
        Answer, Backoff, BackoffLayer, Classify, Plain, Reject, ResponseFuture, Run, RunWithin,
    },
    status::{Event, Phase, Status},
};

/// Compiles and runs the Rust code in the README and the manual.
#[cfg(all(
    doctest,
    feature = "axum",
    feature = "grpc",
    feature = "reqwest",
    feature = "redis",
    feature = "serde"
))]
#[doc = concat!(
    include_str!("../README.md"),
    include_str!("../docs/rules.md"),
    include_str!("../docs/presets.md"),
    include_str!("../docs/stacking.md"),
    include_str!("../docs/recipes.md"),
    include_str!("../docs/testing.md"),
    include_str!("../docs/operating.md"),
    include_str!("../docs/config.md"),
    include_str!("../docs/fleet.md"),
)]
mod manual {}
