//! Finding the rate that an overloaded dependency can take, and leaving a flaky one alone.
//!
//! The pacer counts calls and errors in *rounds*. When over a tenth of the calls keep failing, it
//! tries a *cut*: it lowers the rate to what succeeded, and watches the share of errors. If that
//! falls, load was the cause, and the rate rises again with each clean round: slowly at first, and
//! then ever faster, until errors return or nobody is held back. If the share stays, the cut is
//! undone and the share is taken as the *base*, which load doesn't cause. A base can be wrong, so
//! it is doubted again as soon as that costs little.
//!
//! `round` measures, `trial` judges a cut, and `stops` handles the limits that show only as a hint
//! or an outage.
//!
//! Times are seconds here, and rates are calls per second.

mod round;
mod sample;
mod stops;
#[cfg(test)]
mod tests;
mod trial;

use std::mem;

pub(super) use self::round::Moment;
use self::{
    round::Round,
    sample::{CLEAR, Sample},
    stops::Stops,
    trial::{Trial, Verdict},
};
use super::{Counts, Stamp, Time};
use crate::cause::Reason;

const SLOWEST: f64 = 0.2;
/// The least that pacing starts at, if too few calls succeeded to measure their rate.
const SLOWEST_GUESS: f64 = 10.0;
/// The rate that a flood is cut to. It doubles from there until errors come.
const FLOOD_RATE: f64 = 100.0;
const FASTEST: f64 = 1e9;

/// The calls in a round. Fewer do while the rate doubles without an error.
const ROUND_CALLS: f64 = 30.0;
const HANDFUL: f64 = 5.0;
/// A round is bad if more than this share fails, of the calls that the base leaves. The second
/// share holds once load is known to be the cause.
const TOO_MANY: f64 = 0.1;
const TOO_MANY_FOR_LOAD: f64 = 0.07;

/// The rate after a cut, as a share of what the dependency took.
const MARGIN: f64 = 0.97;
/// A cut on trial leaves no more than this share of the rate, so that its effect can be seen.
const TRIAL_CUT: f64 = 0.8;
/// The least that a clean round adds to the rate. Each further one adds half as much again, until
/// it doubles the rate.
const LEAST_STEP: f64 = 0.03;
/// The share of successes that doubting a base may cost.
const DOUBT_COST: f64 = 0.01;

/// Turns that nobody took can be made up for within this time, and a few of them in any case. That
/// lets bursts through, and keeps the rate where timers are coarser than it.
const SLACK_TIME: f64 = 0.25;
const SLACK_CALLS: f64 = 3.0;
/// Pacing ends once it has held nobody back for so many turns, and from a second to a minute.
const IDLE_CALLS: f64 = 20.0;
const LONG: f64 = 60.0;
/// So many waiters may leave a backoff at once. If there are more, so many leave in the first round.
const FEW_WAITERS: usize = 32;
/// So many wait at most where one caller alone keeps asking for more.
const ONE_NOISY_CALLER: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Pacer {
    rate: Option<f64>,
    next_call: f64,
    /// How long it took to measure the rate. Calls that came in bursts then may go on doing so.
    slack: f64,
    /// What the next clean round adds to the rate, as a share of it.
    step: f64,
    last_held_back: f64,
    waiters: usize,

    round: Round,
    /// The bad rounds that came just before.
    bad: Sample,
    /// The calls that the dependency has taken lately, and in how long.
    taken: (f64, f64),

    belief: Belief,
    base: Sample,
    /// The base is doubted after this time, and after so many more calls.
    doubt_at: f64,
    calls_until_doubt: f64,
    stops: Stops,
}

/// What is known of whether load causes the errors.
#[derive(Clone, Copy, Debug, Default)]
enum Belief {
    #[default]
    Unknown,
    Testing(Trial),
    /// It does. Errors that come with a rate above that of the last cut need no trial.
    Load {
        last_cut: f64,
    },
}

impl Pacer {
    pub(super) fn new(success_rate: Option<f64>, now: Moment) -> Self {
        let taken = success_rate.map(|rate| (HANDFUL, HANDFUL / rate)).unwrap_or_default();
        Self { round: Round::default().next(now), taken, ..Self::default() }
    }

