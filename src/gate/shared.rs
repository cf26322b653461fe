//! The machine behind its lock, with the clock and the chance that it needs.

use std::{
    mem,
    sync::{Arc, PoisonError},
};

use tokio::{sync::Notify, time::Instant};

use super::{
    counter::THREAD_GROUPS,
    directory::Listing,
    observe::{Counters, Listener},
    signal::Signal,
    sync::{Mutex, MutexGuard, Padded},
};
use crate::{
    Outcome, Rejected,
    machine::{Machine, Ticket, Time, Wake},
};

/// Waking everyone for each slot of a slow start is quadratic, so it is only done for so many.
const FEW_WAITERS: usize = 64;

/// What all clones of a gate and all of its calls share.
#[repr(C)] // Keeps `signal` beside the `Arc`'s count, so that one prefetch brings both.
pub(crate) struct Shared {
    pub(super) signal: Padded<Signal>,
    pub(super) origin: Instant,
    pub(super) name: Box<str>,
    pub(super) changed: Arc<Notify>,
    pub(super) counters: Counters,
    #[cfg(feature = "redis")]
    pub(super) linked: super::linked::Linked,
    /// The gate that this one follows and counts towards, if it is a key's.
    pub(super) parent: Option<Arc<Shared>>,
    /// No user code runs while this is held.
    state: Padded<Mutex<State>>,
}

pub(crate) struct State {
    pub(crate) machine: Machine,
    pub(crate) rng: fastrand::Rng,
    pub(super) listeners: Vec<Listener>,
    #[cfg(feature = "keyed")]
    pub(super) family: super::family::Family,
    /// Whether some thread is delivering events. One at a time keeps them in order.
    pub(super) delivering: bool,
}

impl Shared {
    pub(super) fn new(
        name: Box<str>,
        machine: Machine,
        rng: fastrand::Rng,
        parent: Option<Arc<Self>>,
    ) -> Arc<Self> {
        let state = State {
            machine,
            rng,
            listeners: Vec::new(),
            #[cfg(feature = "keyed")]
            family: super::family::Family::default(),
            delivering: false,
        };
        // Keys are many and spread the threads among them, so their gates are kept small.
        let is_root = parent.is_none();
        let shared = Arc::new_cyclic(|shared| Self {
            signal: Padded(Signal::new(if is_root { Listing::new(shared) } else { None })),
            origin: parent.as_ref().map_or_else(Instant::now, |parent| parent.origin),
            name,
            changed: Arc::default(),
            counters: Counters::new(if is_root { *THREAD_GROUPS } else { 1 }),
            #[cfg(feature = "redis")]
            linked: super::linked::Linked::default(),
            parent,
            state: Padded(Mutex::new(state)),
        });
        // Not `update`: that can deliver events, and the parent's lock may be held.
        shared.signal.publish(&shared.lock().machine, Time::ZERO);
        shared
    }

    #[inline]
    pub(crate) fn now(&self) -> Time {
        Instant::now().saturating_duration_since(self.origin)
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the machine, then tells callers, waiters and listeners.
    pub(crate) fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut State, Time) -> T) -> T {
        let mut state = self.lock();
        // Read under the lock, so that the machine never sees time run backwards.
        let now = self.now();
        state.machine.catch_up(now);
        let result = change(&mut state, now);
        self.publish(state, now);
        result
    }

    fn publish(self: &Arc<Self>, mut state: MutexGuard<'_, State>, now: Time) {
        self.signal.publish(&state.machine, now);
        #[cfg(feature = "redis")]
        let concerns_peers = state.machine.concerns_peers();
        let wake = state.machine.take_wake();
        let deliver =
            !state.machine.events.is_empty() && !mem::replace(&mut state.delivering, true);
        drop(state);
        match wake {
            Wake::Nobody => {}
            Wake::Some(count) if self.counters.waiters() > FEW_WAITERS => {
                (0..count).for_each(|_| self.changed.notify_one());
            }
            Wake::Some(_) | Wake::All => self.changed.notify_waiters(),
        }
        #[cfg(feature = "redis")]
        if concerns_peers {
            self.linked.news.notify_one();
        }
        if deliver {
            self.deliver_events();
        }
    }

    /// The ticket for a call, if the gate is healthy.
    #[inline]
    pub(crate) fn free_ticket(&self) -> Option<Ticket> {
        self.signal.word().free_ticket()
    }

    /// The rejection for a call now, if that is clear without the lock.
    #[inline]
    pub(crate) fn peek(&self) -> Option<Rejected> {
        let word = self.signal.word();
        if word.free_ticket().is_some() || word.is_dry_run() {
            return None;
        }
        self.known_rejection()
    }

    #[inline]
    fn known_rejection(&self) -> Option<Rejected> {
        #[cfg(feature = "redis")]
        self.linked.note_demand();
        self.signal.rejection(self.now())
    }

    /// Sets a place aside for a call that is about to be made.
    pub(crate) fn reserve(self: &Arc<Self>) -> Option<Ticket> {
        self.free_ticket().or_else(|| {
            self.update(|State { machine, .. }, now| {
                machine.reserve(now).ok().or(machine.policy().dry_run.then_some(Ticket::UNHEEDED))
            })
        })
    }

    /// Gives back a reservation on which no call was made.
    pub(crate) fn release(self: &Arc<Self>, ticket: Ticket) {
        if ticket.holds_slot() {
            self.update(|state, now| state.machine.vacate(ticket, now));
        }
    }

    /// Admits a call. The caller counts a rejection if it acts on it.
    pub(crate) fn launch(self: &Arc<Self>, held: Option<Ticket>) -> Result<Ticket, Rejected> {
        if let Some(ticket) = self.free_ticket() {
            return Ok(ticket);
        }
        let known = match held {
            Some(ticket) if ticket.holds_slot() => None,
            _ => self.known_rejection(),
        };
        let launched = match known {
            Some(rejected) => Err(rejected),
            None => self.update(|state, now| {
                state.machine.launch(held, now).map_err(|barrier| barrier.rejection(now))
            }),
        };
        if launched.is_err() && self.signal.word().is_dry_run() {
            self.count_rejection();
            return Ok(Ticket::UNHEEDED);
        }
        launched
    }

    pub(crate) fn record(self: &Arc<Self>, ticket: Ticket, outcome: Outcome) {
        self.update(|state, now| state.machine.record(ticket, outcome, now, state.rng.f64()));
    }
}
