//! Whether the dependency is dead or hung, as opposed to flaky.
//!
//! It is *dead* after a run of more than `passes` errors that nothing else explains:
//!
//! - Not chance: the run is improbable at the recent share of errors.
//! - Not calls in flight, as errors often return sooner than successes: the run covers most of the
//!   calls admitted since it began, and is not just the quick errors of the *wave* of calls that
//!   were in flight then.
//! - Not one noisy caller: no success has come for as long as ten usually take.
//!
//! A run that fails only the last test is a *flood* if many calls of its wave are in it. If a
//! quarter of the wave succeeds after all, the run was misleading, and later waves are waited for.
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
const FLOOD: u64 = 20;
/// So long without an answer is silence.
pub(super) const SILENCE: Duration = Duration::from_secs(1);
/// How long a wave is waited for, and callers who gave up are remembered while nobody calls.
const PATIENCE: Duration = Duration::from_secs(5);
/// The averages are over about so many successes.
const MEMORY: f64 = 100.0;

#[derive(Debug, Default)]
pub(super) struct Evidence {
    /// Errors since the last success, and the calls admitted since the first of them.
    run: u64,
    run_calls: u64,
    run_began: Time,
    /// The other calls that were in flight then, and those of them that have failed since.
    wave: u64,
    wave_errors: u64,
    first_of_run: Option<Stamp>,
    /// So many more successes of the wave show that it was a mistake to act on the run.
    disproof: Option<u64>,
    was_misled: bool,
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
    gave_up_at: Time,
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
        self.end_run();
        (self.successes, self.last_success) = (self.successes + successes, now);
    }

    fn end_run(&mut self) {
        (self.run, self.run_calls, self.broken, self.first_of_run) = (0, 0, 0, None);
        (self.wave, self.wave_errors) = (0, 0);
    }

    /// The error of a call, while so many others are in flight. Calls get `stamp` from now on.
    pub(super) fn fail_call(&mut self, ticket: Ticket, in_flight: u64, stamp: Stamp, now: Time) {
        self.fail(ticket.has(Flag::Established), now);
        match self.first_of_run {
            None => (self.run_began, self.first_of_run, self.wave) = (now, Some(stamp), in_flight),
            Some(first) => self.wave_errors += u64::from(ticket.stamp() < first),
        }
    }

    /// `broke` tells that the call was a connection which had been established.
    pub(super) fn fail(&mut self, broke: bool, now: Time) {
        if broke && now.saturating_sub(self.last_error) >= SILENCE {
            self.end_run();
        }
        self.broken += u64::from(broke);
        self.run += 1;
        self.last_error = now;
    }

    /// `usual_share` is a share of errors that is known from elsewhere.
    pub(super) fn is_dead(&self, passes: u32, usual_share: f64, now: Time) -> bool {
        // The usual gap includes any time in which nobody called, so it may be far too long. The
        // longer the run, the less it is waited for.
        let longest = match self.run {
            ..100 => PATIENCE,
            100..10_000 => SILENCE,
            _ => Duration::ZERO,
        };
        let silence = self.success_rate().map_or(0.0, |rate| USUAL_SUCCESSES / rate);
        self.is_unexplained(passes, usual_share, now)
            && (now - self.last_success).as_secs_f64() >= silence.min(longest.as_secs_f64())
    }

    /// Whether many callers fail at once, and keep coming.
    pub(super) fn is_flood(&self, passes: u32, usual_share: f64, now: Time) -> bool {
        self.wave_errors >= FLOOD
            && self.calls_keep_coming()
            && self.is_unexplained(passes, usual_share, now)
    }

    /// Whether neither chance nor the calls in flight explain the run.
    fn is_unexplained(&self, passes: u32, usual_share: f64, now: Time) -> bool {
        let run = self.run as f64;
        let share = self.error_share().max(usual_share).clamp(1e-7, 0.95);
        // Waiting for the wave costs nothing while few calls follow it. And until the first success,
        // nothing tells how long it may take.
        let may_yet_succeed = if self.was_misled || !self.calls_keep_coming() {
            run < MOST_CALLS * (self.wave + self.run_calls) as f64
        } else {
            self.successes == 0 && 2 * self.wave_errors < self.wave
        };
        let awaits_wave = may_yet_succeed && now - self.run_began < PATIENCE;
        self.run > u64::from(passes)
            && run * -share.ln() > IMPROBABLE
            && run >= MOST_CALLS * self.run_calls as f64
            && (!awaits_wave || self.run >= 10_000)
    }

    fn calls_keep_coming(&self) -> bool {
        2 * self.run_calls >= self.run
    }

    /// Calls are held back on this run alone. That is a mistake if a fair part of the wave succeeds.
    pub(super) fn allow_disproof(&mut self) {
        self.disproof = Some(((1.0 - MOST_CALLS) * self.wave as f64).max(USUAL_SUCCESSES) as u64);
    }

    /// The backoff no longer rests on the run alone.
    pub(super) fn confirm(&mut self) {
        self.disproof = None;
    }

    pub(super) fn may_be_disproved(&self) -> bool {
        self.disproof.is_some()
    }

    /// Successes beyond the calls that have passed since must be of the wave.
    pub(super) fn is_disproved_by(&mut self, new: Counts) -> bool {
        self.disproof = self.disproof.map(|left| (left + new.calls).saturating_sub(new.successes));
        let is_disproved = self.disproof.take_if(|left| *left == 0).is_some();
        self.was_misled |= is_disproved;
        is_disproved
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
        let Self { recent_errors, recent_successes, recent_seconds, was_misled, .. } = *self;
        *self = Self {
            recent_errors,
            recent_successes,
            recent_seconds,
            was_misled,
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

    /// No call has been made since the last look, and none is in flight.
    pub(super) fn note_idle(&mut self, now: Time) {
        if now.saturating_sub(self.gave_up_at) >= PATIENCE {
            self.answer();
        }
    }

    pub(super) fn give_up(&mut self, now: Time) {
        (self.gave_up, self.gave_up_at) = (self.gave_up.saturating_add(1), now);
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
