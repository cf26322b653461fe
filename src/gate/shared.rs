//! The machine behind its lock, and the one way to change it.

use std::{
    fmt, mem,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    task::Waker,
    time::Duration,
};

use fastrand::Rng;
use tokio::time::Instant;

use super::{
    Count, Gate,
    directory::Listing,
    events::Events,
    line::Line,
    plugin::Plugins,
    signal::Signal,
    tally::{Counter, Tally},
    waiter::Watchdog,
};
use crate::{
    Event, Policy,
    cause::Reason,
    error::ShortName,
    machine::{Machine, Time},
    sync::{Mutex, MutexGuard, lock},
};

/// What all clones of a gate share.
#[repr(C, align(64))] // Keeps what each call reads apart from the `Arc`'s count and from the lock.
pub(super) struct Shared {
    pub(super) signal: Signal,
    pub(super) tally: Tally,
    pub(super) origin: Instant,
    pub(super) plugins: Plugins,
    pub(super) short_name: ShortName,
    pub(super) name: Box<str>,
    pub(super) backoffs: AtomicU64,
    pub(super) probes: AtomicU64,
    pub(super) waiters: AtomicUsize,
    pub(super) watchdog: Watchdog,
    /// Held while an operator's act reaches the machine and the plugins.
    pub(super) controlling: Mutex<()>,
    pub(super) state: Mutex<State>,
}

pub(super) struct State {
    pub(super) machine: Machine,
    pub(super) line: Line,
    pub(super) events: Events,
    pub(super) trouble: Trouble,
}

/// How the latest backoff or pacing began.
#[derive(Clone, Debug, Default)]
pub(super) struct Trouble {
    pub(super) cause: Option<Arc<str>>,
    began: Time,
    rejections_before: u64,
}

impl Shared {
    fn new(name: Box<str>, machine: Machine, origin: Instant, listing: Option<Listing>) -> Self {
        let (line, events, trouble) = Default::default();
        Self {
            signal: Signal::default(),
            tally: Tally::new(listing),
            origin,
            plugins: Plugins::default(),
            short_name: ShortName::new(&name),
            name,
            backoffs: AtomicU64::new(0),
            probes: AtomicU64::new(0),
            waiters: AtomicUsize::new(0),
            watchdog: Watchdog::default(),
            controlling: Mutex::new(()),
            state: Mutex::new(State { machine, line, events, trouble }),
        }
    }
}

/// Calls in flight hold no `Arc`, so the directory keeps the gate until they have reported.
impl Drop for Shared {
    fn drop(&mut self) {
        let Some(listing) = self.tally.listing else { return };
        if self.tally.counts().in_flight() == 0 {
            return listing.vacate();
        }
        let blank = Machine::new(Policy::default(), Rng::with_seed(0));
        listing.adopt(Arc::new(mem::replace(self, Self::new("".into(), blank, self.origin, None))));
    }
}

impl Gate {
    /// A gate without plugins. One of a `crowd` leaves room in the directory for those that aren't.
    pub(crate) fn bare(name: String, machine: Machine, origin: Instant, crowd: bool) -> Self {
        let gate = Self(Arc::new_cyclic(|shared| {
            Shared::new(name.into(), machine, origin, Listing::new(shared, crowd))
        }));
        gate.publish(&gate.lock(), Time::ZERO);
        gate
    }

    #[inline]
    pub(crate) fn now(&self) -> Time {
        Instant::now().saturating_duration_since(self.0.origin)
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }

