//! Finding the rate that an overloaded dependency can take, and leaving a flaky one alone.
//!
//! The pacer counts calls and errors in *rounds*. When over a tenth of the calls keep failing, it
//! tries a *cut*: it lowers the rate to what succeeded, and watches the share of errors. If that
//! falls, load was the cause, and the rate rises again with each clean round: slowly at first, and
//! then ever faster, until errors return or nobody is held back. If the share stays, the cut is
//! undone and the share is taken as the *base*, which load doesn't cause. A base can be wrong, so
//! it is doubted again as soon as that costs little.
//!
//! Some limits show only as a stop: a hint, or an outage. `stops` handles those.
//!
//! Times are seconds here, and rates are calls per second.

mod stops;

use std::mem;

pub(super) use self::stops::Stop;
use self::stops::Stops;
use super::{Counts, Time};

const SLOWEST: f64 = 1.0 / 3600.0;
const FASTEST: f64 = 1e9;
const SHORTEST_ROUND: f64 = 0.1;
/// So many errors end a round early, if it has lasted a tenth of that.
const FLOOD: f64 = 200.0;
/// A round has at least so many calls, and at most so many are needed to judge a cut.
const ROUND_CALLS: f64 = 30.0;
const MOST_CALLS: f64 = 200.0;
/// Of the calls that the base leaves, this share failing is too much.
const TOO_MANY: f64 = 0.1;
/// A cut leaves this much of what succeeded, and no less than `DEEPEST_CUT` of what was sent.
const MARGIN: f64 = 0.95;
const DEEPEST_CUT: f64 = 0.02;
const FIRST_STEP: f64 = 0.03;
/// How many cuts may be in vain if the errors say that they are about load. Other callers of the
/// dependency may be using what this one gives up, until they have cut too.
const CUTS_IF_TOLD: u32 = 3;
/// The share of calls that doubting a base may cost.
const DOUBT_COST: f64 = 0.01;
/// Calls that were not made may be made up for within this time, and a few of them in any case.
const SLACK: f64 = 0.25;
const SLACK_CALLS: f64 = 3.0;
/// The rate is lifted once it has held nobody back for so long, and for a round's worth of calls.
const IDLE: f64 = 1.0;
/// So few waiters leave a backoff all at once. More start at this many in a round.
const FEW_WAITERS: usize = 32;

#[derive(Debug)]
pub(super) struct Pacer {
    rate: Option<f64>,
    next_call: f64,
    /// What the next clean round adds to the rate, as a share of it.
    step: f64,
    last_held_back: f64,

    round: Round,
    last_was_bad: bool,
    /// When the rate was last cut or stopped, and how long errors went on coming after that.
    cut_at: f64,
    lag: f64,
    new_cut: bool,

    trial: Option<Trial>,
    base: Share,
    doubt_at: f64,
    /// How often in a row the base has been confirmed.
    confirmed: i32,
    stops: Stops,
}

#[derive(Clone, Copy, Debug, Default)]
struct Round {
    start: f64,
    share: Share,
    /// Whether the errors said that they were about load.
    told: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Share {
    errors: f64,
    calls: f64,
}

/// A cut whose effect is not known yet.
#[derive(Clone, Copy, Debug)]
struct Trial {
    began: f64,
    before: Share,
    sent_before: f64,
    was_paced: bool,
    cuts: u32,
}

impl Share {
    fn value(self) -> f64 {
        (self.errors / self.calls.max(1.0)).min(1.0)
    }

    fn plus(self, other: Self) -> Self {
        Self { errors: self.errors + other.errors, calls: self.calls + other.calls }
    }

    /// The share of errors among the calls that `base` would have let succeed.
    fn beyond(self, base: Self) -> f64 {
        1.0 - (1.0 - self.value()) / (1.0 - base.value()).max(0.01)
    }

