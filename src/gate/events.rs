//! Delivering events: in order, one at a time, and without holding any caller for long.
//!
//! Whoever finds events waiting and nobody delivering them, delivers a few. Any that are left then
//! send the next call to the lock, and that delivers the next few.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
};

use super::Gate;
use crate::Event;

const MOST_PER_CALLER: usize = 8;
/// With so many waiting, the events of single probes are dropped. Callers can cause any number.
const BEHIND: usize = 32;
/// With so many waiting, the oldest is dropped.
const LONGEST_QUEUE: usize = 16_384;

#[derive(Default)]
pub(super) struct Events {
    queue: VecDeque<Event>,
    delivering: bool,
    /// Callers who are still formatting the cause that goes with an event.
    holds: u32,
}

impl Events {
    pub(super) fn add(&mut self, events: &[Event]) {
        for &event in events {
            let is_minor = matches!(event, Event::Probing | Event::ProbeAbandoned);
            if self.queue.len() < BEHIND || !is_minor {
                self.queue.push_back(event);
            }
            if self.queue.len() > LONGEST_QUEUE {
                self.queue.pop_front();
            }
        }
    }

    pub(super) fn hold(&mut self) {
        self.holds += 1;
    }

    pub(super) fn release(&mut self) {
        self.holds -= 1;
    }

    /// Whether events are waiting that nobody is about to deliver.
    pub(super) fn is_due(&self) -> bool {
        !self.queue.is_empty() && !self.delivering && self.holds == 0
    }
}

impl Gate {
    #[cold]
    pub(super) fn deliver_events(&self) {
        let mut state = self.lock();
        for _ in 0..MOST_PER_CALLER {
            if !state.events.is_due() {
                break;
            }
            let event = state.events.queue.pop_front().expect("an event is due");
            state.events.delivering = true;
            self.publish(&state, self.now());
            drop(state);
            self.announce(self, event);
            state = self.lock();
            state.events.delivering = false;
        }
        if state.events.queue.is_empty() {
            state.events.queue.shrink_to_fit();
        }
        self.publish(&state, self.now());
    }

    /// Tells this gate's plugins of an event of `gate`.
    pub(crate) fn announce(&self, gate: &Gate, event: Event) {
        for plugin in self.0.plugins.iter() {
            // The panic hook has reported it. The call that happened to deliver is not to blame.
            _ = catch_unwind(AssertUnwindSafe(|| plugin.event(gate, event)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{BEHIND, Event, Events, LONGEST_QUEUE};

    #[test]
    fn the_queue_stops_at_its_limits() {
        for (event, limit) in [(Event::Probing, BEHIND), (Event::Reset, LONGEST_QUEUE)] {
            let mut events = Events::default();
            events.add(&vec![event; limit + 2]);
            assert_eq!(events.queue.len(), limit);
        }
    }
}
