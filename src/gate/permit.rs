//! The right to make one call.

use std::{
    error::Error,
    fmt,
    mem::{self, ManuallyDrop},
    num::NonZeroU64,
    time::Duration,
};

use super::{Count, Gate, directory::Listing, nesting::Scope, signal::nanos, tally::Counter};
use crate::{
    Outcome,
    cause::Chain,
    machine::{Flag, Role, Ticket},
};

/// The right to make one call, and the way to report how it went.
///
/// Dropping a permit says that the caller [gave up](Outcome::GaveUp). That is neither a success
/// nor a failure, unless [`Policy::slow_call`](crate::Policy::slow_call) has passed. But a tolerant
/// gate backs off when many callers give up and nothing is answered.
///
/// ```
/// use std::time::Duration;
/// use tower_backoff::{Gate, Policy};
///
/// let gate = Gate::new(Policy::strict(Duration::from_secs(1), Duration::from_secs(10)));
/// let permit = gate.try_enter()?;
/// match std::fs::read("missing.toml") {
///     Ok(_) => permit.succeed(),
///     Err(error) => permit.fail_with(&error),
/// }
/// assert!(gate.try_enter().is_err());
/// # Ok::<(), tower_backoff::Rejected>(())
/// ```
#[must_use = "dropping a permit gives the call up"]
pub struct Permit {
    /// `None` once it has been reported.
    ticket: Option<Ticket>,
    /// `finish` takes this out and drops it. If the permit did, it could not stay in registers.
    owner: ManuallyDrop<Owner>,
}

/// How a call finds its gate. As an enum it would be copied through memory, which triples the cost
/// of a healthy call.
struct Owner {
    /// `None` for an ordinary call of a listed gate that is not timed.
    gate: Option<Gate>,
    /// With a gate, the nanosecond at which the call began or `UNTIMED`. Without, the listing.
    word: u64,
}

const UNTIMED: u64 = u64::MAX;

impl Gate {
    #[inline(always)]
    pub(crate) fn permit(&self, ticket: Ticket) -> Permit {
        let owner = match self.0.tally.listing {
            Some(listing) if ticket.is(Role::Ordinary) && !ticket.has(Flag::Timed) => {
                listing.add(Counter::Calls);
                Owner { gate: None, word: listing.0.get() }
            }
            _ => self.start_held_call(ticket),
        };
        Permit { ticket: Some(ticket), owner: ManuallyDrop::new(owner) }
    }

    fn start_held_call(&self, ticket: Ticket) -> Owner {
        if ticket.is(Role::Uncounted) {
            self.count(Count::Rejection);
        } else {
            self.0.tally.add(Counter::Calls);
        }
        let word = if ticket.has(Flag::Timed) { nanos(self.now()) } else { UNTIMED };
        Owner { gate: Some(self.clone()), word }
    }
}

impl Permit {
    /// Reports that the call succeeded.
    #[inline(always)]
    pub fn succeed(self) {
        self.report(Outcome::Success);
    }

    /// Reports that the call failed.
    #[inline]
    pub fn fail(self) {
        self.report(Outcome::Failure);
    }

    /// Reports that the call failed, with the error to show as the [cause](crate::Status::cause) if
    /// this starts a backoff or pacing.
    #[inline]
    pub fn fail_with(self, error: &dyn Error) {
        self.report_with(Outcome::Failure, &Chain(error));
    }

    /// Reports any outcome, such as a failure with a hint.
    #[inline(always)]
    pub fn report(mut self, outcome: Outcome) {
        self.finish(outcome, None);
    }

    /// Reports that a connection or a stream is up. That is a success now, and a failure that is
    /// reported later still counts. Dropping the permit after this means nothing.
    ///
    /// If a connection ends a backoff and then breaks within a second, or within the period if that
    /// is longer, it was a failed probe. So a server that accepts and drops sees growing waits.
    #[inline]
    pub fn established(&mut self) {
        match (&mut self.ticket, self.owner.listing()) {
            (Some(ticket), _) if ticket.has(Flag::Established) => {}
            (Some(ticket), Some(listing)) => {
                listing.add(Counter::Successes);
                listing.leave();
                *ticket = ticket.with(Flag::Established);
            }
            _ => self.establish_held(),
        }
    }

    fn establish_held(&mut self) {
        self.fail_if_slow();
        if let (Some(ticket), Some(gate)) = (&mut self.ticket, &self.owner.gate)
            && !ticket.is(Role::Uncounted)
        {
            gate.0.tally.add(Counter::Successes);
            if ticket.holds_slot() {
                *ticket = gate.update(|machine, now| machine.establish(*ticket, now));
            }
            *ticket = ticket.with(Flag::Established);
        }
    }

    /// `cause` is formatted only if the outcome starts a backoff or pacing.
    #[inline(always)]
    pub(crate) fn report_with(mut self, outcome: Outcome, cause: &dyn fmt::Display) {
        self.finish(outcome, Some(cause));
    }

    /// Takes the call out, and leaves a permit that does nothing. This goes word by word, as a wide
    /// copy of words that have just been written stalls the processor.
    #[inline(always)]
    pub(crate) fn take(&mut self) -> Self {
        Self { ticket: self.ticket.take(), owner: ManuallyDrop::new(self.owner.take()) }
    }

    /// Runs the inner service. Whatever meets the same gate meanwhile is part of this call, and a
    /// panic is its failure.
    #[inline(always)]
    pub(crate) fn during<T>(&mut self, inner: impl FnOnce() -> T) -> T {
        struct FailOnPanic<'a>(&'a mut Permit);

