//! Primitives. In the unit tests they are loom's, so that it can explore their interleavings.

use std::ops::Deref;
#[cfg(not(test))]
pub(super) use std::sync::{Mutex, MutexGuard, atomic::AtomicU64};

#[cfg(test)]
pub(super) use loom::sync::{Mutex, MutexGuard, atomic::AtomicU64};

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
