//! How a healthy call finds its gate again without holding an `Arc`.
//!
//! Cloning and dropping an `Arc` would be most of a healthy call's cost, and threads would fight
//! over its count. So a gate takes an entry in a fixed table, and a call carries only the entry's
//! number. Gates that find the table full go without: their calls hold an `Arc`.
//!
//! A gate whose last handle is dropped while calls are in flight is *adopted* by its entry, and
//! freed when the last of them has reported.

use std::{
    mem,
    num::NonZeroU64,
    sync::{
        Arc, Weak,
        atomic::Ordering::{Acquire, Relaxed, Release},
    },
};

use super::{
    Gate, Shared,
    signal::{load_ticket, set_ticket},
};
use crate::{
    machine::Ticket,
    sync::{AtomicU64, LISTED_GATES, Mutex, array, global, lock},
};

const VACANT: u64 = 0;
const LIVE: u64 = 1;
const ADOPTED: u64 = 2;

global! {
    static ENTRIES: [Entry; LISTED_GATES] = array![Entry {
        state: AtomicU64::new(VACANT),
        stray_ticket: AtomicU64::new(0),
        owner: Mutex::new(Owner { generation: 0, live: Weak::new(), adopted: None }),
    }; LISTED_GATES];
}

#[repr(align(64))]
struct Entry {
    state: AtomicU64,
    /// The first ticket whose errors may be counted as stray, or zero.
    stray_ticket: AtomicU64,
    owner: Mutex<Owner>,
}

struct Owner {
    generation: u64,
    live: Weak<Shared>,
    adopted: Option<Arc<Shared>>,
}

/// An entry's index and the generation of its owner, so that a call can't reach a later owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Listing(pub(super) NonZeroU64);

impl Listing {
    /// Takes a vacant entry. Those of a `crowd` get only the upper half of the table.
    pub(super) fn new(gate: &Weak<Shared>, crowd: bool) -> Option<Self> {
        let take = |&index: &usize| {
            let entry = &ENTRIES[index];
            // Its last call may have reported just as it was adopted, and not noticed.
            entry.free_if_done();
            entry.state.load(Relaxed) == VACANT
                && entry.state.compare_exchange(VACANT, LIVE, Acquire, Relaxed).is_ok()
        };
        let index = (if crowd { LISTED_GATES / 2 } else { 0 }..LISTED_GATES).find(take)?;
        let mut owner = lock(&ENTRIES[index].owner);
        (owner.generation, owner.live) = (owner.generation + 1, Weak::clone(gate));
        NonZeroU64::new(owner.generation * LISTED_GATES as u64 + index as u64).map(Self)
    }

    pub(super) fn vacate(self) {
        lock(&self.entry().owner).live = Weak::new();
        self.entry().state.store(VACANT, Release);
    }

    pub(super) fn adopt(self, gate: Arc<Shared>) {
        let live = Arc::downgrade(&gate);
        let mut owner = lock(&self.entry().owner);
        (owner.live, owner.adopted) = (live, Some(gate));
        self.entry().state.store(ADOPTED, Release);
    }

    /// `None` once the gate is gone.
    pub(super) fn gate(self) -> Option<Gate> {
        let owner = lock(&self.entry().owner);
        let is_owner = owner.generation == self.0.get() / LISTED_GATES as u64;
        is_owner.then(|| owner.live.upgrade().map(Gate))?
    }

    /// Each call runs this last.
    #[inline]
    pub(super) fn leave(self) {
        self.entry().free_if_done();
    }

    pub(super) fn allow_stray_errors(self, ticket: Option<Ticket>) {
        if ticket.is_none_or(|ticket| !self.allows_stray_error(ticket)) {
            set_ticket(&self.entry().stray_ticket, ticket);
        }
    }

    #[inline]
    pub(super) fn allows_stray_error(self, ticket: Ticket) -> bool {
        load_ticket(&self.entry().stray_ticket).is_some_and(|first| ticket.follows(first))
    }

    #[inline]
    pub(super) fn index(self) -> usize {
        (self.0.get() % LISTED_GATES as u64) as usize
    }

    #[inline]
    fn entry(self) -> &'static Entry {
        &ENTRIES[self.index()]
    }
}

impl Entry {
    #[inline]
    fn free_if_done(&self) {
        if self.state.load(Relaxed) == ADOPTED {
            self.free_adopted_if_done();
        }
    }

    #[cold]
    fn free_adopted_if_done(&self) {
        let done = lock(&self.owner).adopted.take_if(|gate| gate.tally.counts().in_flight() == 0);
        // Not under the lock: dropping the gate vacates the entry.
        mem::drop(done);
    }
}
