//! Giving back an inner service's capacity.
//!
//! A service that was polled may hold a `ConcurrencyLimit` permit or a `Buffer` slot. If the gate
//! then stops the call, that capacity would be lost to the probe. Tower's only way to give it back
//! is to drop the service, so a handle swaps it for a fresh clone.
//!
//! `Backoff` has no `Clone` bound, so a handle learns how when it is cloned. One that never was
//! can't give capacity back. That is harmless while it is the only service of its gate. Otherwise
//! it frees the capacity in the one way left, by making its call.

use std::{
    mem,
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use crate::{Gate, Phase, gate::Plugin};

type CloneFn<S> = fn(&S) -> S;

pub(super) enum Renew<S> {
    Original { clone: OnceLock<CloneFn<S>>, gate: Gate },
    Cloned(CloneFn<S>),
}

/// How many separately wrapped services a gate has. One that has been cloned counts for good.
#[derive(Default)]
struct Wrapped(AtomicUsize);

impl Plugin for Wrapped {}

fn wrapped(gate: &Gate) -> &AtomicUsize {
    &gate.plug_in(Wrapped::default).0
}

impl<S> Renew<S> {
    pub(super) fn new(gate: &Gate) -> Self {
        wrapped(gate).fetch_add(1, Relaxed);
        Self::Original { clone: OnceLock::new(), gate: gate.clone() }
    }

    /// Whether capacity that the service holds could be missed by another, and can't be given back.
    /// In a pause it says no, as a pause must hold all the same.
    pub(super) fn would_strand_capacity(&self) -> bool {
        let Self::Original { clone, gate } = self else { return false };
        mem::needs_drop::<S>()
            && clone.get().is_none()
            && wrapped(gate).load(Relaxed) > 1
            && gate.read(|machine| machine.phase() != Phase::Paused)
    }

    /// Returns whether it could.
    #[cold]
    pub(super) fn renew(&self, service: &mut S) -> bool {
        let clone = match self {
            Self::Original { clone, .. } => clone.get(),
            Self::Cloned(clone) => Some(clone),
        };
        clone.map(|clone| *service = clone(service)).is_some()
    }
}

impl<S: Clone> Renew<S> {
    #[inline]
    pub(super) fn learn_to_clone(&self) {
        if let Self::Original { clone, .. } = self {
            clone.get_or_init(|| S::clone);
        }
    }
}

impl<S> Drop for Renew<S> {
    #[inline]
    fn drop(&mut self) {
        if let Self::Original { clone, gate } = self
            && clone.get().is_none()
        {
            wrapped(gate).fetch_sub(1, Relaxed);
        }
    }
}
