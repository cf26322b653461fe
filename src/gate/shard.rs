//! Sharing that does not slow down as threads are added.
//!
//! Each call holds a reference to its gate. With one `Arc`, all threads would fight over the
//! cache line of its count, so each thread counts on a line of its own.

use std::{
    cell::Cell,
    iter,
    ops::Deref,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

/// Keeps a value on cache lines of its own.
#[derive(Debug, Default)]
#[repr(align(64))]
pub(super) struct Padded<T>(pub(super) T);

impl<T> Deref for Padded<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// A reference to a `T` whose count few threads share.
pub(super) type Shard<T> = Arc<Padded<Arc<T>>>;

/// One `T` for each group of threads. The length is a power of two.
#[derive(Debug)]
pub(super) struct PerThread<T>(Box<[T]>);

impl<T> PerThread<T> {
    pub(super) fn new(groups: usize, make: impl FnMut() -> T) -> Self {
        Self(iter::repeat_with(make).take(groups.next_power_of_two()).collect())
    }

    #[inline]
    pub(super) fn local(&self) -> &T {
        &self.0[thread_number() & (self.0.len() - 1)]
    }

    pub(super) fn all(&self) -> &[T] {
        &self.0
    }
}

/// A counter that is cheap to raise and slow to read.
#[derive(Debug)]
pub(super) struct Counter(PerThread<Padded<AtomicU64>>);

impl Counter {
    pub(super) fn new(groups: usize) -> Self {
        Self(PerThread::new(groups, Padded::default))
    }

    #[inline]
    pub(super) fn increment(&self) {
        self.0.local().fetch_add(1, Relaxed);
    }

    pub(super) fn sum(&self) -> u64 {
        self.0.all().iter().map(|count| count.load(Relaxed)).sum()
    }
}

/// Enough groups that busy threads seldom share one.
pub(super) static THREAD_GROUPS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(8, usize::from).clamp(8, 128));

#[inline]
fn thread_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    thread_local!(static NUMBER: Cell<usize> = const { Cell::new(0) });

    #[cold]
    fn assign() -> usize {
        NUMBER.set(NEXT.fetch_add(1, Relaxed));
        NUMBER.get()
    }

    match NUMBER.get() {
        0 => assign(),
        number => number,
    }
}
