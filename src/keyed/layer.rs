//! The keyed layer.

use std::{any::TypeId, fmt, time::Duration};

use tower::Layer;

use super::{Gates, Key, Keyed, family::Asker};
use crate::{BackoffLayer, Outcome, Plain, Rejected, service::Hooks};

/// Puts services behind one gate per key. Made by [`BackoffLayer::keyed`].
#[must_use]
pub struct KeyedLayer<K, F, C = Plain, R = C> {
    pub(crate) gates: Gates<K>,
    pub(crate) key_of: F,
    pub(crate) hooks: Hooks<C, R>,
}

impl<C, R> BackoffLayer<C, R> {
    /// Gives each key a gate of its own, with this layer's gate as their [parent](Gates).
    ///
    /// The inner service must be `Clone`. Keys appear in logs, so don't use a secret as one.
    ///
    /// Layers on one gate share their keys if they have the same function, which captures nothing.
    /// Otherwise equal keys are kept apart, as a host and a tenant should be.
    ///
    /// ```
    /// use axum::extract::Request;
    /// use tower_backoff::{BackoffLayer, Policy};
    ///
    /// let by_host = BackoffLayer::http_client(Policy::default())
    ///     .keyed(|request: &Request| request.uri().authority().cloned());
    /// let by_tenant = BackoffLayer::http_server(Policy::default())
    ///     .keyed(|request: &Request| request.headers().get("tenant").cloned());
    ///
    /// for (tenant, status) in by_tenant.gates().list() {
    ///     println!("{tenant:?} is {}", status.phase);
    /// }
    /// # let _: axum::Router = axum::Router::new().layer(by_tenant);
    /// ```
    pub fn keyed<K, F, Request>(self, key_of: F) -> KeyedLayer<K, F, C, R>
    where
        K: Key,
        F: Fn(&Request) -> K + Clone + 'static,
    {
        self.keyed_with(key_of)
    }

    /// As [`keyed`](Self::keyed), for a type that implements [`KeyOf`](super::KeyOf).
    pub fn keyed_with<K: Key, F: 'static>(self, key_of: F) -> KeyedLayer<K, F, C, R> {
        let asker =
            if size_of::<F>() == 0 { Asker::Function(TypeId::of::<F>()) } else { Asker::Unique };
        KeyedLayer { gates: Gates::shared_by(asker, &self.gate), key_of, hooks: self.hooks }
    }
}

impl<K, F, C, R> KeyedLayer<K, F, C, R> {
    /// Makes callers wait for their key's gate, as [`BackoffLayer::delay`] does, but in the
    /// response future.
    pub fn delay(mut self, max_wait: Duration) -> Self {
        self.hooks.max_wait = max_wait;
        self
    }

    /// Decides with a closure what each result says: see [`BackoffLayer::classify`].
    pub fn classify<D, T, E>(self, classify: D) -> KeyedLayer<K, F, D, R>
    where
        D: Fn(&Result<T, E>) -> Outcome + Clone,
    {
        let Self { gates, key_of, hooks: Hooks { max_wait, reject, .. } } = self;
        KeyedLayer { gates, key_of, hooks: Hooks { max_wait, classify, reject } }
    }

    /// Answers rejected calls with a closure: see [`BackoffLayer::reject`].
    pub fn reject<Q, Request, T, E>(self, reject: Q) -> KeyedLayer<K, F, C, Q>
    where
        Q: Fn(Rejected, Request) -> Result<T, E> + Clone,
    {
        let Self { gates, key_of, hooks: Hooks { max_wait, classify, .. } } = self;
        KeyedLayer { gates, key_of, hooks: Hooks { max_wait, classify, reject } }
    }

    /// Replaces the key, as of a preset whose quotas go by account and not by origin.
    pub fn keyed<L, G, Request>(self, key_of: G) -> KeyedLayer<L, G, C, R>
    where
        K: Key,
        L: Key,
        G: Fn(&Request) -> L + Clone + 'static,
    {
        BackoffLayer { gate: self.gates.parent().clone(), hooks: self.hooks }.keyed(key_of)
    }

    /// The gates, to watch or control them.
    pub fn gates(&self) -> &Gates<K> {
        &self.gates
    }
}

impl<S, K, F: Clone, C: Clone, R: Clone> Layer<S> for KeyedLayer<K, F, C, R> {
    type Service = Keyed<S, K, F, C, R>;

    fn layer(&self, inner: S) -> Self::Service {
        Keyed { inner, layer: self.clone() }
    }
}

impl<K, F: Clone, C: Clone, R: Clone> Clone for KeyedLayer<K, F, C, R> {
    fn clone(&self) -> Self {
        Self { gates: self.gates.clone(), key_of: self.key_of.clone(), hooks: self.hooks.clone() }
    }
}

impl<K, F, C, R> fmt::Debug for KeyedLayer<K, F, C, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedLayer")
            .field("gates", &self.gates)
            .field("max_wait", &self.hooks.max_wait)
            .finish_non_exhaustive()
    }
}
