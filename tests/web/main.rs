//! The presets: on their own on a paused clock, and under real servers and clients on loopback.

#[path = "../support/mod.rs"]
mod support;

mod grpc_blame;
mod grpc_rules;
mod http_blame;
mod http_clients;
mod http_hints;
mod http_rules;
mod http_servers;
#[cfg(feature = "keyed")]
mod keyed;
mod loopback;
mod tonic_stacks;
