//! One gate per key: by host, route, method, tenant, or anything else in a request.
//!
//! [`BackoffLayer::keyed`](crate::BackoffLayer::keyed) does this for a service, and [`Gates`]
//! without Tower.

mod eviction;
mod family;
mod future;
mod gates;
mod key;
mod layer;
mod service;

pub use self::{
    future::ResponseFuture,
    gates::Gates,
    key::{AsKey, Key, KeyOf},
    layer::KeyedLayer,
    service::Keyed,
};