    /// By how many standard deviations this is above `other`.
    fn above(self, other: Self) -> f64 {
        let (both, other_calls) = (self.plus(other).value(), other.calls.max(1.0));
        let variance = both * (1.0 - both) * (self.calls.recip() + other_calls.recip());
        (self.value() - other.value()) / variance.sqrt().max(1e-9)
    }
}

impl Pacer {
    pub(super) fn new(now: Time) -> Self {
        let now = now.as_secs_f64();
        Self {
            rate: None,
            next_call: 0.0,
            step: 1.0,
            last_held_back: now,
            round: Round::at(now),
            last_was_bad: false,
            cut_at: now,
            lag: 0.0,
            new_cut: false,
            trial: None,
            base: Share::default(),
            doubt_at: 0.0,
            confirmed: 0,
            stops: Stops::default(),
        }
    }

    pub(super) fn rate(&self) -> Option<f64> {
        self.rate
    }

    pub(super) fn next_call(&self) -> Time {
        self.rate.map_or(Time::ZERO, |_| Time::from_secs_f64(self.next_call))
    }

    /// Whether the errors of calls in flight have become [late](Self::late_error) since last asked.
    pub(super) fn take_cut(&mut self) -> bool {
        mem::take(&mut self.new_cut)
    }

    pub(super) fn lift(&mut self) {
        (self.rate, self.trial, self.step) = (None, None, 1.0);
    }

    pub(super) fn count(&mut self, new: Counts, held_back: bool, now: Time) {
        let (now, round) = (now.as_secs_f64(), &mut self.round);
        round.share.calls += new.calls as f64;
        round.share.errors += new.stray_errors as f64;
        if held_back {
            self.last_held_back = now;
        }
        let Some(rate) = self.rate else { return };
        let idle = IDLE.max(SLACK_CALLS * 3.0 / rate);
        if now - self.last_held_back > idle && self.trial.is_none() {
            self.lift();
        }
    }

    pub(super) fn admit(&mut self, now: Time) {
        let Some(rate) = self.rate else { return };
        let now = now.as_secs_f64();
        self.next_call = self.next_call.max(now - SLACK.max(SLACK_CALLS / rate)) + rate.recip();
        self.end_round_if_due(now);
    }

    pub(super) fn error(&mut self, overloaded: bool, now: Time) {
        self.round.share.errors += 1.0;
        self.round.told = overloaded;
        self.end_round_if_due(now.as_secs_f64());
    }

    /// The error of a call from before the last cut. The new rate can be judged only from the last
    /// of these on, and no sooner after any later change.
    pub(super) fn late_error(&mut self, now: Time) {
        let now = now.as_secs_f64();
        if self.round.start <= self.cut_at + self.lag {
            self.lag = now - self.cut_at;
            self.round = Round::at(self.cut_at + self.lag);
        }
    }

    pub(super) fn stop(&mut self, stop: Stop, now: Time) {
        let now = now.as_secs_f64();
        self.stops.stop(stop, self.rate, now);
        self.cut(now);
    }

    pub(super) fn resume(&mut self, waiters: usize, now: Time) {
        let now = now.as_secs_f64();
        let gentle = FEW_WAITERS as f64 / SHORTEST_ROUND.max(self.lag);
        let start = self
            .stops
            .resume(now)
            .or((waiters > FEW_WAITERS).then_some(gentle.min(waiters as f64)));
        self.lift();
        (self.round, self.last_was_bad, self.last_held_back) = (Round::at(now), false, now);
        if let Some(rate) = start {
            self.set_rate(rate, now);
            self.next_call = now + self.rate.map_or(0.0, f64::recip);
        }
    }

