//! One call behind the gate, without a service.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use pin_project_lite::pin_project;

use super::{Answer, Classify, Plain, future::poll_call};
use crate::{Gate, Outcome, Permit, Rejected, gate::Waiter};

impl Gate {
    /// Waits until a call is admitted, runs `call`, and counts an `Err` as a failure. The error's
    /// `Debug` form is the [cause](crate::Status::cause).
    ///
    /// Add [`classify`](Run::classify) where some errors are the caller's own, and
    /// [`max_wait`](Run::max_wait) where somebody is waiting for an answer.
    ///
    /// ```
    /// use std::{io::ErrorKind, time::Duration};
    /// use tower_backoff::{Gate, Outcome};
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
    /// let disk = Gate::default();
    /// let read = disk
    ///     .run(tokio::fs::read("missing.toml"))
    ///     .classify(|result| match result {
    ///         Err(error) if error.kind() != ErrorKind::NotFound => Outcome::Failure,
    ///         _ => Outcome::Success,
    ///     })
    ///     .max_wait(Duration::from_millis(200))
    ///     .await?;
    /// assert!(read.is_err());
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops `call`, and gives it up as dropping a [`Permit`] does.
    ///
    /// # Panics
    ///
    /// The future panics if it has to wait outside a Tokio runtime with timers.
    #[inline]
    pub fn run<T, E: fmt::Debug, Call>(&self, call: Call) -> Run<'_, Call, Call::IntoFuture>
    where
        Call: IntoFuture<Output = Result<T, E>>,
    {
        Run { gate: self, classify: Plain, stage: Stage::Waiting { call, waiter: None } }
    }
}

pin_project! {
    /// The future of [`Gate::run`]. `F` is the future that `Call` turns into.
    #[must_use = "futures do nothing unless polled"]
    pub struct Run<'a, Call, F, C = Plain> {
        gate: &'a Gate,
        classify: C,
        #[pin]
        stage: Stage<Call, F>,
    }
}

pin_project! {
    /// The future of [`Run::max_wait`].
    #[must_use = "futures do nothing unless polled"]
    pub struct RunWithin<'a, Call, F, C = Plain> {
        #[pin]
        run: Run<'a, Call, F, C>,
        max_wait: Duration,
    }
}

pin_project! {
    // In this order the call stays where it is when it starts to run.
    #[project = StageProjection]
    #[project_replace = OldStage]
    #[repr(u8)]
    enum Stage<Call, F> {
        Waiting { call: Call, waiter: Option<Pin<Box<Waiter>>> },
        Starting,
        Running { #[pin] future: F, permit: Permit },
    }
}

impl<'a, Call, F, T, E, C> Run<'a, Call, F, C>
where
    F: Future<Output = Result<T, E>>,
{
    /// Decides with a closure what the result says about the dependency.
    #[inline]
    pub fn classify<D>(self, classify: D) -> Run<'a, Call, F, D>
    where
        D: Fn(&Result<T, E>) -> Outcome + Clone,
    {
        Run { gate: self.gate, classify, stage: self.stage }
    }

    /// Waits no longer than `max_wait` for the gate, as in
    /// [delay mode](crate::BackoffLayer::delay), and with zero not at all. The call's result then
    /// comes inside another, whose error is [`Rejected`]. The call itself is never cut short.
    #[inline]
    pub fn max_wait(self, max_wait: Duration) -> RunWithin<'a, Call, F, C> {
        RunWithin { run: self, max_wait }
    }
}

impl<'a, Call, F, T, E, C> RunWithin<'a, Call, F, C>
where
    F: Future<Output = Result<T, E>>,
{
    /// Decides with a closure what the result says about the dependency.
    #[inline]
    pub fn classify<D>(self, classify: D) -> RunWithin<'a, Call, F, D>
    where
        D: Fn(&Result<T, E>) -> Outcome + Clone,
    {
        self.run.classify(classify).max_wait(self.max_wait)
    }
}

impl<Call, F, T, E: fmt::Debug, C> Run<'_, Call, F, C>
where
    Call: IntoFuture<IntoFuture = F>,
    F: Future<Output = Result<T, E>>,
    C: Classify<T, E, Response = T>,
{
    #[inline(always)]
    fn poll_within(
        self: Pin<&mut Self>,
        max_wait: Option<Duration>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Result<T, E>, Rejected>> {
        let mut this = self.project();
        if let StageProjection::Waiting { waiter, .. } = this.stage.as_mut().project() {
            let gate = *this.gate;
            let mut permit = match gate.free_ticket() {
                Some(ticket) => gate.permit(ticket),
                None => ready!(gate.poll_enter(waiter, max_wait, cx))?,
            };
            if let OldStage::Waiting { call, .. } =
                this.stage.as_mut().project_replace(Stage::Starting)
            {
                this.stage
                    .set(Stage::Running { future: call.into_future(), permit: permit.take() });
            }
        }
        let StageProjection::Running { future, permit } = this.stage.project() else {
            panic!("polled after a panic")
        };
        poll_call::<F, C, Debugged, T, E>(future, this.classify, permit, cx).map(Ok)
    }
}

impl<Call, F, T, E: fmt::Debug, C> Future for Run<'_, Call, F, C>
where
    Call: IntoFuture<IntoFuture = F>,
    F: Future<Output = Result<T, E>>,
    C: Classify<T, E, Response = T>,
{
    type Output = Result<T, E>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_within(None, cx).map(|ran| ran.expect("a wait without a limit is never rejected"))
    }
}

impl<Call, F, T, E: fmt::Debug, C> Future for RunWithin<'_, Call, F, C>
where
    Call: IntoFuture<IntoFuture = F>,
    F: Future<Output = Result<T, E>>,
    C: Classify<T, E, Response = T>,
{
    type Output = Result<Result<T, E>, Rejected>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.run.poll_within(Some(*this.max_wait), cx)
    }
}

/// Keeps the error type, and shows it by `Debug`, which nearly every error has.
enum Debugged {}

impl<T, E: fmt::Debug> Answer<T, E> for Debugged {
    type Error = E;

    fn into_result(self) -> Result<T, E> {
        match self {}
    }

    #[inline]
    fn inner_error(error: E) -> E {
        error
    }

    fn show(error: &E, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        error.fmt(f)
    }
}

impl<Call, F, C> fmt::Debug for Run<'_, Call, F, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("gate", self.gate).finish_non_exhaustive()
    }
}

impl<Call, F, C> fmt::Debug for RunWithin<'_, Call, F, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunWithin")
            .field("run", &self.run)
            .field("max_wait", &self.max_wait)
            .finish()
    }
}
