//! The layer.

use std::{fmt, time::Duration};

use tower::Layer;

use super::{Backoff, Hooks, Plain};
use crate::{Gate, Outcome, Policy, Rejected};

/// Puts services behind one shared [`Gate`].
///
/// The gate is made with the layer, so every service that the layer or its clones wrap shares it.
/// `C` and `R` are the [classifier](Self::classify) and the [rejection](Self::reject); a preset
/// is both.
///
/// ```
/// use std::time::Duration;
/// use tower::ServiceBuilder;
/// use tower_backoff::{BackoffLayer, Rejected};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let read = ServiceBuilder::new()
///     .layer(BackoffLayer::new(Duration::from_secs(1), Duration::from_secs(10)))
///     .service_fn(async |path| std::fs::read(path));
///
/// let first = read.clone().oneshot("missing.toml").await.unwrap_err();
/// assert!(first.is::<std::io::Error>());
/// let second = read.clone().oneshot("missing.toml").await.unwrap_err();
/// assert!(second.is::<Rejected>());
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct BackoffLayer<C = Plain, R = C> {
    pub(crate) gate: Gate,
    pub(crate) hooks: Hooks<C, R>,
}

impl BackoffLayer {
    /// Backs off on every error, from `min` to `max`. Short for
    /// `with_gate(Policy::strict(min, max))`.
    ///
    /// # Panics
    ///
    /// If `min` is zero or greater than `max`.
    #[track_caller]
    pub fn new(min: Duration, max: Duration) -> Self {
        Self::with_gate(Policy::strict(min, max))
    }

    /// Takes a [`Gate`] to share, or a [`Policy`] for a new one.
    #[track_caller]
    pub fn with_gate(gate: impl Into<Gate>) -> Self {
        Self { gate: gate.into(), hooks: Hooks::PLAIN }
    }
}

impl<C, R> BackoffLayer<C, R> {
    /// Makes callers wait in `poll_ready` for up to `max_wait` instead of rejecting them.
    /// `Duration::MAX` waits for good.
    ///
    /// Callers are served in the order that they came. A wait that is known to outlast `max_wait`
    /// is rejected at once, and so is a caller beyond [`Policy::max_waiters`].
    ///
    /// ```
    /// use std::time::Duration;
    /// use tower::ServiceBuilder;
    /// use tower_backoff::BackoffLayer;
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
    /// let secs = Duration::from_secs;
    /// let read = ServiceBuilder::new()
    ///     .layer(BackoffLayer::new(secs(1), secs(10)).delay(secs(60)))
    ///     .service_fn(async |path| std::fs::read(path));
    ///
    /// let start = tokio::time::Instant::now();
    /// for _ in 0..3 {
    ///     read.clone().oneshot("missing.toml").await.unwrap_err();
    /// }
    /// assert_eq!(start.elapsed(), secs(1 + 2));
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// The service panics if it has to wait outside a Tokio runtime with timers.
    pub fn delay(mut self, max_wait: Duration) -> Self {
        self.hooks.max_wait = max_wait;
        self
    }

    /// Decides with a closure what each result says about the dependency.
    ///
    /// ```
    /// use std::io::{Error, ErrorKind};
    /// use tower_backoff::{BackoffLayer, Outcome, Policy};
    ///
    /// let layer = BackoffLayer::with_gate(Policy::default()).classify(
    ///     |result: &Result<Vec<u8>, Error>| match result {
    ///         Ok(_) => Outcome::Success,
    ///         Err(error) if error.kind() == ErrorKind::InvalidInput => Outcome::Ignore,
    ///         Err(_) => Outcome::Failure,
    ///     },
    /// );
    /// ```
    pub fn classify<F, T, E>(self, classify: F) -> BackoffLayer<F, R>
    where
        F: Fn(&Result<T, E>) -> Outcome + Clone,
    {
        self.classify_with(classify)
    }

    /// As [`classify`](Self::classify), for a type that implements [`Classify`](crate::Classify).
    /// It is a method of its own so that rustc can infer the types of a closure in the other.
    pub fn classify_with<D>(self, classify: D) -> BackoffLayer<D, R> {
        let Hooks { max_wait, reject, .. } = self.hooks;
        BackoffLayer { gate: self.gate, hooks: Hooks { max_wait, classify, reject } }
    }

    /// Answers rejected calls with a closure, which gets the untouched request and returns a
    /// fallback response or an error. The service keeps its error type, and nothing is allocated.
    ///
    /// ```
    /// use tower::ServiceBuilder;
    /// use tower_backoff::{BackoffLayer, Policy};
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
    /// let layer = BackoffLayer::with_gate(Policy::default())
    ///     .reject(|_rejected, path| Ok(format!("# defaults for {path}")));
    /// layer.gate().mark_fail();
    /// let read = ServiceBuilder::new()
    ///     .layer(layer)
    ///     .service_fn(async |path: &str| std::fs::read_to_string(path));
    /// assert_eq!(read.oneshot("app.toml").await.unwrap(), "# defaults for app.toml");
    /// # }
    /// ```
    pub fn reject<F, Request, T, E>(self, reject: F) -> BackoffLayer<C, F>
    where
        F: Fn(Rejected, Request) -> Result<T, E> + Clone,
    {
        self.reject_with(reject)
    }

    /// As [`reject`](Self::reject), for a type that implements [`Reject`](crate::Reject).
    pub fn reject_with<Q>(self, reject: Q) -> BackoffLayer<C, Q> {
        let Hooks { max_wait, classify, .. } = self.hooks;
        BackoffLayer { gate: self.gate, hooks: Hooks { max_wait, classify, reject } }
    }

    #[allow(dead_code, reason = "for presets that have settings")]
    pub(crate) fn classifier_mut(&mut self) -> &mut C {
        &mut self.hooks.classify
    }

    /// The gate, to watch or control it.
    pub fn gate(&self) -> &Gate {
        &self.gate
    }
}

impl<S, C: Clone, R: Clone> Layer<S> for BackoffLayer<C, R> {
    type Service = Backoff<S, C, R>;

    fn layer(&self, inner: S) -> Self::Service {
        Backoff::wrapping(inner, self.gate.clone(), self.hooks.clone())
    }
}

impl<C, R> fmt::Debug for BackoffLayer<C, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BackoffLayer")
            .field("gate", &self.gate)
            .field("max_wait", &self.hooks.max_wait)
            .finish_non_exhaustive()
    }
}
