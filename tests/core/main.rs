//! The gate and the layer on a paused clock. These need no feature.

#[path = "../support/mod.rs"]
mod support;

mod delay;
mod hints;
mod probes;
mod properties;
mod schedule;
mod service;
mod stacks;
mod waves;
