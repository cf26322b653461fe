//! What a gate says about itself: a snapshot, and its transitions.

use std::{fmt, time::Duration};

/// What a gate is doing. The [crate docs](crate#phases) show how phases follow each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// Every call passes.
    Healthy,
    /// Calls are spaced out to the [rate](Status::rate) that the dependency can take.
    Pacing,
    /// No call passes until the period ends; the next one after that is the probe.
    BackingOff,
    /// A call is finding out whether the dependency is back.
    Probing,
    /// A [slow start](crate::Policy::slow_start) limits the calls in flight.
    Recovering,
    /// [`Gate::pause`](crate::Gate::pause) holds every call back.
    Paused,
}

impl Phase {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Pacing => "pacing",
            Self::BackingOff => "backing_off",
            Self::Probing => "probing",
            Self::Recovering => "recovering",
            Self::Paused => "paused",
        }
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A snapshot of a gate, from [`Gate::status`](crate::Gate::status).
///
/// ```
/// use tower_backoff::{Gate, Phase, Policy};
///
/// let gate = Gate::new(Policy::default());
/// gate.mark_fail();
/// let status = gate.status();
/// assert_eq!((status.phase, status.period.as_millis()), (Phase::BackingOff, 100));
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Status {
    /// What the gate is doing.
    pub phase: Phase,
    /// The longest that the next call is held back for; `Duration::MAX` in an endless pause.
    pub time_left: Duration,
    /// The current period, before jitter and hints; zero once it is forgotten.
    pub period: Duration,
    /// The calls per second that pass, while they are paced. It is finite and above zero.
    pub rate: Option<f64>,
    /// Why the backoff or the pacing began, in one line of at most 256 bytes. It may tell of your
    /// systems, so keep it from remote callers.
    pub cause: Option<String>,
    /// Failures since the last success.
    pub failures: u64,
    /// How often a backoff has started or gone on.
    pub backoffs: u64,
    /// Probes sent so far.
    pub probes: u64,
    /// Calls turned away so far, or that would have been in a dry run.
    pub rejections: u64,
    /// Callers waiting now.
    pub waiters: usize,
}

// No rate is NaN.
impl Eq for Status {}
impl Eq for Event {}

/// A transition of a gate, for [`Gate::on_event`](crate::Gate::on_event).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// A backoff started, or goes on after a failed probe or a longer hint.
    #[non_exhaustive]
    BackingOff {
        /// The period, before jitter and hints.
        period: Duration,
        /// The time until the next probe.
        wait: Duration,
        /// Failures since the last success.
        failures: u64,
        /// False if this merely repeats the last backoff, as happens at `max`.
        grew: bool,
    },
    /// A probe was sent.
    Probing,
    /// The probe was dropped or ignored, so another is to follow.
    ProbeAbandoned,
    /// The backoff ended, and a slow start began.
    Recovering,
    /// The backoff is over, and any slow start after it. Pacing may follow.
    #[non_exhaustive]
    Recovered {
        /// The period that the backoff had reached.
        period: Duration,
    },
    /// Pacing started. [`Status::rate`] follows its changes.
    #[non_exhaustive]
    Pacing {
        /// The calls per second that pass at first.
        rate: f64,
    },
    /// Pacing ended, because it didn't help or no longer held anybody back, or with a backoff or a
    /// new policy.
    #[non_exhaustive]
    PacingEnded {
        /// The calls per second that it had reached.
        rate: f64,
    },
    /// The gate was paused.
    #[non_exhaustive]
    Paused {
        /// For how long; `Duration::MAX` means until resumed.
        duration: Duration,
    },
    /// A pause ended.
    #[non_exhaustive]
    Resumed {
        /// Whether its time ran out, which is noticed when the gate is next used.
        expired: bool,
    },
    /// The gate was reset.
    Reset,
    /// The gate got another policy.
    PolicyReplaced,
    /// This gate's table of keys has none that it may forget, or a key was too long, so it passed
    /// ungated. Sent at most once a minute.
    KeysExhausted,
}
