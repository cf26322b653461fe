//! What each result counts for, also where it is only counted and never takes the gate's lock.

use tokio::time::sleep;
use tower_backoff::{Event, Gate, Outcome, Phase};

use crate::support::*;

fn report(gate: &Gate, calls: usize, outcome: Outcome) {
    (0..calls).for_each(|_| gate.try_enter().unwrap().report(outcome));
}

#[tokio::test(start_paused = true)]
async fn the_status_has_the_failures_since_the_last_success_however_rare_they_are() {
    for in_a_row in 0..4 {
        let gate = Gate::new(tolerant());
        for failures in [1, 1, in_a_row] {
            report(&gate, 50, Outcome::Success);
            report(&gate, failures, Outcome::Failure);
        }
        assert_eq!(gate.status().failures, in_a_row as u64);
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_from_before_a_recovery_is_no_failure_however_rare_errors_are() {
    let gate = Gate::new(tolerant());
    let old = [(); 3].map(|()| gate.try_enter().unwrap());
    gate.mark_fail();
    gate.mark_success();
    for call in old {
        report(&gate, 50, Outcome::Success);
        assert_eq!(gate.status().failures, 0);
        call.fail();
        assert_eq!(gate.status().failures, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn ignored_calls_do_not_hide_an_outage() {
    let gate = Gate::new(tolerant());
    for _ in 0..11 {
        report(&gate, 5, Outcome::Ignore);
        report(&gate, 1, Outcome::Failure);
    }
    assert_eq!(gate.status().phase, Phase::BackingOff);
}

#[tokio::test(start_paused = true)]
async fn a_call_is_heard_after_a_connection_has_closed_and_the_gate_is_dropped() {
    let gate = Gate::new(strict());
    let events = record_events(&gate);
    gate.try_enter().unwrap().established();
    let call = gate.try_enter().unwrap();
    drop(gate);
    call.fail();
    assert!(matches!(events.lock().unwrap()[..], [Event::BackingOff { .. }]));
}

#[tokio::test(start_paused = true)]
async fn connections_that_break_set_no_pace() {
    let gate = Gate::new(tolerant());
    for number in 0..1000 {
        let mut connection = gate.try_enter().unwrap();
        connection.established();
        sleep(ms(5)).await;
        if number % 2 == 0 {
            connection.fail();
        }
        assert_eq!(gate.status().phase, Phase::Healthy);
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_is_one_success_however_often_it_says_so() {
    let gate = Gate::new(tolerant());
    let mut permit = gate.try_enter().unwrap();
    (0..5).for_each(|_| permit.established());
    // Each success makes up for one mark.
    let can_run = [(); 2].map(|()| {
        gate.mark_fail();
        gate.can_run()
    });
    assert_eq!(can_run, [true, false]);
}
