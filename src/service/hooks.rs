//! How a service treats its calls, and the step from an admission to a response future.

use std::time::Duration;

use tower_service::Service;

use super::{Classify, Reject, ResponseFuture};
use crate::{Permit, Rejected};

/// The default for both hooks: an `Err` is a failure, and a rejected caller gets [`Rejected`]
/// inside a [`BoxError`](tower::BoxError).
#[derive(Clone, Copy, Debug, Default)]
pub struct Plain;

#[derive(Clone)]
pub(crate) struct Hooks<C, R> {
    /// Zero in reject mode.
    pub(crate) max_wait: Duration,
    pub(crate) classify: C,
    pub(crate) reject: R,
}

impl Hooks<Plain, Plain> {
    pub(super) const PLAIN: Self =
        Self { max_wait: Duration::ZERO, classify: Plain, reject: Plain };
}

impl<C, R> Hooks<C, R> {
    /// Calls `inner`, which must be ready.
    #[inline(always)]
    pub(crate) fn call<S, Request, A>(
        &self,
        inner: &mut S,
        request: Request,
        mut permit: Permit,
    ) -> ResponseFuture<S::Future, C, A>
    where
        S: Service<Request>,
        C: Clone,
    {
        let future = permit.during(|| inner.call(request));
        // `take` is quicker than a move: see there.
        ResponseFuture::called(future, self.classify.clone(), permit.take())
    }

    #[inline]
    pub(crate) fn turn_away<S, Request>(
        &self,
        request: Request,
        rejected: Rejected,
    ) -> ResponseFuture<S::Future, C, R::Answer>
    where
        S: Service<Request>,
        C: Classify<S::Response, S::Error>,
        R: Reject<Request, C::Response, S::Error>,
    {
        ResponseFuture::rejected(self.reject.reject(rejected, request))
    }
}
