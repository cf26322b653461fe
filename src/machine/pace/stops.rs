//! Staying under the rate that led to a stop.
//!
//! A quota that answers with a hint, or a queue that overflows, gives no warning: all is well until
//! nothing is. Such a stop is expensive. So when one follows another, the rate stays under a
//! *ceiling* a little below the one that led to it, for ten times as long as the stop took, and
//! rises ever faster after that. If the next stop comes no later for it, load was not the cause,
//! and the next few stops set no ceiling.

use crate::cause::Reason;

/// A stop this long after the last one, and after its ceiling, has nothing to do with it.
const UNRELATED: f64 = 30.0;
/// The ceiling as a share of the rate that led to a stop, and if that stop came quickly.
const A_LITTLE_UNDER: f64 = 0.92;
const WELL_UNDER: f64 = 0.7;
const SHORTEST_HOLD: f64 = 5.0;

/// How a backoff began.
#[derive(Clone, Copy, Debug)]
pub(in crate::machine) struct Stop {
    pub(in crate::machine) reason: Reason,
    /// Since the last recovery.
    pub(in crate::machine) successes: u64,
    /// Just before the stop.
    pub(in crate::machine) success_rate: Option<f64>,
}

#[derive(Debug, Default)]
pub(super) struct Stops {
    /// The stop that is going on, when it began, and the rate until then.
    current: Option<(Stop, f64, Option<f64>)>,
    resumed_at: Option<f64>,
    ceiling: Option<Ceiling>,
    /// How many more stops set no ceiling, and how many that were at first.
    excused: u32,
    last_excused: u32,
}

#[derive(Clone, Copy, Debug)]
struct Ceiling {
    rate: f64,
    hold: f64,
    /// How long calls had passed before the stop that set it.
    lasted: f64,
}

impl Stops {
    pub(super) fn ceiling(&self, now: f64) -> f64 {
        match (self.ceiling, self.resumed_at) {
            (Some(Ceiling { rate, hold, .. }), Some(since)) if now - since < 3.0 * hold => {
                rate * (1.0 + 0.1 * ((now - since) / hold).powi(3))
            }
            _ => f64::INFINITY,
        }
    }

    pub(super) fn stop(&mut self, stop: Stop, rate: Option<f64>, now: f64) {
        self.current = Some((stop, now, rate));
    }

    /// The rate to start at, if there is a ceiling now.
    pub(super) fn resume(&mut self, now: f64) -> Option<f64> {
        let (last, resumed_at) = (self.ceiling.take(), self.resumed_at.replace(now)?);
        let (stop, began, paced) = self.current.take()?;
        let (lasted, stopped) = (began - resumed_at, now - began);
        let hinted = matches!(stop.reason, Reason::Hint(_));
        if stop.reason == Reason::Marked
            || lasted > UNRELATED + 3.0 * last.map_or(0.0, |last| last.hold)
        {
            return None;
        }
        if !hinted {
            let in_vain = |last: Ceiling| {
                lasted < (1.2 * last.lasted).min(0.7 * last.hold) && lasted > stopped
            };
            if last.is_some_and(in_vain) {
                self.last_excused = self.last_excused.saturating_mul(2).saturating_add(4);
                self.excused = self.last_excused;
            }
            if self.excused > 0 {
                self.excused -= 1;
                return None;
            }
        }
        let delivered = stop.success_rate.filter(|_| stop.successes >= 5);
        let peak = match (paced, delivered) {
            (Some(paced), Some(delivered)) if !hinted => paced.min(delivered),
            (paced, delivered) => paced.or(delivered)?,
        };
        // What got through on average, the stop included, is within the limit.
        let average = (stop.successes + 1) as f64 / (now - resumed_at);
        let under = if lasted < stopped && (hinted || last.is_some()) {
            WELL_UNDER
        } else {
            A_LITTLE_UNDER
        };
        let rate = (peak * under).max(0.98 * average);
        self.ceiling = Some(Ceiling { rate, hold: (10.0 * stopped).max(SHORTEST_HOLD), lasted });
        Some(rate.min(2.0 * average))
    }
}
