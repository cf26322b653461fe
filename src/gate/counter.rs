//! A counter that does not slow down as threads are added.

use std::{
    iter,
    sync::{
        LazyLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

use super::sync::Padded;

/// Each group of threads counts on a cache line of its own. The length is a power of two.
#[derive(Debug)]
pub(super) struct Counter(Box<[Padded<AtomicU64>]>);

/// Enough groups that busy threads seldom share one.
pub(super) static THREAD_GROUPS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(8, usize::from).clamp(8, 128));

impl Counter {
    pub(super) fn new(groups: usize) -> Self {
        Self(iter::repeat_with(Padded::default).take(groups.next_power_of_two()).collect())
    }

    #[inline]
    pub(super) fn increment(&self) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));
        self.0[THREAD.with(|&thread| thread & (self.0.len() - 1))].fetch_add(1, Relaxed);
    }

    pub(super) fn sum(&self) -> u64 {
        self.0.iter().map(|count| count.load(Relaxed)).sum()
    }
}
