//! The service.

use std::{
    fmt,
    task::{Context, Poll, Waker},
};

use tower_service::Service;

use super::{
    Answer, Classify, Hooks, Oneshot, Plain, Reject, ResponseFuture,
    future::report_error,
    readiness::{Admission, Readiness},
    renew::Renew,
};
use crate::{
    Gate,
    error::RetryAfter,
    machine::{Role, Ticket},
};

/// A service behind a [`Gate`], made by [`BackoffLayer`](crate::BackoffLayer).
///
/// `poll_ready` never fails because of the gate, since Tower reads that as a dead service. To
/// reject, it reports ready without touching the inner service, and the response future answers.
/// To delay, it returns `Pending`.
///
/// Clones share the gate, but not a readiness. If the gate stops a clone, or the handle that it was
/// cloned from, after it has polled the inner service, it swaps that for a clone to free any
/// capacity that it holds. A handle that was never cloned can't. If the gate has other services,
/// which may need that capacity, it makes that one call instead, except in a pause.
///
/// ```
/// use std::time::Duration;
/// use tower::{Layer, util::BoxCloneService};
/// use tower_backoff::{Backoff, BackoffLayer};
///
/// type Lookup = BoxCloneService<String, u64, std::io::Error>;
///
/// struct App {
///     lookup: Backoff<Lookup>,
/// }
///
/// let lookup = Lookup::new(tower::service_fn(async |name: String| Ok(name.len() as u64)));
/// let layer = BackoffLayer::new(Duration::from_secs(1), Duration::from_secs(10));
/// let app = App { lookup: layer.layer(lookup) };
/// assert!(app.lookup.gate().can_run());
/// ```
pub struct Backoff<S, C = Plain, R = C> {
    inner: S,
    admission: Admission,
    renew: Renew<S>,
    hooks: Hooks<C, R>,
}

impl<S> Backoff<S> {
    /// Puts `inner` behind a [`Gate`], or behind a new one with this [`Policy`](crate::Policy).
    /// For delay mode and hooks, use the [layer](crate::BackoffLayer).
    #[track_caller]
    pub fn new(inner: S, gate: impl Into<Gate>) -> Self {
        Self::wrapping(inner, gate.into(), Hooks::PLAIN)
    }
}

impl<S, C, R> Backoff<S, C, R> {
    pub(super) fn wrapping(inner: S, gate: Gate, hooks: Hooks<C, R>) -> Self {
        Self { inner, renew: Renew::new(&gate), admission: Admission::new(gate), hooks }
    }

    /// A handle over a clone of `inner`.
    #[inline]
    pub(crate) fn cloning(inner: &S, gate: Gate, hooks: Hooks<C, R>) -> Self
    where
        S: Clone,
    {
        let (inner, renew) = (inner.clone(), Renew::Cloned(S::clone));
        Self { inner, renew, admission: Admission::new(gate), hooks }
    }

    /// The gate that this service and its clones share.
    pub fn gate(&self) -> &Gate {
        &self.admission.gate
    }

    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The inner service.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// The inner service, without the gate.
    pub fn into_inner(self) -> S {
        self.inner
    }

    /// Waits until this is ready, and calls it.
    ///
    /// This stands in for Tower's `ServiceExt::oneshot`, which rustc fails to prove `Send` when a
    /// hook or a boxed inner service mentions `BoxError`.
    pub fn oneshot<Request, Fut>(self, request: Request) -> impl Future<Output = Fut::Output>
    where
        Self: Service<Request, Future = Fut>,
        Fut: Future<
            Output = Result<
                <Self as Service<Request>>::Response,
                <Self as Service<Request>>::Error,
            >,
        >,
    {
        Oneshot::new(self, request)
    }

    /// Gets a place at the gate, and then waits for the inner service.
    #[inline(never)]
    fn poll_guarded<Request>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>>
    where
        S: Service<Request>,
    {
        let polled_inner = matches!(self.admission.readiness, Readiness::Queued(_));
        let ticket = match self.admission.readiness {
            // Ready stays ready.
            Readiness::Refused(_) => return Poll::Ready(self.review_refusal(cx)),
            Readiness::Granted(ticket) => ticket,
            Readiness::Idle | Readiness::Queued(_) => {
                match self.admission.poll_reserve(self.hooks.max_wait, cx) {
                    Poll::Ready(Ok(ticket)) => ticket,
                    Poll::Ready(Err(_)) if polled_inner && self.renew.would_strand_capacity() => {
                        Ticket::STALE
                    }
                    Poll::Ready(Err(retry_after)) => {
                        self.step_back(polled_inner);
                        (self.admission.readiness, self.admission.waiter) =
                            (Readiness::Refused(retry_after), None);
                        return Poll::Ready(Ok(()));
                    }
                    Poll::Pending => {
                        self.step_back(polled_inner);
                        return Poll::Pending;
                    }
                }
            }
        };
        let polled = self.poll_inner(ticket, cx);
        if polled.is_ready() {
            self.admission.waiter = None;
        }
        polled
    }

    #[inline(always)]
    fn poll_inner<Request>(
        &mut self,
        ticket: Ticket,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), S::Error>>
    where
        S: Service<Request>,
    {
        let scope = self.admission.gate.scope(ticket);
        let polled = self.inner.poll_ready(cx);
        drop(scope);
        self.admission.note_inner(ticket, polled.is_ready());
        polled
    }

