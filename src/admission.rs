//! What one service handle holds of the gate between `poll_ready` and `call`.

use std::{
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use crate::{
    Gate, Rejected,
    gate::Waiter,
    machine::{Role, Ticket},
};

pub(crate) struct Admission {
    pub(crate) gate: Gate,
    /// Zero in reject mode.
    pub(crate) max_wait: Duration,
    pub(crate) readiness: Readiness,
    /// Kept until the handle is ready, so that losing a race for the probe doesn't restart it.
    waiter: Option<Pin<Box<Waiter>>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Readiness {
    Idle,
    /// The inner service has been polled and may hold capacity. The gate has promised nothing.
    Queued,
    /// Reported ready, on an inner service that is ready.
    Granted(Ticket),
    /// Reported ready, only to reject.
    Refused(Rejected),
}

impl Admission {
    #[inline]
    pub(crate) fn new(gate: Gate, max_wait: Duration) -> Self {
        Self { gate, max_wait, readiness: Readiness::Idle, waiter: None }
    }

    /// The ticket, if the gate is healthy and this handle has nothing else going on.
    #[inline]
    pub(crate) fn shortcut(&self) -> Option<Ticket> {
        let idle = matches!(self.readiness, Readiness::Idle) && self.waiter.is_none();
        if idle { self.gate.shared().free_ticket() } else { None }
    }

    /// Whether the inner service is worth polling. This reserves nothing.
    #[inline]
    pub(crate) fn poll_gate(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Rejected>> {
        // A handle that has reported ready must not go back to waiting.
        let may_wait = !self.max_wait.is_zero() && !matches!(self.readiness, Readiness::Refused(_));
        match self.gate.shared().peek() {
            Some(rejected) if !may_wait => Poll::Ready(Err(rejected)),
            None if self.waiter.is_none() => Poll::Ready(Ok(())),
            _ => self.poll_waiter(cx),
        }
    }

    fn poll_waiter(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Rejected>> {
        let waiter =
            self.waiter.get_or_insert_with(|| Box::pin(Waiter::limited(&self.gate, self.max_wait)));
        Poll::Ready(ready!(waiter.as_mut().poll(cx)).inspect_err(|_| self.waiter = None))
    }

    /// Asks the gate for a place, now that the inner service is ready.
    pub(crate) fn reserve(&mut self) -> bool {
        let Some(ticket) = self.gate.shared().reserve() else { return false };
        self.readiness = Readiness::Granted(ticket);
        self.waiter = None;
        true
    }

    /// Spends the readiness on a call.
    #[inline]
    pub(crate) fn launch(&mut self) -> Result<Ticket, Rejected> {
        match mem::replace(&mut self.readiness, Readiness::Idle) {
            Readiness::Refused(rejected) => Err(rejected),
            Readiness::Granted(held) => match self.gate.shared().free_ticket() {
                Some(ticket) => Ok(ticket),
                None => self.launch_guarded(Some(held)),
            },
            Readiness::Idle | Readiness::Queued => self.launch_guarded(None),
        }
    }

    #[cold]
    fn launch_guarded(&mut self, held: Option<Ticket>) -> Result<Ticket, Rejected> {
        self.waiter = None;
        match (self.gate.shared().launch(held), held) {
            // Delay mode keeps its word. The slot of a slow start is gone by now.
            (Err(_), Some(held)) if !self.max_wait.is_zero() => Ok(if held.is(Role::Ramp) {
                Ticket::new(held.epoch(), Role::Ordinary)
            } else {
                held
            }),
            (launched, _) => launched,
        }
    }

    /// Gives back what the gate has granted.
    #[inline]
    pub(crate) fn release(&mut self) {
        if let Readiness::Granted(ticket) = self.readiness {
            self.readiness = Readiness::Queued;
            self.gate.shared().release(ticket);
        }
    }
}

impl Drop for Admission {
    #[inline]
    fn drop(&mut self) {
        self.release();
    }
}
