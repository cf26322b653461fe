//! The keyed service.

use std::{
    fmt,
    task::{Context, Poll},
};

use tower_service::Service;

use super::{Gates, Key, KeyOf, KeyedLayer, ResponseFuture};
use crate::{Answer, Backoff, Classify, Plain, Reject, service::Oneshot};

/// A service behind one gate per key, made by [`KeyedLayer`].
///
/// `poll_ready` can't see the request, so it only asks the inner service, and `call` decides. A
/// call that is rejected or has to wait first gives back the inner service's capacity, by swapping
/// it for a clone. An error from `poll_ready` belongs to no key, and counts for none.
pub struct Keyed<S, K, F, C = Plain, R = C> {
    pub(super) inner: S,
    pub(super) layer: KeyedLayer<K, F, C, R>,
}

impl<S, K, F, C, R> Keyed<S, K, F, C, R> {
    /// The gates that this service and its clones share.
    pub fn gates(&self) -> &Gates<K> {
        self.layer.gates()
    }

    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The inner service.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// The inner service, without the gates.
    pub fn into_inner(self) -> S {
        self.inner
    }

    /// Waits until this is ready, and calls it: see [`Backoff::oneshot`].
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
}

impl<S, K, F, C, R, Request> Service<Request> for Keyed<S, K, F, C, R>
where
    S: Service<Request> + Clone,
    K: Key,
    F: KeyOf<Request, K>,
    C: Classify<S::Response, S::Error>,
    R: Reject<Request, C::Response, S::Error> + Clone,
{
    type Response = C::Response;
    type Error = <R::Answer as Answer<C::Response, S::Error>>::Error;
    type Future =
        ResponseFuture<crate::ResponseFuture<S::Future, C, R::Answer>, Backoff<S, C, R>, Request>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(cx).map_err(R::Answer::inner_error)
    }

    #[inline(always)]
    fn call(&mut self, request: Request) -> Self::Future {
        let KeyedLayer { gates, key_of, hooks } = &self.layer;
        let entered = gates.enter(&key_of.key_of(&request));
        ResponseFuture::called(match entered {
            Ok(permit) => hooks.call(&mut self.inner, request, permit),
            Err((gate, retry_after)) => {
                self.inner = self.inner.clone();
                if !hooks.max_wait.is_zero() {
                    let handle = Backoff::cloning(&self.inner, gate, hooks.clone());
                    return ResponseFuture::waiting(handle, request);
                }
                hooks.turn_away::<S, _>(request, gate.reject(retry_after))
            }
        })
    }
}

impl<S: Clone, K, F: Clone, C: Clone, R: Clone> Clone for Keyed<S, K, F, C, R> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), layer: self.layer.clone() }
    }
}

impl<S: fmt::Debug, K, F, C, R> fmt::Debug for Keyed<S, K, F, C, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed").field("inner", &self.inner).field("layer", &self.layer).finish()
    }
}
