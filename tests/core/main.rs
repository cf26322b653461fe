//! The gate and the layer on a paused clock.

#[path = "../support/mod.rs"]
mod support;

mod causes;
mod connections;
mod control;
mod delay;
mod events;
mod hints;
#[cfg(feature = "keyed")]
mod keyed;
mod line;
mod nesting;
mod pacing;
mod probes;
mod properties;
mod recovery;
mod run;
mod schedule;
mod service;
mod stacks;
mod tolerance;
mod waves;
