//! The one seam between the gate and everything that builds on it.

use std::{
    any::Any,
    iter,
    sync::{Arc, OnceLock, Weak},
};

use super::{Gate, shared::Shared};
use crate::{
    Event,
    machine::{Control, Machine, Time},
};

/// Watches or steers a gate. A healthy call runs none of this.
pub(crate) trait Plugin: Any + Send + Sync {
    /// Runs under the gate's lock after each change, whose transitions are in `machine.events`. It
    /// may steer the machine, and must not run user code or use the gate.
    fn changed(&self, _machine: &mut Machine, _now: Time) {}

    /// An operator's act has been applied, and has not yet returned. No other can start meanwhile,
    /// so this must not deliver events.
    fn controlled(&self, _control: &Control) {}

    /// Runs outside the lock, for one event of `gate` at a time and in their order.
    fn event(&self, _gate: &Gate, _event: Event) {}

    /// Runs outside the lock. Unlike events, no count is ever dropped.
    fn counted(&self, _gate: &Gate, _count: Count) {}

    /// How many callers count toward this gate's limit on waiters, if that is more than its own.
    fn waiters(&self) -> usize {
        0
    }
}

#[derive(Clone, Copy, Debug)]
#[allow(dead_code, reason = "which of these are used depends on the features")]
pub(crate) enum Count {
    Backoff,
    Probe,
    Rejection,
    RateChange,
    /// So many joined the line, or left it if negative.
    Waiters(isize),
    /// A call passed without a gate to count it.
    Ungated,
}

/// At most one plugin of each type. The list only grows, so reading it takes no lock.
#[derive(Default)]
pub(super) struct Plugins(OnceLock<Box<(Box<dyn Plugin>, Plugins)>>);

impl Plugins {
    #[inline]
    pub(super) fn iter(&self) -> impl Iterator<Item = &dyn Plugin> {
        iter::successors(self.0.get(), |node| node.1.0.get()).map(|node| &*node.0)
    }
}

#[allow(dead_code, reason = "which of these are used depends on the features")]
impl Gate {
    pub(crate) fn plugin<P: Plugin>(&self) -> Option<&P> {
        self.0.plugins.iter().find_map(|plugin| (plugin as &dyn Any).downcast_ref())
    }

    /// Finds the gate again if it still exists, without keeping it in use.
    pub(crate) fn downgrade(&self) -> WeakGate {
        WeakGate(Arc::downgrade(&self.0))
    }

    /// The gate's plugin of this type, made now if it has none.
    pub(crate) fn plug_in<P: Plugin>(&self, make: impl Fn() -> P) -> &P {
        let mut rest = &self.0.plugins;
        loop {
            let node = rest.0.get_or_init(|| Box::new((Box::new(make()), Plugins::default())));
            match (&*node.0 as &dyn Any).downcast_ref() {
                Some(plugin) => return plugin,
                None => rest = &node.1,
            }
        }
    }
}

pub(crate) struct WeakGate(Weak<Shared>);

#[allow(dead_code, reason = "which of these are used depends on the features")]
impl WeakGate {
    pub(crate) fn upgrade(&self) -> Option<Gate> {
        self.0.upgrade().map(Gate)
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.0.strong_count() == 0
    }
}
