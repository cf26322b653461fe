//! Waiting for the gate. Each waiter has its own timer, so none depends on another.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use pin_project_lite::pin_project;
use tokio::{
    sync::futures::OwnedNotified,
    time::{Sleep, sleep_until},
};

use super::{Gate, Shared, shared::State};
use crate::{Phase, Rejected, machine::Time};

/// Instants overflow and timers panic far out, so a longer wait is slept in pieces.
const LONGEST_SLEEP: Duration = Duration::from_secs(365 * 24 * 3600);
/// A handle polled this long after its deadline was left by the caller who began the wait.
const ABANDONED: Duration = Duration::from_secs(1);

pin_project! {
    pub(crate) struct Waiter {
        place: Place,
        max_wait: Duration,
        deadline: Time,
        // The epoch when this last went to sleep.
        epoch: Option<u64>,
        // How long this last slept in a slow start.
        nap: Option<Duration>,
        #[pin]
        changed: OwnedNotified,
        #[pin]
        timer: Sleep,
    }
}

/// Counts as one of the gate's waiters until dropped.
struct Place {
    shared: Arc<Shared>,
    over_limit: bool,
}

impl Drop for Place {
    fn drop(&mut self) {
        self.shared.remove_waiter();
    }
}

impl Waiter {
    /// A waiter that is rejected if `max_waiters` are there before it.
    pub(crate) fn limited(gate: &Gate, max_wait: Duration) -> Self {
        let limit = gate.shared().lock().machine.policy().max_waiters;
        Self::new(gate, max_wait, limit)
    }

    pub(super) fn new(gate: &Gate, max_wait: Duration, limit: usize) -> Self {
        let shared = gate.shared();
        Self {
            max_wait,
            deadline: shared.now().saturating_add(max_wait),
            epoch: None,
            nap: None,
            changed: Arc::clone(&shared.changed).notified_owned(),
            timer: sleep_until(shared.origin),
            place: Place { over_limit: shared.add_waiter() > limit, shared: Arc::clone(shared) },
        }
    }

    /// Ready once a call would be admitted, which it does not reserve, or once waiting is futile.
    pub(crate) fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Rejected>> {
        let mut this = self.project();
        let shared = &this.place.shared;
        loop {
            // Listen first and look second, so that no change falls in between.
            while this.changed.as_mut().poll(cx).is_ready() {
                this.changed.set(Arc::clone(&shared.changed).notified_owned());
            }
            let (barrier, epoch, phase, now) = shared.update(|State { machine, .. }, now| {
                let barrier = machine.barrier(now).filter(|_| !machine.policy().dry_run);
                (barrier, machine.epoch(), machine.phase(), now)
            });
            let Some(barrier) = barrier else { return Poll::Ready(Ok(())) };

            let moved_on = this.epoch.replace(epoch) != Some(epoch);
            if moved_on && now.saturating_sub(*this.deadline) >= ABANDONED {
                *this.deadline = now.saturating_add(*this.max_wait);
            }
            let futile = barrier.guess.is_none() && barrier.until > *this.deadline;
            if futile || now >= *this.deadline || this.place.over_limit {
                return Poll::Ready(Err(barrier.rejection(now)));
            }
            // A slow start wakes only a few for each slot, and those may be abandoned handles. So
            // each waiter also looks by itself, ever more rarely.
            let doubled = this.nap.unwrap_or_default().saturating_mul(2);
            *this.nap =
                barrier.guess.filter(|_| phase == Phase::Recovering).map(|soon| soon.max(doubled));
            let longest = this.nap.unwrap_or(Duration::MAX).min(LONGEST_SLEEP);
            let alarm = barrier.until.min(*this.deadline).min(now + longest);
            this.timer.as_mut().reset(shared.origin + alarm);
            ready!(this.timer.as_mut().poll(cx));
        }
    }
}
