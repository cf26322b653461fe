//! The key of a route, and how a request yields it without allocating.

use std::{
    fmt,
    hash::{Hash, Hasher},
};

use axum::extract::MatchedPath;
use http::{Method, Request};

use crate::keyed::{AsKey, KeyOf};

/// The methods that axum can route. Callers can make up any number of others, so those share a key.
static METHODS: [Method; 9] = [
    Method::GET,
    Method::POST,
    Method::PUT,
    Method::DELETE,
    Method::PATCH,
    Method::HEAD,
    Method::OPTIONS,
    Method::CONNECT,
    Method::TRACE,
];

/// A method and the path of a route as it was declared, shown as `GET /orders/{id}`.
///
/// Methods other than the nine that axum routes share one gate for each path, shown as `OTHER`.
///
/// ```
/// use axum::http::Method;
/// use tower_backoff::{BackoffLayer, Policy, axum::Route};
///
/// let layer = BackoffLayer::axum(Policy::default());
/// let new_orders = layer.gates().get(&Route::new(&Method::POST, "/orders"));
/// new_orders.pause(std::time::Duration::from_secs(60));
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Route {
    /// An index into `METHODS`, or its length for any other.
    method: u8,
    path: Box<str>,
}

impl Route {
    /// The route with this path, which includes the prefix of any router that it is nested in.
    pub fn new(method: &Method, path: &str) -> Self {
        Self { method: index_of(method), path: path.into() }
    }
}

#[inline]
fn index_of(method: &Method) -> u8 {
    METHODS.iter().position(|known| known == method).unwrap_or(METHODS.len()) as u8
}

impl Hash for Route {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        View { method: self.method, path: &self.path }.hash(hasher);
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let method = METHODS.get(usize::from(self.method)).map_or("OTHER", Method::as_str);
        write!(f, "{method} {}", self.path)
    }
}

impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The hook that finds a request's [`Route`].
#[derive(Clone, Copy, Debug, Default)]
pub struct ByRoute;

impl<B> KeyOf<Request<B>, Route> for ByRoute {
    #[inline]
    fn key_of(&self, request: &Request<B>) -> impl AsKey<Route> {
        let path = request.extensions().get().map_or("", MatchedPath::as_str);
        View { method: index_of(request.method()), path }
    }
}

#[derive(Hash)]
struct View<'a> {
    method: u8,
    /// Empty if no route matched. A route's path starts with a slash.
    path: &'a str,
}

impl AsKey<Route> for View<'_> {
    #[inline]
    fn is(&self, route: &Route) -> bool {
        self.method == route.method && *self.path == *route.path
    }

    fn to_key(&self) -> Route {
        Route { method: self.method, path: self.path.into() }
    }

    #[inline]
    fn is_absent(&self) -> bool {
        self.path.is_empty()
    }
}
