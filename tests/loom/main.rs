//! The core, compiled from its own source on loom's primitives, and models of its races. That it
//! compiles without the rest of the crate also shows that it depends on no feature.

#![allow(dead_code, unused_imports, reason = "the models use a part of the core")]

#[path = "../../src/cause.rs"]
mod cause;
#[path = "../../src/error.rs"]
mod error;
#[path = "../../src/gate/mod.rs"]
mod gate;
#[path = "../../src/machine/mod.rs"]
mod machine;
#[path = "../../src/outcome.rs"]
mod outcome;
#[path = "../../src/policy.rs"]
mod policy;
#[path = "../../src/service/mod.rs"]
mod service;
#[path = "../../src/status.rs"]
mod status;
#[path = "../../src/text.rs"]
mod text;

mod directory;
mod line;
mod races;
mod rig;
mod sync;

use self::{
    error::Rejected,
    gate::{Gate, Permit},
    outcome::Outcome,
    policy::Policy,
    service::{Backoff, BackoffLayer},
    status::{Event, Phase, Status},
};
