//! The two plugins that tie the gates of keys to their parent.

use std::{
    any::{Any, TypeId},
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use crate::{
    Event, Gate,
    gate::{Count, Plugin},
    key_index::KeyId,
    machine::Control,
    sync::lock,
    text::bounded,
};

const LONGEST_LABEL: usize = 128;

/// A table of gates, whatever its type of key.
pub(super) trait AnyTable: Any + Send + Sync {
    fn gates(&self) -> Vec<Gate>;

    fn keys(&self) -> Vec<(KeyId, Gate)>;

    /// Tells it from its parent's other tables of the same type.
    fn number(&self) -> u32;
}

/// Who asks for a table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Asker {
    /// Code without a layer. It shares the first table of its type of key.
    Anyone,
    /// A layer with this key function. One without state is the same wherever its type is.
    Function(TypeId),
    /// A layer whose key function has state, and so may differ from every other.
    Unique,
}

/// On a parent: its tables, each with the layer that uses it.
#[derive(Default)]
pub(super) struct Parent(Mutex<Vec<(Asker, Weak<dyn AnyTable>)>>);

impl Parent {
    pub(super) fn of(gate: &Gate) -> &Self {
        gate.list_keys_with(|gate| {
            Self::of(gate).tables().iter().flat_map(|table| table.keys()).collect()
        });
        gate.plug_in(Self::default)
    }

    /// The table of type `T` that `asker` shares, or a new one.
    pub(super) fn table<T: AnyTable>(&self, asker: Asker, make: impl FnOnce(u32) -> T) -> Arc<T> {
        let mut tables = lock(&self.0);
        tables.retain(|(_, table)| table.strong_count() > 0);
        for (user, table) in &mut *tables {
            let may_share = asker == Asker::Anyone
                || *user == Asker::Anyone
                || *user == asker && asker != Asker::Unique;
            let table = table.upgrade().filter(|_| may_share);
            if let Some(table) =
                table.and_then(|table| (table as Arc<dyn Any + Send + Sync>).downcast().ok())
            {
                *user = if asker == Asker::Anyone { *user } else { asker };
                return table;
            }
        }
        let others = tables.iter().filter_map(|(_, table)| table.upgrade());
        let alike = others.filter(|table| (&**table as &dyn Any).is::<T>());
        let table = Arc::new(make(alike.map(|table| table.number() + 1).max().unwrap_or(0)));
        tables.push((asker, Arc::<T>::downgrade(&table)));
        table
    }

    fn tables(&self) -> Vec<Arc<dyn AnyTable>> {
        lock(&self.0).iter().filter_map(|(_, table)| table.upgrade()).collect()
    }
}

impl Plugin for Parent {
    /// The keys keep quiet about it, as the parent announces it.
    fn controlled(&self, control: &Control) {
        for gate in self.tables().iter().flat_map(|table| table.gates()) {
            gate.apply(control, false);
        }
    }
}

/// On the gate of a key: passes its events and counts up.
struct Child {
    parent: Gate,
    /// Whether it has a pause of its own, besides any of its parent's.
    paused_itself: AtomicBool,
}

/// A new gate that follows `parent`.
pub(super) fn child(parent: &Gate, label: impl std::fmt::Display) -> Gate {
    let gate = parent.fork(format!("{}[{}]", parent.name(), bounded(label, LONGEST_LABEL)));
    gate.plug_in(|| Child { parent: parent.clone(), paused_itself: AtomicBool::new(false) });
    gate
}

impl Plugin for Child {
    fn event(&self, gate: &Gate, event: Event) {
        match event {
            Event::Paused { .. } => self.paused_itself.store(true, Relaxed),
            // The end of the parent's pause is for the parent to announce, once for all keys. Any
            // update makes it notice the time.
            Event::Resumed { expired } if !self.paused_itself.swap(false, Relaxed) && expired => {
                return self.parent.update(|_, _| ());
            }
            _ => {}
        }
        self.parent.announce(gate, event);
    }

    fn counted(&self, _: &Gate, count: Count) {
        if !matches!(count, Count::RateChange) {
            self.parent.count(count);
        }
    }

    fn waiters(&self) -> usize {
        self.parent.waiters()
    }
}
