//! Listeners.

use std::{
    sync::{Arc, Barrier, Mutex},
    thread,
    time::Duration,
};

use tokio::time::sleep;
use tower_backoff::{Event, Gate, Outcome, Phase, Policy};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn transitions_arrive_in_order() {
    let gate = Gate::named("db", strict().slow_start(3));
    let events = record_events(&gate);
    gate.mark_fail();
    drop(gate.enter().await);
    gate.enter().await.fail();
    gate.enter().await.succeed();
    gate.enter().await.succeed();
    gate.resume();
    gate.pause(secs(1));
    gate.resume();
    gate.pause(secs(1));
    sleep(secs(1)).await;
    gate.set_policy(strict());
    gate.reset();
    let events: Vec<_> = events.lock().unwrap().iter().map(|event| format!("{event:?}")).collect();
    assert_eq!(
        events,
        [
            "BackingOff { period: 250ms, wait: 250ms, failures: 1, grew: true }",
            "Probing",
            "ProbeAbandoned",
            "Probing",
            "BackingOff { period: 500ms, wait: 500ms, failures: 2, grew: true }",
            "Probing",
            "Recovering",
            "Recovered { period: 500ms }",
            "Paused { duration: 1s }",
            "Resumed { expired: false }",
            "Paused { duration: 1s }",
            "Resumed { expired: true }",
            "PolicyReplaced",
            "Reset",
        ]
    );
    assert_eq!((gate.name(), gate.status().backoffs, gate.status().probes), ("db", 2, 3));
}

#[test]
fn a_listener_may_read_and_control_the_gate() {
    let gate = Gate::new(strict());
    let seen = Arc::new(Mutex::new(Vec::new()));
    let sink = Arc::clone(&seen);
    gate.on_event(move |gate, event| {
        // Held across the reset: the listener is not entered again meanwhile.
        let mut seen = sink.lock().unwrap();
        seen.push(gate.status().phase);
        if let Event::BackingOff { .. } = event {
            gate.reset();
            gate.on_event(|_, _| {});
        }
    });
    gate.try_enter().unwrap().fail();
    assert_eq!(*seen.lock().unwrap(), [Phase::BackingOff, Phase::Healthy]);
}

#[tokio::test(start_paused = true)]
async fn a_listeners_panic_leaves_the_gate_and_other_listeners_working() {
    let gate = Gate::new(strict());
    gate.on_event(|_, _| panic_quietly());
    let events = record_events(&gate);
    gate.mark_fail();
    gate.enter().await.succeed();
    assert_eq!((gate.status().phase, events.lock().unwrap().len()), (Phase::Healthy, 3));
}

#[test]
fn events_from_many_threads_keep_their_order() {
    let gate = Gate::new(strict());
    let events = record_events(&gate);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..2000 {
                    gate.mark_fail();
                    gate.mark_success();
                }
            });
        }
    });
    // Each look at the gate delivers a few that were left.
    (0..2000).for_each(|_| drop(gate.status()));
    let mut failures_so_far = 0;
    for event in events.lock().unwrap().iter() {
        failures_so_far = match *event {
            Event::BackingOff { failures, .. } if failures == failures_so_far + 1 => failures,
            Event::Recovered { .. } if failures_so_far > 0 => 0,
            other => panic!("{other:?} after {failures_so_far} failures"),
        };
    }
    assert_eq!(gate.status().backoffs, 8000);
}

#[test]
fn dropping_the_gate_drops_its_listeners() {
    let gate = Gate::default();
    let events = record_events(&gate);
    gate.try_enter().unwrap().fail();
    drop(gate);
    assert_eq!(Arc::strong_count(&events), 1);
}

#[tokio::test(start_paused = true)]
async fn only_the_current_probe_is_announced_as_abandoned() {
    let gate = due(strict().slow_start(10)).await;
    let events = record_events(&gate);
    let (replaced, current) = (gate.enter().await, gate.enter().await);
    drop(replaced);
    current.succeed();
    drop(gate.enter().await);
    assert_eq!(*events.lock().unwrap(), [Event::Probing, Event::Probing, Event::Recovering]);
}

#[test]
fn no_caller_delivers_more_than_a_few_events_and_a_flood_of_probes_does_not_queue() {
    let gate = Gate::new(Policy::strict(Duration::from_nanos(1), Duration::from_nanos(1)));
    let (stuck, heard) = (Arc::new(Barrier::new(2)), Arc::new(Mutex::new(Vec::new())));
    let (barrier, sink) = (Arc::clone(&stuck), Arc::clone(&heard));
    gate.on_event(move |_, event| {
        if let Event::BackingOff { .. } = event {
            barrier.wait();
            barrier.wait();
        }
        sink.lock().unwrap().push(event);
    });
    thread::scope(|scope| {
        scope.spawn(|| gate.mark_fail());
        stuck.wait();
        while gate.status().probes < 10_000 {
            _ = gate.try_enter().map(|probe| probe.report(Outcome::Ignore));
        }
        gate.mark_success();
        stuck.wait();
    });
    assert_eq!(heard.lock().unwrap().len(), 8);
    // Healthy calls deliver the rest.
    (0..10).for_each(|_| gate.try_enter().unwrap().succeed());
    let heard = heard.lock().unwrap();
    assert!(heard.len() < 40 && matches!(heard.last(), Some(Event::Recovered { .. })), "{heard:?}");
}
