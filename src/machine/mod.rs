//! The rules, written once. Time and chance come in as arguments; nothing here knows of Tower,
//! Tokio, locks or HTTP.
//!
//! This file holds the state. `admit` decides who may call, `record` what their results change,
//! and `control` what an operator does. `family` and `peers` serve keyed gates and fleets.

mod admit;
mod control;
#[cfg(feature = "keyed")]
mod family;
mod peers;
mod record;
mod schedule;
mod ticket;

use std::{collections::VecDeque, mem, time::Duration};

#[cfg(feature = "redis")]
pub(crate) use self::peers::{HINT_SLACK, News, Outlook, Turn};
pub(crate) use self::{
    admit::Barrier,
    ticket::{Role, Ticket},
};
use crate::{Event, Phase, Policy};

/// Time since the gate was made. `Time::MAX` is never.
pub(crate) type Time = Duration;

#[derive(Debug)]
pub(crate) struct Machine {
    policy: Policy,
    stage: Stage,
    /// A pause lies over the stage, which goes on beneath it.
    paused_until: Option<Time>,

    /// Stamped on each ticket. Rises whenever later calls must be told from earlier ones.
    epoch: u64,
    /// Ordinary calls from before this epoch are stale.
    wave_epoch: u64,
    /// Probes after this epoch can end the backoff.
    outage_epoch: u64,
    /// Probes after this epoch can grow the period.
    step_epoch: u64,

    /// Between `min` and `max`, or zero once forgotten.
    period: Duration,
    /// The period with its jitter.
    wait: Duration,
    /// The longest hint announced in this period, so that a wave of hints is one event.
    longest_hint: Duration,
    /// No probe runs before this.
    hinted_until: Time,
    /// When the time without errors began, for `reset_after`. In a backoff, that is its end.
    calm_since: Time,
    passes: u32,
    failures: u64,
    /// Ignores failures: set on the gate of keys that found no room.
    deaf: bool,

    peers: peers::Peers,
    wake: Wake,
    /// Transitions not yet delivered, oldest first.
    pub(crate) events: VecDeque<Event>,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    Healthy,
    BackingOff {
        until: Time,
    },
    /// The probe of the current epoch is reserved or in flight; another may follow at `until`.
    Probing {
        until: Time,
    },
    /// `in_flight` counts this epoch's calls. If they fill `limit` at `stalls_at`, they are hung.
    Ramping {
        limit: u32,
        in_flight: u32,
        stalls_at: Time,
    },
}

/// Which waiters must look at the gate before their own timers fire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wake {
    #[default]
    Nobody,
    Some(u32),
    All,
}

impl Machine {
    pub(crate) fn new(policy: Policy) -> Self {
        Self {
            policy,
            stage: Stage::Healthy,
            paused_until: None,
            epoch: 0,
            wave_epoch: 0,
            outage_epoch: 0,
            step_epoch: 0,
            period: Duration::ZERO,
            wait: Duration::ZERO,
            longest_hint: Duration::ZERO,
            hinted_until: Time::ZERO,
            calm_since: Time::ZERO,
            passes: 0,
            failures: 0,
            deaf: false,
            peers: peers::Peers::default(),
            wake: Wake::Nobody,
            events: VecDeque::new(),
        }
    }

    /// Applies what the passing of time has changed. Runs before anything else that takes `now`.
    pub(crate) fn catch_up(&mut self, now: Time) {
        if self.paused_until.is_some_and(|until| until <= now) {
            self.resume(true);
        }
        if !self.in_outage() {
            self.forget_period_if_calm(now);
        }
    }

    pub(crate) fn policy(&self) -> &Policy {
        &self.policy
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    pub(crate) fn period(&self) -> Duration {
        self.period
    }

    pub(crate) fn failures(&self) -> u64 {
        self.failures
    }

    pub(crate) fn phase(&self) -> Phase {
        match self.stage {
            _ if self.paused_until.is_some() => Phase::Paused,
            Stage::Healthy => Phase::Healthy,
            Stage::BackingOff { .. } => Phase::BackingOff,
            Stage::Probing { .. } => Phase::Probing,
            Stage::Ramping { .. } => Phase::Recovering,
        }
    }

    /// False while the success of an ordinary call would change nothing.
    pub(crate) fn heeds_success(&self) -> bool {
        !matches!(self.stage, Stage::Healthy)
            || self.passes < self.policy.passes
            || self.failures > 0
            || !self.peers.rumour.is_zero()
    }

    pub(crate) fn take_wake(&mut self) -> Wake {
        mem::take(&mut self.wake)
    }

    fn in_outage(&self) -> bool {
        self.probe_due().is_some()
    }

    fn probe_in_flight(&self, now: Time) -> bool {
        matches!(self.stage, Stage::Probing { until } if now < until)
    }

    fn probe_due(&self) -> Option<Time> {
        match self.stage {
            Stage::BackingOff { until } | Stage::Probing { until } => Some(until),
            Stage::Healthy | Stage::Ramping { .. } => None,
        }
    }

    fn announce(&mut self, event: Event) {
        self.events.push_back(event);
        self.wake = Wake::All;
    }
}
