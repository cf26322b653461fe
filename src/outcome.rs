//! What a finished call says about the dependency.

use std::time::Duration;

/// What a finished call says about the dependency.
///
/// ```
/// use std::time::Duration;
/// use tower_backoff::{Gate, Outcome, Policy};
///
/// let gate = Gate::new(Policy::default());
/// gate.try_enter()?.report(Outcome::RetryAfter(Duration::from_secs(30)));
/// assert!(gate.status().time_left > Duration::from_secs(10));
/// # Ok::<(), tower_backoff::Rejected>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// The dependency works.
    Success,
    /// The dependency is in trouble.
    Failure,
    /// A failure that says it is about load, as HTTP's 429 does.
    Overloaded,
    /// A failure with a hint. It starts a backoff at once, which lasts for the longer of the hint
    /// and the period. A hint of zero is [`Overloaded`](Self::Overloaded).
    RetryAfter(Duration),
    /// A success that used up a quota, which is renewed after this long. Calls are held back as for
    /// a hint, but no failure is counted.
    QuotaSpent(Duration),
    /// The call says nothing either way, as with a caller's own mistake.
    Ignore,
    /// The caller stopped waiting. This is the same as dropping the permit.
    GaveUp,
}

impl Outcome {
    #[inline]
    pub(crate) fn of<T, E>(result: &Result<T, E>) -> Self {
        if result.is_ok() { Self::Success } else { Self::Failure }
    }
}
