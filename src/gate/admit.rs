//! Admission: the machine's word, with the line of waiters and a dry run taken into account.
//!
//! A call is admitted in two steps, as Tower asks. `reserve` sets its place aside, and `launch`
//! starts it. An `Err` is the time to come back.

use std::time::Duration;

use super::{Count, Gate, line::Place, shared::State};
use crate::{
    Phase, Rejected,
    error::RetryAfter,
    machine::{Barrier, Ticket, Time},
};

pub(super) enum Verdict {
    Pass,
    /// It would wait, but for a dry run.
    PassUncounted,
    Wait(Barrier),
}

impl State {
    /// What becomes of a caller with this place in the line, or with none.
    pub(super) fn verdict(&self, place: Option<Place>, now: Time) -> Verdict {
        let (machine, policy) = (&self.machine, self.machine.policy());
        let interval = machine.rate().map(|rate| Duration::from_secs_f64(rate.recip()));
        let others_first = || {
            let turn = interval.unwrap_or(policy.min);
            let until = now.saturating_add(turn);
            (machine.phase() != Phase::Healthy && self.line.has_anyone_before(place))
                .then_some(Barrier { until, guess: Some(turn), backlog: Duration::ZERO })
        };
        match machine.barrier(now).or_else(others_first) {
            None => Verdict::Pass,
            Some(_) if policy.dry_run => Verdict::PassUncounted,
            Some(barrier) => {
                // No longer than `max`, as the rate may rise long before the line has passed.
                let waiters = self.line.len().try_into().unwrap_or(u32::MAX);
                let backlog = interval.unwrap_or_default().saturating_mul(waiters).min(policy.max);
                Verdict::Wait(Barrier { backlog, ..barrier })
            }
        }
    }

    /// `outer` is the ticket of the call that this one is part of.
    pub(super) fn reserve(
        &mut self,
        place: Option<Place>,
        outer: Option<Ticket>,
        now: Time,
    ) -> Result<Ticket, Barrier> {
        if let Some(ticket) = outer.and_then(|outer| self.machine.nested_ticket(outer, now)) {
            return Ok(ticket);
        }
        match self.verdict(place, now) {
            Verdict::Pass => Ok(self.machine.reserve(now)),
            Verdict::PassUncounted => Ok(Ticket::UNCOUNTED),
            Verdict::Wait(barrier) => Err(barrier),
        }
    }
}

impl Gate {
    pub(super) fn would_admit(&self) -> bool {
        self.ask(None, |state, outer, now| {
            let nested = outer.and_then(|outer| state.machine.nested_ticket(outer, now));
            match state.verdict(None, now) {
                Verdict::Wait(barrier) if nested.is_none() => Err(barrier),
                _ => Ok(()),
            }
        })
        .is_ok()
    }

    /// Keeps the reservation that is `held` if it still stands, and else asks for a new one.
    pub(crate) fn reserve(&self, held: Option<Ticket>) -> Result<Ticket, RetryAfter> {
        self.free_ticket().map_or_else(|| self.admit(held, |_, _, _| {}), Ok)
    }

    /// Starts a call, on the reservation that is `held` if that still stands.
    #[inline]
    pub(crate) fn launch(&self, held: Option<Ticket>) -> Result<Ticket, RetryAfter> {
        match self.free_ticket() {
            Some(ticket) => Ok(ticket),
            None => self.launch_guarded(held),
        }
    }

    #[cold]
    fn launch_guarded(&self, held: Option<Ticket>) -> Result<Ticket, RetryAfter> {
        match held {
            Some(turn) if self.honours_turn(turn) => Ok(turn),
            _ => self.admit(held, |state, ticket, now| state.machine.launch(ticket, now)),
        }
    }

    /// Gives back a reservation on which no call was made.
    #[inline]
    pub(crate) fn release(&self, ticket: Ticket) {
        if ticket.holds_slot() {
            self.update(|machine, now| machine.vacate(ticket, now));
        }
    }

    /// Counts a call as turned away.
    #[inline]
    pub(crate) fn reject(&self, retry_after: RetryAfter) -> Rejected {
        self.count(Count::Rejection);
        Rejected::new(self.0.short_name, retry_after)
    }

    #[inline]
    fn admit(
        &self,
        held: Option<Ticket>,
        then: impl FnOnce(&mut State, Ticket, Time),
    ) -> Result<Ticket, RetryAfter> {
        self.ask(held, |state, outer, now| {
            let ticket = match held {
                Some(ticket) if state.machine.honours(ticket) => ticket,
                _ => {
                    held.inspect(|&ticket| state.machine.vacate(ticket, now));
                    state.reserve(None, outer, now)?
                }
            };
            then(state, ticket, now);
            Ok(ticket)
        })
    }

    /// Takes the lock, unless the signal has the answer.
    #[inline]
    fn ask<T>(
        &self,
        held: Option<Ticket>,
        ask: impl FnOnce(&mut State, Option<Ticket>, Time) -> Result<T, Barrier>,
    ) -> Result<T, RetryAfter> {
        let outer = self.outer_ticket();
        if let (None, None) = (held, outer)
            && let Some(retry_after) = self.known_barrier()
        {
            return Err(retry_after);
        }
        self.change(None, |state, now| {
            ask(state, outer, now).map_err(|barrier| barrier.retry_after(now))
        })
    }
}
