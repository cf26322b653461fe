//! Counting what a gate does, and delivering its events.

use std::{
    iter,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use super::{Gate, Shared, counter::Counter, shared::State};
use crate::{Event, Status};

pub(super) type Listener = Arc<dyn Fn(&Gate, Event) + Send + Sync>;

#[derive(Debug)]
pub(super) struct Counters {
    backoffs: AtomicU64,
    probes: AtomicU64,
    rejections: Counter,
    waiters: AtomicUsize,
    /// Kept, as looking it up would cost more than the rejection.
    #[cfg(feature = "metrics")]
    rejections_metric: std::sync::OnceLock<metrics::Counter>,
}

impl Counters {
    pub(super) fn new(thread_groups: usize) -> Self {
        Self {
            backoffs: AtomicU64::new(0),
            probes: AtomicU64::new(0),
            rejections: Counter::new(thread_groups),
            waiters: AtomicUsize::new(0),
            #[cfg(feature = "metrics")]
            rejections_metric: std::sync::OnceLock::new(),
        }
    }

    pub(super) fn waiters(&self) -> usize {
        self.waiters.load(Relaxed)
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
            waiters: self.counters.waiters(),
        }
    }

    /// This gate, then its parent, and so on.
    #[inline]
    fn lineage(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |shared| shared.parent.as_deref())
    }

    #[cfg(feature = "metrics")]
    #[inline]
    pub(super) fn root(&self) -> &Self {
        self.lineage().last().unwrap_or(self)
    }

    #[inline]
    pub(crate) fn count_rejection(&self) {
        self.lineage().for_each(|shared| shared.counters.rejections.increment());
        #[cfg(feature = "metrics")]
        self.root()
            .counters
            .rejections_metric
            .get_or_init(|| super::metrics::rejections(self))
            .increment(1);
    }

    /// Returns the number of waiters, with the new one and those of other keys.
    pub(super) fn add_waiter(&self) -> usize {
        #[cfg(feature = "metrics")]
        super::metrics::waiters(self, 1.0);
        self.lineage().fold(0, |_, shared| shared.counters.waiters.fetch_add(1, Relaxed) + 1)
    }

    pub(super) fn remove_waiter(&self) {
        #[cfg(feature = "metrics")]
        super::metrics::waiters(self, -1.0);
        self.lineage().for_each(|shared| _ = shared.counters.waiters.fetch_sub(1, Relaxed));
    }

    /// Delivers until none is left, including those that listeners cause meanwhile.
    #[cold]
    pub(super) fn deliver_events(self: &Arc<Self>) {
        let gate = Gate(Arc::clone(self));
        while let Some(event) = self.next_event() {
            #[cfg(feature = "keyed")]
            if self.pass_up(event) {
                continue;
            }
            self.lineage().for_each(|shared| shared.counters.count(event));
            #[cfg(feature = "keyed")]
            self.pass_down(event);
            #[cfg(feature = "tracing")]
            contain_panic(|| super::log::event(self, event));
            #[cfg(feature = "metrics")]
            contain_panic(|| super::metrics::event(self, event));
            for listener in self.lineage().flat_map(|shared| shared.lock().listeners.clone()) {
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
