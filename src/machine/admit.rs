//! Who may call, and how a slot that a call held is given back.

use std::time::Duration;

use super::{Flag, Machine, Role, Stage, Ticket, Time, pace::Pacer};
use crate::{Event, error::RetryAfter};

/// Why no call is admitted now.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Barrier {
    /// When it lifts at the latest.
    pub(crate) until: Time,
    /// Set if it is likely to lift sooner: the time after which callers should try again.
    pub(crate) guess: Option<Duration>,
    /// How long the callers who are waiting will take to pass, once it has lifted.
    pub(crate) backlog: Duration,
}

impl Barrier {
    /// The time to come back.
    #[inline]
    pub(crate) fn retry_after(self, now: Time) -> RetryAfter {
        let left = self.until.saturating_sub(now);
        left.min(self.guess.unwrap_or(left)).saturating_add(self.backlog).into()
    }
}

impl Machine {
    pub(crate) fn barrier(&self, now: Time) -> Option<Barrier> {
        let firm = |until| Barrier { until, guess: None, backlog: Duration::ZERO };
        let soft = |until| Barrier { guess: Some(self.policy.min), ..firm(until) };
        let barrier = match (self.paused_until, self.stage) {
            (Some(Time::MAX), _) => Barrier { guess: Some(self.policy.max), ..firm(Time::MAX) },
            (Some(paused), Stage::BackingOff { until }) => firm(paused.max(until)),
            (Some(paused), _) => firm(paused),
            (None, Stage::BackingOff { until }) if now < until => firm(until),
            (None, Stage::BackingOff { until } | Stage::Probing { until, .. }) => {
                soft(until.max(self.probe_held_until))
            }
            (None, Stage::Ramping { limit, in_flight, stalls_at })
                if in_flight >= limit && now < stalls_at =>
            {
                soft(stalls_at)
            }
            (None, Stage::Ramping { .. } | Stage::Open) => firm(self.pacer.as_ref()?.next_call()),
        };
        (now < barrier.until).then_some(barrier)
    }

    /// Sets a place aside for a caller whom no barrier stops. The caller must
    /// [`launch`](Self::launch) it or [`vacate`](Self::vacate) it.
    pub(crate) fn reserve(&mut self, now: Time) -> Ticket {
        let role = match self.stage {
            Stage::Open if self.rate().is_none() => Role::Ordinary,
            Stage::Open => Role::Paced,
            Stage::BackingOff { .. } | Stage::Probing { .. } => return self.reserve_probe(now),
            Stage::Ramping { limit, mut in_flight, stalls_at } => {
                if in_flight >= limit {
                    // Hung calls fill the ramp: write them off.
                    self.epochs.renew_slots();
                    in_flight = 0;
                }
                let stalls_at = stalls_at.max(self.reservation_lapses_at(now));
                self.stage = Stage::Ramping { limit, in_flight: in_flight + 1, stalls_at };
                Role::Ramp
            }
        };
        self.pace(now, Pacer::admit);
        self.ticket(role)
    }

    fn reserve_probe(&mut self, now: Time) -> Ticket {
        if matches!(self.stage, Stage::Probing { sent: true, .. })
            && self.policy.probes_follow_schedule()
        {
            self.back_off(None, now);
        }
        self.epochs.end_wave();
        self.epochs.renew_slots();
        self.stage = Stage::Probing { until: self.reservation_lapses_at(now), sent: false };
        self.ticket(Role::Probe)
    }

    /// Each reservation in a row that goes unused gets half the time of the one before, so any
    /// number of them take twice `min` at most.
    fn reservation_lapses_at(&mut self, now: Time) -> Time {
        let share = 2_u32.saturating_pow(self.unused_reservations);
        self.unused_reservations = self.unused_reservations.saturating_add(1);
        now.saturating_add(self.policy.min / share)
    }

    /// Whether a reservation still admits its call.
    pub(crate) fn honours(&self, ticket: Ticket) -> bool {
        self.oldest_turn().is_some_and(|oldest| ticket.is_turn_since(oldest))
            || self.paused_until.is_none() && self.owns_slot(ticket)
    }

    /// The oldest ticket for a paced call that is honoured, if any is.
    pub(crate) fn oldest_turn(&self) -> Option<Ticket> {
        (self.paused_until.is_none() && !self.in_outage()).then(|| self.epochs.oldest_turn())
    }

    /// The call for a reservation starts.
    pub(crate) fn launch(&mut self, ticket: Ticket, now: Time) {
        // The rate was measured with every meeting counted, so each takes a turn.
        if ticket.has(Flag::Nested) {
            self.pace(now, Pacer::admit);
        }
        if !self.owns_slot(ticket) {
            return;
        }
        self.unused_reservations = 0;
        let timeout = now.saturating_add(self.policy.answer_timeout(self.period()));
        if let Stage::Ramping { stalls_at, .. } = &mut self.stage {
            *stalls_at = timeout;
            return;
        }
        let on_schedule = self.policy.probes_follow_schedule();
        let until = if on_schedule { now.saturating_add(self.schedule.wait) } else { timeout };
        self.stage = Stage::Probing { until, sent: true };
        self.schedule.calm_since = now;
        self.events.push(Event::Probing);
    }

    /// The ticket for a call made inside the call with the ticket `outer`, for as long as that one
    /// stands. Once it doesn't, a loop inside it must wait like any other caller.
    pub(crate) fn nested_ticket(&self, outer: Ticket, now: Time) -> Option<Ticket> {
        let (stands, ticket) = if self.in_outage() {
            (self.epochs.is_open_probe(outer), outer)
        } else {
            let has_turn = self.pacer.as_ref().is_none_or(|pacer| pacer.lends_turns(now));
            (has_turn, self.ticket(Role::Ordinary))
        };
        (stands && self.paused_until.is_none()).then(|| ticket.with(Flag::Nested))
    }

    /// Ends a call that proved nothing.
    pub(super) fn abandon(&mut self, ticket: Ticket, next_probe: Time) {
        if ticket.is(Role::Probe) && self.owns_slot(ticket) {
            self.events.push(Event::ProbeAbandoned);
            self.wait_until(next_probe);
        }
    }

    /// Frees the slot of a reservation on which no call was made.
    pub(crate) fn vacate(&mut self, ticket: Ticket, now: Time) {
        if self.owns_slot(ticket) {
            self.unused_reservations = self.unused_reservations.saturating_sub(1);
            if ticket.is(Role::Probe) {
                self.wait_until(now);
            }
        }
        self.leave_ramp(ticket);
    }

    pub(super) fn leave_ramp(&mut self, ticket: Ticket) {
        if self.owns_slot(ticket)
            && let Stage::Ramping { in_flight, .. } = &mut self.stage
        {
            *in_flight = in_flight.saturating_sub(1);
        }
    }

    fn owns_slot(&self, ticket: Ticket) -> bool {
        let role = match self.stage {
            Stage::Probing { .. } => Role::Probe,
            Stage::Ramping { .. } => Role::Ramp,
            Stage::Open | Stage::BackingOff { .. } => return false,
        };
        ticket.is(role) && self.epochs.owns_slot(ticket)
    }
}
