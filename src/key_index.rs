//! Where a gate's keys can be found, for a feature that works with them and without. `keyed` fills
//! this in, and a fleet reads it.

#![cfg_attr(
    not(all(feature = "keyed", feature = "redis")),
    allow(dead_code, reason = "each feature uses one half")
)]

use std::sync::OnceLock;

use crate::{Gate, gate::Plugin};

/// Tells a key from the others of its parent. It is the same in every process of a program.
pub(crate) type KeyId = u64;

/// Gets the parent.
type List = fn(&Gate) -> Vec<(KeyId, Gate)>;
/// Gets the parent and a new key, whose gate no caller has yet. It must not deliver events.
type Watch = fn(&Gate, KeyId, &Gate);

#[derive(Default)]
struct KeyIndex {
    list: OnceLock<List>,
    watch: OnceLock<Watch>,
}

impl Plugin for KeyIndex {}

impl Gate {
    pub(crate) fn list_keys_with(&self, list: List) {
        self.plug_in(KeyIndex::default).list.get_or_init(|| list);
    }

    pub(crate) fn add_key(&self, id: impl FnOnce() -> KeyId, key: &Gate) {
        if let Some(watch) = self.plug_in(KeyIndex::default).watch.get() {
            watch(self, id(), key);
        }
    }

    /// Returns the keys that there are, and tells `watch` of later ones.
    pub(crate) fn watch_keys(&self, watch: Watch) -> Vec<(KeyId, Gate)> {
        let index = self.plug_in(KeyIndex::default);
        index.watch.get_or_init(|| watch);
        index.list.get().map(|list| list(self)).unwrap_or_default()
    }
}
