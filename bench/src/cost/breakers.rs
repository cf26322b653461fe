//! The four circuit breakers around one service, each at its cheapest.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use failsafe::failure_policy::consecutive_failures;
use pin_project_lite::pin_project;
use recloser::Recloser;
use tower::{Layer, Service};
use tower_resilience_circuitbreaker::CircuitBreakerLayer;

use super::{
    Inner, LONG,
    harness::{Load, Read, Request, Runner, reading, runner},
    table::{Peer, peer},
};
use crate::peers::{self, Failsafe, Fault, Judge, Reclosed};

/// `failed` says whether a response is a failure. The caller gives each response to `read`, if any.
pub fn breakers<S: Inner>(
    load: &Load,
    inner: S,
    failed: impl Judge<S::Response>,
    read: Option<Read<S::Response>>,
) -> Vec<Peer> {
    fn calling<S>(load: &Load, service: S, read: Option<Read<S::Response>>) -> Runner
    where
        S: Service<Request> + Clone + Sync + 'static,
    {
        match read {
            Some(read) => reading(load, service, read),
            None => runner(load, service),
        }
    }
    // Backing off on the first error is the cheapest setting, but stray errors must not trip it.
    let errors: u32 = if load.has_errors() { 20 } else { 1 };

    let recloser = Recloser::custom().error_rate(0.9).closed_len(errors as usize).open_wait(LONG);
    let recloser = Reclosed::new(recloser.build(), Judged(inner.clone(), failed));
    let failsafe = consecutive_failures(errors, peers::doubling(LONG, LONG));
    let failsafe = Failsafe::new(failsafe, inner.clone(), failed);
    let seatbelt = peers::seatbelt(failed).break_duration(LONG);
    let seatbelt = seatbelt.min_throughput(errors).failure_threshold(0.4).layer(inner.clone());
    let resilience = CircuitBreakerLayer::builder()
        .failure_classifier(move |result: &Result<_, Fault>| result.as_ref().map_or(true, failed))
        .consecutive_failures(errors as usize)
        .wait_duration_in_open(LONG);
    vec![
        peer("recloser", calling(load, recloser, read)),
        peer("failsafe", calling(load, failsafe, read)),
        peer("seatbelt", calling(load, seatbelt, read)),
        peer("tower-resilience", calling(load, resilience.build().unwrap().layer(inner), read)),
    ]
}

/// Turns a failed response into an error, as recloser judges nothing else.
#[derive(Clone)]
struct Judged<S, J>(S, J);

impl<S: Service<R, Error = Fault>, R, J: Judge<S::Response>> Service<R> for Judged<S, J> {
    type Response = S::Response;
    type Error = Fault;
    type Future = JudgedFuture<S::Future, J>;

    #[inline(always)]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        self.0.poll_ready(cx)
    }

    #[inline(always)]
    fn call(&mut self, request: R) -> Self::Future {
        JudgedFuture { inner: self.0.call(request), failed: self.1 }
    }
}

pin_project! {
    struct JudgedFuture<F, J> {
        #[pin]
        inner: F,
        failed: J,
    }
}

impl<F: Future<Output = Result<T, Fault>>, T, J: Judge<T>> Future for JudgedFuture<F, J> {
    type Output = F::Output;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        match this.inner.poll(cx) {
            Poll::Ready(Ok(response)) if (this.failed)(&response) => Poll::Ready(Err(Fault)),
            other => other,
        }
    }
}
