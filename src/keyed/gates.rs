//! The table of gates.

use std::{
    any::type_name,
    borrow::Borrow,
    fmt,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use papaya::Equivalent;

use super::{
    AsKey, Key,
    eviction::{Entry, Eviction, Map},
    family::{AnyTable, Asker, Parent, child},
    key::is_too_long,
};
use crate::{
    Event, Gate, Permit, Status, error::RetryAfter, gate::Count, key_index::KeyId, sync::lock,
};

/// A gate for each key, made on first use. Clones share the table.
///
/// Each key's gate takes its policy from a parent gate, which stands for them all:
///
/// - A pause of the parent and its end, a reset, and a new policy have reached every key when they
///   return.
/// - The parent's listeners hear every key's events, from a gate named like `parent["key"]`.
///   Each key's come in order; those of different keys may come at the same time.
/// - The parent's counters, metrics and limit on waiters are totals over all keys.
///
/// The table holds up to [`Policy::max_keys`](crate::Policy::max_keys). It makes room by
/// forgetting healthy keys and idle ones, never a running backoff, a gate that is in use, or one with a
/// policy or a listener of its own. If it holds nothing else, new keys pass [ungated](Self::ungated).
///
/// ```
/// use tower_backoff::{Policy, keyed::Gates};
///
/// let hosts: Gates<String> = Gates::new(Policy::default());
/// hosts.get("a.example").mark_fail();
/// assert!(!hosts.get("a.example").can_run());
/// assert!(hosts.get("b.example").can_run());
/// ```
pub struct Gates<K>(Arc<Table<K>>);

struct Table<K> {
    parent: Gate,
    number: u32,
    map: Map<K>,
    /// Held while keys are added or removed.
    eviction: Mutex<Eviction<K>>,
    /// Stands in for the keys that get no gate. Only a pause closes it.
    overflow: Gate,
    ungated: AtomicU64,
}

impl<K: Key> Gates<K> {
    /// Takes the parent [`Gate`], or a [`Policy`](crate::Policy) for a new one.
    ///
    /// If the parent has a table for this type of key, as from a keyed layer, this is the first
    /// such table.
    #[track_caller]
    pub fn new(parent: impl Into<Gate>) -> Self {
        Self::shared_by(Asker::Anyone, &parent.into())
    }

    pub(super) fn shared_by(asker: Asker, parent: &Gate) -> Self {
        Self(Parent::of(parent).table(asker, |number| {
            let overflow = child(parent, "..");
            overflow.update_quietly(|machine, _| machine.ignore_results());
            let (map, eviction, ungated) = Default::default();
            Table { parent: parent.clone(), number, map, eviction, overflow, ungated }
        }))
    }

    /// The gate of `key`, which is not forgotten while you hold it.
    ///
    /// If the key gets no gate, this is one that never backs off, shared by all such keys.
    pub fn get<Q>(&self, key: &Q) -> Gate
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let known = self.0.map.pin().get(key).and_then(Entry::hold);
        known.unwrap_or_else(|| self.0.insert(is_too_long(&key), || key.to_owned()))
    }

    /// Every key in the table with its status, in no order.
    pub fn list(&self) -> Vec<(K, Status)> {
        // Collected first: reading a status can run listeners, which may use the table.
        self.entries().into_iter().map(|(key, gate)| (key, gate.status())).collect()
    }

    pub(crate) fn entries(&self) -> Vec<(K, Gate)> {
        self.0.map.pin().iter().map(|(key, entry)| (key.clone(), entry.gate.clone())).collect()
    }

    /// The gate that stands for all keys.
    pub fn parent(&self) -> &Gate {
        &self.0.parent
    }

    /// How often a key has found no room, or was too long.
    /// [`Event::KeysExhausted`](crate::Event::KeysExhausted) reports it too.
    pub fn ungated(&self) -> u64 {
        self.0.ungated.load(Relaxed)
    }

    /// Admits a call, or returns the key's gate and the time to come back. A known key that is
    /// healthy takes no lock and no `Arc`.
    #[inline(always)]
    pub(crate) fn enter(&self, key: &impl AsKey<K>) -> Result<Permit, (Gate, RetryAfter)> {
        if key.is_absent() {
            return launch(&self.0.overflow);
        }
        if let Some(entry) = self.0.map.pin().get(&View(key))
            && let Some(ticket) = entry.gate.free_ticket()
        {
            entry.mark_used();
            return Ok(entry.gate.permit(ticket));
        }
        self.enter_guarded(key)
    }

    #[cold]
    fn enter_guarded(&self, key: &impl AsKey<K>) -> Result<Permit, (Gate, RetryAfter)> {
        let known = self.0.map.pin().get(&View(key)).and_then(Entry::hold);
        launch(&known.unwrap_or_else(|| self.0.insert(is_too_long(key), || key.to_key())))
    }
}

