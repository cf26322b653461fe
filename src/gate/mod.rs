//! The gate: the machine, shared among callers.

mod control;
mod counter;
mod directory;
#[cfg(feature = "keyed")]
mod family;
#[cfg(feature = "redis")]
mod linked;
#[cfg(feature = "tracing")]
mod log;
#[cfg(feature = "metrics")]
mod metrics;
#[cfg(test)]
mod models;
mod observe;
mod permit;
mod shared;
mod signal;
mod sync;
mod waiter;

use std::{fmt, future::poll_fn, pin::pin, sync::Arc, time::Duration};

#[cfg(feature = "keyed")]
pub(crate) use self::family::Children;
pub use self::permit::Permit;
pub(crate) use self::{
    shared::{Shared, State},
    waiter::Waiter,
};
use crate::{
    Outcome, Policy, Rejected,
    machine::{Machine, Ticket},
};

pub(crate) const UNNAMED: &str = "unnamed";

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
    /// A healthy gate, called "unnamed" in logs and metrics.
    pub fn new(policy: Policy) -> Self {
        Self::named(UNNAMED, policy)
    }

    /// A healthy gate with a name for logs and metrics.
    pub fn named(name: impl Into<String>, policy: Policy) -> Self {
        let rng = policy.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
        let shared = Shared::new(name.into().into(), Machine::new(policy), rng, None);
        #[cfg(feature = "metrics")]
        metrics::register(&shared);
        Self(shared)
    }

    /// Whether a call would be admitted now. This reserves nothing.
    pub fn can_run(&self) -> bool {
        let shared = self.shared();
        shared.free_ticket().is_some()
            || shared.peek().is_none()
                && shared.update(|State { machine, .. }, now| {
                    machine.barrier(now).is_none() || machine.policy().dry_run
                })
    }

    /// Reports a failure as of now. During a backoff, it starts the next period.
    pub fn mark_fail(&self) {
        self.shared().update(|state, now| state.machine.fail(None, now, state.rng.f64()));
    }

    /// Reports a success as of now, which ends a backoff.
    pub fn mark_success(&self) {
        if self.shared().signal.word().heeds_success() {
            self.shared().update(|state, now| state.machine.succeed(now));
        }
    }

    /// Admits one call, or says when to come back.
    ///
    /// # Errors
    ///
    /// During a backoff or a pause, while another caller probes, or if a slow start is full.
    #[inline]
    pub fn try_enter(&self) -> Result<Permit, Rejected> {
        let ticket = match self.shared().free_ticket() {
            Some(ticket) => ticket,
            None => self.launch_or_count()?,
        };
        Ok(self.permit(ticket))
    }

    #[cold]
    fn launch_or_count(&self) -> Result<Ticket, Rejected> {
        self.shared().launch(None).inspect_err(|_| self.shared().count_rejection())
    }

    /// Waits until a call is admitted, however long that takes.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing and holds nobody up.
    ///
    /// # Panics
    ///
    /// If it has to wait outside a Tokio runtime with timers.
    pub async fn enter(&self) -> Permit {
        match self.shared().free_ticket() {
            Some(ticket) => self.permit(ticket),
            // Boxed, to keep the future of a healthy call small.
            None => Box::pin(self.wait_to_enter()).await,
        }
    }

    async fn wait_to_enter(&self) -> Permit {
        let mut waiter = pin!(None::<Waiter>);
        loop {
            if let Ok(ticket) = self.shared().launch(None) {
                return self.permit(ticket);
            }
            match waiter.as_mut().as_pin_mut() {
                Some(mut waiter) => _ = poll_fn(|cx| waiter.as_mut().poll(cx)).await,
                None => waiter.set(Some(Waiter::new(self, Duration::MAX, usize::MAX))),
            }
        }
    }

    /// Waits until a call is admitted, runs `call`, and counts an `Err` as a failure.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops `call`, and cancels it as dropping a [`Permit`] does.
    ///
    /// # Panics
    ///
    /// If it has to wait outside a Tokio runtime with timers.
    pub async fn run<T, E>(&self, call: impl IntoFuture<Output = Result<T, E>>) -> Result<T, E> {
        let permit = self.enter().await;
        let result = call.await;
        permit.report(Outcome::of(&result));
        result
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0
    }

    #[inline]
    pub(crate) fn permit(&self, ticket: Ticket) -> Permit {
        Permit::new(&self.0, ticket)
    }
}

impl From<Policy> for Gate {
    fn from(policy: Policy) -> Self {
        Self::new(policy)
    }
}

impl From<&Gate> for Gate {
    fn from(gate: &Gate) -> Self {
        gate.clone()
    }
}

impl Default for Gate {
    fn default() -> Self {
        Self::new(Policy::default())
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let phase = self.shared().lock().machine.phase();
        f.debug_struct("Gate").field("name", &self.name()).field("phase", &phase).finish()
    }
}
