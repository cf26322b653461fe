//! What makes a hang, call by call.

use tokio::time::sleep;
use tower_backoff::{Gate, Outcome, Phase, Policy};

use crate::support::*;

/// The phase after more than `passes` callers have given up, and one more has waited for a second.
async fn after_giving_up(meanwhile: impl FnOnce(&Gate)) -> Phase {
    let gate = Gate::new(tolerant());
    gate.try_enter().unwrap().report(Outcome::Ignore);
    let _waiting = gate.try_enter().unwrap();
    (0..11).for_each(|_| drop(gate.try_enter().unwrap()));
    meanwhile(&gate);
    assert_eq!(gate.status().phase, Phase::Healthy);
    sleep(secs(1)).await;
    gate.status().phase
}

#[tokio::test(start_paused = true)]
async fn one_call_that_goes_on_waiting_is_enough() {
    assert_eq!(after_giving_up(|_| {}).await, Phase::BackingOff);
}

#[tokio::test(start_paused = true)]
async fn any_answer_shows_that_there_is_none() {
    for outcome in [Outcome::Success, Outcome::Failure, Outcome::Ignore] {
        let phase = after_giving_up(|gate| gate.try_enter().unwrap().report(outcome)).await;
        assert_eq!(phase, Phase::Healthy, "{outcome:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_policy_forgets_who_gave_up_only_if_it_detects_no_hangs() {
    for (detects, phase) in [(true, Phase::BackingOff), (false, Phase::Healthy)] {
        let policy = tolerant().detect_hangs(detects);
        assert_eq!(after_giving_up(|gate| gate.set_policy(policy)).await, phase);
    }
}

#[tokio::test(start_paused = true)]
async fn closing_connections_is_not_giving_up() {
    let gate = Gate::new(tolerant());
    let _waiting = gate.try_enter().unwrap();
    let mut connections = [(); 20].map(|()| gate.try_enter().unwrap());
    connections.iter_mut().for_each(|connection| connection.established());
    drop(connections);
    sleep(secs(2)).await;
    assert_eq!(gate.status().phase, Phase::Healthy);
}

#[tokio::test(start_paused = true)]
async fn cancelling_a_batch_does_not_stop_a_slow_healthy_dependency() {
    let gate = Gate::new(Policy::default().seed(1));
    drain(&gate, 100).await;
    drop((0..20).map(|_| gate.try_enter().unwrap()).collect::<Vec<_>>());
    sleep(secs(3600)).await;
    // Ten calls a second, each answered in 5 s.
    let mut rejected = 0;
    for _ in 0..100 {
        match gate.try_enter() {
            Ok(permit) => drop(tokio::spawn(async {
                sleep(secs(5)).await;
                permit.succeed();
            })),
            Err(_) => rejected += 1,
        }
        sleep(ms(100)).await;
    }
    assert_eq!(rejected, 0);
}

#[tokio::test(start_paused = true)]
async fn one_patient_caller_is_enough_too() {
    let gate = Gate::new(tolerant());
    for _ in 0..11 {
        let _given_up = gate.try_enter().unwrap();
        sleep(secs(10)).await;
    }
    assert_eq!(gate.status().phase, Phase::BackingOff);
}

#[tokio::test(start_paused = true)]
async fn time_in_which_nobody_calls_is_no_silence() {
    let gate = Gate::new(tolerant());
    (0..11).for_each(|_| drop(gate.try_enter().unwrap()));
    sleep(secs(2)).await;
    let _waiting = gate.try_enter().unwrap();
    assert_eq!(gate.status().phase, Phase::Healthy);
}
