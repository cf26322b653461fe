//! The numbers that a gate follows, and their validation.

use std::time::Duration;

/// When a gate backs off, and for how long.
///
/// Start from [`strict`](Self::strict), [`tolerant`](Self::tolerant) or the default, which is
/// `tolerant(100 ms, 2 s)`. Each setter has a getter, such as [`get_min`](Self::get_min).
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
    pub(crate) pace: bool,
    pub(crate) detect_hangs: bool,
    pub(crate) probe_timeout: Option<Duration>,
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

    /// Backs off from a dead dependency, paces an overloaded one and leaves a flaky one alone: for
    /// request traffic. It has 10 [passes](Self::passes) and a [jitter](Self::jitter) of 0.2.
    ///
    /// # Panics
    ///
    /// If `min` is zero or greater than `max`.
    #[track_caller]
    pub fn tolerant(min: Duration, max: Duration) -> Self {
        Self { min, max, ..Self::default() }.checked()
    }

    /// Sets the first period, and raises `max` to it if that is shorter.
    ///
    /// # Panics
    ///
    /// If `min` is zero.
    #[track_caller]
    pub fn min(self, min: Duration) -> Self {
        Self { min, max: self.max.max(min), ..self }.checked()
    }

    /// Sets the longest period, and lowers `min` to it if that is longer.
    ///
    /// # Panics
    ///
    /// If `max` is zero.
    #[track_caller]
    pub fn max(self, max: Duration) -> Self {
        Self { max, min: self.min.min(max), ..self }.checked()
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
    /// never below `min`. A hint is lengthened by up to that share of its quarter, or of 10 s
    /// if that is less.
    ///
    /// # Panics
    ///
    /// If `jitter` is not between 0 and 1.
    #[track_caller]
    pub fn jitter(self, jitter: f64) -> Self {
        Self { jitter, ..self }.checked()
    }

    /// Sets how many errors in a row a gate always rides out. A longer run starts a backoff, unless
    /// chance, calls in flight or one noisy caller explain it.
    ///
    /// With 0 the gate is strict: every error starts a backoff, and it never paces.
    pub fn passes(self, passes: u32) -> Self {
        Self { passes, ..self }
    }

    /// Sets whether a tolerant gate paces an overloaded dependency, as it does by default. Without
    /// that, it only backs off.
    pub fn pace(self, pace: bool) -> Self {
        Self { pace, ..self }
    }

    /// Sets whether a tolerant gate backs off when callers keep giving up and nothing is answered,
    /// as it does by default. Turn this off where that is normal, as with long polls.
    pub fn detect_hangs(self, detect_hangs: bool) -> Self {
        Self { detect_hangs, ..self }
    }

    /// Sets how long a probe may go unanswered before another is admitted. Without it, that is the
    /// current period on a tolerant gate, and 10 s on a strict one.
    ///
    /// The value is clamped between the current period and `max`. The slow probe keeps running,
    /// and its result still counts.
    pub fn probe_timeout(self, probe_timeout: Duration) -> Self {
        Self { probe_timeout: Some(probe_timeout), ..self }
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
    /// The gate itself cuts no call short. This costs two clock reads per call. The default,
    /// `Duration::MAX`, turns it off.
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

    pub(crate) fn is_strict(&self) -> bool {
        self.passes == 0
    }

    pub(crate) fn paces(&self) -> bool {
        self.pace && !self.is_strict()
    }

    pub(crate) fn detects_hangs(&self) -> bool {
        self.detect_hangs && !self.is_strict()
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

macro_rules! getters {
    ($($getter:ident: $field:ident -> $type:ty,)*) => {
        impl Policy {$(
            #[doc = concat!("Reads [`", stringify!($field), "`](Self::", stringify!($field), ").")]
            pub fn $getter(&self) -> $type {
                self.$field
            }
        )*}
    };
}

getters! {
    get_min: min -> Duration,
    get_max: max -> Duration,
    get_factor: factor -> f64,
    get_jitter: jitter -> f64,
    get_passes: passes -> u32,
    get_pace: pace -> bool,
    get_detect_hangs: detect_hangs -> bool,
    get_probe_timeout: probe_timeout -> Option<Duration>,
    get_hint_limit: hint_limit -> Duration,
    get_seed: seed -> Option<u64>,
    get_max_waiters: max_waiters -> usize,
    get_max_keys: max_keys -> usize,
    get_slow_start: slow_start -> u32,
    get_reset_after: reset_after -> Duration,
    get_slow_call: slow_call -> Duration,
    get_dry_run: dry_run -> bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            min: Duration::from_millis(100),
            max: Duration::from_secs(2),
            factor: 2.0,
            jitter: 0.2,
            passes: 10,
            pace: true,
            detect_hangs: true,
            probe_timeout: None,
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
