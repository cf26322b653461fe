//! The line of waiters.
//!
//! Only the first in line watches the gate, with a timer of its own. When it leaves, the next is
//! woken and takes over. So a waiter is polled about three times, however long the line is.
//!
//! Tower doesn't say when a caller stops polling a handle, so the first in line may never come. A
//! watchdog timer notices that, and holds a *roll call*: the line is emptied and everyone is woken.
//! Those who are still there come back to their old places, and all abandoned handles are gone at
//! once.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    task::Waker,
    time::Duration,
};

use super::{admit::Verdict, shared::State};
use crate::{Phase, machine::Time};

/// A full line may be full of abandoned handles. It is checked for that at most so often.
const CHECK_FULL_LINE_EVERY: Duration = Duration::from_secs(10);
/// The first in line counts as abandoned once it is late by `min`, kept between these two.
const SHORTEST_GRACE: Duration = Duration::from_millis(5);
const LONGEST_GRACE: Duration = Duration::from_millis(100);

/// Lower places have waited longer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place(u64);

#[derive(Default)]
pub(super) struct Line {
    /// Each waiter's waker and deadline.
    waiters: BTreeMap<Place, (Waker, Time)>,
    /// The deadlines that can pass.
    deadlines: BTreeSet<(Time, Place)>,
    last_place: Place,
    /// Who watches the gate, and when it will next look by itself.
    pub(super) watcher: (Place, Time),
    /// When the watchdog fires.
    pub(super) roll_call_at: Time,
    /// When all who are in line were last known to be there.
    checked_at: Time,
    roll_call_wanted: bool,
}

impl Line {
    pub(super) fn len(&self) -> usize {
        self.waiters.len()
    }

    pub(super) fn contains(&self, place: Place) -> bool {
        self.waiters.contains_key(&place)
    }

    pub(super) fn has_anyone_before(&self, place: Option<Place>) -> bool {
        self.waiters.keys().next().is_some_and(|&first| place.is_none_or(|place| first < place))
    }

    pub(super) fn new_place(&mut self) -> Place {
        self.last_place.0 += 1;
        self.last_place
    }

    /// Wakers are returned here and below, as dropping one under the lock could run user code.
    pub(super) fn join(
        &mut self,
        place: Place,
        waker: Waker,
        deadline: Time,
        now: Time,
    ) -> Option<Waker> {
        if self.waiters.is_empty() {
            self.checked_at = now;
        }
        let replaced = self.leave(place);
        self.waiters.insert(place, (waker, deadline));
        if deadline < Time::MAX {
            self.deadlines.insert((deadline, place));
        }
        replaced
    }

    pub(super) fn leave(&mut self, place: Place) -> Option<Waker> {
        let (waker, deadline) = self.waiters.remove(&place)?;
        self.deadlines.remove(&(deadline, place));
        Some(waker)
    }

    /// Sets the watchdog for a first in line who is `due` then. It is left as it is while that is
    /// near enough, which spares a quick line most of the work.
    pub(super) fn expect_first(&mut self, due: Time, min: Duration) {
        let grace = min.clamp(SHORTEST_GRACE, LONGEST_GRACE);
        if !(due + grace / 2..=due + grace).contains(&self.roll_call_at) {
            self.roll_call_at = due + grace;
        }
    }

    /// Asks for a roll call of a line that is full, unless it has had one lately.
    pub(super) fn check_if_due(&mut self, now: Time) -> bool {
        self.roll_call_wanted |= !self.waiters.is_empty()
            && now.saturating_sub(self.checked_at) >= CHECK_FULL_LINE_EVERY;
        self.roll_call_wanted
    }

    pub(super) fn roll_call(&mut self) -> Vec<Waker> {
        let line = mem::replace(self, Self { last_place: self.last_place, ..Self::default() });
        line.waiters.into_values().map(|(waker, _)| waker).collect()
    }
}

impl State {
    /// Who must look at the gate after a change.
    pub(super) fn review_line(&mut self, now: Time) -> Vec<Waker> {
        let Some(&first) = self.line.waiters.keys().next() else { return Vec::new() };
        let (opens_at, is_certain) = match self.verdict(Some(first), now) {
            Verdict::Pass if self.machine.phase() != Phase::Healthy => (now, false),
            Verdict::Pass | Verdict::PassUncounted => return self.line.roll_call(),
            Verdict::Wait(barrier) => (barrier.until, barrier.guess.is_none()),
        };
        let (line, policy) = (&mut self.line, self.machine.policy());
        // The watchdog is late if its runtime stands still. It will be late if the wait that it
        // was set for has been cut short, as by the end of a pause.
        let usual = self.machine.period().max(policy.min).max(SHORTEST_GRACE).saturating_mul(2);
        let on_time = now..=opens_at.saturating_add(usual);
        if line.roll_call_wanted || !on_time.contains(&line.roll_call_at) {
            return line.roll_call();
        }
        let mut woken = Vec::new();
        while let Some(&(deadline, place)) = line.deadlines.first()
            && is_certain
            && deadline < opens_at
        {
            woken.extend(line.leave(place));
        }
        if let Some((&first, (waker, _))) = line.waiters.first_key_value()
            && (line.watcher.0 != first || line.watcher.1 > opens_at)
        {
            line.watcher = (first, now);
            woken.push(waker.clone());
        }
        woken
    }
}
