//! The error for a call that the gate turned away.

use std::{error::Error, fmt, iter, time::Duration};

/// The gate turned a call away; the dependency never saw it.
///
/// ```
/// use tower_backoff::{Gate, Policy};
///
/// let gate = Gate::new(Policy::default());
/// gate.mark_fail();
/// let rejected = gate.try_enter().unwrap_err();
/// println!("come back in {:?}", rejected.retry_after());
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Rejected {
    /// Nanoseconds, so that a refusal travels in a register.
    retry_after: u64,
}

impl Rejected {
    #[inline]
    pub(crate) fn after_nanos(retry_after: u64) -> Self {
        Self { retry_after }
    }

    /// How long until a call is worth trying again.
    ///
    /// That is the time left of a backoff or a timed pause. Where the end is unknown, it is the
    /// policy's `min` during a probe or a slow start, and its `max` during an endless pause.
    pub fn retry_after(&self) -> Duration {
        Duration::from_nanos(self.retry_after)
    }

    /// Rounded up, so that a caller who waits this long is not early.
    pub(crate) fn millis(self) -> u64 {
        self.retry_after.div_ceil(1_000_000)
    }

    /// Finds a rejection in `error` or its sources, where hyper and reqwest put a connector's.
    ///
    /// ```
    /// # use tower_backoff::{Gate, Policy, Rejected};
    /// # let gate = Gate::new(Policy::default());
    /// # gate.mark_fail();
    /// let error: tower::BoxError = gate.try_enter().unwrap_err().into();
    /// assert!(Rejected::find(&*error).is_some());
    /// ```
    pub fn find(error: &(dyn Error + 'static)) -> Option<Self> {
        iter::successors(Some(error), |&error| error.source())
            .find_map(|error| error.downcast_ref().copied())
    }
}

impl fmt::Debug for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejected").field("retry_after", &self.retry_after()).finish()
    }
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "backing off; retry after {:?}", Duration::from_millis(self.millis()))
    }
}

impl Error for Rejected {}
