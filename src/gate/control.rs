//! The operator's side of a gate: watching it and overruling it.

use std::{sync::Arc, time::Duration};

use super::Gate;
use crate::{Event, Policy, Status};

impl Gate {
    /// The name in logs and metrics.
    pub fn name(&self) -> &str {
        &self.shared().name
    }

    /// A snapshot of the phase, the schedule and the counters.
    pub fn status(&self) -> Status {
        self.shared().status()
    }

    /// Calls `listener` for each transition from now on, one at a time and in order.
    ///
    /// It runs on the thread of a caller, so it should be quick. It may read and control the gate
    /// that it is handed; capturing a clone instead would keep the gate alive for good. If it
    /// panics, the gate and the call go on.
    ///
    /// ```
    /// use tower_backoff::{Event, Gate, Policy};
    ///
    /// let gate = Gate::named("billing", Policy::default());
    /// gate.on_event(|gate, event| {
    ///     if let Event::BackingOff { wait, .. } = event {
    ///         eprintln!("{} rests for {wait:?}", gate.name());
    ///     }
    /// });
    /// gate.mark_fail();
    /// ```
    pub fn on_event(&self, listener: impl Fn(&Gate, Event) + Send + Sync + 'static) {
        self.shared().lock().listeners.push(Arc::new(listener));
    }

    /// Holds every call back for `duration`, or with `Duration::MAX` until resumed.
    ///
    /// This replaces an earlier pause. A running backoff goes on beneath it.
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
        self.shared().update(|state, now| {
            #[cfg(feature = "keyed")]
            {
                state.family.paused_itself = true;
            }
            state.machine.pause(duration, now);
        });
    }

    /// Ends a pause.
    pub fn resume(&self) {
        self.shared().update(|state, _| state.machine.resume(false));
    }

    /// Makes the gate healthy at once, ending any backoff, hint, slow start or pause.
    ///
    /// Calls in flight no longer count, but for their hints. The counters are kept.
    pub fn reset(&self) {
        self.shared().update(|state, now| state.machine.reset(now));
    }

    /// The policy in force.
    pub fn policy(&self) -> Policy {
        self.shared().lock().machine.policy().clone()
    }

    /// Replaces the policy. A running backoff goes on, cut down to the new limits.
    pub fn set_policy(&self, policy: Policy) {
        self.shared().update(|state, now| {
            if let Some(seed) = policy.seed {
                state.rng.seed(seed);
            }
            state.machine.set_policy(policy, now);
        });
    }
}
