//! What one service handle holds of the gate between `poll_ready` and `call`.

use std::{
    mem,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use crate::{
    Gate,
    error::RetryAfter,
    gate::Waiter,
    machine::{Role, Ticket},
};

pub(super) struct Admission {
    pub(super) gate: Gate,
    pub(super) readiness: Readiness,
    /// Kept until the handle is ready, so that it keeps its place and its deadline.
    pub(super) waiter: Option<Pin<Box<Waiter>>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Readiness {
    Idle,
    /// The inner service has been polled and may hold capacity. A paced call keeps its turn
    /// meanwhile; the gate has promised nothing else.
    Queued(Option<Ticket>),
    /// Reported ready, on an inner service that is ready.
    Granted(Ticket),
    /// Reported ready without the inner service, as the gate said to come back after this long.
    Refused(RetryAfter),
}

impl Admission {
    #[inline]
    pub(super) fn new(gate: Gate) -> Self {
        Self { gate, readiness: Readiness::Idle, waiter: None }
    }

    /// The ticket, if the gate is healthy and this handle has nothing else going on.
    #[inline]
    pub(super) fn shortcut(&self) -> Option<Ticket> {
        let idle = matches!(self.readiness, Readiness::Idle) && self.waiter.is_none();
        if idle { self.gate.free_ticket() } else { None }
    }

    /// Asks the gate for a place, and waits for one for up to `max_wait`.
    pub(super) fn poll_reserve(
        &mut self,
        max_wait: Duration,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Ticket, RetryAfter>> {
        let held = if let Readiness::Queued(held) = self.readiness { held } else { None };
        if held.is_some() || self.waiter.is_none() {
            let reserved = self.gate.reserve(held);
            if reserved.is_ok() || max_wait.is_zero() {
                return Poll::Ready(reserved);
            }
        }
        let new = || Box::pin(Waiter::new(&self.gate, Some(max_wait)));
        self.waiter.get_or_insert_with(new).as_mut().poll_reserve(cx)
    }

    /// The inner service has been polled for the call with this ticket.
    #[inline]
    pub(super) fn note_inner(&mut self, ticket: Ticket, is_ready: bool) {
        self.readiness = if is_ready {
            Readiness::Granted(ticket)
        } else {
            // A caller who is queued at the inner service must hold nothing that the probe needs.
            self.gate.release(ticket);
            Readiness::Queued(Some(ticket).filter(|ticket| ticket.is(Role::Paced)))
        };
    }

    #[inline]
    pub(super) fn take(&mut self) -> Readiness {
        mem::replace(&mut self.readiness, Readiness::Idle)
    }
}

impl Drop for Admission {
    #[inline]
    fn drop(&mut self) {
        if let Readiness::Granted(ticket) = self.readiness {
            self.gate.release(ticket);
        }
    }
}
