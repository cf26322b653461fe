//! The numbers that a gate follows, and their validation.

use std::time::Duration;

/// When a gate backs off, and for how long.
///
/// Start from [`strict`](Self::strict), [`tolerant`](Self::tolerant) or the default, which is
/// `tolerant(100 ms, 10 s)`.
///
/// ```
/// use std::time::Duration;
/// use tower_backoff::{Gate, Policy};
///
/// let policy = Policy::tolerant(Duration::from_millis(50), Duration::from_secs(30))
///     .factor(1.5)
///     .slow_start(64);
/// assert!(Gate::new(policy).can_run());
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Policy {
    pub(crate) min: Duration,
    pub(crate) max: Duration,
    pub(crate) factor: f64,
    pub(crate) jitter: f64,
    pub(crate) passes: u32,
    pub(crate) probe_timeout: Duration,
    pub(crate) hint_limit: Duration,
    pub(crate) seed: Option<u64>,
    pub(crate) max_waiters: usize,
    pub(crate) max_keys: usize,
    pub(crate) slow_start: u32,
    pub(crate) reset_after: Duration,
    pub(crate) slow_call: Duration,
    pub(crate) dry_run: bool,
}

impl Policy {
    /// Backs off on every error, without jitter: for pollers, reconnect loops and supervisors.
    ///
    /// The first period is `min`, and each failed probe doubles it, up to `max`.
    ///
    /// # Panics
    ///
    /// If `min` is zero or greater than `max`.
    #[track_caller]
    pub fn strict(min: Duration, max: Duration) -> Self {
        Self::tolerant(min, max).passes(0).jitter(0.0)
    }

    /// Rides out stray errors, with 10 [passes](Self::passes) and a [jitter](Self::jitter) of
    /// 0.2: for request traffic.
    ///
    /// # Panics
    ///
    /// If `min` is zero or greater than `max`.
    #[track_caller]
    pub fn tolerant(min: Duration, max: Duration) -> Self {
        Self { min, max, ..Self::default() }.checked()
    }

    /// Sets what each failed probe multiplies the period by. The default is 2.
    ///
    /// # Panics
    ///
    /// If `factor` is below 1 or not finite.
    #[track_caller]
    pub fn factor(self, factor: f64) -> Self {
        Self { factor, ..self }.checked()
    }

    /// Draws each wait from `period..=period * (1 + jitter)`, slid down to fit under `max` and
    /// never below `min`.
    ///
    /// # Panics
    ///
    /// If `jitter` is not between 0 and 1.
    #[track_caller]
    pub fn jitter(self, jitter: f64) -> Self {
        Self { jitter, ..self }.checked()
    }

    /// Sets how many errors a gate can ride out.
    ///
    /// Each success earns a pass, up to this limit, and each error spends one. An error with none
    /// left starts a backoff. A new or just recovered gate has none.
    pub fn passes(self, passes: u32) -> Self {
        Self { passes, ..self }
    }

    /// Sets how long a probe may go unanswered before another is admitted. The default is 10 s.
    ///
    /// The value is clamped between the current period and `max`. The slow probe keeps running,
    /// and its result still counts.
    pub fn probe_timeout(self, probe_timeout: Duration) -> Self {
        Self { probe_timeout, ..self }
    }

    /// Caps a server's hint, such as `Retry-After`. The default is 300 s; zero ignores hints.
    pub fn hint_limit(self, hint_limit: Duration) -> Self {
        Self { hint_limit, ..self }
    }

    /// Makes the jitter repeatable, for tests. Without a seed, gates draw independently.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Sets how many callers may wait in [delay mode](crate::BackoffLayer::delay) before further
    /// ones are rejected. The default is 100,000.
    pub fn max_waiters(self, max_waiters: usize) -> Self {
        Self { max_waiters, ..self }
    }

    /// Sets how many keys get a gate of their own, with the `keyed` feature. The default is 10,000.
    ///
    /// # Panics
    ///
    /// If `max_keys` is zero.
    #[track_caller]
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys, ..self }.checked()
    }

    /// Recovers gently: after a good probe two calls may be in flight, and each success allows
    /// one more, until the limit reaches `size` and is lifted.
    ///
    /// A backoff that starts during this ramp continues the schedule. The default is 0: no ramp.
    pub fn slow_start(self, size: u32) -> Self {
        Self { slow_start: size, ..self }
    }

    /// Remembers the period until this long has passed without an error, so that a flapping
    /// dependency keeps backing off. The default is zero: a recovery forgets it at once.
    ///
    /// Time spent backing off does not count. Time spent in a running call does, so choose a
    /// value above the time that a call takes to fail.
    pub fn reset_after(self, reset_after: Duration) -> Self {
        Self { reset_after, ..self }
    }

    /// Counts a call as a failure if it takes longer than `limit`, or is dropped after that long.
    ///
    /// This catches a hang when the timeout is outside the layer; the gate itself cuts no call
    /// short. It costs two clock reads per call. The default, `Duration::MAX`, turns it off.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[track_caller]
    pub fn slow_call(self, limit: Duration) -> Self {
        Self { slow_call: limit, ..self }.checked()
    }

    /// Lets every call through, while status, events, logs and metrics report what the gate
    /// would have done.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    pub(crate) fn validate(self) -> Result<Self, String> {
        let Self { min, max, factor, jitter, .. } = self;
        Err(if min.is_zero() {
            "`min` must be greater than zero".into()
        } else if min > max {
            format!("`min` ({min:?}) must not exceed `max` ({max:?})")
        } else if !(1.0..f64::INFINITY).contains(&factor) {
            format!("`factor` must be a finite number of at least 1, not {factor}")
        } else if !(0.0..=1.0).contains(&jitter) {
            format!("`jitter` must be between 0 and 1, not {jitter}")
        } else if self.slow_call.is_zero() {
            "`slow_call` must be greater than zero".into()
        } else if self.max_keys == 0 {
            "`max_keys` must be greater than zero".into()
        } else {
            return Ok(self);
        })
    }

    #[track_caller]
    fn checked(self) -> Self {
        match self.validate() {
            Ok(policy) => policy,
            Err(fault) => panic!("invalid backoff policy: {fault}"),
        }
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            min: Duration::from_millis(100),
            max: Duration::from_secs(10),
            factor: 2.0,
            jitter: 0.2,
            passes: 10,
            probe_timeout: Duration::from_secs(10),
            hint_limit: Duration::from_secs(300),
            seed: None,
            max_waiters: 100_000,
            max_keys: 10_000,
            slow_start: 0,
            reset_after: Duration::ZERO,
            slow_call: Duration::MAX,
            dry_run: false,
        }
    }
}
