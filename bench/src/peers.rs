//! The peers as Tower services, with their settings. The adapters box nothing.

use std::{
    iter,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use failsafe::{
    FailurePolicy, StateMachine,
    failure_policy::{consecutive_failures, success_rate_over_time_window},
};
use pin_project_lite::pin_project;
use recloser::{AnyError, AsyncRecloser, Recloser, RecloserFuture};
use seatbelt::{
    RecoveryInfo, ResilienceContext,
    breaker::{Breaker, BreakerLayer, HalfOpenMode},
    typestates::Set,
};
use tower::{Layer, Service};
use tower_resilience_circuitbreaker::{CircuitBreaker, CircuitBreakerLayer, DefaultClassifier};

/// The dependency's error, and the rejection where a peer lets us choose it.
#[derive(Debug)]
pub struct Fault;

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("fault")
    }
}

impl std::error::Error for Fault {}

#[derive(Clone, Copy, PartialEq)]
pub enum Trip {
    OnFirstError,
    /// When half of about 100 calls fail.
    OnHalf,
}

/// Doubles from `min` to `max`, for the peers whose wait can grow.
fn doubling(min: Duration, max: Duration) -> impl Iterator<Item = Duration> + Clone {
    iter::successors(Some(min), move |wait| Some((*wait * 2).min(max)))
}

#[derive(Clone)]
pub struct Reclosed<S>(AsyncRecloser, S);

pub fn recloser<S>(inner: S, trip: Trip, min: Duration, max: Duration) -> Reclosed<S> {
    let recloser = Recloser::custom()
        .error_rate(0.5)
        .closed_len(if trip == Trip::OnHalf { 100 } else { 1 })
        .half_open_len(1)
        .open_wait(min)
        .open_wait_strategy(move |flaps: u32, _| doubling(min, max).nth(flaps as usize).unwrap());
    Reclosed(recloser.build().into(), inner)
}

/// recloser decides when its future is first polled, so the inner one must do nothing until then.
impl<S: Service<R>, R> Service<R> for Reclosed<S> {
    type Response = S::Response;
    type Error = recloser::Error<S::Error>;
    type Future = RecloserFuture<S::Future, AnyError>;

    #[inline(always)]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.1.poll_ready(cx).map_err(recloser::Error::Inner)
    }

    #[inline(always)]
    fn call(&mut self, request: R) -> Self::Future {
        self.0.call(self.1.call(request))
    }
}

pub struct Failsafe<P, S>(StateMachine<P, ()>, S);

/// Its cheapest policy.
pub fn failsafe_consecutive<S>(
    inner: S,
    errors: u32,
    min: Duration,
    max: Duration,
) -> Failsafe<impl FailurePolicy + use<S>, S> {
    Failsafe(StateMachine::new(consecutive_failures(errors, doubling(min, max)), ()), inner)
}

pub fn failsafe_on_half<S>(
    inner: S,
    min: Duration,
    max: Duration,
) -> Failsafe<impl FailurePolicy + use<S>, S> {
    let policy =
        success_rate_over_time_window(0.5, 100, Duration::from_secs(2), doubling(min, max));
    Failsafe(StateMachine::new(policy, ()), inner)
}

impl<P, S: Clone> Clone for Failsafe<P, S> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1.clone())
    }
}

impl<P: FailurePolicy, S: Service<R, Error = Fault>, R> Service<R> for Failsafe<P, S> {
    type Response = S::Response;
    type Error = Fault;
    type Future = FailsafeFuture<P, S::Future>;

    #[inline(always)]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        self.1.poll_ready(cx)
    }

    #[inline(always)]
    fn call(&mut self, request: R) -> Self::Future {
        if self.0.is_call_permitted() {
            FailsafeFuture::Called { breaker: self.0.clone(), inner: self.1.call(request) }
        } else {
            FailsafeFuture::Rejected
        }
    }
}

pin_project! {
    #[project = FailsafeProjection]
    pub enum FailsafeFuture<P, F> {
        Called { breaker: StateMachine<P, ()>, #[pin] inner: F },
        Rejected,
    }
}

impl<P: FailurePolicy, F: Future<Output = Result<T, Fault>>, T> Future for FailsafeFuture<P, F> {
    type Output = F::Output;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let FailsafeProjection::Called { breaker, inner } = self.project() else {
            return Poll::Ready(Err(Fault));
        };
        let result = ready!(inner.poll(cx));
        if result.is_ok() {
            breaker.on_success()
        } else {
            breaker.on_error()
        }
        Poll::Ready(result)
    }
}

pub fn seatbelt<R: 'static, T: 'static>(
    trip: Trip,
    wait: Duration,
) -> BreakerLayer<R, Result<T, Fault>, Set, Set> {
    let (throughput, threshold) = if trip == Trip::OnHalf { (100, 0.5) } else { (1, 1e-9) };
    Breaker::layer("bench", &ResilienceContext::new(tick::Clock::new_tokio()))
        .recovery_with(|result: &Result<T, Fault>, _| match result {
            Ok(_) => RecoveryInfo::never(),
            Err(_) => RecoveryInfo::retry(),
        })
        .rejected_input_error(|_, _| Fault)
        .min_throughput(throughput)
        .failure_threshold(threshold)
        .sampling_duration(Duration::from_secs(1))
        .break_duration(wait)
        .half_open_mode(HalfOpenMode::quick())
}

pub fn resilience<S>(inner: S, trip: Trip, wait: Duration) -> CircuitBreaker<S, DefaultClassifier> {
    let builder =
        CircuitBreakerLayer::builder().wait_duration_in_open(wait).permitted_calls_in_half_open(1);
    let builder = match trip {
        Trip::OnFirstError => builder.consecutive_failures(1),
        Trip::OnHalf => builder.failure_rate_threshold(0.5).sliding_window_size(100),
    };
    builder.build().unwrap().layer(inner)
}