    /// A refusal may be old. If the gate admits the call by now, and the inner service is ready
    /// without waiting, this turns it into a grant.
    fn review_refusal<Request>(&mut self, cx: &mut Context<'_>) -> Result<(), S::Error>
    where
        S: Service<Request>,
    {
        let refusal = self.admission.readiness;
        match self.gate().reserve(None).map(|ticket| self.poll_inner(ticket, cx)) {
            Ok(Poll::Ready(ready)) => return ready,
            Ok(Poll::Pending) => {
                self.renew.renew(&mut self.inner);
                self.admission.readiness = refusal;
            }
            Err(retry_after) => self.admission.readiness = Readiness::Refused(retry_after),
        }
        Ok(())
    }

    /// Gives back what the inner service may hold.
    fn step_back(&mut self, polled_inner: bool) {
        if polled_inner {
            let given_back = self.renew.renew(&mut self.inner);
            self.admission.readiness =
                if given_back { Readiness::Idle } else { Readiness::Queued(None) };
        }
    }

    /// Decides a call on a gate that is not healthy, or that was not when `poll_ready` looked.
    #[inline(never)]
    fn launch_guarded<Request>(&mut self) -> Result<Ticket, RetryAfter>
    where
        S: Service<Request>,
        C: Classify<S::Response, S::Error>,
        R: Reject<Request, C::Response, S::Error>,
    {
        self.admission.waiter = None;
        if let Readiness::Refused(retry_after) = self.admission.readiness
            && let Err(error) = self.review_refusal(&mut Context::from_waker(Waker::noop()))
        {
            self.record_unready::<R::Answer, _, _>(error);
            return Err(retry_after);
        }
        let reserved = match self.admission.take() {
            Readiness::Idle | Readiness::Queued(_) => return self.gate().launch(None),
            Readiness::Refused(retry_after) => return Err(retry_after),
            Readiness::Granted(ticket) => ticket,
        };
        let held = Some(reserved).filter(|ticket| !ticket.is(Role::Ordinary));
        self.admission.gate.launch(held).or_else(|retry_after| {
            // Delay mode keeps its word.
            if !self.hooks.max_wait.is_zero() || self.renew.would_strand_capacity() {
                return Ok(reserved.without_slot());
            }
            self.renew.renew(&mut self.inner);
            Err(retry_after)
        })
    }

    /// Counts an error from the inner `poll_ready` as the result of a call.
    #[cold]
    fn record_unready<A, T, E>(&mut self, error: E) -> A::Error
    where
        C: Classify<T, E>,
        A: Answer<C::Response, E>,
    {
        let held = if let Readiness::Granted(ticket) = self.admission.take() {
            Some(ticket)
        } else {
            None
        };
        match self.gate().launch(held) {
            Ok(ticket) => {
                report_error::<C, A, T, E>(error, &self.hooks.classify, self.gate().permit(ticket))
            }
            Err(_) => A::inner_error(error),
        }
    }
}

impl<S, C, R, Request> Service<Request> for Backoff<S, C, R>
where
    S: Service<Request>,
    C: Classify<S::Response, S::Error>,
    R: Reject<Request, C::Response, S::Error>,
{
    type Response = C::Response;
    type Error = <R::Answer as Answer<C::Response, S::Error>>::Error;
    type Future = ResponseFuture<S::Future, C, R::Answer>;

    // Inlining is forced here, in `call` and in the future: it saves copies of the inner future.
    #[inline(always)]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        let polled = match self.admission.shortcut() {
            Some(ticket) => {
                let polled = self.inner.poll_ready(cx);
                self.admission.readiness = if polled.is_ready() {
                    Readiness::Granted(ticket)
                } else {
                    Readiness::Queued(None)
                };
                polled
            }
            None => self.poll_guarded(cx),
        };
        polled.map_err(|error| self.record_unready::<R::Answer, _, _>(error))
    }

    #[inline(always)]
    fn call(&mut self, request: Request) -> Self::Future {
        let ticket = match (self.admission.readiness, self.gate().free_ticket()) {
            (Readiness::Granted(_), Some(ticket)) => {
                self.admission.readiness = Readiness::Idle;
                ticket
            }
            _ => match self.launch_guarded() {
                Ok(ticket) => ticket,
                Err(retry_after) => {
                    return self.hooks.turn_away::<S, _>(request, self.gate().reject(retry_after));
                }
            },
        };
        let permit = self.gate().permit(ticket);
        self.hooks.call(&mut self.inner, request, permit)
    }
}

impl<S: Clone, C: Clone, R: Clone> Clone for Backoff<S, C, R> {
    #[inline]
    fn clone(&self) -> Self {
        self.renew.learn_to_clone();
        Self::cloning(&self.inner, self.gate().clone(), self.hooks.clone())
    }
}

impl<S: fmt::Debug, C, R> fmt::Debug for Backoff<S, C, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backoff")
            .field("inner", &self.inner)
            .field("gate", self.gate())
            .field("max_wait", &self.hooks.max_wait)
            .finish_non_exhaustive()
    }
}
