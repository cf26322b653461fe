//! Giving back an inner service's capacity.
//!
//! A service that was polled may hold a `ConcurrencyLimit` permit or a `Buffer` slot. If the gate
//! then stops the call, that capacity would be lost to the probe. Tower's only way to give it back
//! is to drop the service, so a handle swaps it for a fresh clone.
//!
//! `Backoff` has no `Clone` bound, so a handle learns how when it is cloned, which is how handles
//! come to compete.

use std::sync::OnceLock;

type CloneFn<S> = fn(&S) -> S;

pub(crate) enum Renew<S> {
    Original(OnceLock<CloneFn<S>>),
    Cloned(CloneFn<S>),
}

impl<S> Renew<S> {
    #[inline]
    pub(crate) fn new() -> Self {
        Self::Original(OnceLock::new())
    }

    #[cold]
    pub(crate) fn renew(&self, service: &mut S) {
        let clone = match self {
            Self::Original(clone) => clone.get(),
            Self::Cloned(clone) => Some(clone),
        };
        if let Some(clone) = clone {
            *service = clone(service);
        }
    }
}

impl<S: Clone> Clone for Renew<S> {
    #[inline]
    fn clone(&self) -> Self {
        if let Self::Original(clone) = self {
            clone.get_or_init(|| S::clone);
        }
        Self::Cloned(S::clone)
    }
}