    pub(super) fn rate(&self) -> Option<f64> {
        self.rate
    }

    pub(super) fn next_call(&self) -> Time {
        self.rate.map_or(Time::ZERO, |_| Time::from_secs_f64(self.next_call))
    }

    /// The base, or the share of errors that a cut is on trial for if calls were succeeding before
    /// it. A cut makes successes rare, which must not pass for an outage.
    pub(super) fn usual_error_share(&self) -> f64 {
        match self.belief {
            Belief::Testing(Trial { before, .. }) if before.calls - before.errors >= 2.0 => {
                before.error_share()
            }
            _ => self.base.error_share(),
        }
    }

    /// Whether rejections must be told as they happen.
    pub(super) fn watches_rejections(&self) -> bool {
        matches!(self.belief, Belief::Testing(trial) if trial.was_open)
    }

    pub(super) fn lift(&mut self) {
        (self.rate, self.belief, self.slack) = (None, Belief::Unknown, 0.0);
    }

    pub(super) fn count(&mut self, new: Counts, waiters: usize, now: Moment) {
        self.round.count(new);
        self.calls_until_doubt -= new.calls as f64;
        self.stops.count(new.successes as f64, now.time);
        self.waiters = waiters;
        if waiters > 0 || new.rejections > 0 {
            self.last_held_back = now.time;
        }
        let Some(rate) = self.rate else { return };
        let is_idle = |turns: f64| {
            now.time - self.last_held_back > (turns / rate + self.slack).clamp(1.0, LONG)
        };
        if let Belief::Testing(mut trial) = self.belief {
            trial.held_back += new.rejections as f64;
            self.belief = Belief::Testing(trial);
            if trial.is_overrun(waiters, now.time) || is_idle(10.0 * IDLE_CALLS) {
                self.set_base(trial.before, trial, 1.0, now);
                self.lift();
                self.release(waiters, now);
            }
        } else if is_idle(IDLE_CALLS) {
            self.lift();
        }
    }

    pub(super) fn admit(&mut self, now: Moment) {
        let Some(rate) = self.rate else { return };
        self.next_call = self.next_call.max(now.time - self.slack_at(rate)) + rate.recip();
        self.end_round_if_over(now);
    }

    /// Whether a call may take a turn before it has come. A burst's worth may, a few times over.
    pub(super) fn lends_turns(&self, now: Time) -> bool {
        self.rate.is_none_or(|rate| self.next_call < now.as_secs_f64() + 4.0 * self.slack_at(rate))
    }

    fn slack_at(&self, rate: f64) -> f64 {
        self.slack.max(SLACK_TIME).max(SLACK_CALLS / rate)
    }

    /// An error during a backoff tells only how long errors take.
    pub(super) fn late_error(&mut self, admitted: Stamp, told: bool, now: Moment) {
        self.round.error(admitted, told, now.time);
    }

    pub(super) fn error(&mut self, admitted: Stamp, told: bool, now: Moment) {
        self.round.error(admitted, told, now.time);
        self.end_round_if_over(now);
    }

    pub(super) fn stop(&mut self, reason: Reason, now: Moment) {
        self.stops.stop(reason, now.time);
        self.round = self.round.next(now);
    }

    /// The time of a pause says nothing of the rate, and leaves no turns to make up for.
    pub(super) fn end_pause(&mut self, now: Moment) {
        (self.round, self.next_call) = (self.round.next(now), now.time);
    }

    /// The backoff is over, and its last probe took so long.
    pub(super) fn resume(&mut self, counts: Counts, probe_time: f64, now: Moment) {
        let base = mem::take(&mut self.base);
        // A base from few calls may be no more than the start of this very outage.
        let base = if base.calls >= 10.0 * ROUND_CALLS { base.error_share() } else { 0.0 };
        self.lift();
        (self.round, self.bad) = (self.round.next(now), Sample::default());
        if let Some(ceiling) = self.stops.resume(counts, self.round.told, base, now.time) {
            self.start_at(ceiling, 1.0, now);
        } else {
            // Errors that were timeouts say nothing of a dependency that answers again.
            self.round.lag = self.round.lag.min(probe_time);
        }
    }

