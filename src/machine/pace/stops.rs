//! Staying under the rate that led to a stop.
//!
//! A quota that answers with a hint, or a queue that overflows, gives no warning: all is well until
//! nothing is. Such a stop is expensive. So when one follows another, the rate stays under a
//! *ceiling* a little below the one that led to it. That holds for twelve times as long as the stop
//! took, and rises ever faster after that. If the next stop comes no later for it, or ceilings
//! sink far below what got through without them, load was not the cause, and the next few stops set
//! none.

use std::mem;

use crate::{cause::Reason, machine::Counts};

/// A stop this long after the last one, and after its ceiling, has nothing to do with it.
const UNRELATED: f64 = 30.0;
/// The ceiling as a share of the rate that led to a stop.
const A_LITTLE_UNDER: f64 = 0.92;
/// The ceiling holds for so many times the length of a stop, and ends after so many holds.
const STOPS_PER_HOLD: f64 = 12.0;
const LONGEST_HOLD: f64 = 120.0;
const HOLDS: f64 = 3.0;
/// A ceiling below this share of what got through without one costs more than the stops do.
const TOO_LOW: f64 = 0.65;
/// The fewest successes that give a rate.
const FEWEST: f64 = 20.0;

#[derive(Debug, Default)]
pub(super) struct Stops {
    /// Why the stop that is going on began, and when.
    current: Option<(Reason, f64)>,
    last: Option<Stop>,
    /// Since the last stop: the best rate of successes over a stretch as long as that stop, and the
    /// start and the successes of the stretch that is being counted.
    best_rate: f64,
    stretch: (f64, f64),
    /// How many more stops set no ceiling, and how many that were at first.
    excused: u32,
    last_excused: u32,
}

/// A stop that is over.
#[derive(Clone, Copy, Debug, Default)]
struct Stop {
    hinted: bool,
    /// Whether it followed another of its kind.
    is_relapse: bool,
    /// How long calls had passed before it, how long it took, and when it ended.
    ran: f64,
    stopped: f64,
    ended: f64,
    /// All calls until its end that have not failed.
    taken: f64,
    /// The most calls per second that got through without a ceiling, the stops included.
    best_average: f64,
    ceiling: Option<f64>,
    hold: f64,
}

impl Stops {
    pub(super) fn ceiling(&self, now: f64) -> f64 {
        let rising = |last: Stop| {
            let holds = (now - last.ended) / last.hold;
            Some(last.ceiling? * (0.1 * holds.powi(3)).exp()).filter(|_| holds < HOLDS)
        };
        self.last.and_then(rising).unwrap_or(f64::INFINITY)
    }

    pub(super) fn count(&mut self, successes: f64, now: f64) {
        self.stretch.1 += successes;
        let (start, successes) = self.stretch;
        if self.last.is_some_and(|last| now - start >= last.stopped) && successes >= FEWEST {
            self.best_rate = self.best_rate.max(successes / (now - start));
            self.stretch = (now, 0.0);
        }
    }

    pub(super) fn stop(&mut self, reason: Reason, now: f64) {
        self.current = Some((reason, now));
    }

    /// Ends a stop, and returns its ceiling if it sets one. `told` is whether its errors said that
    /// they were about load, and `base` the share of errors that load is known not to cause.
    pub(super) fn resume(
        &mut self,
        counts: Counts,
        told: bool,
        base: f64,
        now: f64,
    ) -> Option<f64> {
        let (reason, began) = self.current.take()?;
        let best_rate = mem::take(&mut self.best_rate);
        self.stretch = (now, 0.0);
        let last = self.last.unwrap_or_default();
        let (hinted, ran) = (matches!(reason, Reason::Hint(_)), began - last.ended);
        // Far beyond its hint, a stop has lasted only because nobody called.
        let longest = match reason {
            Reason::Hint(hint) => 2.0 * hint.as_secs_f64() + 10.0,
            _ => f64::INFINITY,
        };
        let stopped = (now - began).min(longest);
        let mut this = Stop {
            hinted,
            is_relapse: self.last.is_some()
                && last.hinted == hinted
                && ran < UNRELATED + HOLDS * last.hold,
            ran,
            stopped,
            ended: began + stopped,
            taken: (counts.successes + counts.in_flight()) as f64,
            ..Stop::default()
        };
        if !this.is_relapse {
            (self.excused, self.last_excused) = (0, 0);
        }
        let taken = (this.taken - last.taken).max(1.0);
        // Chance stops a flaky dependency now and then, and a far longer outage is another matter.
        let could_be_load = matches!(reason, Reason::Errors | Reason::Unanswered)
            && (told || base < 0.2 && (last.is_relapse || taken >= FEWEST))
            && this.stopped < 3.0 * last.stopped;
        // A quota that allowed a long burst may be a window, whose stops cost nothing.
        let is_costly_hint = hinted && (last.is_relapse || taken < 5.0 * FEWEST);
        if this.is_relapse && (is_costly_hint || could_be_load) {
            // The shorter the run, the less its rate says. A quota may have allowed a burst.
            let trust = ran / (ran + this.stopped);
            let under = if hinted { A_LITTLE_UNDER.min(trust.sqrt()) } else { A_LITTLE_UNDER };
            let peak = best_rate.max(taken / ran.max(1e-3));
            // What got through on average, the stop included, is surely within the limit.
            let average = taken / (ran + this.stopped);
            let ceiling = (peak * under).max(0.98 * average);
            // Hints come at uneven times, so there only a loss shows that ceilings are in vain.
            let is_in_vain = if hinted {
                ceiling < TOO_LOW * last.best_average
            } else {
                ran < (1.2 * last.ran).min(0.7 * last.hold) && ran > this.stopped
            };
            let kept = if is_in_vain { 0.0 } else { last.best_average };
            this.best_average = if last.ceiling.is_none() { average.max(kept) } else { kept };
            if !self.excuse(is_in_vain) {
                this.ceiling = Some(ceiling / (1.0 - base).max(0.01));
                this.hold = (STOPS_PER_HOLD * this.stopped * trust.max(0.25)).min(LONGEST_HOLD);
            }
        }
        self.last = Some(this);
        this.ceiling.filter(|_| self.ceiling(now).is_finite())
    }

    /// Whether this stop sets no ceiling, as this one or an earlier one was in vain.
    fn excuse(&mut self, is_in_vain: bool) -> bool {
        if is_in_vain {
            self.last_excused = self.last_excused.saturating_mul(2).saturating_add(4);
            self.excused = self.last_excused;
        }
        let is_excused = self.excused > 0;
        self.excused -= u32::from(is_excused);
        is_excused
    }
}
