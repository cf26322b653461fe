//! What callers can learn about the machine without its lock.

use std::{
    num::NonZeroU64,
    sync::atomic::Ordering::{Acquire, Relaxed, Release},
    time::Duration,
};

use super::{Gate, admit::Verdict, shared::State};
use crate::{
    machine::{Barrier, Ticket, Time},
    sync::AtomicU64,
};

/// A copy of the state, written only under the lock. Times are nanoseconds. Where it says nothing,
/// callers take the lock.
#[derive(Debug, Default)]
pub(super) struct Signal {
    /// The ticket that any call gets, or zero.
    free_ticket: AtomicU64,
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
        NonZeroU64::new(self.0.signal.free_ticket.load(Acquire)).map(Ticket)
    }

    /// The time to come back, if a barrier is known to stand.
    #[inline]
    pub(super) fn known_barrier(&self) -> Option<Duration> {
        let signal = &self.0.signal;
        let until = Duration::from_nanos(signal.until.load(Acquire));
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
        set(&signal.free_ticket, ticket.map_or(0, |ticket| ticket.0.get()));
    }
}

/// A needless write would take the cache line from every thread that reads it.
pub(super) fn set(atomic: &AtomicU64, value: u64) {
    if atomic.load(Relaxed) != value {
        atomic.store(value, Release);
    }
}

/// Saturates at 584 years.
pub(super) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
