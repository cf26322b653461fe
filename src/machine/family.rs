//! What a table of many gates asks of each.

use std::time::Duration;

use super::{Machine, Stage, Time};

const LONG_IDLE: Duration = Duration::from_secs(60);

impl Machine {
    pub(crate) fn fork(&self) -> Self {
        Self { paused_until: self.paused_until, ..Self::new(self.policy.clone()) }
    }

    pub(crate) fn never_back_off(&mut self) {
        self.deaf = true;
    }

    /// Whether there is no schedule to remember, or no caller has come for it in a long time.
    pub(crate) fn is_forgettable(&self, now: Time) -> bool {
        let fresh = matches!(self.stage, Stage::Healthy) && self.period.is_zero();
        let idle =
            now.saturating_sub(self.calm_since) >= LONG_IDLE.min(self.policy.max).max(self.period);
        self.barrier(now).is_none() && (fresh || idle)
    }
}
