//! Calls that hold no `Arc`, against gates that come and go.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use crate::{Event, Gate, Phase, gate::Plugin, rig::*};

/// Counts its gate's events, and is dropped with it.
struct Witness(Arc<AtomicUsize>);

impl Plugin for Witness {
    fn event(&self, _: &Gate, _: Event) {
        self.0.fetch_add(1, SeqCst);
    }
}

fn witnessed() -> (Gate, Arc<AtomicUsize>) {
    let (gate, events) = (strict(), Arc::new(AtomicUsize::new(0)));
    gate.plug_in(|| Witness(Arc::clone(&events)));
    (gate, events)
}

#[test]
fn a_gate_dropped_beside_its_last_call_is_freed_and_its_successor_untouched() {
    model(|| {
        let (gate, events) = witnessed();
        let call = gate.try_enter().unwrap();
        let failing = spawn(|| call.fail());
        drop(gate);
        let successor = strict();
        failing.join().unwrap();
        assert_eq!((successor.status().phase, successor.is_in_use()), (Phase::Healthy, false));
        // At the latest, the search for a vacant entry frees it.
        drop(strict());
        assert_eq!(Arc::strong_count(&events), 1);
    });
}

#[test]
fn the_last_calls_of_a_dropped_gate_are_heard() {
    model(|| {
        let (gate, events) = witnessed();
        let [first, second] = [(); 2].map(|()| gate.try_enter().unwrap());
        drop(gate);
        let succeeding = spawn(|| first.succeed());
        second.fail();
        succeeding.join().unwrap();
        drop(strict());
        assert_eq!((events.load(SeqCst), Arc::strong_count(&events)), (1, 1));
    });
}

#[test]
fn two_new_gates_get_an_entry_each_or_none() {
    model(|| {
        let _first = strict();
        let call = |gate: Gate| (gate.try_enter().unwrap(), gate);
        let other = spawn(move || call(strict()));
        let ((failing, failed), (succeeding, healthy)) = (call(strict()), other.join().unwrap());
        failing.fail();
        succeeding.succeed();
        assert!(!failed.can_run() && healthy.can_run());
    });
}

#[test]
fn no_count_is_lost_when_threads_outnumber_the_rows() {
    model(|| {
        let gate = strict();
        gate.mark_fail();
        let reject = |gate: Gate| spawn(move || gate.try_enter().unwrap_err());
        let threads = [reject(gate.clone()), reject(gate.clone())];
        gate.try_enter().unwrap_err();
        threads.into_iter().for_each(|thread| _ = thread.join().unwrap());
        assert_eq!(gate.status().rejections, 3);
    });
}
