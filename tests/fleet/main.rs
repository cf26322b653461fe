//! Linked gates, against a real `redis-server` and on the real clock.

#[path = "../../examples/fleet/redis_server.rs"]
mod redis_server;
#[path = "../support/mod.rs"]
mod support;

mod faults;
mod replica;
mod secrets;
mod sharing;
