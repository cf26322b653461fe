//! The right to make one call.

use std::{fmt, mem, num::NonZeroU64, sync::Arc, time::Duration};

use super::{Shared, shard::Shard, signal::nanos};
use crate::{
    Outcome,
    machine::{Role, Ticket},
};

/// The right to make one call, and the way to report how it went.
///
/// Dropping a permit cancels the call, which counts as neither success nor failure unless
/// [`Policy::slow_call`](crate::Policy::slow_call) has passed. After a cancelled probe, the next
/// one follows after the policy's `min`.
///
/// ```
/// use tower_backoff::{Gate, Policy};
///
/// let gate = Gate::new(Policy::default());
/// let permit = gate.try_enter()?;
/// match std::fs::read("missing.toml") {
///     Ok(_) => permit.succeed(),
///     Err(_) => permit.fail(),
/// }
/// assert!(gate.try_enter().is_err());
/// # Ok::<(), tower_backoff::Rejected>(())
/// ```
#[must_use = "dropping a permit cancels the call"]
pub struct Permit {
    shared: Shard<Shared>,
    call: Call,
}

/// Small enough to reach the slow paths in registers, so a healthy permit needs no address.
#[derive(Clone, Copy, Debug)]
struct Call {
    ticket: Ticket,
    /// One more than the nanosecond at which the call began, if `slow_call` is on.
    started: Option<NonZeroU64>,
}

impl Permit {
    #[inline]
    pub(super) fn new(shared: Shard<Shared>, ticket: Ticket, timed: bool) -> Self {
        let started = if timed { start_timing(&shared) } else { None };
        Self { shared, call: Call { ticket, started } }
    }

    /// Reports that the call succeeded.
    #[inline]
    pub fn succeed(self) {
        self.report(Outcome::Success);
    }

    /// Reports that the call failed.
    #[inline]
    pub fn fail(self) {
        self.report(Outcome::Failure);
    }

    /// Reports any outcome, such as a failure with a hint.
    #[inline]
    pub fn report(mut self, outcome: Outcome) {
        let call = mem::replace(&mut self.call, Call::OVER);
        if !matches!(outcome, Outcome::Success)
            || !call.is_plain()
            || self.shared.signal.word().heeds_success()
        {
            call.finish(&self.shared, outcome);
        }
    }
}

#[cfg(feature = "grpc")]
impl Permit {
    /// The answer has begun, and how long it goes on is no measure of slowness. `None` if it began
    /// too late, which has been reported.
    #[inline]
    pub(crate) fn into_stream(mut self) -> Option<Self> {
        if self.call.is_slow(&self.shared) {
            self.fail();
            return None;
        }
        self.call.started = None;
        Some(self)
    }

    /// A message has arrived. If others wait for this call, that is its success.
    #[inline]
    pub(crate) fn prove(&mut self) {
        let ticket = self.call.ticket;
        if ticket.holds_slot() {
            self.call.ticket = self.shared.update(|state, now| state.machine.prove(ticket, now));
        }
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        if !self.call.is_plain() {
            self.call.cancel(&self.shared);
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit")
            .field("gate", &self.shared.name)
            .field("probe", &self.call.ticket.is(Role::Probe))
            .finish()
    }
}

impl Call {
    const OVER: Self = Self { ticket: Ticket::new(0, Role::Ordinary), started: None };

    #[inline]
    fn is_plain(self) -> bool {
        self.ticket.is(Role::Ordinary) && self.started.is_none()
    }

    /// How far the call has run past `slow_call`, once it has reached it.
    fn overrun(self, shared: &Shared) -> Option<Duration> {
        let started = Duration::from_nanos(self.started?.get() - 1);
        shared.now().saturating_sub(started).checked_sub(shared.signal.slow_call())
    }

    #[inline]
    fn is_slow(self, shared: &Shared) -> bool {
        self.started.is_some() && self.overrun(shared) > Some(Duration::ZERO)
    }

    #[cold]
    fn finish(self, shared: &Arc<Shared>, outcome: Outcome) {
        let outcome = match outcome {
            Outcome::Success | Outcome::Ignore if self.is_slow(shared) => Outcome::Failure,
            outcome => outcome,
        };
        let matters = match outcome {
            Outcome::Success if self.ticket.is(Role::Ordinary) => {
                shared.signal.word().heeds_success()
            }
            Outcome::Ignore => self.ticket.holds_slot(),
            _ => !self.ticket.is(Role::Unheeded),
        };
        if matters {
            shared.record(self.ticket, outcome);
        }
    }

    #[cold]
    fn cancel(self, shared: &Arc<Shared>) {
        if self.overrun(shared).is_some() {
            shared.record(self.ticket, Outcome::Failure);
        } else if self.ticket.holds_slot() {
            shared.update(|state, now| state.machine.cancel(self.ticket, now));
        }
    }
}

#[cold]
fn start_timing(shared: &Shared) -> Option<NonZeroU64> {
    NonZeroU64::new(nanos(shared.now()) + 1)
}
