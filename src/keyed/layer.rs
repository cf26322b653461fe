//! The keyed layer.

use std::{fmt, time::Duration};

use tower::Layer;

use super::{Gates, Key, Keyed};
use crate::{BackoffLayer, Plain};

/// Puts services behind one gate per key. Made by [`BackoffLayer::keyed`].
#[must_use]
pub struct KeyedLayer<K, F, C = Plain, R = C> {
    pub(super) gates: Gates<K>,
    pub(super) key_of: F,
    pub(super) max_wait: Duration,
    pub(super) classify: C,
    pub(super) reject: R,
}

impl<C, R> BackoffLayer<C, R> {
    /// Gives each key a gate of its own, with this layer's gate as their [parent](Gates).
    ///
    /// Call this last, after `delay`, `classify` and `reject`. The inner service must be `Clone`.
    /// Keys appear in logs, so don't use a secret as one.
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
        F: Fn(&Request) -> K + Clone,
    {
        let Self { gate, max_wait, classify, reject } = self;
        KeyedLayer { gates: Gates::new(gate), key_of, max_wait, classify, reject }
    }
}

impl<K, F, C, R> KeyedLayer<K, F, C, R> {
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
        Self {
            gates: self.gates.clone(),
            key_of: self.key_of.clone(),
            max_wait: self.max_wait,
            classify: self.classify.clone(),
            reject: self.reject.clone(),
        }
    }
}

impl<K, F, C, R> fmt::Debug for KeyedLayer<K, F, C, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedLayer")
            .field("gates", &self.gates)
            .field("max_wait", &self.max_wait)
            .finish_non_exhaustive()
    }
}
