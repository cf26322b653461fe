//! The gate and the layer on a paused clock.

#[path = "../support/mod.rs"]
mod support;

mod causes;
mod connections;
mod control;
mod counting;
mod delay;
mod descriptions;
mod events;
mod extremes;
mod floods;
mod hangs;
mod hints;
#[cfg(feature = "keyed")]
mod keyed;
mod limits;
mod line;
mod nesting;
mod overtaken;
mod pacing;
mod probes;
mod properties;
mod recovery;
mod run;
mod schedule;
mod service;
mod stacks;
mod stops;
mod tolerance;
mod waves;