    /// Lets those who waited out a backoff leave it at a pace.
    pub(super) fn release(&mut self, waiters: usize, now: Moment) {
        self.waiters = waiters;
        self.round = self.round.next(now);
        if self.rate.is_none() && waiters > FEW_WAITERS {
            let per_round = FEW_WAITERS as f64 / (round::SHORTEST + self.round.lag);
            self.start_at(per_round.min(waiters as f64), 1.0, now);
        }
    }

    /// Callers who retry at once would fail thousands of times before two rounds have been measured.
    pub(super) fn stem_flood(&mut self, now: Moment) {
        self.round = self.round.next(now);
        self.start_at(FLOOD_RATE, 1.0, now);
    }

    fn end_round_if_over(&mut self, now: Moment) {
        let base = self.base.error_share();
        let is_slow = self.rate.is_some() && now.time - self.round.start.time > LONG / 6.0;
        let calls = match self.belief {
            _ if is_slow && self.round.sample.errors == 0.0 => HANDFUL,
            Belief::Testing(trial) => trial.calls_needed(),
            _ if self.rate.is_none() || self.step < 0.5 => ROUND_CALLS * (1.0 + 5.0 * base),
            _ if self.round.sample.errors == 0.0 => HANDFUL,
            _ => ROUND_CALLS,
        };
        if !self.round.is_over(calls, now) {
            return;
        }
        let round = self.round;
        self.round = round.next(now);
        // Earlier rounds only make up for what this one lacks of a few calls.
        let kept = ((2.0 * HANDFUL - round.taken()) / self.taken.0.max(1.0)).clamp(0.0, 1.0);
        self.taken = (self.taken.0 * kept + round.taken(), self.taken.1 * kept + round.length());
        let too_many = match self.belief {
            Belief::Testing(trial) => return self.judge_cut(trial, round, now),
            Belief::Unknown => TOO_MANY,
            Belief::Load { .. } => TOO_MANY_FOR_LOAD,
        };
        if round.sample.beyond(self.base) > too_many && round.sample.above(self.base) >= 0.8 * CLEAR
        {
            self.end_bad_round(round, now);
        } else {
            self.end_good_round(round, now);
        }
    }

    fn end_good_round(&mut self, round: Round, now: Moment) {
        let (sample, above) = (round.sample, round.sample.above(self.base));
        let is_clean = above < 1.0 || sample.beyond(self.base) < TOO_MANY / 4.0;
        self.bad = Sample::default();
        if now.time > self.doubt_at && self.calls_until_doubt < 0.0 || above < -1.5 * CLEAR {
            self.base = Sample::default();
        } else if (1.0..1000.0).contains(&self.base.calls) && (is_clean || self.rate.is_none()) {
            self.base = self.base + sample;
        }
        if let Some(rate) = self.rate.filter(|_| self.last_held_back >= round.start.time) {
            self.step = (self.step * if is_clean { 1.5 } else { 0.5 }).clamp(LEAST_STEP, 1.0);
            self.set_rate(rate * (1.0 + self.step), now);
        }
    }

