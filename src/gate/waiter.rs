//! One caller's wait in the line, and the timers that go with it.

use std::{
    mem,
    pin::Pin,
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    task::{Context, Poll, Wake, Waker, ready},
    time::Duration,
};

use pin_project_lite::pin_project;
use tokio::{
    runtime::{self, Handle},
    task::unconstrained,
    time::{Sleep, sleep_until},
};

use super::{Count, Gate, Permit, Shared, line::Place, shared::State};
use crate::{
    Rejected,
    error::RetryAfter,
    machine::{Stamp, Ticket, Time},
    sync::{Mutex, lock},
};

/// Instants overflow and timers panic far out, so a longer wait is slept in pieces.
const LONGEST_SLEEP: Duration = Duration::from_secs(365 * 24 * 3600);
/// A handle polled this long after its deadline was left by the caller who began the wait.
const ABANDONED: Duration = Duration::from_secs(1);

pin_project! {
    pub(crate) struct Waiter {
        wait: Wait,
        #[pin]
        timer: Option<Sleep>,
    }
}

struct Wait {
    gate: Gate,
    /// `None` for a caller who is never rejected, not even by a full line.
    max_wait: Option<Duration>,
    /// Set by the first poll, and kept until the waiter is dropped.
    place: Option<Place>,
    deadline: Time,
    /// The gate's, as of the last poll.
    last_turn: Stamp,
    /// Whether it may be in the line. A roll call takes it out without its knowing.
    joined: bool,
}

enum Step {
    Done(Result<Ticket, RetryAfter>),
    SleepUntil(Time),
}

impl Waiter {
    pub(crate) fn new(gate: &Gate, max_wait: Option<Duration>) -> Self {
        let (gate, deadline) = (gate.clone(), Time::MAX);
        Self {
            wait: Wait {
                gate,
                max_wait,
                place: None,
                deadline,
                last_turn: Stamp::default(),
                joined: false,
            },
            timer: None,
        }
    }

    /// Ready with a reservation, or with the time to come back once waiting is futile. It may be
    /// polled again if the reservation is lost, and then has its old place.
    pub(crate) fn poll_reserve(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Ticket, RetryAfter>> {
        let mut this = self.project();
        let gate = this.wait.gate.clone();
        loop {
            let (outer, mut waker) = (gate.outer_ticket(), Some(cx.waker().clone()));
            // A newcomer's runtime is running, while that of the first in line may have stopped.
            let is_new = this.wait.place.is_none();
            let (step, watchdog_moved) = gate.change(None, |state, now| {
                let before = state.line.roll_call_at;
                (this.wait.step(state, outer, &mut waker, now), state.line.roll_call_at != before)
            });
            if watchdog_moved || is_new && this.wait.joined {
                gate.set_watchdog(watchdog_moved);
            }
            match step {
                Step::Done(result) => {
                    this.timer.set(None);
                    return Poll::Ready(result);
                }
                Step::SleepUntil(Time::MAX) => this.timer.set(None),
                Step::SleepUntil(time) => this.timer.set(Some(sleep_until(gate.0.origin + time))),
            }
            let Some(timer) = this.timer.as_mut().as_pin_mut() else { return Poll::Pending };
            ready!(timer.poll(cx));
        }
    }
}

impl Wait {
    /// Takes `waker`, and leaves in it whichever is to be dropped.
    fn step(
        &mut self,
        state: &mut State,
        outer: Option<Ticket>,
        waker: &mut Option<Waker>,
        now: Time,
    ) -> Step {
        let in_line = self.place.is_some_and(|place| state.line.contains(place));
        let turn = state.machine.last_turn();
        let moved_on =
            mem::replace(&mut self.last_turn, turn) != turn || state.machine.rate().is_some();
        if self.place.is_none()
            || moved_on && !in_line && now.saturating_sub(self.deadline) >= ABANDONED
        {
            self.place = Some(state.line.new_place());
            self.deadline = now.saturating_add(self.max_wait.unwrap_or(Duration::MAX));
        }
        let place = self.place.expect("set above");
        let is_first = !state.line.has_anyone_before(Some(place));
        let step = match state.reserve(Some(place), outer, now) {
            Ok(ticket) => Step::Done(Ok(ticket)),
            Err(barrier) => {
                let futile = barrier.guess.is_none() && barrier.until > self.deadline;
                if futile || now >= self.deadline || !in_line && self.finds_no_room(state, now) {
                    Step::Done(Err(barrier.retry_after(now)))
                } else if is_first {
                    Step::SleepUntil(barrier.until.min(self.deadline).min(now + LONGEST_SLEEP))
                } else if self.deadline < Time::MAX {
                    Step::SleepUntil(self.deadline.min(now + LONGEST_SLEEP))
                } else {
                    Step::SleepUntil(Time::MAX)
                }
            }
        };
        let (line, min) = (&mut state.line, state.machine.policy().min);
        let is_back = self.joined && !in_line;
        self.joined = matches!(step, Step::SleepUntil(_));
        let next_look = match step {
            Step::SleepUntil(time) => {
                *waker = waker.take().and_then(|waker| line.join(place, waker, self.deadline, now));
                time
            }
            Step::Done(_) => {
                // A clone of the caller's own waker, so dropping it here frees nothing.
                *waker = line.leave(place);
                now
            }
        };
        if is_first && line.len() > 0 {
            line.watcher = (place, next_look);
            line.expect_first(next_look, min);
        } else if is_back && line.len() > 0 {
            // The first may be queued in the runtime behind all who are still answering.
            line.expect_first(line.watcher.1.max(now), min);
        }
        step
    }

