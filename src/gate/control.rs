//! The operator's side of a gate: watching it and overruling it.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use super::Gate;
use crate::{Phase, Policy, Status, machine::Control, sync::lock};

impl Gate {
    /// The name in logs, metrics and rejections.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// A snapshot of the phase, the schedule and the counters.
    pub fn status(&self) -> Status {
        let status = self.change(None, |state, now| {
            let machine = &state.machine;
            let time_left = match machine.barrier(now).map_or(now, |barrier| barrier.until) {
                Duration::MAX => Duration::MAX,
                until => until - now,
            };
            Status {
                phase: machine.phase(),
                time_left,
                period: machine.period(),
                rate: machine.rate(),
                cause: None,
                failures: machine.failures(),
                backoffs: 0,
                probes: 0,
                rejections: machine.counts().rejections,
                waiters: 0,
            }
        });
        // These are written outside the lock, so only now do they include this very change.
        let in_trouble = match status.phase {
            Phase::Healthy => false,
            Phase::Paused => status.rate.is_some() || !status.period.is_zero(),
            _ => true,
        };
        let cause = self.lock().trouble.cause.clone().filter(|_| in_trouble);
        Status {
            cause: cause.as_deref().map(str::to_owned),
            backoffs: self.0.backoffs.load(Relaxed),
            probes: self.0.probes.load(Relaxed),
            waiters: self.waiters(),
            ..status
        }
    }

    /// Holds every call back for `duration`, or with `Duration::MAX` until resumed.
    ///
    /// This never shortens an earlier pause. A running backoff goes on beneath it.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tower_backoff::{Gate, Policy};
    ///
    /// let gate = Gate::new(Policy::default());
    /// gate.pause(Duration::MAX);
    /// assert!(!gate.can_run());
    /// gate.resume();
    /// assert!(gate.can_run());
    /// ```
    pub fn pause(&self, duration: Duration) {
        self.control(&Control::Pause(duration));
    }

    /// Ends a pause.
    pub fn resume(&self) {
        self.control(&Control::Resume);
    }

    /// Makes the gate healthy at once, ending any backoff, hint, slow start, pacing or pause.
    ///
    /// Calls in flight no longer count, but for their hints. The counters are kept.
    pub fn reset(&self) {
        self.control(&Control::Reset);
    }

    /// The policy in force.
    pub fn policy(&self) -> Policy {
        self.read(|machine| machine.policy().clone())
    }

    /// Replaces the policy. A running backoff goes on, cut down to the new limits, and so does
    /// pacing if the new policy paces.
    pub fn set_policy(&self, policy: Policy) {
        self.control(&Control::SetPolicy(policy));
    }

    fn control(&self, control: &Control) {
        self.apply(control, true);
        self.deliver_events();
    }

    /// Applies an operator's act here and in the plugins, and delivers no event. Unless it is
    /// `announced`, it has none.
    pub(crate) fn apply(&self, control: &Control, announced: bool) {
        let _one_at_a_time = lock(&self.0.controlling);
        self.update_quietly(|machine, now| {
            let earlier = machine.events.len();
            machine.control(control, now);
            if !announced {
                machine.events.truncate(earlier);
            }
        });
        self.0.plugins.iter().for_each(|plugin| plugin.controlled(control));
    }
}
