//! The plugins that tell a link of its gate's keys, and that give a new key the fleet's hint.

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::{Arc, Mutex, MutexGuard},
};

use tokio::sync::Notify;

use super::hints::Hints;
use crate::{
    Gate,
    gate::{Plugin, WeakGate},
    key_index::KeyId,
    machine::{Control, Machine, Time},
    sync::lock,
};

#[derive(Default)]
pub(super) struct Roster {
    /// Taken under a key's lock, and when a key's gate is dropped. So no gate is used or dropped
    /// while this is held.
    state: Mutex<State>,
    pub(super) news: Notify,
}

#[derive(Default)]
pub(super) struct State {
    gates: HashMap<KeyId, WeakGate>,
    /// The keys that the link should look at.
    changed: HashSet<KeyId>,
    pub(super) hints: Hints,
}

impl Roster {
    /// The roster of `parent`, with the keys that it has and will get.
    pub(super) fn of(parent: &Gate) -> Arc<Self> {
        let roster = Arc::clone(&parent.plug_in(OnParent::default).0);
        parent.watch_keys(add_new_key).iter().for_each(|(id, gate)| roster.add(*id, gate));
        roster
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(super) fn gate(&self, id: KeyId) -> Option<Gate> {
        self.lock().gates.get(&id)?.upgrade()
    }

    pub(super) fn ids(&self) -> Vec<KeyId> {
        self.lock().gates.keys().copied().collect()
    }

    pub(super) fn take_changed(&self) -> HashSet<KeyId> {
        mem::take(&mut self.lock().changed)
    }

    /// Has the link look at a key, once `change` is made to the hints.
    pub(super) fn tell(&self, id: KeyId, change: impl FnOnce(&mut Hints)) {
        let mut state = self.lock();
        change(&mut state.hints);
        // Later ones wait for the same round.
        let is_first = state.changed.is_empty();
        state.changed.insert(id);
        drop(state);
        if is_first {
            self.news.notify_one();
        }
    }

    fn add(self: &Arc<Self>, id: KeyId, gate: &Gate) {
        self.lock().gates.insert(id, gate.downgrade());
        gate.plug_in(|| OnKey { id, roster: Arc::clone(self), hinted_until: Mutex::default() });
    }
}

fn add_new_key(parent: &Gate, id: KeyId, key: &Gate) {
    let roster = &parent.plug_in(OnParent::default).0;
    // In this order, a hint that arrives meanwhile finds the gate or is found here.
    roster.add(id, key);
    let hint = roster.lock().hints.ends(id);
    if let Some(ends) = hint {
        key.update_quietly(|machine, now| machine.obey(ends.saturating_sub(now), now));
    }
}

#[derive(Default)]
struct OnParent(Arc<Roster>);

impl Plugin for OnParent {
    fn controlled(&self, control: &Control) {
        if matches!(control, Control::Reset) {
            self.0.lock().hints.withdraw_all();
            self.0.news.notify_one();
        }
    }
}

struct OnKey {
    id: KeyId,
    roster: Arc<Roster>,
    /// As last seen.
    hinted_until: Mutex<Time>,
}

impl Plugin for OnKey {
    fn changed(&self, machine: &mut Machine, now: Time) {
        let ends = machine.hinted_until();
        if mem::replace(&mut *lock(&self.hinted_until), ends) < ends {
            self.roster.tell(self.id, |hints| hints.got(self.id, ends, now));
        } else if !machine.events.is_empty() {
            self.roster.tell(self.id, |_| ());
        }
    }

    fn controlled(&self, control: &Control) {
        self.roster.tell(self.id, |hints| {
            if matches!(control, Control::Reset) {
                hints.withdraw(self.id);
            }
        });
    }
}

impl Drop for OnKey {
    fn drop(&mut self) {
        let mut state = self.roster.lock();
        // The key may have a new gate by now.
        if state.gates.get(&self.id).is_some_and(WeakGate::is_gone) {
            state.gates.remove(&self.id);
            state.changed.remove(&self.id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Arc, Gate, Roster};

    #[test]
    fn a_key_is_listed_until_its_latest_gate_is_dropped() {
        let (roster, old, new) = (Arc::<Roster>::default(), Gate::default(), Gate::default());
        roster.add(7, &old);
        roster.add(7, &new);
        drop(old);
        assert_eq!(roster.ids(), [7]);
        drop(new);
        assert!(roster.ids().is_empty());
    }
}
