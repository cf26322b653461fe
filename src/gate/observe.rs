//! Counting what a gate does, and delivering its events.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use super::{Gate, Shared, shard::Counter, shared::State};
use crate::{Event, Status};

pub(super) type Listener = Arc<dyn Fn(&Gate, Event) + Send + Sync>;

#[derive(Debug)]
pub(super) struct Counters {
    backoffs: AtomicU64,
    probes: AtomicU64,
    rejections: Counter,
    waiters: AtomicUsize,
}

impl Counters {
    pub(super) fn new(thread_groups: usize) -> Self {
        Self {
            backoffs: AtomicU64::new(0),
            probes: AtomicU64::new(0),
            rejections: Counter::new(thread_groups),
            waiters: AtomicUsize::new(0),
        }
    }

    fn count(&self, event: Event) {
        match event {
            Event::BackingOff { .. } => self.backoffs.fetch_add(1, Relaxed),
            Event::Probing => self.probes.fetch_add(1, Relaxed),
            _ => 0,
        };
    }
}

impl Shared {
    pub(super) fn status(self: &Arc<Self>) -> Status {
        let (phase, time_left, period, failures) = self.update(|State { machine, .. }, now| {
            let time_left = match machine.barrier(now).map_or(now, |barrier| barrier.until) {
                Duration::MAX => Duration::MAX,
                until => until - now,
            };
            (machine.phase(), time_left, machine.period(), machine.failures())
        });
        Status {
            phase,
            time_left,
            period,
            failures,
            backoffs: self.counters.backoffs.load(Relaxed),
            probes: self.counters.probes.load(Relaxed),
            rejections: self.counters.rejections.sum(),
            waiters: self.counters.waiters.load(Relaxed),
        }
    }

    #[inline]
    pub(crate) fn count_rejection(&self) {
        self.counters.rejections.increment();
    }

    /// Returns the number of waiters with the new one.
    pub(super) fn add_waiter(&self) -> usize {
        self.counters.waiters.fetch_add(1, Relaxed) + 1
    }

    pub(super) fn remove_waiter(&self) {
        self.counters.waiters.fetch_sub(1, Relaxed);
    }

    /// Delivers until none is left, including those that listeners cause meanwhile.
    #[cold]
    pub(super) fn deliver_events(self: &Arc<Self>) {
        let gate = Gate::around(Arc::clone(self), 1);
        while let Some(event) = self.next_event() {
            self.counters.count(event);
            #[cfg(feature = "tracing")]
            contain_panic(|| super::log::event(self, event));
            let listeners = self.lock().listeners.clone();
            for listener in listeners {
                contain_panic(|| listener(&gate, event));
            }
        }
    }

    fn next_event(&self) -> Option<Event> {
        let mut state = self.lock();
        let event = state.machine.events.pop_front();
        state.delivering = event.is_some();
        event
    }
}

/// The panic hook has reported it. The call that happened to cause the event is not to blame.
fn contain_panic(observer: impl FnOnce()) {
    _ = catch_unwind(AssertUnwindSafe(observer));
}