        impl Drop for FailOnPanic<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.take().report_with(Outcome::Failure, &"the call panicked");
            }
        }

        let _scope: Option<Scope> = match (self.ticket, &self.owner.gate) {
            (Some(ticket), Some(gate)) => gate.scope(ticket),
            _ => None,
        };
        let guard = FailOnPanic(self);
        let result = inner();
        mem::forget(guard);
        result
    }

    #[inline(always)]
    fn finish(&mut self, outcome: Outcome, cause: Option<&dyn fmt::Display>) {
        let Some(ticket) = self.ticket.take() else { return };
        match (self.owner.listing(), outcome) {
            (Some(listing), Outcome::Success) => {
                if !ticket.has(Flag::Established) {
                    listing.add(Counter::Successes);
                    listing.leave();
                }
            }
            _ => self.owner.take().finish(ticket, outcome, cause),
        }
    }

    /// Ends the timing of the call, with a failure if it has been too slow.
    fn fail_if_slow(&mut self) {
        if let Owner { gate: Some(gate), word: started } = &mut *self.owner
            && gate.overrun(mem::replace(started, UNTIMED)) > Some(Duration::ZERO)
        {
            self.finish(Outcome::Failure, Some(&TOO_SLOW));
        }
    }
}

/// For presets.
#[allow(dead_code, reason = "which of these are used depends on the features")]
impl Permit {
    /// Whether the gate had met a hint or an overload when it admitted this call.
    #[inline]
    pub(crate) fn has_met_hint(&self) -> bool {
        self.ticket.is_some_and(|ticket| ticket.has(Flag::MetHint))
    }

    /// The answer has begun, and how long it goes on is no measure of slowness. `None` if it began
    /// too late, which has been reported.
    #[inline(always)]
    pub(crate) fn stop_timing(mut self) -> Option<Self> {
        if !self.ticket?.has(Flag::Timed) {
            return Some(self);
        }
        let mut timed = self.take();
        timed.fail_if_slow();
        timed.ticket.is_some().then_some(timed)
    }
}

impl Drop for Permit {
    #[inline(always)]
    fn drop(&mut self) {
        self.finish(Outcome::GaveUp, None);
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_probe = self.ticket.is_some_and(|ticket| ticket.is(Role::Probe));
        f.debug_struct("Permit").field("probe", &is_probe).finish_non_exhaustive()
    }
}

const TOO_SLOW: &str = "the call took longer than `slow_call`";

impl Owner {
    #[inline(always)]
    fn take(&mut self) -> Self {
        Self { gate: self.gate.take(), word: self.word }
    }

    #[inline(always)]
    fn listing(&self) -> Option<Listing> {
        NonZeroU64::new(self.word).filter(|_| self.gate.is_none()).map(Listing)
    }

    #[inline(never)]
    fn finish(self, ticket: Ticket, outcome: Outcome, cause: Option<&dyn fmt::Display>) {
        match (self.listing(), &self.gate) {
            (None, Some(gate)) if !ticket.is(Role::Uncounted) => {
                let (outcome, cause) = match (outcome, gate.overrun(self.word)) {
                    (Outcome::Success | Outcome::Ignore, Some(Duration::ZERO)) => (outcome, cause),
                    (Outcome::Success | Outcome::Ignore | Outcome::GaveUp, Some(_)) => {
                        (Outcome::Failure, Some(&TOO_SLOW as _))
                    }
                    _ => (outcome, cause),
                };
                if count(ticket, outcome, |counter| gate.0.tally.add(counter)) {
                    gate.record(ticket, outcome, cause);
                }
            }
            (None, _) => {}
            (Some(listing), _) => {
                let is_stray = outcome == Outcome::Failure
                    && listing.allows_stray_error(ticket)
                    && listing.add_stray_error();
                if !is_stray {
                    // Looked up before the call is counted as over, while the gate is sure to last.
                    let gate = matters(ticket, outcome).then(|| listing.gate()).flatten();
                    count(ticket, outcome, |counter| listing.add(counter));
                    gate.inspect(|gate| gate.record(ticket, outcome, cause));
                }
                listing.leave();
            }
        }
    }
}

/// Counts the end of a call, and returns whether the machine must hear of it.
fn count(ticket: Ticket, outcome: Outcome, add: impl FnOnce(Counter)) -> bool {
    match outcome {
        _ if ticket.has(Flag::Established) => {}
        Outcome::Success | Outcome::QuotaSpent(_) => add(Counter::Successes),
        Outcome::Ignore => add(Counter::Ignored),
        _ => add(Counter::Recorded),
    }
    matters(ticket, outcome)
}

fn matters(ticket: Ticket, outcome: Outcome) -> bool {
    match outcome {
        Outcome::Success | Outcome::Ignore => ticket.holds_slot(),
        Outcome::GaveUp => !ticket.has(Flag::Established),
        _ => true,
    }
}

impl Gate {
    /// How far a timed call has run past `slow_call`, once it has reached it.
    fn overrun(&self, started: u64) -> Option<Duration> {
        let started = Duration::from_nanos(Some(started).filter(|&nanos| nanos != UNTIMED)?);
        self.now().saturating_sub(started).checked_sub(self.slow_call())
    }

    fn record(&self, ticket: Ticket, outcome: Outcome, cause: Option<&dyn fmt::Display>) {
        self.change(cause, |state, now| state.machine.record(ticket, outcome, now));
    }
}
