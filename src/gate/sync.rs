//! The primitives that guard the machine, which loom replaces to explore their interleavings.

#[cfg(all(test, backoff_loom))]
pub(super) use loom::sync::{Mutex, MutexGuard, atomic::AtomicU64};
#[cfg(not(all(test, backoff_loom)))]
pub(super) use std::sync::{Mutex, MutexGuard, atomic::AtomicU64};
