//! `slow_start`, `reset_after` and `slow_call`.

use std::{
    future::poll_fn,
    iter,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceExt, service_fn, timeout::Timeout};
use tower_backoff::{BackoffLayer, Gate, Outcome, Permit, Phase, Policy};

use crate::support::{Order::*, *};

async fn ramping(policy: Policy) -> Gate {
    let gate = due(policy).await;
    gate.try_enter().unwrap().succeed();
    gate
}

fn fill(gate: &Gate) -> Vec<Permit> {
    iter::from_fn(|| gate.try_enter().ok()).take(1000).collect()
}

#[tokio::test(start_paused = true)]
async fn the_ramp_doubles_each_round_trip_until_it_is_lifted() {
    let gate = ramping(strict().slow_start(16)).await;
    for (size, phase) in [
        (2, Phase::Recovering),
        (4, Phase::Recovering),
        (8, Phase::Recovering),
        (1000, Phase::Healthy),
    ] {
        let round = fill(&gate);
        assert_eq!((round.len(), gate.status().phase), (size, phase));
        round.into_iter().for_each(Permit::succeed);
    }
    gate.mark_fail();
    assert_eq!(gate.status().period, MIN, "a finished ramp forgets the period");
}

#[tokio::test(start_paused = true)]
async fn a_backoff_during_the_ramp_continues_the_schedule() {
    let gate = ramping(strict().slow_start(16)).await;
    for period in [2 * MIN, 4 * MIN] {
        fill(&gate).into_iter().for_each(Permit::fail);
        assert_eq!((gate.status().period, gate.status().time_left), (period, period));
        gate.enter().await.succeed();
    }
}

#[tokio::test(start_paused = true)]
async fn every_ending_frees_its_slot_and_only_a_success_adds_one() {
    let gate = ramping(tolerant().slow_start(16)).await;
    gate.mark_success();
    let mut calls = fill(&gate);
    assert_eq!((calls.len(), gate.try_enter().unwrap_err().retry_after()), (3, MIN));
    calls.pop().unwrap().fail();
    calls.pop().unwrap().report(Outcome::Ignore);
    drop(calls);
    let mut reserved = BackoffLayer::with_gate(&gate).layer(Dependency::default());
    reserved.ready().await.unwrap();
    assert_eq!(fill(&gate).len(), 2);
    drop(reserved);
    assert_eq!(fill(&gate).len(), 3);
}

#[tokio::test(start_paused = true)]
async fn hung_calls_cannot_stall_the_ramp() {
    let gate = ramping(strict().slow_start(16)).await;
    let mut hung = fill(&gate);
    let start = Instant::now();
    let _next = gate.enter().await;
    assert_eq!(start.elapsed(), MAX);
    // A call that was written off frees no slot, but its success counts.
    drop(hung.pop());
    assert_eq!(fill(&gate).len(), 1);
    hung.pop().unwrap().succeed();
    assert_eq!(fill(&gate).len(), 2);
}

#[tokio::test(start_paused = true)]
async fn abandoned_handles_cannot_swallow_the_ramps_wake_ups() {
    for (abandoned, freed_after, served_after) in
        [(1, ms(10), ms(10)), (1000, ms(10), ms(10)), (1000, MAX - MIN, MAX + ms(100))]
    {
        let gate = ramping(strict().slow_start(1000)).await;
        let service = BackoffLayer::with_gate(&gate).delay(FOREVER).layer(Dependency::default());
        let (mut calls, start) = (fill(&gate), Instant::now());
        let mut left = vec![service.clone(); abandoned];
        assert!(left.iter_mut().all(|service| poll_once(service).is_pending()));
        let waiter = tokio::spawn(service.oneshot(Succeed));
        sleep(freed_after).await;
        calls.pop().unwrap().succeed();
        waiter.await.unwrap().unwrap();
        assert_eq!(start.elapsed(), served_after);
    }
}

