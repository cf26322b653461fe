//! One backoff for many processes, on Redis or Valkey: see [`Gate::link`].
//!
//! `link` is the task that keeps a `connection` up. `replica` decides what one gate says over it,
//! and `keys` does so for the gate's keys. `peers` applies what they hear to the gate's machine.
//! `store` and its scripts know the data in Redis, which holds no rule of the backoff.

mod client;
#[cfg(feature = "redis-cluster")]
mod cluster;
mod connection;
mod keys;
mod link;
mod log;
mod names;
mod peers;
mod replica;
mod store;

pub use self::{client::FleetClient, link::Link};
