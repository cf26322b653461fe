//! What callers can learn about the machine without its lock.

use std::{
    sync::atomic::Ordering::{Acquire, Relaxed, Release},
    time::Duration,
};

use super::{directory::Listing, sync::AtomicU64};
use crate::{
    Phase, Rejected,
    machine::{Barrier, Machine, Role, Ticket, Time},
};

/// A copy of the machine's state. Written only under the lock, `word` last.
#[derive(Debug)]
pub(super) struct Signal {
    pub(super) listing: Option<Listing>,
    word: AtomicU64,
    /// Twice the nanosecond at which the barrier lifts, plus one if `guess` applies. Zero if
    /// there is no barrier.
    barrier: AtomicU64,
    guess: AtomicU64,
    slow_call: AtomicU64,
}

/// All that a healthy call reads: the epoch, and flags that send a call down a slower path.
#[derive(Clone, Copy, Debug)]
pub(super) struct Word(u64);

impl Word {
    const GUARDED: u64 = 1;
    const TIMED: u64 = 2;
    const HEEDS_SUCCESS: u64 = 4;
    const DRY_RUN: u64 = 8;

    /// The ticket, if every call is admitted.
    #[inline]
    pub(super) fn free_ticket(self) -> Option<Ticket> {
        (!self.has(Self::GUARDED))
            .then(|| Ticket::new(self.0 >> Ticket::SPARE_BITS, Role::Ordinary))
    }

    #[inline]
    pub(super) fn is_timed(self) -> bool {
        self.has(Self::TIMED)
    }

    #[inline]
    pub(super) fn heeds_success(self) -> bool {
        self.has(Self::HEEDS_SUCCESS)
    }

    #[inline]
    pub(super) fn is_dry_run(self) -> bool {
        self.has(Self::DRY_RUN)
    }

    #[inline]
    fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }
}

impl Signal {
    pub(super) fn new(listing: Option<Listing>) -> Self {
        let (word, barrier, guess, slow_call) = Default::default();
        Self { listing, word, barrier, guess, slow_call }
    }

    #[inline]
    pub(super) fn word(&self) -> Word {
        Word(self.word.load(Acquire))
    }

    /// The rejection for a call at `now`, if a barrier is known to stand.
    #[inline]
    pub(super) fn rejection(&self, now: Time) -> Option<Rejected> {
        let barrier = self.barrier.load(Acquire);
        let left = (barrier / 2).saturating_sub(nanos(now));
        let guess = if barrier % 2 == 1 { self.guess.load(Relaxed) } else { left };
        (left > 0).then(|| Rejected::after_nanos(left.min(guess)))
    }

    pub(super) fn slow_call(&self) -> Duration {
        Duration::from_nanos(self.slow_call.load(Relaxed))
    }

    pub(super) fn publish(&self, machine: &Machine, now: Time) {
        if let Some(listing) = self.listing {
            listing.set_heeds_success(machine.heeds_success());
        }
        let barrier = machine.barrier(now).map_or(0, |Barrier { until, guess }| {
            if let Some(guess) = guess {
                set(&self.guess, nanos(guess));
            }
            nanos(until) * 2 + u64::from(guess.is_some())
        });
        set(&self.slow_call, nanos(machine.policy().slow_call));
        set(&self.barrier, barrier);

        let flag = |flag, set| if set { flag } else { 0 };
        let word = (machine.epoch() << Ticket::SPARE_BITS)
            + flag(Word::GUARDED, machine.phase() != Phase::Healthy)
            + flag(Word::TIMED, machine.policy().slow_call != Duration::MAX)
            + flag(Word::HEEDS_SUCCESS, machine.heeds_success())
            + flag(Word::DRY_RUN, machine.policy().dry_run);
        set(&self.word, word);
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        if let Some(listing) = self.listing {
            listing.vacate();
        }
    }
}

/// A needless write would take the cache line from every thread that reads it.
fn set(atomic: &AtomicU64, value: u64) {
    if atomic.load(Relaxed) != value {
        atomic.store(value, Release);
    }
}

impl Barrier {
    pub(super) fn rejection(self, now: Time) -> Rejected {
        let left = self.until.saturating_sub(now);
        Rejected::after_nanos(nanos(left.min(self.guess.unwrap_or(left))))
    }
}

/// Saturates at 292 years, which leaves the top bit free.
#[inline]
pub(super) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().min(i64::MAX as u128) as u64
}