#[tokio::test(start_paused = true)]
async fn unused_reservations_in_a_ramp_lapse_after_min() {
    let gate = ramping(strict().slow_start(16)).await;
    let mut idle = vec![BackoffLayer::with_gate(&gate).layer(Dependency::default()); 2];
    assert!(idle.iter_mut().all(|service| poll_once(service).is_ready()));
    assert_eq!(gate.status().time_left, MIN);
}

#[tokio::test(start_paused = true)]
async fn a_freed_or_added_slot_wakes_a_waiter_while_other_calls_hang() {
    let gate = ramping(strict().slow_start(1000)).await;
    let service = BackoffLayer::with_gate(&gate).delay(FOREVER).layer(Dependency::default());
    let mut calls = fill(&gate);
    let _waiters = [(); 99].map(|()| tokio::spawn(service.clone().oneshot(Hang)));
    settle().await;
    calls.pop().unwrap().succeed();
    settle().await;
    assert_eq!(service.get_ref().calls(), 2);
    gate.mark_success();
    settle().await;
    assert_eq!(service.get_ref().calls(), 3);
}

/// 10,000 callers wait for a dependency that takes 10 ms and collapses above `capacity`. Returns
/// the gate, the failures, and how often callers were polled.
fn release_backlog(
    policy: Policy,
    capacity: usize,
) -> (Gate, Arc<AtomicUsize>, impl Future<Output = usize>) {
    let (gate, failures) = (Gate::new(policy), Arc::new(AtomicUsize::new(0)));
    gate.mark_fail();
    let (in_flight, counted) = (Arc::new(AtomicUsize::new(0)), Arc::clone(&failures));
    let service = BackoffLayer::with_gate(&gate).delay(FOREVER).layer(service_fn(move |()| {
        let (in_flight, failures) = (Arc::clone(&in_flight), Arc::clone(&counted));
        async move {
            let overloaded = in_flight.fetch_add(1, SeqCst) >= capacity;
            sleep(ms(10)).await;
            if in_flight.fetch_sub(1, SeqCst) > capacity || overloaded {
                failures.fetch_add(1, SeqCst);
                return Err("collapsed");
            }
            Ok(())
        }
    }));
    let callers = (0..10_000).map(|_| {
        let mut service = service.clone();
        tokio::spawn(async move {
            let mut polls = 0;
            let counting = poll_fn(|cx| {
                polls += 1;
                service.poll_ready(cx)
            });
            counting.await.unwrap();
            _ = service.call(()).await;
            polls
        })
    });
    let callers = join_all(callers);
    (gate, failures, async { callers.await.into_iter().map(Result::unwrap).sum() })
}

#[tokio::test(start_paused = true)]
async fn a_false_recovery_costs_few_of_the_waiters() {
    for (policy, cost) in [
        (strict().slow_start(1000), 1..=200),
        (tolerant().pace(false).slow_start(1000), 1..=200),
        (tolerant().pace(false), 9000..=10_000),
    ] {
        let (gate, failures, _callers) = release_backlog(policy, 50);
        while gate.status().backoffs < 2 {
            settle().await;
        }
        sleep(ms(100)).await;
        assert!(cost.contains(&failures.load(SeqCst)), "{failures:?}");
        gate.pause(FOREVER);
    }
}

#[tokio::test(start_paused = true)]
async fn a_true_recovery_serves_every_waiter_within_16_round_trips() {
    let start = Instant::now();
    let (_, failures, callers) =
        release_backlog(tolerant().pace(false).slow_start(u32::MAX), usize::MAX);
    let polls = callers.await;
    assert!(start.elapsed() <= MIN + 16 * ms(10), "{:?}", start.elapsed());
    assert!(failures.load(SeqCst) == 0 && polls <= 20 * 10_000, "{polls} polls");
}

fn kubernetes() -> Gate {
    Gate::new(Policy::strict(secs(10), secs(300)).reset_after(secs(600)))
}

const CRASH_LOOP: [u64; 7] = [10, 20, 40, 80, 160, 300, 300];

