//! Who may call, and how a slot that a call held is given back.

use std::time::Duration;

use super::{Machine, Role, Stage, Ticket, Time, Wake, peers::News};
use crate::Event;

/// Why no call is admitted now.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Barrier {
    /// When it lifts at the latest.
    pub(crate) until: Time,
    /// Set if it is likely to lift sooner: the time after which callers should try again.
    pub(crate) guess: Option<Duration>,
}

impl Machine {
    pub(crate) fn barrier(&self, now: Time) -> Option<Barrier> {
        let firm = |until| Barrier { until, guess: None };
        let soft = |until| Barrier { until, guess: Some(self.policy.min) };
        let barrier = match (self.paused_until, self.stage) {
            (Some(Time::MAX), _) => Barrier { until: Time::MAX, guess: Some(self.policy.max) },
            (Some(paused), Stage::BackingOff { until }) => firm(paused.max(until)),
            (Some(paused), _) => firm(paused),
            (None, Stage::BackingOff { until }) => firm(until),
            (None, Stage::Probing { until }) => soft(until),
            (None, Stage::Ramping { limit, in_flight, stalls_at }) if in_flight >= limit => {
                soft(stalls_at)
            }
            (None, Stage::Ramping { .. } | Stage::Healthy) => return None,
        };
        let awaiting_turn = || self.peers.held_until(self.probe_due()?).map(soft);
        let stands = |barrier: &Barrier| now < barrier.until;
        Some(barrier).filter(stands).or_else(|| awaiting_turn().filter(stands))
    }

    /// Sets a place aside for a caller, who must [`launch`](Self::launch) it or give it back.
    pub(crate) fn reserve(&mut self, now: Time) -> Result<Ticket, Barrier> {
        if let Some(barrier) = self.barrier(now) {
            return Err(barrier);
        }
        let role = match self.stage {
            Stage::Healthy => Role::Ordinary,
            Stage::BackingOff { .. } | Stage::Probing { .. } => {
                self.epoch += 1;
                self.end_wave();
                self.stage = Stage::Probing { until: now.saturating_add(self.policy.min) };
                Role::Probe
            }
            Stage::Ramping { limit, mut in_flight, stalls_at } => {
                if in_flight >= limit {
                    // Hung calls fill the ramp: write them off.
                    self.epoch += 1;
                    in_flight = 0;
                }
                let stalls_at = stalls_at.max(now.saturating_add(self.policy.min));
                self.stage = Stage::Ramping { limit, in_flight: in_flight + 1, stalls_at };
                Role::Ramp
            }
        };
        Ok(Ticket::new(self.epoch, role))
    }

    /// Starts a call, on its reservation if that still stands and on a new one otherwise.
    pub(crate) fn launch(&mut self, held: Option<Ticket>, now: Time) -> Result<Ticket, Barrier> {
        let ticket = match held.filter(|&ticket| self.owns_slot(ticket)) {
            Some(ticket) if self.paused_until.is_none() => ticket,
            Some(ticket) => {
                self.vacate(ticket, now);
                self.reserve(now)?
            }
            None => self.reserve(now)?,
        };
        let until = now.saturating_add(self.policy.patience(self.period));
        if let Stage::Ramping { stalls_at, .. } = &mut self.stage {
            *stalls_at = until;
        } else if ticket.is(Role::Probe) {
            self.stage = Stage::Probing { until };
            self.calm_since = now;
            self.peers.spend_turn();
            // Not announced: this gives waiters no reason to wake.
            self.events.push_back(Event::Probing);
        }
        Ok(ticket)
    }

    /// A call was dropped. It may have reached the dependency, so no probe follows at once.
    pub(crate) fn cancel(&mut self, ticket: Ticket, now: Time) {
        self.abandon(ticket, now.saturating_add(self.policy.min));
    }

    /// Ends a call that proved nothing.
    pub(super) fn abandon(&mut self, ticket: Ticket, next_probe: Time) {
        if ticket.is(Role::Probe) && self.owns_slot(ticket) {
            self.announce(Event::ProbeAbandoned);
        }
        self.vacate(ticket, next_probe);
    }

    /// Frees the slot of a call or a reservation.
    pub(crate) fn vacate(&mut self, ticket: Ticket, next_probe: Time) {
        if ticket.is(Role::Probe) && self.owns_slot(ticket) {
            self.wait_until(next_probe);
            self.peers.news.get_or_insert(News::Abandoned);
            self.wake = Wake::All;
        }
        self.leave_ramp(ticket);
    }

    pub(super) fn leave_ramp(&mut self, ticket: Ticket) {
        if self.owns_slot(ticket)
            && let Stage::Ramping { in_flight, .. } = &mut self.stage
        {
            *in_flight = in_flight.saturating_sub(1);
            // Two, as a success frees one slot and adds one.
            self.wake = self.wake.max(Wake::Some(2));
        }
    }

    fn owns_slot(&self, ticket: Ticket) -> bool {
        match self.stage {
            Stage::Probing { .. } => ticket == Ticket::new(self.epoch, Role::Probe),
            Stage::Ramping { .. } => ticket == Ticket::new(self.epoch, Role::Ramp),
            Stage::Healthy | Stage::BackingOff { .. } => false,
        }
    }
}
