//! Many calls at once, whose errors come before their successes.

use std::cell::RefCell;

use fastrand::Rng;
use futures_util::{StreamExt, future::join_all, stream};
use tokio::time::{Instant, sleep};
use tower_backoff::{Gate, Outcome, Permit, Phase, Policy};

use crate::support::*;

async fn warm() -> Gate {
    let gate = Gate::new(Policy::default().seed(1));
    for _ in 0..100 {
        drain(&gate, 1).await;
    }
    gate
}

#[tokio::test(start_paused = true)]
async fn batches_pass_a_flaky_dependency_whose_errors_come_first() {
    for (batch, share, gap, attempts) in
        [(100, 0.3, 1000, 1), (100, 0.3, 1000, 3), (1000, 0.03, 9000, 3), (200, 0.6, 500, 3)]
    {
        let (gate, rng) = (warm().await, RefCell::new(Rng::with_seed(1)));
        let is_turned_away = async |_| {
            for _ in 0..attempts {
                let Ok(permit) = gate.try_enter() else { return true };
                if rng.borrow_mut().f64() >= share {
                    sleep(ms(50)).await;
                    permit.succeed();
                    break;
                }
                sleep(ms(2)).await;
                permit.fail();
            }
            false
        };
        let (batches, mut lost) = (100_000 / (batch + 400), 0);
        for _ in 0..batches {
            let jobs = stream::iter(0..batch).map(is_turned_away).buffer_unordered(batch);
            lost += jobs.fold(0, async |sum, lost| sum + usize::from(lost)).await;
            sleep(ms(gap)).await;
        }
        let jobs = batches * batch;
        assert!(100 * lost < 3 * jobs, "{lost} of {jobs}, in batches of {batch} at {share}");
    }
}

/// As nginx's `limit_req`, for 100 calls a second with a burst of 20.
#[tokio::test(start_paused = true)]
async fn workers_who_retry_at_once_are_paced_before_they_all_have_failed_twice() {
    let (gate, start) = (Gate::new(Policy::default().seed(1)), Instant::now());
    let (full_at, refusals) = (RefCell::new(start), RefCell::new(0));
    let job = async |job: u64| loop {
        let permit = gate.enter().await;
        let next = Instant::now().max(*full_at.borrow()) + ms(10);
        let passes = next <= Instant::now() + ms(200);
        if passes {
            full_at.replace(next);
        }
        sleep(ms(1 + job % 200 / 10)).await;
        permit.report(if passes { Outcome::Success } else { Outcome::Failure });
        if passes {
            break;
        }
        *refusals.borrow_mut() += 1;
    };
    stream::iter(0..1500).map(job).buffer_unordered(200).count().await;
    assert!(*refusals.borrow() <= 400, "{refusals:?}");
    assert!(start.elapsed() < secs(17));
}

/// A gate that backs off while 60 calls of a wave of 100 are still in flight, and those calls.
async fn misled(last: Outcome) -> (Gate, Vec<Permit>) {
    let gate = warm().await;
    let mut wave = join_all((0..100).map(|_| gate.enter())).await;
    _ = gate.status();
    sleep(secs(1)).await;
    let mut retries = Vec::new();
    for permit in wave.drain(..39) {
        permit.fail();
        retries.extend(gate.try_enter());
    }
    wave.remove(0).report(last);
    assert_eq!(gate.status().phase, Phase::BackingOff);
    (gate, wave)
}

#[tokio::test(start_paused = true)]
async fn a_backoff_is_called_off_once_a_quarter_of_the_wave_succeeds() {
    let (gate, mut wave) = misled(Outcome::Failure).await;
    wave.drain(..20).for_each(Permit::succeed);
    assert!(!gate.can_run());
    wave.drain(..6).for_each(Permit::succeed);
    assert!(gate.can_run());
    assert_eq!(gate.status().phase, Phase::Healthy);
}

#[tokio::test(start_paused = true)]
async fn it_is_not_called_off_after_a_hint_a_further_period_or_a_new_policy() {
    let nothing: fn(&Gate) = |_| {};
    for (last, then) in [
        (Outcome::RetryAfter(secs(1)), nothing),
        (Outcome::Failure, Gate::mark_fail),
        (Outcome::Failure, |gate| gate.set_policy(strict())),
    ] {
        let (gate, wave) = misled(last).await;
        then(&gate);
        wave.into_iter().for_each(Permit::succeed);
        assert_eq!(gate.status().phase, Phase::BackingOff, "{last:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_is_paced_until_a_quarter_of_the_wave_succeeds() {
    let gate = warm().await;
    let mut wave = join_all((0..100).map(|_| gate.enter())).await;
    let mut retries = Vec::new();
    for permit in wave.drain(..30) {
        permit.fail();
        retries.extend(gate.try_enter());
    }
    assert_eq!(gate.status().rate, Some(100.0));
    assert!(retries.len() < 25, "{} retries", retries.len());
    wave.into_iter().for_each(Permit::succeed);
    assert_eq!(gate.status().phase, Phase::Healthy);
}
