//! One gate per key: by host, route, method, tenant, or anything else in a request.
//!
//! [`BackoffLayer::keyed`](crate::BackoffLayer::keyed) does this for a service, and [`Gates`]
//! without Tower.

mod eviction;
mod future;
mod gates;
mod layer;
mod service;

pub use self::{future::ResponseFuture, gates::Gates, layer::KeyedLayer, service::Keyed};

/// What a key must be. `Debug` gives the name of its gate in logs.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the key of a gate",
    note = "a key is an owned value that is `Hash + Eq + Clone + Debug + Send + Sync`"
)]
pub trait Key: std::hash::Hash + Eq + Clone + std::fmt::Debug + Send + Sync + 'static {}

impl<K: std::hash::Hash + Eq + Clone + std::fmt::Debug + Send + Sync + 'static> Key for K {}
