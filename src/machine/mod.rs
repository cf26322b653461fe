//! The rules. Time and a source of chance come in as arguments; nothing here knows of Tower, Tokio
//! or locks.
//!
//! The machine is in one of four stages. While it is *open*, calls pass and their results are
//! watched. Once they show that the dependency is dead (`outage`), it *backs off*: nothing passes
//! for a period (`schedule`). Then it *probes* with one call, whose error starts a longer period,
//! and whose success opens it again, through a *ramp* if the policy has a slow start.
//!
//! Two things lie over the stages. A pause holds every call back. The pacer (`pace`) spaces calls
//! out for as long as fewer calls make the errors go away.
//!
//! Results come late and out of order, so each call carries a ticket that tells when it was
//! admitted, and `epochs` says whether its result still counts. Most calls never come here at all:
//! the gate only counts them, and hands over the totals before anything else is asked.
//!
//! This file holds the state. `admit` decides who may call, `record` what their results change,
//! and `control` what can be done from outside.

mod admit;
mod control;
mod counts;
mod epochs;
mod outage;
mod pace;
mod record;
mod schedule;

use std::time::Duration;

use fastrand::Rng;

pub(crate) use self::{
    admit::Barrier,
    control::Control,
    counts::Counts,
    epochs::{Flag, Role, Stamp, Ticket},
};
use self::{
    epochs::Epochs,
    outage::Evidence,
    pace::{Moment, Pacer},
    schedule::Schedule,
};
use crate::{Event, Phase, Policy, cause::Reason};

/// Time since the gate was made. `Time::MAX` is never.
pub(crate) type Time = Duration;

#[derive(Debug)]
pub(crate) struct Machine {
    policy: Policy,
    rng: Rng,
    stage: Stage,
    paused_until: Option<Time>,
    epochs: Epochs,
    schedule: Schedule,
    evidence: Evidence,
    /// Made at the first error, so that a gate which meets none stays small.
    pacer: Option<Box<Pacer>>,

    /// The totals as last handed over, and the callers who were waiting then.
    counts: Counts,
    waiters: usize,
    /// Failures since the last success.
    failures: u64,
    /// Whether the dependency has ever said that it is overloaded, or when to come back.
    met_hint: bool,
    /// Probes that were reserved and never sent, since the last one that was.
    unused_reservations: u32,
    /// A probe that is due waits until then.
    probe_held_until: Time,
    ignores_results: bool,

    /// Why the latest change began a backoff or pacing, if it did. The gate takes this.
    pub(crate) reason: Option<Reason>,
    /// The transitions of the latest change, oldest first. The gate takes these.
    pub(crate) events: Vec<Event>,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    Open,
    BackingOff {
        until: Time,
    },
    /// The latest probe is reserved or `sent`; another may follow at `until`.
    Probing {
        until: Time,
        sent: bool,
    },
    /// If the calls `in_flight` still fill `limit` at `stalls_at`, they are written off as hung.
    Ramping {
        limit: u32,
        in_flight: u32,
        stalls_at: Time,
    },
}

impl Machine {
    pub(crate) fn new(policy: Policy, rng: Rng) -> Self {
        Self {
            policy,
            rng,
            stage: Stage::Open,
            paused_until: None,
            epochs: Epochs::new(),
            schedule: Schedule::default(),
            evidence: Evidence::default(),
            pacer: None,
            counts: Counts::default(),
            waiters: 0,
            failures: 0,
            met_hint: false,
            unused_reservations: 0,
            probe_held_until: Time::ZERO,
            ignores_results: false,
            reason: None,
            events: Vec::new(),
        }
    }

    /// Applies what the calls counted meanwhile, and the passing of time, have changed. Runs before
    /// anything else that takes `now`.
    pub(crate) fn catch_up(&mut self, counts: Counts, waiters: usize, now: Time) {
        let new = counts.since(self.counts);
        // While a hang is suspected, a call asks the machine just before it counts itself.
        let was_waiting =
            self.counts.in_flight() > 0 || new.calls > 0 && self.evidence.suspects_hang();
        (self.counts, self.waiters) = (counts, waiters);
        if self.paused_until.is_some_and(|until| until <= now) {
            self.resume(true, now);
        }
        if self.pacer.is_some() {
            self.epochs.tick(now);
        }
        self.evidence.watch_for_answers(new, was_waiting, now);
        if self.evidence.is_disproved_by(new) {
            self.call_off(now);
        }
        if self.in_outage() {
            return;
        }
        if new.successes > 0 {
            self.note_success();
        }
        if !was_waiting && new.calls == 0 {
            self.evidence.note_idle(now);
        }
        self.failures += new.stray_errors_since_success();
        self.evidence.count(new, now);
        self.pace(now, |pacer, now| pacer.count(new, waiters, now));
        self.forget_period_if_calm(now);
        self.back_off_if_hung(now);
    }

