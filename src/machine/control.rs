//! What can be done to the machine from outside: by an operator, and by a plugin.

use std::time::Duration;

use super::{Counts, Machine, Stage, Time, outage::Evidence, pace::Pacer};
use crate::{Event, Policy, cause::Reason};

/// An operator's act.
#[derive(Clone, Debug)]
pub(crate) enum Control {
    Pause(Duration),
    Resume,
    Reset,
    SetPolicy(Policy),
}

impl Machine {
    pub(crate) fn control(&mut self, control: &Control, now: Time) {
        match control {
            &Control::Pause(duration) => {
                self.paused_until = self.paused_until.max(Some(now.saturating_add(duration)));
                self.events.push(Event::Paused { duration });
            }
            Control::Resume => self.resume(false, now),
            Control::Reset => self.reset(now),
            Control::SetPolicy(policy) => self.set_policy(policy.clone(), now),
        }
    }

    pub(super) fn resume(&mut self, expired: bool, now: Time) {
        if self.paused_until.take().is_some() {
            self.pace(now, Pacer::end_pause);
            self.events.push(Event::Resumed { expired });
        }
    }

    fn reset(&mut self, now: Time) {
        self.evidence = Evidence::default();
        self.start_afresh(now);
        (self.stage, self.paused_until, self.pacer) = (Stage::Open, None, None);
        (self.schedule.period, self.schedule.unproven) = (Duration::ZERO, false);
        self.events.push(Event::Reset);
    }

    /// Keeps the state, cut down to the new limits.
    fn set_policy(&mut self, policy: Policy, now: Time) {
        let schedule = &mut self.schedule;
        if !schedule.period.is_zero() {
            schedule.period = schedule.period.clamp(policy.min, policy.max);
        }
        schedule.wait = schedule.wait.clamp(policy.min, policy.max);
        schedule.hinted_until = schedule.hinted_until.min(now.saturating_add(policy.hint_limit));
        let latest = now.saturating_add(policy.max);
        match &mut self.stage {
            Stage::Open => {}
            &mut Stage::BackingOff { until } => self.wait_until(until.min(latest)),
            Stage::Probing { until, .. } | Stage::Ramping { stalls_at: until, .. } => {
                *until = latest.min(*until);
            }
        }
        if let Some(seed) = policy.seed {
            self.rng.seed(seed);
        }
        self.policy = policy;
        self.events.push(Event::PolicyReplaced);
        self.evidence.confirm();
        if !self.policy.detects_hangs() {
            self.evidence.answer();
        }
        if !self.policy.paces() {
            self.pace(now, |pacer, _| pacer.lift());
            self.pacer = None;
        }
        self.lift_ramp_if_done(now);
    }

    pub(crate) fn mark_fail(&mut self, now: Time) {
        if self.ignores_results {
            return;
        }
        self.failures += 1;
        if self.in_outage() {
            return self.back_off(None, now);
        }
        self.evidence.fail(false, now);
        self.schedule.calm_since = now;
        if self.evidence.is_out_of_passes(self.policy.passes) {
            self.start_backoff(Reason::Marked, now);
        }
    }

    /// The success has been counted already.
    pub(crate) fn mark_success(&mut self, now: Time) {
        if self.in_outage() { self.recover(now) } else { self.widen_ramp(now) }
    }
}

/// For plugins that make machines of their own, or run several in step.
#[allow(dead_code, reason = "which of these are used depends on the features")]
impl Machine {
    /// A new machine with this one's policy and pause.
    pub(crate) fn fork(&mut self, now: Time) -> Self {
        let mut fork = Self::new(self.policy.clone(), self.rng.fork());
        fork.paused_until = self.paused_until;
        fork.evidence.recover(now);
        fork
    }

    /// From now on only a pause holds calls back.
    pub(crate) fn ignore_results(&mut self) {
        self.ignores_results = true;
    }

    pub(crate) fn counts(&self) -> Counts {
        self.counts
    }

    pub(crate) fn has_waiters(&self) -> bool {
        self.waiters > 0
    }

    /// The current period with its jitter.
    pub(crate) fn wait(&self) -> Duration {
        self.schedule.wait
    }

    pub(crate) fn hinted_until(&self) -> Time {
        self.schedule.hinted_until
    }

    /// Whether a probe is reserved or sent, and the gate still waits for it.
    pub(crate) fn awaits_probe(&self, now: Time) -> bool {
        matches!(self.stage, Stage::Probing { until, .. } if now < until)
    }

    /// Makes a probe that is due wait until then. `Time::ZERO` lets it go.
    pub(crate) fn hold_probe_until(&mut self, until: Time) {
        self.probe_held_until = until;
    }

    /// Makes the next probe of a backoff due now, unless a hint holds.
    pub(crate) fn probe_now(&mut self, now: Time) {
        if self.in_outage() {
            self.wait_until(now);
        }
    }

    /// Sets the least period after the next failed probe. A success withdraws it.
    pub(crate) fn set_least_next_period(&mut self, period: Duration) {
        self.schedule.least_next_period = period;
    }

    /// Starts the next period of a backoff as if a probe had failed. It is the given one, unless
    /// that is longer than the machine's own would have been.
    pub(crate) fn follow(&mut self, period: Duration, wait: Duration, now: Time) {
        let (own, wait) = (self.grown_period(), wait.clamp(self.policy.min, self.policy.max));
        self.start_period(own.min(period), (period <= own).then_some(wait), None, now);
    }
}
