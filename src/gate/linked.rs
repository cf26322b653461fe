//! What a gate tells its link to a fleet.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::sync::Notify;

use super::Shared;

#[derive(Debug, Default)]
pub(super) struct Linked {
    pub(super) news: Notify,
    /// Whether a caller has been held back in this period.
    wanted: AtomicBool,
}

impl Linked {
    #[inline]
    pub(super) fn note_demand(&self) {
        if !self.wanted.load(Relaxed) {
            self.wanted.store(true, Relaxed);
        }
    }
}

impl Shared {
    /// Ends when the machine has changed in a way that its link should see.
    pub(crate) async fn concerns_peers(&self) {
        self.linked.news.notified().await;
    }

    /// Whether a turn to probe is likely to be used.
    pub(crate) fn is_wanted(&self) -> bool {
        self.linked.wanted.load(Relaxed) || self.counters.waiters() > 0
    }

    pub(crate) fn forget_demand(&self) {
        self.linked.wanted.store(false, Relaxed);
    }
}
