//! Whether the dependency is dead or hung, as opposed to flaky.
//!
//! It is *dead* after a run of more than `passes` errors that nothing else explains:
//!
//! - Not chance: the run is improbable at the recent share of errors.
//! - Not calls in flight, as errors often return sooner than successes: the run covers most of the
//!   calls admitted since it began. Before the first success, half of the calls that were in
//!   flight when it began must have failed too.
//! - Not one noisy caller: no success has come for as long as ten usually take.
//!
//! It is *hung* once more than `passes` callers have given up, and calls have been waiting for a
//! second, with no answer in between.

#[cfg(test)]
mod tests;

use std::time::Duration;

use super::{Counts, Flag, Stamp, Ticket, Time};

/// A run is improbable if its chance is below e^-14, about one in a million.
const IMPROBABLE: f64 = 14.0;
const MOST_CALLS: f64 = 0.75;
const USUAL_SUCCESSES: f64 = 10.0;
/// So long without an answer is silence.
pub(super) const SILENCE: Duration = Duration::from_secs(1);
/// The averages are over about so many successes.
const MEMORY: f64 = 100.0;

#[derive(Debug, Default)]
pub(super) struct Evidence {
    /// Errors since the last success, and the calls admitted since the first of them.
    run: u64,
    run_calls: u64,
    run_began: Time,
    /// The other calls that were in flight then, less two for each that has failed since.
    unexplained: i64,
    first_of_run: Stamp,
    last_error: Time,
    /// Connections that broke in this run and have not been made again. Making one again is a
    /// success that doesn't end the run, or a server that accepts and drops would look flaky.
    broken: u64,
    /// Successes since the last recovery.
    successes: u64,
    /// When the last success was noticed.
    last_success: Time,
    /// Errors and successes up to the last success, and the seconds that they took. Older
    /// ones weigh less.
    recent_errors: f64,
    recent_successes: f64,
    recent_seconds: f64,

    /// Since the last answer: callers who gave up, and how long any call has been waiting.
    gave_up: u32,
    unanswered_for: Duration,
    watched_at: Time,
}

impl Evidence {
    pub(super) fn count(&mut self, new: Counts, now: Time) {
        if self.run > 0 {
            self.run_calls = (self.run_calls + new.calls).saturating_sub(new.ignored);
        }
        let remade = new.successes.min(self.broken);
        self.broken -= remade;
        let trailing = new.stray_errors_since_success();
        self.run += new.stray_errors - trailing;
        self.succeed(new.successes - remade, now);
        self.run += trailing;
    }

    pub(super) fn succeed(&mut self, successes: u64, now: Time) {
        if successes == 0 {
            return;
        }
        let kept = (-(successes as f64) / MEMORY).exp();
        // However many come at once, they weigh no more than the memory holds.
        let weight = (1.0 - kept) * MEMORY / successes as f64;
        let seconds = now.saturating_sub(self.last_success).as_secs_f64();
        self.recent_errors = self.recent_errors * kept + self.run as f64 * weight;
        self.recent_successes = self.recent_successes * kept + successes as f64 * weight;
        self.recent_seconds = self.recent_seconds * kept + seconds * weight;
        (self.run, self.run_calls, self.broken, self.last_success) = (0, 0, 0, now);
        self.successes += successes;
    }

    /// The error of a call, while so many others are in flight. Calls get `stamp` from now on.
    pub(super) fn fail_call(&mut self, ticket: Ticket, in_flight: u64, stamp: Stamp, now: Time) {
        self.fail(ticket.has(Flag::Established), now);
        if self.run == 1 {
            (self.run_began, self.first_of_run, self.unexplained) = (now, stamp, in_flight as i64);
        } else if ticket.stamp() < self.first_of_run {
            self.unexplained -= 2;
        }
    }

    /// `broke` tells that the call was a connection which had been established.
    pub(super) fn fail(&mut self, broke: bool, now: Time) {
        if broke && now.saturating_sub(self.last_error) >= SILENCE {
            (self.run, self.run_calls, self.broken) = (0, 0, 0);
        }
        self.broken += u64::from(broke);
        self.run += 1;
        self.last_error = now;
    }

    /// `usual_share` is a share of errors that is known from elsewhere.
    pub(super) fn is_dead(&self, passes: u32, usual_share: f64, now: Time) -> bool {
        let run = self.run as f64;
        let share = self.error_share().max(usual_share).clamp(1e-7, 0.95);
        // Until the first success, nothing tells how long the calls in flight may take.
        let awaits_first_success =
            self.successes == 0 && self.unexplained > 0 && now - self.run_began < 5 * SILENCE;
        // The usual gap includes any time in which nobody called, so it may be far too long. The
        // longer the run, the less it is waited for.
        let longest = match self.run {
            ..100 => 5 * SILENCE,
            100..10_000 => SILENCE,
            _ => Duration::ZERO,
        };
        let silence = self.success_rate().map_or(0.0, |rate| USUAL_SUCCESSES / rate);
        self.run > passes.into()
            && run * -share.ln() > IMPROBABLE
            && run >= MOST_CALLS * self.run_calls as f64
            && (!awaits_first_success || longest.is_zero())
            && (now - self.last_success).as_secs_f64() >= silence.min(longest.as_secs_f64())
    }

    /// The test for failures reported from outside, which stand for no call: each success since
    /// the last recovery makes up for one of them, up to `passes`.
    pub(super) fn is_out_of_passes(&self, passes: u32) -> bool {
        self.run > self.successes.min(passes.into())
    }

    /// Recent successes per second.
    pub(super) fn success_rate(&self) -> Option<f64> {
        Some(self.recent_successes / self.recent_seconds).filter(|rate| rate.is_normal())
    }

    pub(super) fn errors_are_rare(&self) -> bool {
        self.successes > 0 && self.error_share() < 0.1
    }

    fn error_share(&self) -> f64 {
        self.recent_errors / (self.recent_errors + self.recent_successes + 1.0)
    }

    /// Forgets the run, and keeps the share of errors that was usual before it.
    pub(super) fn recover(&mut self, now: Time) {
        let Self { recent_errors, recent_successes, recent_seconds, .. } = *self;
        *self = Self {
            recent_errors,
            recent_successes,
            recent_seconds,
            last_success: now,
            watched_at: now,
            ..Self::default()
        };
    }

    /// `was_waiting` tells whether calls were in flight when this last ran.
    pub(super) fn watch_for_answers(&mut self, new: Counts, was_waiting: bool, now: Time) {
        if new.successes + new.ignored + new.stray_errors > 0 {
            self.answer();
        } else if was_waiting && self.gave_up > 0 {
            self.unanswered_for += now.saturating_sub(self.watched_at);
        }
        self.watched_at = now;
    }

    pub(super) fn answer(&mut self) {
        (self.gave_up, self.unanswered_for) = (0, Duration::ZERO);
    }

    pub(super) fn give_up(&mut self) {
        self.gave_up = self.gave_up.saturating_add(1);
        self.run_calls = self.run_calls.saturating_sub(1);
    }

    /// Whether each admission should be seen, in order to time the silence.
    pub(super) fn suspects_hang(&self) -> bool {
        self.gave_up > 1
    }

    pub(super) fn is_hung(&self, passes: u32) -> bool {
        self.gave_up > passes && self.unanswered_for >= SILENCE
    }
}
