//! How long a backoff lasts. All of this arithmetic saturates.

use std::time::Duration;

use super::Time;
use crate::Policy;

/// How long a strict gate waits for a probe's answer, unless its policy says.
const STRICT_PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// Jitter applies to a quarter of a hint, up to this much. More would hold calls back for no gain.
const JITTERED_HINT: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Schedule {
    /// Between `min` and `max`, or zero once forgotten.
    pub(super) period: Duration,
    /// The period with its jitter.
    pub(super) wait: Duration,
    /// The random number in `0.0..1.0` behind this period's jitter.
    pub(super) draw: f64,
    /// The least period after the next failed probe, unless a success comes first.
    pub(super) least_next_period: Duration,
    /// The longest hint announced in this period, so that a wave of hints is one event.
    pub(super) longest_hint: Duration,
    /// No probe runs before this.
    pub(super) hinted_until: Time,
    /// When the time without errors began, for `reset_after`. In a backoff, that is its end.
    pub(super) calm_since: Time,
    /// Set while the recovery rests on a connection that has only just been established.
    pub(super) unproven: bool,
}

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

    /// Jitter only lengthens a hint.
    pub(super) fn jittered_hint(&self, hint: Duration, draw: f64) -> Duration {
        hint.saturating_add(scale((hint / 4).min(JITTERED_HINT), self.jitter * draw))
            .min(self.hint_limit)
    }

    /// As much of a hint as is obeyed, unless that is nothing.
    pub(crate) fn accepted_hint(&self, hint: Duration) -> Option<Duration> {
        Some(hint.min(self.hint_limit)).filter(|hint| !hint.is_zero())
    }

    /// Whether a probe that is unanswered when its period ends is taken to have failed.
    pub(super) fn probes_follow_schedule(&self) -> bool {
        !self.is_strict() && self.probe_timeout.is_none()
    }

    /// How long a call may stay unanswered before the gate stops waiting for it.
    pub(crate) fn answer_timeout(&self, period: Duration) -> Duration {
        self.probe_timeout.unwrap_or(STRICT_PROBE_TIMEOUT).max(period).clamp(self.min, self.max)
    }
}

fn scale(duration: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(duration.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}
