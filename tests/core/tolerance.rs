//! What the default policy takes for a dead or hung dependency, and what it doesn't.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep, timeout};
use tower::Layer;
use tower_backoff::{BackoffLayer, Gate, Outcome, Phase, Policy};

use crate::support::{Order::*, *};

fn warm() -> Gate {
    let gate = Gate::new(Policy::default().seed(1));
    (0..100).for_each(|_| gate.try_enter().unwrap().succeed());
    gate
}

/// How long 999 good jobs take, eight at a time, beside one that is retried for good.
async fn good_jobs(gate: Gate, answer: Duration, error: Duration) -> Duration {
    let service = BackoffLayer::with_gate(gate).delay(FOREVER).layer(Dependency::default());
    let job = async |number| {
        let order = if number == 0 { FailAfter(error) } else { SucceedAfter(answer) };
        while service.clone().oneshot(order).await.is_err() {}
    };
    let start = Instant::now();
    stream::iter(0..1000).map(job).buffer_unordered(8).take(999).count().await;
    start.elapsed()
}

#[tokio::test(start_paused = true)]
async fn a_job_that_always_fails_holds_up_no_other() {
    for (answer, error) in
        [(10, 1), (10, 10), (20, 5), (50, 1), (50, 5), (100, 1), (100, 100), (200, 20)]
    {
        let bare = Gate::new(Policy::default().dry_run(true));
        let bare = good_jobs(bare, ms(answer), ms(error)).await;
        let guarded = good_jobs(Gate::new(Policy::default().seed(1)), ms(answer), ms(error)).await;
        assert!(guarded <= bare.mul_f64(1.2), "{answer}/{error} ms: {guarded:?} against {bare:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_error_of_a_new_gate_is_no_outage() {
    let gate = Gate::default();
    gate.try_enter().unwrap().fail();
    assert_eq!(gate.status().phase, Phase::Healthy);
    #[cfg(feature = "keyed")]
    {
        let key = tower_backoff::keyed::Gates::new(gate).get(&1);
        key.try_enter().unwrap().fail();
        assert_eq!(key.status().phase, Phase::Healthy);
    }
}

#[tokio::test(start_paused = true)]
async fn errors_that_come_before_the_first_answers_are_no_outage() {
    let gate = Gate::default();
    let mut calls: Vec<_> = (0..200).map(|_| gate.try_enter().unwrap()).collect();
    calls.drain(..40).for_each(|call| call.fail());
    assert_eq!(gate.status().phase, Phase::Healthy);
    calls.drain(..120).for_each(|call| call.fail());
    assert_eq!(gate.status().phase, Phase::BackingOff);
}

/// Workers whose only timeout is their own.
fn impatient(gate: &Gate, workers: usize, patience: Duration) -> Dependency {
    let dependency = Dependency::default();
    for _ in 0..workers {
        let service = BackoffLayer::with_gate(gate).layer(dependency.clone());
        tokio::spawn(async move {
            loop {
                if timeout(patience, service.clone().oneshot(Hang)).await.is_ok() {
                    sleep(ms(10)).await;
                }
            }
        });
    }
    dependency
}

#[tokio::test(start_paused = true)]
async fn a_hang_starts_a_backoff_within_two_seconds_of_the_first_timeout() {
    for (workers, patience) in [(1, ms(50)), (20, ms(100)), (20, secs(1)), (20, secs(5))] {
        let gate = warm();
        let dependency = impatient(&gate, workers, patience);
        sleep(patience + secs(2)).await;
        assert!(gate.status().backoffs > 0, "{workers} workers, {patience:?}");
        assert_eq!(gate.status().cause.unwrap(), "nothing was answered, and callers gave up");
        sleep(secs(20)).await;
        let before = dependency.calls();
        sleep(secs(60)).await;
        assert!((30..=40).contains(&(dependency.calls() - before)), "one probe in each period");
    }
}

#[tokio::test(start_paused = true)]
async fn giving_up_counts_for_nothing_on_a_strict_gate_or_where_it_is_normal() {
    for policy in [strict(), Policy::default().detect_hangs(false)] {
        let gate = Gate::new(policy);
        impatient(&gate, 20, ms(100));
        sleep(secs(60)).await;
        assert_eq!(gate.status().backoffs, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn giving_up_counts_for_nothing_among_answers_or_in_small_numbers() {
    for answer in [Outcome::Success, Outcome::Ignore] {
        let gate = warm();
        impatient(&gate, 20, ms(100));
        for _ in 0..100 {
            sleep(ms(900)).await;
            gate.try_enter().unwrap().report(answer);
        }
        assert_eq!(gate.status().backoffs, 0);
    }
    let gate = warm();
    let _long_poll = gate.try_enter().unwrap();
    (0..10).for_each(|_| gate.try_enter().unwrap().report(Outcome::GaveUp));
    sleep(secs(60)).await;
    assert_eq!(gate.status().backoffs, 0);
}

#[tokio::test(start_paused = true)]
async fn calls_cancelled_before_an_idle_time_are_no_hang() {
    let gate = warm();
    for _ in 0..10 {
        let mut hedged: Vec<_> = (0..50).map(|_| gate.try_enter().unwrap()).collect();
        sleep(ms(20)).await;
        hedged.pop().unwrap().succeed();
        drop(hedged);
        sleep(secs(60)).await;
    }
    assert_eq!(gate.status().backoffs, 0);
}

#[tokio::test(start_paused = true)]
async fn a_long_poll_as_the_probe_is_joined_after_a_period() {
    let gate = Gate::default();
    gate.mark_fail();
    let start = Instant::now();
    let _long_poll = gate.enter().await;
    gate.enter().await.succeed();
    assert_eq!(gate.status().phase, Phase::Healthy);
    assert!(start.elapsed() <= ms(400), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn unanswered_probes_follow_the_schedule_or_the_probe_timeout() {
    for (policy, gaps) in
        [(tolerant(), [1, 2, 4, 8, 16, 16]), (tolerant().probe_timeout(8 * MIN), [8; 6])]
    {
        let gate = due(policy).await;
        let mut probes = vec![gate.enter().await];
        for gap in gaps {
            let start = Instant::now();
            probes.push(gate.enter().await);
            assert_eq!(start.elapsed(), gap * MIN);
        }
        probes.swap_remove(0).succeed();
        assert_eq!(gate.status().phase, Phase::Healthy, "any probe's success ends it");
    }
}

#[tokio::test(start_paused = true)]
async fn gates_that_get_one_hint_come_back_spread_out_and_none_early() {
    let waits = [(); 1000].map(|()| {
        let gate = Gate::default();
        gate.try_enter().unwrap().report(Outcome::RetryAfter(secs(60)));
        gate.status().time_left
    });
    assert!(waits.iter().all(|wait| (secs(60)..=secs(62)).contains(wait)));
    for tenth in 0..10 {
        let range = secs(60) + ms(200) * tenth..secs(60) + ms(200) * (tenth + 1);
        assert!(waits.iter().filter(|wait| range.contains(wait)).count() > 40);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hint_of_zero_holds_nobody_back() {
    let gate = warm();
    gate.try_enter().unwrap().report(Outcome::RetryAfter(secs(0)));
    assert_eq!((gate.status().phase, gate.status().failures), (Phase::Healthy, 1));
}

#[tokio::test(start_paused = true)]
async fn a_spent_quota_holds_calls_back_and_is_no_failure() {
    let gate = Gate::new(tolerant());
    gate.try_enter().unwrap().report(Outcome::QuotaSpent(secs(30)));
    assert_eq!((gate.status().time_left, gate.status().failures), (secs(30), 0));
}

#[tokio::test(start_paused = true)]
async fn a_loop_that_fails_in_no_time_is_stopped_also_after_a_quiet_hour() {
    let gate = warm();
    sleep(secs(3600)).await;
    let calls = std::iter::from_fn(|| gate.try_enter().ok()).map(|call| call.fail());
    assert!(calls.take(20_000).count() <= 10_000);
}
