//! The gate in front of a Tower service, or of a single call.
//!
//! `layer` makes a `backoff` service, whose `readiness` is what it holds between `poll_ready` and
//! `call`. Its `future` reports the result. `classify` and `reject` are the two hooks, and `run` is
//! the same future without a service.

mod backoff;
mod classify;
mod future;
mod hooks;
mod layer;
mod oneshot;
mod readiness;
mod reject;
mod renew;
mod run;

pub use self::{
    backoff::Backoff,
    classify::Classify,
    future::ResponseFuture,
    hooks::Plain,
    layer::BackoffLayer,
    reject::{Answer, Reject},
    run::{Run, RunWithin},
};
#[allow(unused_imports, reason = "for services that are built on these")]
pub(crate) use self::{hooks::Hooks, oneshot::Oneshot};
