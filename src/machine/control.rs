//! What an operator can do to a running gate.

use std::time::Duration;

use super::{Machine, Stage, Time};
use crate::{Event, Policy};

impl Machine {
    pub(crate) fn pause(&mut self, duration: Duration, now: Time) {
        self.paused_until = Some(now.saturating_add(duration));
        self.announce(Event::Paused { duration });
    }

    pub(crate) fn resume(&mut self, expired: bool) {
        if self.paused_until.take().is_some() {
            self.announce(Event::Resumed { expired });
        }
    }

    pub(crate) fn reset(&mut self, now: Time) {
        self.start_afresh(now);
        self.stage = Stage::Healthy;
        self.paused_until = None;
        self.period = Duration::ZERO;
        self.peers.rumour = Duration::ZERO;
        self.announce(Event::Reset);
    }

    /// Keeps the state, cut down to the new limits.
    pub(crate) fn set_policy(&mut self, policy: Policy, now: Time) {
        if !self.period.is_zero() {
            self.period = self.period.clamp(policy.min, policy.max);
        }
        self.wait = self.wait.clamp(policy.min, policy.max);
        self.passes = self.passes.min(policy.passes);
        self.hinted_until = self.hinted_until.min(now.saturating_add(policy.hint_limit));
        let latest = now.saturating_add(policy.max);
        match &mut self.stage {
            Stage::Healthy => {}
            &mut Stage::BackingOff { until } => self.wait_until(until.min(latest)),
            Stage::Probing { until } | Stage::Ramping { stalls_at: until, .. } => {
                *until = latest.min(*until);
            }
        }
        self.policy = policy;
        self.announce(Event::PolicyReplaced);
        self.lift_ramp_if_done();
    }
}
