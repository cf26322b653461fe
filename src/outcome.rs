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
pub enum Outcome {
    /// The dependency works.
    Success,
    /// The dependency is in trouble.
    Failure,
    /// A failure with a hint. It starts a backoff whatever passes are left, which lasts for the
    /// longer of the hint and the period.
    RetryAfter(Duration),
    /// The call says nothing either way, as with a caller's own mistake.
    Ignore,
}

impl Outcome {
    #[inline]
    pub(crate) fn of<T, E>(result: &Result<T, E>) -> Self {
        if result.is_ok() { Self::Success } else { Self::Failure }
    }

    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn failure(hint: Option<Duration>) -> Self {
        hint.map_or(Self::Failure, Self::RetryAfter)
    }
}