    fn finds_no_room(&self, state: &mut State, now: Time) -> bool {
        let shared = &self.gate.0;
        let others = shared.plugins.iter().map(|plugin| plugin.waiters());
        let waiters = others.fold(state.line.len(), usize::max);
        self.max_wait.is_some()
            && waiters >= state.machine.policy().max_waiters
            && !state.line.check_if_due(now)
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        if let Some(place) = self.place.filter(|_| self.joined) {
            self.gate.change(None, |state, _| state.line.leave(place));
        }
    }
}

/// The timer that holds a roll call when the first in line fails to come. It belongs to no task:
/// its waker does the work. There is one on each runtime whose callers have joined since it was set.
#[derive(Default)]
pub(super) struct Watchdog(Mutex<Vec<(runtime::Id, Pin<Box<Sleep>>)>>);

struct RollCall(Weak<Shared>);

impl Wake for RollCall {
    fn wake(self: Arc<Self>) {
        let Some(gate) = self.0.upgrade().map(Gate) else { return };
        // Not through `change`, which could run listeners inside the runtime's timer.
        let mut state = gate.lock();
        let woken = state.line.roll_call();
        gate.publish(&state, gate.now());
        drop(state);
        gate.count(Count::Waiters(-(woken.len() as isize)));
        woken.into_iter().for_each(Waker::wake);
    }
}

impl Gate {
    /// Waits for a permit, for a caller who calls as soon as it has one. `waiter` starts as `None`,
    /// and is boxed to keep the future of a healthy call small.
    pub(crate) fn poll_enter(
        &self,
        waiter: &mut Option<Pin<Box<Waiter>>>,
        max_wait: Option<Duration>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Permit, Rejected>> {
        loop {
            let reserved = match waiter {
                Some(waiter) => Some(
                    ready!(waiter.as_mut().poll_reserve(cx))
                        .map_err(|retry_after| self.reject(retry_after))?,
                ),
                None => None,
            };
            match self.launch(reserved) {
                Ok(ticket) => return Poll::Ready(Ok(self.permit(ticket))),
                Err(retry_after) if max_wait == Some(Duration::ZERO) => {
                    return Poll::Ready(Err(self.reject(retry_after)));
                }
                Err(_) => _ = waiter.get_or_insert_with(|| Box::pin(Waiter::new(self, max_wait))),
            }
        }
    }

    fn set_watchdog(&self, has_moved: bool) {
        let (runtime, mut watchdog) = (Handle::current().id(), lock(&self.0.watchdog.0));
        if has_moved {
            watchdog.clear();
        } else if watchdog.iter().any(|(id, _)| *id == runtime) {
            return;
        }
        let waker = Waker::from(Arc::new(RollCall(Arc::downgrade(&self.0))));
        // Read now, so that of two threads the later sets the later value.
        let time = self.lock().line.roll_call_at;
        let mut timer = Box::pin(sleep_until(self.0.origin + time));
        let polled =
            Pin::new(&mut unconstrained(&mut timer)).poll(&mut Context::from_waker(&waker));
        watchdog.push((runtime, timer));
        drop(watchdog);
        if polled.is_ready() {
            waker.wake();
        }
    }

    /// The callers who are waiting, with those that plugins have counted toward this gate.
    pub(crate) fn waiters(&self) -> usize {
        // Negative for a moment if one thread counts a departure before another counts the arrival.
        (self.0.waiters.load(Relaxed) as isize).max(0) as usize
    }
}