fn launch(gate: &Gate) -> Result<Permit, (Gate, RetryAfter)> {
    match gate.launch(None) {
        Ok(ticket) => Ok(gate.permit(ticket)),
        Err(retry_after) => Err((gate.clone(), retry_after)),
    }
}

/// Lets the map look for an [`AsKey`].
struct View<'a, Q>(&'a Q);

impl<Q: Hash> Hash for View<'_, Q> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash(hasher);
    }
}

impl<K, Q: AsKey<K>> Equivalent<K> for View<'_, Q> {
    #[inline]
    fn equivalent(&self, key: &K) -> bool {
        self.0.is(key)
    }
}

impl<K: Key> Table<K> {
    /// From both `Hash` and the name, as either may leave out what tells two keys apart.
    fn id(&self, key: &K, gate: &Gate) -> KeyId {
        BuildHasherDefault::<DefaultHasher>::new().hash_one((
            type_name::<K>(),
            self.number,
            gate.name(),
            key,
        ))
    }

    #[cold]
    fn insert(&self, is_too_long: bool, key: impl FnOnce() -> K) -> Gate {
        let (policy, now) = (self.parent.policy(), self.parent.now());
        let key = (!is_too_long).then(key);
        let mut eviction = lock(&self.eviction);
        if let Some(key) = key {
            let map = self.map.pin();
            if let Some(entry) = map.get(&key) {
                return entry.gate.clone();
            }
            if eviction.make_room(&self.map, &policy, now) {
                #[cfg(feature = "http")]
                let key = super::key::unshared(key);
                let gate = child(&self.parent, format_args!("{key:?}"));
                self.parent.add_key(|| self.id(&key, &gate), &gate);
                eviction.add(key.clone());
                map.insert(key, Entry::new(gate.clone()));
                return gate;
            }
        }
        let announce = eviction.is_news(now);
        drop(eviction);
        self.ungated.fetch_add(1, Relaxed);
        self.parent.count(Count::Ungated);
        if announce {
            self.parent.update(|machine, _| machine.events.push(Event::KeysExhausted));
        }
        self.overflow.clone()
    }
}

impl<K: Key> AnyTable for Table<K> {
    fn gates(&self) -> Vec<Gate> {
        // A gate that is being added now may have copied the parent before its change.
        let _no_insertions = lock(&self.eviction);
        let map = self.map.pin();
        map.values().map(|entry| entry.gate.clone()).chain([self.overflow.clone()]).collect()
    }

    fn keys(&self) -> Vec<(KeyId, Gate)> {
        let _no_insertions = lock(&self.eviction);
        self.map
            .pin()
            .iter()
            .map(|(key, entry)| (self.id(key, &entry.gate), entry.gate.clone()))
            .collect()
    }

    fn number(&self) -> u32 {
        self.number
    }
}

impl<K> Clone for Gates<K> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K> fmt::Debug for Gates<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gates").field("parent", &self.0.parent).finish_non_exhaustive()
    }
}
