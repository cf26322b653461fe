//! What callers can learn about the machine without its lock.

use std::{
    num::NonZeroU64,
    sync::atomic::Ordering::{Acquire, Relaxed, Release},
    time::Duration,
};

use super::{Gate, admit::Verdict, shared::State};
use crate::{
    error::RetryAfter,
    machine::{Barrier, Ticket, Time},
    sync::AtomicU64,
};

/// A copy of the state, written only under the lock. Times are nanoseconds. Where it says nothing,
/// callers take the lock.
#[derive(Debug, Default)]
pub(super) struct Signal {
    /// The ticket that any call gets, or zero.
    free_ticket: AtomicU64,
    /// The oldest ticket for a paced call that may start without the lock, or zero.
    oldest_turn: AtomicU64,
    /// The barrier, if that is in the future.
    until: AtomicU64,
    guess: AtomicU64,
    backlog: AtomicU64,
    slow_call: AtomicU64,
}

impl Gate {
    /// The ticket for a call, if the gate is healthy.
    #[inline]
    pub(crate) fn free_ticket(&self) -> Option<Ticket> {
        load_ticket(&self.0.signal.free_ticket)
    }

    /// Whether this is the turn of a paced call, and still stands.
    pub(super) fn honours_turn(&self, ticket: Ticket) -> bool {
        load_ticket(&self.0.signal.oldest_turn).is_some_and(|oldest| ticket.is_turn_since(oldest))
    }

    /// The time to come back, if a barrier is known to stand.
    #[inline(always)]
    pub(super) fn known_barrier(&self) -> Option<RetryAfter> {
        let signal = &self.0.signal;
        let until = Duration::from_nanos(NonZeroU64::new(signal.until.load(Acquire))?.get());
        let now = Some(self.now()).filter(|&now| now < until)?;
        let [guess, backlog] =
            [&signal.guess, &signal.backlog].map(|nanos| Duration::from_nanos(nanos.load(Relaxed)));
        Some(Barrier { until, guess: Some(guess), backlog }.retry_after(now))
    }

    pub(super) fn slow_call(&self) -> Duration {
        Duration::from_nanos(self.0.signal.slow_call.load(Relaxed))
    }

    pub(super) fn publish(&self, state: &State, now: Time) {
        let (signal, machine) = (&self.0.signal, &state.machine);
        let needs_a_caller = state.events.is_due();
        match state.verdict(None, now) {
            Verdict::Wait(Barrier { until, guess, backlog })
                if !needs_a_caller && !machine.watches_rejections() =>
            {
                set(&signal.guess, nanos(guess.unwrap_or(Duration::MAX)));
                set(&signal.backlog, nanos(backlog));
                set(&signal.until, nanos(until));
            }
            _ => set(&signal.until, 0),
        }
        set(&signal.slow_call, nanos(machine.policy().slow_call));
        let ticket = machine.free_ticket().filter(|_| !needs_a_caller);
        if let Some(listing) = self.0.tally.listing {
            listing.allow_stray_errors(ticket.filter(|_| machine.shrugs_off_stray_errors()));
        }
        set_ticket(&signal.oldest_turn, machine.oldest_turn().filter(|_| !machine.watches_calls()));
        set_ticket(&signal.free_ticket, ticket);
    }
}

#[inline]
pub(super) fn load_ticket(atomic: &AtomicU64) -> Option<Ticket> {
    NonZeroU64::new(atomic.load(Acquire)).map(Ticket)
}

pub(super) fn set_ticket(atomic: &AtomicU64, ticket: Option<Ticket>) {
    set(atomic, ticket.map_or(0, |ticket| ticket.0.get()));
}

/// A needless write would take the cache line from every thread that reads it.
fn set(atomic: &AtomicU64, value: u64) {
    if atomic.load(Relaxed) != value {
        atomic.store(value, Release);
    }
}

/// Saturates at 584 years.
pub(super) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
