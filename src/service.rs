//! The service.

use std::{
    fmt,
    task::{Context, Poll},
    time::Duration,
};

use tower_service::Service;

use crate::{
    Classify, Gate, Plain, Reject, ResponseFuture,
    admission::{Admission, Readiness},
    oneshot::Oneshot,
    reject::Answer,
    renew::Renew,
};

/// A service behind a [`Gate`], made by [`BackoffLayer`](crate::BackoffLayer).
///
/// `poll_ready` never fails because of the gate, since Tower reads that as a dead service. To
/// reject, it reports ready without touching the inner service, and the response future answers.
/// To delay, it returns `Pending`.
///
/// Clones share the gate, but not a readiness. If the gate stops a clone, or the handle that it was
/// cloned from, after it has polled the inner service, it swaps that for a clone to free any
/// capacity that it holds. A handle that was never cloned can't, and keeps the capacity until its
/// next call or its drop.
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
    classify: C,
    reject: R,
}

impl<S, C, R> Backoff<S, C, R> {
    #[inline]
    pub(crate) fn new(
        inner: S,
        renew: Renew<S>,
        gate: Gate,
        max_wait: Duration,
        classify: C,
        reject: R,
    ) -> Self {
        let admission = Admission::new(gate, max_wait);
        Self { inner, admission, renew, classify, reject }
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

    /// Looks at the gate, then waits for the inner service, and only then reserves a place. A
    /// caller queued at the inner service thus holds nothing that the probe needs.
    #[inline(never)]
    fn poll_guarded<Request>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>>
    where
        S: Service<Request>,
    {
        if let Readiness::Granted(_) = self.admission.readiness {
            let polled = self.inner.poll_ready(cx);
            if polled.is_pending() {
                self.admission.release();
            }
            return polled;
        }
        loop {
            match self.admission.poll_gate(cx) {
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(rejected)) => {
                    self.step_back(Readiness::Refused(rejected));
                    return Poll::Ready(Ok(()));
                }
                Poll::Pending => {
                    self.step_back(Readiness::Idle);
                    return Poll::Pending;
                }
            }
            let refused = matches!(self.admission.readiness, Readiness::Refused(_));
            if !refused {
                self.admission.readiness = Readiness::Queued;
            }
            match self.inner.poll_ready(cx)? {
                Poll::Ready(()) if self.admission.reserve() => return Poll::Ready(Ok(())),
                // Ready stays ready, so the refusal stands.
                _ if refused => {
                    self.renew.renew(&mut self.inner);
                    return Poll::Ready(Ok(()));
                }
                // Another caller got the last place.
                Poll::Ready(()) => {}
                Poll::Pending => return Poll::Pending,
            }
        }
    }

    #[inline]
    fn step_back(&mut self, readiness: Readiness) {
        if let Readiness::Queued = self.admission.readiness {
            self.renew.renew(&mut self.inner);
        }
        self.admission.readiness = readiness;
    }

    /// Counts an error from the inner `poll_ready` as the result of a call.
    #[cold]
    fn record_unready<T, E>(&mut self, error: E) -> Result<(), E>
    where
        C: Classify<T, E>,
    {
        if let Readiness::Refused(_) = self.admission.readiness {
            self.admission.readiness = Readiness::Idle;
        }
        let result = Err(error);
        if let Ok(ticket) = self.admission.launch() {
            self.classify.classify(&result, self.gate().permit(ticket));
        }
        result.map(drop)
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
                self.admission.readiness =
                    if polled.is_ready() { Readiness::Granted(ticket) } else { Readiness::Queued };
                polled
            }
            None => self.poll_guarded(cx),
        };
        polled.map(|ready| {
            ready.or_else(|error| self.record_unready(error)).map_err(R::Answer::inner_error)
        })
    }

    #[inline(always)]
    fn call(&mut self, request: Request) -> Self::Future {
        let polled_inner =
            matches!(self.admission.readiness, Readiness::Granted(_) | Readiness::Queued);
        match self.admission.launch() {
            Ok(ticket) => {
                // The permit comes first, so that a panic in `call` cancels it.
                let permit = self.gate().permit(ticket);
                ResponseFuture::called(self.inner.call(request), self.classify.clone(), permit)
            }
            Err(rejected) => {
                if polled_inner {
                    self.renew.renew(&mut self.inner);
                }
                self.gate().shared().count_rejection();
                ResponseFuture::rejected(self.reject.reject(rejected, request))
            }
        }
    }
}

impl<S: Clone, C: Clone, R: Clone> Clone for Backoff<S, C, R> {
    #[inline]
    fn clone(&self) -> Self {
        Self {
            inner: self.inner.clone(),
            admission: Admission::new(self.gate().clone(), self.admission.max_wait),
            renew: self.renew.clone(),
            classify: self.classify.clone(),
            reject: self.reject.clone(),
        }
    }
}

impl<S: fmt::Debug, C, R> fmt::Debug for Backoff<S, C, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backoff")
            .field("inner", &self.inner)
            .field("gate", self.gate())
            .field("max_wait", &self.admission.max_wait)
            .finish_non_exhaustive()
    }
}
