//! What a key is, how a request yields one, and what it may cost to keep.

use std::{
    fmt::Debug,
    hash::{Hash, Hasher},
};

/// The most bytes that a key may feed to a hasher, which is about what it holds.
const LONGEST_KEY: usize = 1024;

/// What a key must be. `Debug` gives the name of its gate in logs, cut to 128 bytes.
///
/// A key of more than 1 KiB gets no gate, and passes [ungated](super::Gates::ungated).
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the key of a gate",
    note = "a key is an owned value that is `Hash + Eq + Clone + Debug + Send + Sync`"
)]
pub trait Key: Hash + Eq + Clone + Debug + Send + Sync + 'static {}

impl<K: Hash + Eq + Clone + Debug + Send + Sync + 'static> Key for K {}

/// The hook that finds a request's key. Any `Fn(&Request) -> K` implements it: see
/// [`BackoffLayer::keyed`](crate::BackoffLayer::keyed).
pub trait KeyOf<Request, K> {
    /// The key, or a view of it that borrows from the request.
    fn key_of(&self, request: &Request) -> impl AsKey<K>;
}

impl<Request, K: Key, F: Fn(&Request) -> K> KeyOf<Request, K> for F {
    #[inline]
    fn key_of(&self, request: &Request) -> impl AsKey<K> {
        self(request)
    }
}

/// A key, or a view of one that spares a known key its allocation. It must hash as its key does.
pub trait AsKey<K>: Hash {
    /// Whether this stands for `key`.
    fn is(&self, key: &K) -> bool;

    /// Makes the key, which happens only when it is new.
    fn to_key(&self) -> K;

    /// Whether the request has no key. It then passes without a gate of its own, and only a pause
    /// of the parent holds it back.
    #[inline]
    fn is_absent(&self) -> bool {
        false
    }
}

impl<K: Key> AsKey<K> for K {
    #[inline]
    fn is(&self, key: &K) -> bool {
        self == key
    }

    fn to_key(&self) -> K {
        self.clone()
    }
}

pub(super) fn is_too_long(key: &impl Hash) -> bool {
    struct Length(usize);

    impl Hasher for Length {
        fn write(&mut self, bytes: &[u8]) {
            self.0 += bytes.len();
        }

        fn finish(&self) -> u64 {
            self.0 as u64
        }
    }

    let mut length = Length(0);
    key.hash(&mut length);
    length.0 > LONGEST_KEY
}

/// A clone of a header or of a part of a URI is a slice of the connection's read buffer, and would
/// keep all of that alive. This gives such a key bytes of its own.
#[cfg(feature = "http")]
pub(super) fn unshared<K: Key>(mut key: K) -> K {
    use std::{any::Any, str::FromStr};

    use http::{
        HeaderValue, Uri,
        uri::{Authority, PathAndQuery},
    };

    fn replace<T: 'static>(key: &mut dyn Any, copy: fn(&T) -> Option<T>) {
        let key = if key.is::<T>() {
            key.downcast_mut()
        } else {
            key.downcast_mut::<Option<T>>().and_then(Option::as_mut)
        };
        if let Some((copy, key)) = key.and_then(|key| Some((copy(key)?, key))) {
            *key = copy;
        }
    }

    fn reparse<T: ToString + FromStr + Eq>(key: &T) -> Option<T> {
        key.to_string().parse().ok().filter(|copy| copy == key)
    }

    replace::<HeaderValue>(&mut key, |value| {
        let mut copy = HeaderValue::from_bytes(value.as_bytes()).ok()?;
        copy.set_sensitive(value.is_sensitive());
        Some(copy)
    });
    replace::<Authority>(&mut key, reparse);
    replace::<PathAndQuery>(&mut key, reparse);
    replace::<Uri>(&mut key, reparse);
    key
}
