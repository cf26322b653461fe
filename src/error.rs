//! The error for a call that the gate turned away.

use std::{error::Error, fmt, iter, str, time::Duration};

use crate::text::bounded;

/// The name of a gate that was given none.
pub(crate) const UNNAMED: &str = "unnamed";

/// The gate turned a call away; the dependency never saw it.
///
/// ```
/// use tower_backoff::{Gate, Policy};
///
/// let gate = Gate::named("billing", Policy::default());
/// gate.mark_fail();
/// let rejected = gate.try_enter().unwrap_err();
/// println!("come back to {} in {:?}", rejected.gate(), rejected.retry_after());
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Rejected(Refusal);

/// The source of a [`Rejected`]. Wrappers such as `io::Error` and anyhow's hide the error that they
/// hold and show only its source, so this is what can always be found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Refusal {
    retry_after: RetryAfter,
    gate: ShortName,
}

/// The time to come back, in nanoseconds. Unlike a `Duration`, it is returned in a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RetryAfter(u64);

impl From<Duration> for RetryAfter {
    #[inline]
    fn from(duration: Duration) -> Self {
        Self(duration.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}

/// A gate's name by value, so that a rejection is `Copy` and touches no shared count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ShortName {
    bytes: [u8; Self::LONGEST],
    length: u8,
}

impl Rejected {
    #[inline]
    pub(crate) fn new(gate: ShortName, retry_after: RetryAfter) -> Self {
        Self(Refusal { retry_after, gate })
    }

    /// How long until a call is worth trying again.
    ///
    /// That is the time left of a backoff or a timed pause, or until a paced call's turn. Where the
    /// end is unknown, it is the policy's `min` during a probe or a slow start, and its `max`
    /// during an endless pause.
    pub fn retry_after(&self) -> Duration {
        Duration::from_nanos(self.0.retry_after.0)
    }

    /// The [name](crate::Gate::name) of the gate, cut to 63 bytes.
    pub fn gate(&self) -> &str {
        self.0.gate.as_str()
    }

    /// Rounded up, so that a caller who waits this long is not early.
    pub(crate) fn millis(self) -> u64 {
        self.0.retry_after.0.div_ceil(1_000_000)
    }

    /// Finds a rejection in `error` or its sources, however it has been wrapped: by hyper, reqwest,
    /// reqwest-middleware, anyhow or an `io::Error`.
    ///
    /// ```
    /// # use tower_backoff::{Gate, Policy, Rejected};
    /// # let gate = Gate::new(Policy::default());
    /// # gate.mark_fail();
    /// let error: tower::BoxError = std::io::Error::other(gate.try_enter().unwrap_err()).into();
    /// assert!(Rejected::find(&*error).is_some());
    /// ```
    pub fn find(error: &(dyn Error + 'static)) -> Option<Self> {
        // Bounded, as sources may run in a circle.
        iter::successors(Some(error), |&error| error.source())
            .take(64)
            .find_map(|error| error.downcast_ref().copied().map(Self))
    }
}

impl fmt::Debug for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejected")
            .field("gate", &self.gate())
            .field("retry_after", &self.retry_after())
            .finish()
    }
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.gate() != UNNAMED {
            write!(f, "{} is ", self.gate().replace(char::is_control, " "))?;
        }
        write!(f, "backing off; retry after {:?}", Duration::from_millis(self.millis()))
    }
}

impl Error for Rejected {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.0)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the call was not sent")
    }
}

impl Error for Refusal {}

impl ShortName {
    const LONGEST: usize = 63;

    pub(crate) fn new(name: &str) -> Self {
        let (name, mut bytes) = (bounded(name, Self::LONGEST), [0; Self::LONGEST]);
        bytes[..name.len()].copy_from_slice(name.as_bytes());
        Self { bytes, length: name.len() as u8 }
    }

    fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.length.into()]).expect("copied from a string")
    }
}

impl fmt::Debug for ShortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}