    /// Looks at the machine as the last change left it.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&Machine) -> T) -> T {
        read(&self.lock().machine)
    }

    /// Changes the machine, and tells everyone.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Machine, Time) -> T) -> T {
        self.change(None, |state, now| change(&mut state.machine, now))
    }

    /// As [`update`](Self::update), but leaves the events to the next caller, so that no user code
    /// runs.
    pub(crate) fn update_quietly(&self, change: impl FnOnce(&mut Machine, Time)) {
        self.change_without_delivery(None, |state, now| change(&mut state.machine, now));
    }

    /// `detail` tells of the call behind the change, in case that begins a backoff or pacing.
    pub(super) fn change<T>(
        &self,
        detail: Option<&dyn fmt::Display>,
        change: impl FnOnce(&mut State, Time) -> T,
    ) -> T {
        let (result, has_events) = self.change_without_delivery(detail, change);
        if has_events {
            self.deliver_events();
        }
        result
    }

    /// Also returns whether events are waiting.
    fn change_without_delivery<T>(
        &self,
        detail: Option<&dyn fmt::Display>,
        change: impl FnOnce(&mut State, Time) -> T,
    ) -> (T, bool) {
        let mut guard = self.lock();
        let state = &mut *guard;
        // Read under the lock, so that the machine never sees time run backwards.
        let (now, counts, waiters) = (self.now(), self.0.tally.counts(), state.line.len());
        let rate = state.machine.rate();
        state.machine.catch_up(counts, waiters, now);
        let result = change(state, now);
        self.0.plugins.iter().for_each(|plugin| plugin.changed(&mut state.machine, now));

        let events = mem::take(&mut state.machine.events);
        state.events.add(&events);
        let reason = state.machine.reason.take();
        if reason.is_some() {
            state.trouble =
                Trouble { cause: None, began: now, rejections_before: counts.rejections };
            state.events.hold();
        }
        let woken = state.review_line(now);
        self.publish(state, now);
        let (joined, has_events) = (state.line.len().wrapping_sub(waiters), state.events.is_due());
        let rate_changed = state.machine.rate() != rate;
        drop(guard);

        for event in &events {
            match event {
                Event::BackingOff { .. } => self.count(Count::Backoff),
                Event::Probing => self.count(Count::Probe),
                _ => {}
            }
        }
        if joined != 0 {
            self.count(Count::Waiters(joined as isize));
        }
        if rate_changed {
            self.count(Count::RateChange);
        }
        woken.into_iter().for_each(Waker::wake);
        if let Some(reason) = reason {
            self.explain(reason, detail, now);
        }
        (result, has_events || reason.is_some())
    }

    /// Formats the cause, which runs user code. Its event is held back until then.
    #[cold]
    fn explain(&self, reason: Reason, detail: Option<&dyn fmt::Display>, began: Time) {
        let cause = catch_unwind(AssertUnwindSafe(|| reason.describe(detail)));
        let cause = cause.unwrap_or_else(|_| reason.describe(None));
        let mut state = self.lock();
        if state.trouble.began == began {
            state.trouble.cause = Some(cause.into());
        }
        state.events.release();
    }

    /// Adds to the gate's totals, and tells the plugins.
    #[inline]
    pub(crate) fn count(&self, count: Count) {
        match count {
            Count::Backoff => _ = self.0.backoffs.fetch_add(1, Relaxed),
            Count::Probe => _ = self.0.probes.fetch_add(1, Relaxed),
            Count::Rejection => self.0.tally.add(Counter::Rejections),
            Count::Waiters(joined) => _ = self.0.waiters.fetch_add(joined as usize, Relaxed),
            Count::RateChange | Count::Ungated => {}
        }
        self.0.plugins.iter().for_each(|plugin| plugin.counted(self, count));
    }
}

/// For plugins.
#[allow(dead_code, reason = "which of these are used depends on the features")]
impl Gate {
    /// A new gate with this one's policy, pause and clock, and none of its plugins.
    pub(crate) fn fork(&self, name: String) -> Self {
        let machine = self.lock().machine.fork(self.now());
        Self::bare(name, machine, self.0.origin, true)
    }

    /// Whether any other handle or any call of this gate exists.
    pub(crate) fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1 || self.0.tally.counts().in_flight() > 0
    }

    /// The cause of the latest backoff or pacing, and the time and rejections since it began.
    pub(crate) fn trouble(&self) -> (Option<Arc<str>>, Duration, u64) {
        let Trouble { cause, began, rejections_before } = self.lock().trouble.clone();
        let rejections = self.0.tally.counts().rejections.saturating_sub(rejections_before);
        (cause, self.now().saturating_sub(began), rejections)
    }
}