#[tokio::test(start_paused = true)]
async fn the_crash_loop_table_with_runs_that_end_in_a_crash() {
    let gate = kubernetes();
    let runs =
        CRASH_LOOP.map(|period| (5, period)).into_iter().chain([(599, 300), (600, 10), (5, 20)]);
    for (run, period) in runs {
        let permit = gate.enter().await;
        sleep(secs(run)).await;
        permit.fail();
        assert_eq!(gate.status().time_left, secs(period));
    }
}

#[tokio::test(start_paused = true)]
async fn the_crash_loop_table_with_marks() {
    for starts_well in [false, true] {
        let gate = kubernetes();
        let runs = CRASH_LOOP.map(|period| (5, period)).into_iter().chain([(599, 300), (600, 10)]);
        for (run, period) in runs {
            assert!(gate.can_run());
            if starts_well {
                gate.mark_success();
            }
            sleep(secs(run)).await;
            gate.mark_fail();
            assert_eq!(gate.status().time_left, secs(period));
            sleep(secs(period)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_flapping_dependency_keeps_backing_off() {
    for (reset_after, periods) in [(secs(1), [1, 2, 4, 8, 16, 16]), (secs(0), [1; 6])] {
        let gate = Gate::new(strict().reset_after(reset_after));
        for period in periods {
            gate.try_enter().unwrap().fail();
            assert_eq!(gate.status().period, period * MIN);
            gate.enter().await.succeed();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn neither_an_unprobed_backoff_nor_tolerated_errors_count_as_calm() {
    let gate = due(tolerant().reset_after(secs(10))).await;
    sleep(secs(60)).await;
    gate.enter().await.fail();
    assert_eq!(gate.status().period, 2 * MIN);

    gate.mark_success();
    for _ in 0..3 {
        sleep(secs(9)).await;
        gate.try_enter().unwrap().succeed();
        gate.try_enter().unwrap().fail();
    }
    sleep(secs(9)).await;
    assert_eq!((gate.status().phase, gate.status().period), (Phase::Healthy, 2 * MIN));
    sleep(secs(1)).await;
    assert_eq!(gate.status().period, secs(0));
}

#[tokio::test(start_paused = true)]
async fn calm_counts_from_an_early_recovery() {
    let gate = Gate::new(strict().reset_after(ms(100)));
    gate.mark_fail();
    gate.mark_success();
    sleep(ms(100)).await;
    assert_eq!(gate.status().period, secs(0));
}

#[tokio::test(start_paused = true)]
async fn a_slow_call_is_a_failure_however_it_ends() {
    let nanosecond = std::time::Duration::from_nanos(1);
    for (outcome, lasts, wait) in [
        (Some(Outcome::Success), secs(1), secs(0)),
        (Some(Outcome::Success), secs(1) + nanosecond, MIN),
        (Some(Outcome::Ignore), secs(2), MIN),
        (Some(Outcome::RetryAfter(secs(9))), secs(2), secs(9)),
        (None, secs(1) - nanosecond, secs(0)),
        (None, secs(1), MIN),
    ] {
        let gate = Gate::new(strict().slow_call(secs(1)));
        sleep(secs(5)).await;
        let permit = gate.try_enter().unwrap();
        tokio::time::advance(lasts).await;
        match outcome {
            Some(outcome) => permit.report(outcome),
            None => drop(permit),
        }
        assert_eq!(gate.status().time_left, wait, "{outcome:?} after {lasts:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn slow_call_catches_a_hang_with_the_timeout_outside() {
    let layer = BackoffLayer::with_gate(strict().slow_call(secs(1))).delay(FOREVER);
    let mut service = Timeout::new(layer.layer(Dependency::default()), secs(1));
    for period in [MIN, 2 * MIN] {
        send(&mut service, Hang).await.unwrap_err();
        assert_eq!(layer.gate().status().time_left, period);
    }
    send(&mut service, SucceedAfter(ms(900))).await.unwrap();
    assert_eq!(layer.gate().status().phase, Phase::Healthy, "waiting is not part of the call");
}
