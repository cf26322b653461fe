//! How a healthy call finds its gate again without holding an `Arc`.
//!
//! Cloning and dropping an `Arc` would be most of a healthy call's cost, and threads would fight
//! over its count. So a gate takes an entry in a fixed table, and a call carries only the entry's
//! number. Nearly always, the entry tells it that its success changes nothing.
//!
//! Gates that find the table full, and those of keys, go without: their calls hold an `Arc`.

use std::{
    num::NonZeroU64,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{
            AtomicBool, AtomicU64,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

use super::Shared;

const SIZE: usize = 1024;

static ENTRIES: [Entry; SIZE] = [const { Entry::vacant() }; SIZE];

#[repr(align(64))]
struct Entry {
    heeds_success: AtomicBool,
    taken: AtomicBool,
    owner: Mutex<Option<(Listing, Weak<Shared>)>>,
}

/// An entry's index plus a multiple of `SIZE` that is never used again, so that a call can't reach
/// a later owner of the entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Listing(NonZeroU64);

impl Entry {
    const fn vacant() -> Self {
        Self {
            heeds_success: AtomicBool::new(false),
            taken: AtomicBool::new(false),
            owner: Mutex::new(None),
        }
    }

    fn owner(&self) -> MutexGuard<'_, Option<(Listing, Weak<Shared>)>> {
        self.owner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Listing {
    /// Takes a vacant entry, which the gate must [`vacate`](Self::vacate) when it is dropped.
    pub(super) fn new(gate: &Weak<Shared>) -> Option<Self> {
        static GENERATION: AtomicU64 = AtomicU64::new(1);
        let take = |entry: &Entry| !entry.taken.load(Relaxed) && !entry.taken.swap(true, Acquire);
        let index = ENTRIES.iter().position(take)?;
        let listing =
            Self(NonZeroU64::new(GENERATION.fetch_add(1, Relaxed) * SIZE as u64 + index as u64)?);
        *listing.entry().owner() = Some((listing, Weak::clone(gate)));
        Some(listing)
    }

    pub(super) fn vacate(self) {
        *self.entry().owner() = None;
        self.entry().taken.store(false, Release);
    }

    /// `None` once the gate has been dropped.
    pub(super) fn gate(self) -> Option<Arc<Shared>> {
        self.entry().owner().as_ref().filter(|(listing, _)| *listing == self)?.1.upgrade()
    }

    #[inline]
    pub(super) fn heeds_success(self) -> bool {
        self.entry().heeds_success.load(Acquire)
    }

    pub(super) fn set_heeds_success(self, heeds: bool) {
        if self.heeds_success() != heeds {
            self.entry().heeds_success.store(heeds, Release);
        }
    }

    #[inline]
    fn entry(self) -> &'static Entry {
        &ENTRIES[self.0.get() as usize % SIZE]
    }
}
