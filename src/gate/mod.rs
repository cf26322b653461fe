//! The gate: the machine, shared among callers.
//!
//! The machine sits behind one lock, and each change to it goes through `shared`. That hands it the
//! time and the latest counts, makes the change, and then tells everyone else: callers through a
//! copy in atomics (`signal`), those who wait in `line`, and each `plugin`. No user code runs under
//! the lock.
//!
//! A healthy call never takes that lock. It reads its ticket from the signal, and counts itself and
//! its success on a cache line of its own thread (`tally`). Its `permit` finds that line through the
//! `directory`, so it needs no `Arc` either. An error that follows a success is only counted too,
//! and a rejection reads the signal and the clock. Everything else is decided in `admit`.

mod admit;
mod control;
mod directory;
mod events;
mod line;
mod nesting;
mod permit;
mod plugin;
mod shared;
mod signal;
mod tally;
mod waiter;

use std::{fmt, future::poll_fn, sync::Arc};

pub use self::permit::Permit;
#[allow(unused_imports, reason = "which of these are used depends on the features")]
pub(crate) use self::plugin::WeakGate;
pub(crate) use self::{
    plugin::{Count, Plugin},
    waiter::Waiter,
};
use self::{shared::Shared, tally::Counter};
use crate::Rejected;

/// One backoff, shared by all its clones.
///
/// A gate works without Tower, and needs a Tokio runtime only to wait. Concurrent callers use
/// [`run`](Self::run) or a [`Permit`]. A single task, or a health check, can use
/// [`can_run`](Self::can_run), [`mark_fail`](Self::mark_fail) and
/// [`mark_success`](Self::mark_success).
///
/// ```
/// use std::time::Duration;
/// use tower_backoff::{Gate, Policy};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let gate = Gate::new(Policy::strict(Duration::from_secs(1), Duration::from_secs(10)));
/// let start = tokio::time::Instant::now();
/// for _ in 0..4 {
///     let config = gate.run(async { std::fs::read("missing.toml") }).await;
///     assert!(config.is_err());
/// }
/// assert_eq!(start.elapsed().as_secs(), 1 + 2 + 4);
/// # }
/// ```
#[derive(Clone)]
pub struct Gate(Arc<Shared>);

impl Gate {
    /// Whether a call would be admitted now. This reserves nothing.
    pub fn can_run(&self) -> bool {
        let can_run = self.free_ticket().is_some() || self.would_admit();
        if !can_run {
            self.0.tally.add(Counter::RefusedChecks);
        }
        can_run
    }

    /// Reports a failure as of now. During a backoff, it starts the next period.
    ///
    /// On a tolerant gate, each success since the last recovery makes up for one mark in a row, up
    /// to [`passes`](crate::Policy::passes). So a new gate backs off on the first.
    pub fn mark_fail(&self) {
        self.update(|machine, now| machine.mark_fail(now));
    }

    /// Reports a success as of now, which ends a backoff.
    pub fn mark_success(&self) {
        self.0.tally.add(Counter::Calls);
        self.0.tally.add(Counter::Successes);
        if self.free_ticket().is_none() {
            self.update(|machine, now| machine.mark_success(now));
        }
    }

    /// Admits one call, or says when to come back.
    ///
    /// # Errors
    ///
    /// During a backoff or a pause, while another caller probes, if a slow start is full, or if
    /// calls are paced and it is not yet this one's turn.
    #[inline]
    pub fn try_enter(&self) -> Result<Permit, Rejected> {
        match self.launch(None) {
            Ok(ticket) => Ok(self.permit(ticket)),
            Err(retry_after) => Err(self.reject(retry_after)),
        }
    }

    /// Waits until a call is admitted, however long that takes.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives up its place in the line, and holds nobody up.
    ///
    /// # Panics
    ///
    /// If it has to wait outside a Tokio runtime with timers.
    pub async fn enter(&self) -> Permit {
        let mut waiter = None;
        let entered = poll_fn(|cx| self.poll_enter(&mut waiter, None, cx)).await;
        entered.expect("a wait without a limit is never rejected")
    }
}

impl From<&Gate> for Gate {
    fn from(gate: &Gate) -> Self {
        gate.clone()
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let phase = self.read(|machine| machine.phase());
        f.debug_struct("Gate").field("name", &self.name()).field("phase", &phase).finish()
    }
}
