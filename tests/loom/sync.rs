//! Stands in for `src/sync.rs`.

pub(crate) use loom::sync::{Mutex, MutexGuard, atomic::AtomicU64};

/// So few that the models run out of both.
pub(crate) const LISTED_GATES: usize = 2;
pub(crate) const COUNTING_THREADS: usize = 2;

macro_rules! global {
    (static $name:ident: $type:ty = $value:expr;) => {
        // Leaked, as loom drops its statics before the last thread has dropped its own values.
        loom::lazy_static! { static ref $name: &'static $type = Box::leak(Box::new($value)); }
    };
}

macro_rules! array {
    ($element:expr; $length:expr) => {
        std::array::from_fn(|_| $element)
    };
}

macro_rules! per_thread {
    ($(#[$doc:meta])* static $name:ident: $type:ty = const $value:block;) => {
        loom::thread_local!(static $name: $type = $value);
    };
    ($($definition:tt)*) => {
        loom::thread_local!($($definition)*);
    };
}

pub(crate) use {array, global, per_thread};

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}
