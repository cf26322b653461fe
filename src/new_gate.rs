//! Making a gate, with the plugins that every gate has under the features that are on.

use fastrand::Rng;
use tokio::time::Instant;

use crate::{Gate, Policy, error::UNNAMED, machine::Machine};

impl Gate {
    /// A healthy gate, called "unnamed". Logs tell it by the place in the source that made it.
    #[track_caller]
    pub fn new(policy: Policy) -> Self {
        Self::named(UNNAMED, policy)
    }

    /// A healthy gate with a name for logs, metrics and rejections.
    #[track_caller]
    pub fn named(name: impl Into<String>, policy: Policy) -> Self {
        let rng = policy.seed.map_or_else(Rng::new, Rng::with_seed);
        let gate = Self::bare(name.into(), Machine::new(policy, rng), Instant::now(), false);
        #[cfg(feature = "tracing")]
        crate::observe::log::plug_into(&gate);
        #[cfg(feature = "metrics")]
        crate::observe::metrics::plug_into(&gate);
        gate
    }
}

impl From<Policy> for Gate {
    #[track_caller]
    fn from(policy: Policy) -> Self {
        Self::new(policy)
    }
}

impl Default for Gate {
    #[track_caller]
    fn default() -> Self {
        Self::new(Policy::default())
    }
}
