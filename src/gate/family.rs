//! Gates that follow a parent, as those of keys do.

use std::{
    any::{Any, TypeId},
    sync::{Arc, Weak},
};

use super::{Gate, Shared, State};
use crate::{Event, machine::Time};

/// A collection of gates made by [`Gate::child`].
pub(crate) trait Children: Any + Send + Sync {
    fn gates(&self) -> Vec<Gate>;
}

#[derive(Default)]
pub(super) struct Family {
    /// At most one collection of each type.
    children: Vec<(TypeId, Weak<dyn Children>)>,
    /// Whether the latest pause is the gate's own rather than its parent's.
    pub(super) paused_itself: bool,
}

impl Gate {
    /// This gate's collection of type `T`. A new one is made from a child that never backs off.
    pub(crate) fn children<T: Children>(&self, make: impl FnOnce(Gate) -> T) -> Arc<T> {
        let mut state = self.shared().lock();
        let known = state.family.children.iter().find(|(id, _)| *id == TypeId::of::<T>());
        if let Some(children) = known.and_then(|(_, children)| children.upgrade())
            && let Ok(children) = (children as Arc<dyn Any + Send + Sync>).downcast()
        {
            return children;
        }
        let deaf = self.fork(&mut state, "..");
        deaf.shared().lock().machine.never_back_off();
        let children = Arc::new(make(deaf));
        state.family.children.retain(|(_, children)| children.strong_count() > 0);
        state.family.children.push((TypeId::of::<T>(), Arc::<T>::downgrade(&children)));
        children
    }

    /// A new gate with this one's policy, pause and clock.
    pub(crate) fn child(&self, label: &str) -> Gate {
        self.fork(&mut self.shared().lock(), label)
    }

    fn fork(&self, state: &mut State, label: &str) -> Gate {
        let name = format!("{}[{label}]", self.name()).into();
        let parent = Some(Arc::clone(self.shared()));
        Gate(Shared::new(name, state.machine.fork(), state.rng.fork(), parent))
    }

    /// Whether nobody else holds this gate or a permit of it, and a new one would do as well.
    pub(crate) fn is_forgettable(&self, now: Time) -> bool {
        Arc::strong_count(&self.0) == 1 && self.shared().lock().machine.is_forgettable(now)
    }

    pub(crate) fn report_ungated(&self, announce: bool) {
        #[cfg(feature = "metrics")]
        super::metrics::ungated(self.shared());
        if announce {
            self.shared().update(|state, _| state.machine.events.push_back(Event::KeysExhausted));
        }
    }
}

impl Shared {
    /// The end of a parent's timed pause is the parent's to announce, once for all its children.
    pub(super) fn pass_up(&self, event: Event) -> bool {
        let Some(parent) = &self.parent else { return false };
        let inherited =
            event == Event::Resumed { expired: true } && !self.lock().family.paused_itself;
        if inherited {
            // Any update makes it notice the time.
            parent.update(|_, _| ());
        }
        inherited
    }

    /// Repeats an operator's act on each child. They keep quiet: the parent has announced it.
    pub(super) fn pass_down(&self, event: Event) {
        let (collections, policy) = match event {
            Event::Paused { .. }
            | Event::Resumed { expired: false }
            | Event::Reset
            | Event::PolicyReplaced => {
                let state = self.lock();
                (state.family.children.clone(), state.machine.policy().clone())
            }
            _ => return,
        };
        let collections = collections.into_iter().filter_map(|(_, children)| children.upgrade());
        for child in collections.flat_map(|children| children.gates()) {
            child.shared().update(|State { machine, family, .. }, now| {
                let earlier = machine.events.len();
                match event {
                    Event::Paused { duration } => {
                        family.paused_itself = false;
                        machine.pause(duration, now);
                    }
                    Event::Resumed { expired } => machine.resume(expired),
                    Event::Reset => machine.reset(now),
                    _ => machine.set_policy(policy.clone(), now),
                }
                machine.events.truncate(earlier);
            });
            child.shared().pass_down(event);
        }
    }
}