    fn end_bad_round(&mut self, round: Round, now: Moment) {
        // One bad round may be chance, unless the rate has just been doubled.
        let was_bad = self.bad.calls > 0.0 || self.rate.is_some() && self.step == 1.0;
        self.bad = self.bad.at_most(10.0 * ROUND_CALLS) + round.sample;
        let is_clear = self.bad.above(self.base) > 1.3 * CLEAR && self.bad.errors >= 2.0 * HANDFUL;
        if !was_bad
            || !is_clear
            || self.taken.0 == 0.0
            || self.rate.is_none() && round.length() > LONG
        {
            return;
        }
        if round.told {
            self.base = Sample::default();
        }
        let (sent, taken) = (round.sent(), self.taken.0 / self.taken.1);
        let is_guess = round.taken() < HANDFUL && self.rate.is_none();
        let taken = if is_guess { taken.max(SLOWEST_GUESS) } else { taken };
        let most = MARGIN * taken / (1.0 - self.base.error_share()).max(1e-3);
        let rate = match self.belief {
            Belief::Load { last_cut } if self.rate > Some((1.0 + TOO_MANY / 2.0) * last_cut) => {
                let rate = most.min(MARGIN * (1.0 - TOO_MANY) * sent);
                self.belief = Belief::Load { last_cut: rate };
                rate
            }
            belief => {
                let rate = most.min(TRIAL_CUT * sent);
                let trial = Trial {
                    began: now.time,
                    before: self.bad,
                    after: Sample::default(),
                    sent_before: sent,
                    expected: self.bad.beyond(self.base).min(1.0 - rate / sent),
                    is_repeat: matches!(belief, Belief::Load { .. }),
                    was_open: self.rate.is_none(),
                    cuts: 1,
                    held_back: -(self.waiters as f64),
                };
                if self.bad.calls < trial.calls_needed() {
                    return;
                }
                self.belief = Belief::Testing(trial);
                rate
            }
        };
        if self.rate.is_none() {
            self.slack = round.length();
        }
        // The deeper the cut, the rougher its measure, and the sooner it may be made up for.
        self.start_at(rate, 0.2 * (1.0 - rate / sent).powi(4), now);
    }

    fn judge_cut(&mut self, trial: Trial, round: Round, now: Moment) {
        let (trial, sent) = (Trial { after: trial.after + round.sample, ..trial }, round.sent());
        let lost = trial.successes_lost(sent);
        match trial.verdict(round.told) {
            // One caller who retries a bad request at once fails less for being held back, but the
            // others then wait behind it.
            Verdict::Helped
                if lost > TOO_MANY
                    && (1..=ONE_NOISY_CALLER).contains(&self.waiters)
                    && trial.was_open =>
            {
                self.set_base(trial.before, trial, lost, now);
                self.lift();
            }
            Verdict::Open => self.belief = Belief::Testing(trial),
            Verdict::Helped => {
                self.belief = Belief::Load { last_cut: self.rate.unwrap_or(sent) };
                if !trial.is_repeat {
                    self.base = Sample::default();
                }
            }
            Verdict::CutAgain => {
                let (cuts, after) = (trial.cuts + 1, Sample::default());
                self.belief = Belief::Testing(Trial { cuts, after, ..trial });
                let kept = (1.0 - trial.after.error_share()).clamp(0.5, TRIAL_CUT);
                self.start_at(kept * sent, self.step, now);
            }
            Verdict::InVain => self.undo_cut(trial, round, now),
        }
    }

    fn undo_cut(&mut self, trial: Trial, round: Round, now: Moment) {
        let sent = round.sent();
        let depth = (1.0 - sent / trial.sent_before).max(TOO_MANY);
        self.set_base(trial.after + trial.before.at_most(trial.after.calls), trial, depth, now);
        if round.told || trial.is_repeat || self.waiters > FEW_WAITERS {
            self.belief = Belief::Load { last_cut: self.rate.unwrap_or(sent) };
            self.start_at(if round.told { 2.0 * sent } else { trial.sent_before }, depth, now);
        } else {
            self.lift();
        }
    }

    /// `lost` is the share of successes that the trial cost while it lasted.
    fn set_base(&mut self, base: Sample, trial: Trial, lost: f64, now: Moment) {
        self.base = base;
        self.doubt_at = now.time + (now.time - trial.began) * lost / DOUBT_COST;
        self.calls_until_doubt = trial.held_back * lost * (1.0 - base.error_share()) / DOUBT_COST;
    }

    fn start_at(&mut self, rate: f64, step: f64, now: Moment) {
        self.set_rate(rate, now);
        (self.next_call, self.last_held_back) = (now.time, now.time);
        (self.step, self.bad) = (step, Sample::default());
    }

    fn set_rate(&mut self, rate: f64, now: Moment) {
        // `min` turns a NaN into a number.
        self.rate = Some(rate.min(self.stops.ceiling(now.time)).clamp(SLOWEST, FASTEST));
    }
}
