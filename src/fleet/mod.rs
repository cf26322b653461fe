//! One backoff for many processes, on Redis or Valkey: see [`Gate::link`].
//!
//! `link` keeps a connection up, `replica` decides what to say over it, and `store` knows the
//! record in Redis. The rules stay in the gate.

mod client;
#[cfg(feature = "redis-cluster")]
mod cluster;
mod connection;
mod link;
mod log;
mod names;
mod peers;
mod replica;
mod store;

pub use self::{client::FleetClient, link::Link};
