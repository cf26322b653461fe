//! The right to make one call.

use std::{fmt, mem, num::NonZeroU64, sync::Arc, time::Duration};

use super::{Shared, directory::Listing, signal::nanos};
use crate::{
    Outcome,
    machine::{Role, Ticket},
};

/// The right to make one call, and the way to report how it went.
///
/// Dropping a permit cancels the call, which counts as neither success nor failure unless
/// [`Policy::slow_call`](crate::Policy::slow_call) has passed. After a cancelled probe, the next
/// one follows after the policy's `min`. A permit need not keep its gate alive: once the last
/// [`Gate`](crate::Gate) is dropped, there is no backoff left to report to.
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
pub struct Permit(Kind);

enum Kind {
    /// An ordinary call, for which being dropped means nothing.
    Light(Listing, Ticket),
    Tracked(Tracked),
}

struct Tracked {
    shared: Arc<Shared>,
    ticket: Ticket,
    /// One more than the nanosecond at which the call began, if `slow_call` is on.
    started: Option<NonZeroU64>,
}

impl Permit {
    #[inline]
    pub(super) fn new(shared: &Arc<Shared>, ticket: Ticket) -> Self {
        let timed = shared.signal.word().is_timed();
        Self(match shared.signal.listing {
            Some(listing) if ticket.is(Role::Ordinary) && !timed => Kind::Light(listing, ticket),
            _ => Kind::Tracked(Tracked {
                started: if timed { start_timing(shared) } else { None },
                shared: Arc::clone(shared),
                ticket,
            }),
        })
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
    pub fn report(self, outcome: Outcome) {
        match (self.0, outcome) {
            (Kind::Light(listing, _), Outcome::Success) if !listing.heeds_success() => {}
            (Kind::Light(..), Outcome::Ignore) => {}
            (Kind::Light(listing, ticket), outcome) => record(listing, ticket, outcome),
            (Kind::Tracked(tracked), outcome) => tracked.finish(outcome),
        }
    }
}

#[cfg(feature = "grpc")]
impl Permit {
    /// The answer has begun, and how long it goes on is no measure of slowness. `None` if it began
    /// too late, which has been reported.
    #[inline]
    pub(crate) fn into_stream(mut self) -> Option<Self> {
        if let Kind::Tracked(tracked) = &mut self.0 {
            if tracked.is_slow() {
                self.fail();
                return None;
            }
            tracked.started = None;
        }
        Some(self)
    }

    /// A message has arrived. If others wait for this call, that is its success.
    #[inline]
    pub(crate) fn prove(&mut self) {
        if let Kind::Tracked(Tracked { shared, ticket, .. }) = &mut self.0
            && ticket.holds_slot()
        {
            *ticket = shared.update(|state, now| state.machine.prove(*ticket, now));
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Kind::Light(_, ticket) | Kind::Tracked(Tracked { ticket, .. })) = &self.0;
        f.debug_struct("Permit").field("probe", &ticket.is(Role::Probe)).finish_non_exhaustive()
    }
}

impl Tracked {
    /// How far the call has run past `slow_call`, once it has reached it.
    fn overrun(&self) -> Option<Duration> {
        let started = Duration::from_nanos(self.started?.get() - 1);
        self.shared.now().saturating_sub(started).checked_sub(self.shared.signal.slow_call())
    }

    fn is_slow(&self) -> bool {
        self.overrun() > Some(Duration::ZERO)
    }

    fn finish(mut self, outcome: Outcome) {
        let outcome = match outcome {
            Outcome::Success | Outcome::Ignore if self.is_slow() => Outcome::Failure,
            outcome => outcome,
        };
        // Leaves nothing for `drop` to cancel.
        let ticket = mem::replace(&mut self.ticket, Ticket::UNHEEDED);
        self.started = None;
        let matters = match outcome {
            _ if ticket.is(Role::Unheeded) => false,
            Outcome::Success => self.shared.signal.word().heeds_success(),
            Outcome::Ignore => ticket.holds_slot(),
            Outcome::Failure | Outcome::RetryAfter(_) => true,
        };
        if matters {
            self.shared.record(ticket, outcome);
        }
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        if self.overrun().is_some() {
            self.shared.record(self.ticket, Outcome::Failure);
        } else if self.ticket.holds_slot() {
            self.shared.update(|state, now| state.machine.cancel(self.ticket, now));
        }
    }
}

#[cold]
fn record(listing: Listing, ticket: Ticket, outcome: Outcome) {
    if let Some(shared) = listing.gate() {
        shared.record(ticket, outcome);
    }
}

#[cold]
fn start_timing(shared: &Shared) -> Option<NonZeroU64> {
    NonZeroU64::new(nanos(shared.now()) + 1)
}
