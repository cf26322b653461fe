//! The peers as Tower services. The adapters box nothing.

use std::{
    iter,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use failsafe::{FailurePolicy, StateMachine};
use pin_project_lite::pin_project;
use recloser::{AnyError, AsyncRecloser, Recloser, RecloserFuture};
use seatbelt::{
    RecoveryInfo, ResilienceContext,
    breaker::{Breaker, BreakerLayer},
    typestates::{NotSet, Set},
};
use tower::Service;

/// The dependency's error, and the rejection where a peer lets us choose it.
#[derive(Debug)]
pub struct Fault;

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("fault")
    }
}

impl std::error::Error for Fault {}

/// Says whether a response is a failure.
pub trait Judge<T>: Fn(&T) -> bool + Copy + Send + Sync + 'static {}
impl<T, J: Fn(&T) -> bool + Copy + Send + Sync + 'static> Judge<T> for J {}

/// Doubles from `min` to `max`, for the peers whose wait can grow.
pub fn doubling(min: Duration, max: Duration) -> impl Iterator<Item = Duration> + Clone {
    iter::successors(Some(min), move |wait| Some((*wait * 2).min(max)))
}

#[derive(Clone)]
pub struct Reclosed<S>(AsyncRecloser, S);

impl<S> Reclosed<S> {
    pub fn new(recloser: Recloser, inner: S) -> Self {
        Self(recloser.into(), inner)
    }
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

pub struct Failsafe<P, S, J>(StateMachine<P, ()>, S, J);

impl<P: FailurePolicy, S, J> Failsafe<P, S, J> {
    pub fn new(policy: P, inner: S, failed: J) -> Self {
        Self(StateMachine::new(policy, ()), inner, failed)
    }
}

impl<P, S: Clone, J: Copy> Clone for Failsafe<P, S, J> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1.clone(), self.2)
    }
}

impl<P: FailurePolicy, S: Service<R, Error = Fault>, J: Judge<S::Response>, R> Service<R>
    for Failsafe<P, S, J>
{
    type Response = S::Response;
    type Error = Fault;
    type Future = FailsafeFuture<P, S::Future, J>;

    #[inline(always)]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        self.1.poll_ready(cx)
    }

    #[inline(always)]
    fn call(&mut self, request: R) -> Self::Future {
        if self.0.is_call_permitted() {
            FailsafeFuture::Called {
                breaker: self.0.clone(),
                failed: self.2,
                inner: self.1.call(request),
            }
        } else {
            FailsafeFuture::Rejected
        }
    }
}

pin_project! {
    #[project = FailsafeProjection]
    pub enum FailsafeFuture<P, F, J> {
        Called { breaker: StateMachine<P, ()>, failed: J, #[pin] inner: F },
        Rejected,
    }
}

impl<P: FailurePolicy, F: Future<Output = Result<T, Fault>>, T, J: Judge<T>> Future
    for FailsafeFuture<P, F, J>
{
    type Output = F::Output;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let FailsafeProjection::Called { breaker, failed, inner } = self.project() else {
            return Poll::Ready(Err(Fault));
        };
        let result = ready!(inner.poll(cx));
        if result.as_ref().is_ok_and(|response| !failed(response)) {
            breaker.on_success()
        } else {
            breaker.on_error()
        }
        Poll::Ready(result)
    }
}

/// seatbelt with its own defaults, where errors count and `failed` judges a response.
pub fn seatbelt<R: 'static, T: 'static>(
    failed: impl Judge<T>,
) -> BreakerLayer<R, Result<T, Fault>, Set, Set> {
    seatbelt_judging(move |result: &Result<T, Fault>| result.as_ref().map_or(true, failed))
        .rejected_input_error(|_, _| Fault)
}

pub fn seatbelt_judging<In, Out>(failed: impl Judge<Out>) -> BreakerLayer<In, Out, Set, NotSet> {
    Breaker::layer("bench", &ResilienceContext::new(tick::Clock::new_tokio())).recovery_with(
        move |output, _| if failed(output) { RecoveryInfo::retry() } else { RecoveryInfo::never() },
    )
}
