//! Calls that were in flight together.

use tokio::time::sleep;
use tower_backoff::{Gate, Permit, Phase};

use crate::support::*;

fn in_flight<const N: usize>(gate: &Gate) -> [Permit; N] {
    std::array::from_fn(|_| gate.try_enter().unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_failures_is_one_step() {
    let gate = Gate::new(strict());
    let events = record_events(&gate);
    in_flight::<300>(&gate).into_iter().for_each(Permit::fail);
    let status = gate.status();
    assert_eq!((status.period, status.time_left, status.failures), (MIN, MIN, 300));
    assert_eq!(events.lock().unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_first_period_runs_from_the_last_error() {
    let gate = Gate::new(strict());
    let [fast, slow] = in_flight(&gate);
    fast.fail();
    sleep(ms(200)).await;
    slow.fail();
    assert_eq!((gate.status().period, gate.status().time_left), (MIN, MIN));
}

#[tokio::test(start_paused = true)]
async fn a_late_success_ends_nothing() {
    let gate = Gate::new(strict());
    let [fast, slow] = in_flight(&gate);
    fast.fail();
    let before = gate.status();
    slow.succeed();
    assert_eq!(gate.status(), before);
}

#[tokio::test(start_paused = true)]
async fn once_a_probe_is_admitted_older_results_change_nothing() {
    let gate = Gate::new(strict());
    let mut old = in_flight::<7>(&gate).into_iter();
    old.next().unwrap().fail();
    let mut assert_deaf = || {
        let before = gate.status();
        old.next().unwrap().fail();
        old.next().unwrap().succeed();
        assert_eq!(gate.status(), before);
    };
    let probe = gate.enter().await;
    assert_deaf();
    probe.fail();
    sleep(ms(100)).await;
    assert_deaf();
    gate.enter().await.succeed();
    assert_deaf();
}

#[tokio::test(start_paused = true)]
async fn marks_always_count_as_current() {
    let gate = Gate::new(strict());
    let [late, later] = in_flight(&gate);
    gate.mark_fail();
    gate.mark_fail();
    assert_eq!(gate.status().period, 2 * MIN);
    sleep(ms(100)).await;
    late.fail();
    assert_eq!(gate.status().time_left, 2 * MIN - ms(100), "only the first period restarts");
    gate.mark_success();
    later.fail();
    assert_eq!(gate.status().phase, Phase::Healthy);
}

#[tokio::test(start_paused = true)]
async fn cancelling_is_no_outcome() {
    let gate = Gate::new(strict());
    drop(in_flight::<100>(&gate));
    assert_eq!(gate.status().phase, Phase::Healthy);

    let calls = in_flight::<100>(&gate);
    gate.mark_fail();
    let before = gate.status();
    drop(calls);
    assert_eq!(gate.status(), before);
}
