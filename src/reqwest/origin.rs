//! The key of an origin, and how a request yields it without allocating.

use std::{
    fmt,
    hash::{Hash, Hasher},
};

use reqwest::{Request, Url};

use crate::keyed::{AsKey, KeyOf};

/// The scheme, host and port of a URL, shown as `https://api.example:8443`. Credentials, path and
/// query are no part of it.
///
/// ```
/// use reqwest::Url;
/// use tower_backoff::{BackoffLayer, Policy, reqwest::Origin};
///
/// let origin = Origin::from(&Url::parse("https://me:secret@API.example:443/prices?page=2")?);
/// assert_eq!(origin.to_string(), "https://api.example");
/// assert!(BackoffLayer::reqwest(Policy::default()).gates().get(&origin).can_run());
/// # Ok::<(), tower::BoxError>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Origin {
    scheme: Box<str>,
    host: Box<str>,
    /// `None` for the scheme's default.
    port: Option<u16>,
}

impl From<&Url> for Origin {
    fn from(url: &Url) -> Self {
        View::of(url).to_key()
    }
}

impl Hash for Origin {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        View { scheme: &self.scheme, host: &self.host, port: self.port }.hash(hasher);
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme, self.host)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The hook that finds a request's [`Origin`].
#[derive(Clone, Copy, Debug, Default)]
pub struct ByOrigin;

impl KeyOf<Request, Origin> for ByOrigin {
    #[inline]
    fn key_of(&self, request: &Request) -> impl AsKey<Origin> {
        View::of(request.url())
    }
}

struct View<'a> {
    scheme: &'a str,
    host: &'a str,
    port: Option<u16>,
}

impl<'a> View<'a> {
    #[inline]
    fn of(url: &'a Url) -> Self {
        Self { scheme: url.scheme(), host: url.host_str().unwrap_or_default(), port: url.port() }
    }
}

/// Its length is enough to tell `http` from `https`.
impl Hash for View<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.host, self.port.unwrap_or_default(), self.scheme.len() as u8).hash(hasher);
    }
}

impl AsKey<Origin> for View<'_> {
    #[inline]
    fn is(&self, origin: &Origin) -> bool {
        *self.host == *origin.host && self.port == origin.port && *self.scheme == *origin.scheme
    }

    fn to_key(&self) -> Origin {
        Origin { scheme: self.scheme.into(), host: self.host.into(), port: self.port }
    }

    /// reqwest refuses any other scheme.
    #[inline]
    fn is_absent(&self) -> bool {
        !matches!(self.scheme, "https" | "http")
    }
}
