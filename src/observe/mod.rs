//! Plugins that tell of what a gate does: to listeners, to the log and to metrics.

pub(crate) mod listeners;
#[cfg(feature = "tracing")]
pub(crate) mod log;
#[cfg(feature = "metrics")]
pub(crate) mod metrics;
