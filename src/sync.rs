//! The primitives that the gate is built on. The loom models compile it with their own.

pub(crate) use std::{
    sync::{Mutex, MutexGuard, atomic::AtomicU64},
    thread_local as per_thread,
};

/// How many gates the directory lists, and how many threads count on rows of their own. Only the
/// pages that are used take memory.
pub(crate) const LISTED_GATES: usize = 1024;
pub(crate) const COUNTING_THREADS: usize = 128;

macro_rules! global {
    (static $name:ident: $type:ty = $value:expr;) => {
        static $name: $type = $value;
    };
}

macro_rules! array {
    ($element:expr; $length:expr) => {
        [const { $element }; $length]
    };
}

pub(crate) use {array, global};

/// No code that can panic halfway through a change runs under these locks.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
