//! The user's own listeners.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex},
};

use crate::{Event, Gate, gate::Plugin, sync::lock};

type Listener = Arc<dyn Fn(&Gate, Event) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Listeners(Mutex<Vec<Listener>>);

impl Gate {
    /// Calls `listener` for each transition from now on, one at a time and in order.
    ///
    /// It runs on the thread of a caller, so it should be quick. If it falls 32 events behind, it
    /// misses those of single probes, and at 16,384 the oldest. It may read and control the gate
    /// that it is handed; capturing a clone instead would keep the gate alive for good. If it
    /// panics, the gate and the call go on.
    ///
    /// ```
    /// use tower_backoff::{Event, Gate, Policy};
    ///
    /// let gate = Gate::named("billing", Policy::default());
    /// gate.on_event(|gate, event| {
    ///     if let Event::BackingOff { wait, .. } = event {
    ///         eprintln!("{} rests for {wait:?}", gate.name());
    ///     }
    /// });
    /// gate.mark_fail();
    /// ```
    pub fn on_event(&self, listener: impl Fn(&Gate, Event) + Send + Sync + 'static) {
        lock(&self.plug_in(Listeners::default).0).push(Arc::new(listener));
    }
}

impl Plugin for Listeners {
    fn event(&self, gate: &Gate, event: Event) {
        // A copy, as a listener may add another.
        let listeners = lock(&self.0).clone();
        for listener in listeners {
            _ = catch_unwind(AssertUnwindSafe(|| listener(gate, event)));
        }
    }
}