    fn end_round_if_due(&mut self, now: f64) {
        let Round { start, share, told } = self.round;
        let (length, base) = (now - start, self.base.value());
        let shortest = if share.errors >= FLOOD { SHORTEST_ROUND / 10.0 } else { SHORTEST_ROUND };
        let needed = match self.trial {
            // Enough to tell the share from before the cut from the base.
            Some(Trial { before, .. }) => {
                let before = before.value();
                (ROUND_CALLS * before * (1.0 - before) / (before - base).powi(2))
                    .clamp(15.0, MOST_CALLS)
            }
            None if share.errors == 0.0 && self.step >= 1.0 => 5.0,
            None => ROUND_CALLS * (1.0 + 10.0 * base),
        };
        if length < shortest.max(self.lag) || share.calls < needed {
            return;
        }
        self.round = Round::at(now);
        let sent = share.calls / length;
        match self.trial.take() {
            Some(trial) => self.judge_cut(trial, share, sent, told, now),
            None => self.judge_round(share, sent, start, now),
        }
    }

    fn judge_round(&mut self, share: Share, sent: f64, start: f64, now: f64) {
        let noise = if self.base.calls > 0.0 { share.above(self.base) } else { share.errors };
        let is_bad = share.beyond(self.base) > TOO_MANY && noise > 2.5;
        if mem::replace(&mut self.last_was_bad, is_bad) && is_bad {
            let was_paced = self.rate.is_some();
            self.trial =
                Some(Trial { began: now, before: share, sent_before: sent, was_paced, cuts: 1 });
            return self.cut_to(sent * (1.0 - share.beyond(self.base)).max(DEEPEST_CUT), now);
        }
        if is_bad {
            return;
        }
        if self.base.calls > 0.0 {
            if now > self.doubt_at || noise < -4.0 {
                self.base = Share::default();
            } else if self.rate.is_none() || noise < 0.0 {
                let kept = (1000.0 / self.base.calls).min(1.0);
                self.base =
                    Share { errors: self.base.errors * kept, calls: self.base.calls * kept }
                        .plus(share);
            }
        }
        if let Some(rate) = self.rate.filter(|_| self.last_held_back >= start) {
            let is_clean = noise < 1.0 || share.beyond(self.base) < 0.02;
            self.step = if is_clean { (self.step * 1.5).min(1.0) } else { FIRST_STEP };
            self.set_rate(rate * (1.0 + self.step), now);
        }
    }

    fn judge_cut(&mut self, trial: Trial, share: Share, sent: f64, told: bool, now: f64) {
        let before = trial.before;
        let helped = share.beyond(self.base) <= 0.5 * before.beyond(self.base)
            || 1.0 - share.value() >= 1.6 * (1.0 - before.value()) && share.value() < 1.0;
        self.last_was_bad = helped;
        if helped {
            if !trial.was_paced {
                (self.base, self.confirmed) = (Share::default(), 0);
            }
        } else if told && trial.cuts < CUTS_IF_TOLD {
            self.trial = Some(Trial { cuts: trial.cuts + 1, ..trial });
            self.cut_to(sent * (1.0 - share.beyond(self.base)).max(0.5), now);
        } else {
            self.base = if share.value() < before.value() { share } else { share.plus(before) };
            let cost = (now - trial.began) * (1.0 - sent / trial.sent_before).max(TOO_MANY);
            self.doubt_at = now + cost / DOUBT_COST * 1.5_f64.powi(self.confirmed.min(6));
            self.confirmed += 1;
            if trial.was_paced {
                self.set_rate(trial.sent_before, now);
            } else {
                self.lift();
            }
        }
    }

    fn cut_to(&mut self, rate: f64, now: f64) {
        self.set_rate(MARGIN * rate, now);
        (self.next_call, self.step, self.last_held_back) = (now, FIRST_STEP, now);
        self.cut(now);
    }

    fn cut(&mut self, now: f64) {
        (self.new_cut, self.cut_at, self.lag, self.round) = (true, now, 0.0, Round::at(now));
    }

    fn set_rate(&mut self, rate: f64, now: f64) {
        // `min` turns a NaN into a number.
        self.rate = Some(rate.min(self.stops.ceiling(now)).clamp(SLOWEST, FASTEST));
    }
}

impl Round {
    fn at(start: f64) -> Self {
        Self { start, ..Self::default() }
    }
}
