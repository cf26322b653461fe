//! The arithmetic of periods. All of it saturates.

use std::time::Duration;

use crate::Policy;

impl Policy {
    /// The period after `period`, which is zero before the first.
    pub(super) fn next_period(&self, period: Duration) -> Duration {
        scale(period, self.factor).clamp(self.min, self.max)
    }

    /// `draw` is in `0.0..1.0`. Near `max` the range slides down; cutting it off there would
    /// pile gates up at `max`.
    pub(super) fn jittered(&self, period: Duration, draw: f64) -> Duration {
        let width = scale(period, self.jitter);
        let high = period.saturating_add(width).min(self.max);
        let low = high.saturating_sub(width).max(self.min);
        low.saturating_add(scale(high.saturating_sub(low), draw)).min(high)
    }

    /// How long a call may stay unanswered before the gate stops waiting for it.
    pub(super) fn patience(&self, period: Duration) -> Duration {
        self.probe_timeout.max(period).max(self.min).min(self.max)
    }

    pub(super) fn accepted_hint(&self, hint: Duration) -> Option<Duration> {
        (!self.hint_limit.is_zero()).then(|| hint.min(self.hint_limit))
    }
}

fn scale(duration: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(duration.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}
