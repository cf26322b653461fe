//! The table of gates.

use std::{
    borrow::Borrow,
    fmt,
    hash::Hash,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use dashmap::DashMap;

use super::{Key, eviction::Eviction};
use crate::{Gate, Permit, Status, gate::Children};

/// A gate for each key, made on first use. Clones share the table.
///
/// Each key's gate takes its policy from a parent gate, which stands for them all:
///
/// - A pause of the parent and its end, a reset, and a new policy reach every key.
/// - The parent's listeners hear every key's events, from a gate named like `parent["key"]`.
///   Each key's come in order; those of different keys may come at the same time.
/// - The parent's counters, metrics and limit on waiters are totals over all keys.
///
/// The table holds up to [`Policy::max_keys`](crate::Policy::max_keys). It makes room by
/// forgetting healthy keys and idle ones, never a running backoff or a gate that is in use. If it
/// holds nothing else, new keys pass [ungated](Self::ungated).
///
/// ```
/// use tower_backoff::{Policy, keyed::Gates};
///
/// let hosts: Gates<String> = Gates::new(Policy::default());
/// hosts.get("a.example").try_enter()?.fail();
/// assert!(!hosts.get("a.example").can_run());
/// assert!(hosts.get("b.example").can_run());
/// # Ok::<(), tower_backoff::Rejected>(())
/// ```
pub struct Gates<K>(Arc<Table<K>>);

struct Table<K> {
    parent: Gate,
    map: DashMap<K, Entry>,
    /// Held while keys are added or removed.
    eviction: Mutex<Eviction<K>>,
    /// Stands in for the keys that found no room.
    overflow: Gate,
    ungated: AtomicU64,
}

pub(super) struct Entry {
    pub(super) gate: Gate,
    /// Whether it was looked up since eviction last came by.
    pub(super) used: AtomicBool,
}

impl<K: Key> Gates<K> {
    /// Takes the parent [`Gate`], or a [`Policy`](crate::Policy) for a new one.
    ///
    /// A parent has one table for each type of key, so layers that share a gate share its keys.
    pub fn new(parent: impl Into<Gate>) -> Self {
        let parent = parent.into();
        Self(parent.children(|overflow| Table {
            parent: parent.clone(),
            map: DashMap::new(),
            eviction: Mutex::default(),
            overflow,
            ungated: AtomicU64::new(0),
        }))
    }

    /// The gate of `key`, which is not forgotten while you hold it.
    ///
    /// If the table has no room, this is a gate that never backs off, shared by all such keys.
    pub fn get<Q>(&self, key: &Q) -> Gate
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.with_known(key, Gate::clone).unwrap_or_else(|| self.0.insert(key.to_owned()))
    }

    /// Every key in the table with its status, in no order.
    pub fn list(&self) -> Vec<(K, Status)> {
        let entry = |entry: dashmap::mapref::multiple::RefMulti<'_, K, Entry>| {
            (entry.key().clone(), entry.gate.clone())
        };
        // Collected first: reading a status can run listeners, which may use the table.
        let gates: Vec<_> = self.0.map.iter().map(entry).collect();
        gates.into_iter().map(|(key, gate)| (key, gate.status())).collect()
    }

    /// The gate that stands for all keys.
    pub fn parent(&self) -> &Gate {
        &self.0.parent
    }

    /// How often a key has found no room. [`Event::KeysExhausted`](crate::Event::KeysExhausted)
    /// reports it too.
    pub fn ungated(&self) -> u64 {
        self.0.ungated.load(Relaxed)
    }

    /// The permit if the key is known and healthy, which saves cloning its gate; else the gate.
    #[inline]
    pub(super) fn enter_if_healthy(&self, key: K) -> Result<Permit, Gate> {
        let enter = |gate: &Gate| match gate.shared().free_ticket() {
            Some(ticket) => Ok(gate.permit(ticket)),
            None => Err(gate.clone()),
        };
        self.with_known(&key, enter).unwrap_or_else(|| Err(self.0.insert(key)))
    }

    #[inline]
    fn with_known<Q, T>(&self, key: &Q, read: impl FnOnce(&Gate) -> T) -> Option<T>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let entry = self.0.map.get(key)?;
        if !entry.used.load(Relaxed) {
            entry.used.store(true, Relaxed);
        }
        Some(read(&entry.gate))
    }
}

impl<K: Key> Table<K> {
    #[cold]
    fn insert(&self, key: K) -> Gate {
        let (limit, now) = (self.parent.policy().max_keys, self.parent.shared().now());
        let mut eviction = self.eviction();
        if let Some(entry) = self.map.get(&key) {
            return entry.gate.clone();
        }
        if eviction.make_room(&self.map, limit, now) {
            let gate = self.parent.child(&format!("{key:?}"));
            eviction.add(key.clone());
            self.map.insert(key, Entry { gate: gate.clone(), used: AtomicBool::new(false) });
            return gate;
        }
        let announce = eviction.is_news(now);
        drop(eviction);
        self.ungated.fetch_add(1, Relaxed);
        self.parent.report_ungated(announce);
        self.overflow.clone()
    }

    fn eviction(&self) -> MutexGuard<'_, Eviction<K>> {
        self.eviction.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Key> Children for Table<K> {
    fn gates(&self) -> Vec<Gate> {
        // A gate that is being added now may have copied the parent before its change.
        let _no_insertions = self.eviction();
        self.map.iter().map(|entry| entry.gate.clone()).chain([self.overflow.clone()]).collect()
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
