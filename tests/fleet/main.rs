//! Linked gates, against a real `redis-server` and on the real clock.

#[path = "../../examples/fleet/redis_server.rs"]
mod redis_server;
#[path = "../support/mod.rs"]
mod support;

#[cfg(feature = "redis-cluster")]
mod cluster;
mod control;
mod deployments;
mod faults;
#[cfg(feature = "keyed")]
mod keys;
#[cfg(any(feature = "redis-cluster", feature = "redis-sentinel"))]
mod outage;
#[cfg(all(feature = "axum", feature = "reqwest"))]
mod presets;
mod released;
mod replica;
mod secrets;
#[cfg(feature = "redis-sentinel")]
mod sentinel;
mod sharing;