    pub(crate) fn policy(&self) -> &Policy {
        &self.policy
    }

    pub(crate) fn period(&self) -> Duration {
        self.schedule.period
    }

    pub(crate) fn failures(&self) -> u64 {
        self.failures
    }

    /// The calls per second that pass, if they are paced.
    pub(crate) fn rate(&self) -> Option<f64> {
        self.pacer.as_ref()?.rate()
    }

    pub(crate) fn phase(&self) -> Phase {
        match self.stage {
            _ if self.paused_until.is_some() => Phase::Paused,
            Stage::Open if self.rate().is_some() => Phase::Pacing,
            Stage::Open => Phase::Healthy,
            Stage::BackingOff { .. } => Phase::BackingOff,
            Stage::Probing { .. } => Phase::Probing,
            Stage::Ramping { .. } => Phase::Recovering,
        }
    }

    /// The ticket that any call gets now, if calls may pass without asking the machine.
    pub(crate) fn free_ticket(&self) -> Option<Ticket> {
        let free = self.phase() == Phase::Healthy && !self.watches_calls();
        free.then(|| self.ticket(Role::Ordinary))
    }

    /// Whether an error that follows a success need only be counted, as it can't change anything.
    pub(crate) fn shrugs_off_stray_errors(&self) -> bool {
        self.policy.passes > 1 && self.period().is_zero() && self.evidence.errors_are_rare()
    }

    /// Whether each call must ask the machine as it starts, in order to time a silence.
    pub(crate) fn watches_calls(&self) -> bool {
        self.evidence.suspects_hang()
    }

    /// Whether a rejection can change something, and so must ask the machine.
    pub(crate) fn watches_rejections(&self) -> bool {
        if self.in_outage() {
            self.evidence.may_be_disproved() && self.counts.in_flight() > 0
        } else {
            self.pacer.as_ref().is_some_and(|pacer| pacer.watches_rejections())
        }
    }

    /// When the next probe may go, during an outage.
    pub(crate) fn probe_due(&self) -> Option<Time> {
        match self.stage {
            Stage::BackingOff { until } | Stage::Probing { until, .. } => Some(until),
            Stage::Open | Stage::Ramping { .. } => None,
        }
    }

    /// Changes whenever the gate moves on to another probe, or recovers.
    pub(crate) fn last_turn(&self) -> Stamp {
        self.epochs.last_turn()
    }

    fn in_outage(&self) -> bool {
        self.probe_due().is_some()
    }

    fn ticket(&self, role: Role) -> Ticket {
        let ticket = self.epochs.ticket(role);
        let ticket = if self.met_hint { ticket.with(Flag::MetHint) } else { ticket };
        if self.policy.slow_call == Duration::MAX { ticket } else { ticket.with(Flag::Timed) }
    }

    fn moment(&self, now: Time) -> Moment {
        Moment { time: now.as_secs_f64(), stamp: self.epochs.stamp() }
    }

    /// Makes the pacer if the policy has one, and there is none yet.
    fn prepare_to_pace(&mut self, now: Time) {
        if self.pacer.is_none() && self.policy.paces() {
            self.epochs.tick(now);
            self.pacer = Some(Box::new(Pacer::new(self.evidence.success_rate(), self.moment(now))));
        }
    }

    /// Tells the pacer something, and announces it if pacing starts or ends.
    fn pace(&mut self, now: Time, tell: impl FnOnce(&mut Pacer, Moment)) {
        let now = self.moment(now);
        let Some(pacer) = &mut self.pacer else { return };
        let before = pacer.rate();
        tell(pacer, now);
        match (before, pacer.rate()) {
            (None, Some(rate)) => self.events.push(Event::Pacing { rate }),
            (Some(rate), None) => self.events.push(Event::PacingEnded { rate }),
            _ => {}
        }
    }
}
