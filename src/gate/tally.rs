//! Counting calls and results without a lock.
//!
//! Each thread has a row of counters for each listed gate. As no other thread writes it, a count is
//! a plain load and store. Threads that find no row free share the last, and a gate that is not
//! listed has one row for all threads; those take an atomic addition.

use std::{
    cell::Cell,
    sync::atomic::Ordering::{Acquire, Relaxed, Release},
};

use super::directory::Listing;
use crate::{
    machine::Counts,
    sync::{AtomicU64, COUNTING_THREADS, LISTED_GATES, array, global, per_thread},
};

const SHARED_ROW: usize = COUNTING_THREADS;
const NO_ROW: usize = usize::MAX;
/// Of a thread's errors, one in so many is reported in any case, for the machine to see them all.
const REPORT_ONE_ERROR_IN: u64 = 16;

/// The fields of [`Counts`], and one more.
#[derive(Clone, Copy)]
pub(super) enum Counter {
    Calls,
    Successes,
    Ignored,
    StrayErrors,
    Recorded,
    Rejections,
    RefusedChecks,
    /// One more than `Successes` was at the last error.
    LastError,
}

struct Row([AtomicU64; 8]);

#[repr(align(64))]
struct Rows([Row; LISTED_GATES]);

global! {
    static ROWS: [Rows; COUNTING_THREADS + 1] =
        array![Rows(array![Row(array![AtomicU64::new(0); 8]); LISTED_GATES]); COUNTING_THREADS + 1];
}
global! { static TAKEN: [AtomicU64; COUNTING_THREADS] = array![AtomicU64::new(0); COUNTING_THREADS]; }
// How many of the rows have ever been taken.
global! { static USED: AtomicU64 = AtomicU64::new(0); }

per_thread! { static ROW: Cell<usize> = const { Cell::new(NO_ROW) }; }
per_thread! { static LEASE: Lease = Lease::new(); }

/// Holds a thread's rows, and leaves them with their counts to a later thread.
struct Lease(usize);

impl Lease {
    fn new() -> Self {
        let Some(index) = TAKEN.iter().position(|taken| taken.swap(1, Acquire) == 0) else {
            return Self(SHARED_ROW);
        };
        USED.fetch_max(index as u64 + 1, Relaxed);
        Self(index)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        _ = ROW.try_with(|row| row.set(SHARED_ROW));
        TAKEN.get(self.0).inspect(|taken| taken.store(0, Release));
    }
}

impl Listing {
    #[inline]
    fn own_row(self) -> Option<&'static Row> {
        Some(&ROWS[..SHARED_ROW].get(ROW.with(Cell::get))?.0[self.index()])
    }

    #[inline]
    pub(super) fn add(self, counter: Counter) {
        match self.own_row() {
            Some(row) => row.set(counter, row.get(counter) + 1),
            None => self.add_without_row(counter),
        }
    }

    #[cold]
    fn add_without_row(self, counter: Counter) {
        let index = LEASE.try_with(|lease| lease.0).unwrap_or(SHARED_ROW);
        ROW.with(|row| row.set(index));
        ROWS[index].0[self.index()].add(counter);
    }

    /// Counts an error as stray, if this thread has had a success since its last one.
    #[inline]
    pub(super) fn add_stray_error(self) -> bool {
        let Some(row) = self.own_row() else { return false };
        let (mark, stray) = (row.get(Counter::Successes) + 1, row.get(Counter::StrayErrors));
        let is_stray = row.get(Counter::LastError) != mark
            && !(stray + row.get(Counter::Recorded)).is_multiple_of(REPORT_ONE_ERROR_IN);
        row.set(Counter::LastError, mark);
        if is_stray {
            row.set(Counter::StrayErrors, stray + 1);
        }
        is_stray
    }

    fn rows(self) -> impl Iterator<Item = &'static Row> {
        let threads = ROWS[..USED.load(Relaxed) as usize].iter().chain([&ROWS[SHARED_ROW]]);
        threads.map(move |rows| &rows.0[self.index()])
    }
}

impl Row {
    #[inline]
    fn get(&self, counter: Counter) -> u64 {
        self.0[counter as usize].load(Relaxed)
    }

    #[inline]
    fn set(&self, counter: Counter, value: u64) {
        self.0[counter as usize].store(value, Relaxed);
    }

    #[inline]
    fn add(&self, counter: Counter) {
        self.0[counter as usize].fetch_add(1, Relaxed);
    }

    fn added_to(&self, sum: Counts) -> Counts {
        let successes = self.get(Counter::Successes);
        let is_failing = self.get(Counter::LastError) == successes + 1;
        Counts {
            calls: sum.calls + self.get(Counter::Calls),
            successes: sum.successes + successes,
            ignored: sum.ignored + self.get(Counter::Ignored),
            stray_errors: sum.stray_errors + self.get(Counter::StrayErrors),
            recorded: sum.recorded + self.get(Counter::Recorded),
            rejections: sum.rejections + self.get(Counter::Rejections),
            refused_checks: sum.refused_checks + self.get(Counter::RefusedChecks),
            failing_threads: sum.failing_threads + u64::from(is_failing),
        }
    }
}

/// One gate's counts.
pub(super) struct Tally {
    pub(super) listing: Option<Listing>,
    /// For a gate without a listing.
    row: Row,
}

impl Tally {
    pub(super) fn new(listing: Option<Listing>) -> Self {
        // An entry is vacated only once no call can count on it any more.
        let counters = listing.into_iter().flat_map(Listing::rows).flat_map(|row| &row.0);
        counters.for_each(|counter| counter.store(0, Relaxed));
        Self { listing, row: Row(Default::default()) }
    }

    #[inline]
    pub(super) fn add(&self, counter: Counter) {
        match self.listing {
            Some(listing) => listing.add(counter),
            None => self.row.add(counter),
        }
    }

    pub(super) fn counts(&self) -> Counts {
        match self.listing {
            Some(listing) => listing.rows().fold(Counts::default(), |sum, row| row.added_to(sum)),
            None => self.row.added_to(Counts::default()),
        }
    }
}
