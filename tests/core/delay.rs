//! Waiting instead of being rejected.

use std::{future::poll_fn, time::Duration};

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use tokio_test::task;
use tower::{Layer, Service, ServiceExt};
use tower_backoff::{Backoff, BackoffLayer, Gate, Outcome, Phase};

use crate::support::{Order::*, *};

fn delayed(gate: &Gate, max_wait: Duration) -> Backoff<Dependency> {
    BackoffLayer::with_gate(gate).delay(max_wait).layer(Dependency::default())
}

fn backing_off() -> Gate {
    let gate = Gate::new(strict());
    gate.mark_fail();
    gate
}

#[tokio::test(start_paused = true)]
async fn a_good_probe_or_a_mark_releases_every_waiter() {
    for marked in [false, true] {
        let gate = backing_off();
        let service = delayed(&gate, FOREVER);
        let start = Instant::now();
        let waiters: Vec<_> =
            (0..64).map(|_| tokio::spawn(service.clone().oneshot(SucceedAfter(ms(10))))).collect();
        settle().await;
        assert_eq!(gate.status().waiters, 64);
        if marked {
            gate.mark_success();
        }
        assert!(join_all(waiters).await.into_iter().all(|result| result.unwrap().is_ok()));
        assert_eq!(start.elapsed(), if marked { ms(11) } else { MIN + ms(20) });
        assert_eq!((gate.status().waiters, gate.status().rejections), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_are_polled_at_most_four_times() {
    let service = delayed(&backing_off(), FOREVER);
    let waiters = (0..1000).map(|_| {
        let mut service = service.clone();
        tokio::spawn(async move {
            let mut polls = 0;
            poll_fn(|cx| {
                polls += 1;
                service.poll_ready(cx)
            })
            .await
            .unwrap();
            service.call(SucceedAfter(secs(3))).await.unwrap();
            polls
        })
    });
    assert!(join_all(waiters).await.into_iter().all(|polls| polls.unwrap() <= 4));
}

#[tokio::test(start_paused = true)]
async fn waiters_probe_in_turn_on_the_schedule() {
    let service = delayed(&backing_off(), FOREVER);
    let start = Instant::now();
    let waiters = (0..4).map(|_| {
        let call = service.clone().oneshot(FailAfter(ms(10)));
        tokio::spawn(async move { call.await.map_err(|_| start.elapsed()).unwrap_err() })
    });
    let mut ends: Vec<_> = join_all(waiters).await.into_iter().map(Result::unwrap).collect();
    ends.sort();
    assert_eq!(ends, [260, 770, 1780, 3790].map(ms));
}

#[tokio::test(start_paused = true)]
async fn a_wait_known_to_be_too_long_is_rejected_at_once() {
    let gate = backing_off();
    let start = Instant::now();
    assert_eq!(rejection(delayed(&gate, MIN - ms(1)).oneshot(Succeed).await), Some(MIN));
    assert_eq!((start.elapsed(), gate.status().rejections), (secs(0), 1));
    delayed(&gate, MIN).oneshot(Succeed).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_waiter_is_rejected_as_soon_as_its_wait_turns_out_too_long() {
    let gate = due(strict()).await;
    let probe = gate.try_enter().unwrap();
    let start = Instant::now();
    let waiter = tokio::spawn(delayed(&gate, secs(3)).oneshot(Succeed));
    settle().await;
    probe.report(Outcome::RetryAfter(secs(60)));
    assert_eq!(rejection(waiter.await.unwrap()), Some(secs(60)));
    assert_eq!(start.elapsed(), ms(1));
}

#[tokio::test(start_paused = true)]
async fn a_wait_of_unknown_length_is_rejected_when_max_wait_runs_out() {
    let gate = due(strict()).await;
    let _hung = gate.try_enter().unwrap();
    let mut service = delayed(&gate, secs(1));
    for _ in 0..2 {
        let start = Instant::now();
        assert_eq!(rejection(send(&mut service, Succeed).await), Some(MIN));
        assert_eq!((start.elapsed(), gate.status().waiters), (secs(1), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_or_ignored_probe_wakes_the_waiters() {
    for (outcome, wait) in [(None, MIN), (Some(Outcome::Ignore), ms(0))] {
        let gate = due(strict()).await;
        let probe = gate.try_enter().unwrap();
        let waiter = tokio::spawn(delayed(&gate, FOREVER).oneshot(Succeed));
        settle().await;
        let start = Instant::now();
        match outcome {
            Some(outcome) => probe.report(outcome),
            None => drop(probe),
        }
        waiter.await.unwrap().unwrap();
        assert_eq!(start.elapsed(), wait);
    }
}

#[tokio::test(start_paused = true)]
async fn callers_beyond_the_limit_on_waiters_are_rejected() {
    let gate = Gate::new(strict().max_waiters(2));
    gate.mark_fail();
    let [mut first, mut second, mut third] = [(); 3].map(|()| delayed(&gate, FOREVER));
    assert!(poll_once(&mut first).is_pending() && poll_once(&mut second).is_pending());
    assert!(poll_once(&mut third).is_ready());
    drop(first);
    assert!(poll_once(&mut third).is_ready(), "ready stays ready");
    assert_eq!(rejection(third.call(Succeed).await), Some(MIN));
    assert!(poll_once(&mut third).is_pending());
    assert_eq!(gate.status().waiters, 2);
    gate.enter().await.succeed();
}

#[tokio::test(start_paused = true)]
async fn handles_polled_once_and_left_cost_the_others_one_grace_in_all() {
    let gate = backing_off();
    let mut left = vec![delayed(&gate, FOREVER); 10_000];
    assert!(left.iter_mut().all(|service| poll_once(service).is_pending()));
    let mut entering = task::spawn(gate.enter());
    assert!(entering.poll().is_pending());
    let start = Instant::now();
    delayed(&gate, FOREVER).oneshot(Succeed).await.unwrap();
    assert_eq!(start.elapsed(), MIN + ms(100));
}

#[tokio::test(start_paused = true)]
async fn a_wait_given_up_in_one_outage_does_not_count_in_the_next() {
    let gate = backing_off();
    let mut service = delayed(&gate, secs(1));
    assert!(timeout(ms(10), service.ready()).await.is_err());
    gate.mark_success();
    sleep(secs(60)).await;
    gate.mark_fail();
    send(&mut service, Succeed).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_polled_late_is_still_rejected() {
    let gate = due(strict()).await;
    let _hung = gate.try_enter().unwrap();
    let mut service = delayed(&gate, ms(100));
    assert!(poll_once(&mut service).is_pending());
    sleep(secs(3)).await;
    assert!(poll_once(&mut service).is_ready());
    assert!(rejection(service.call(Succeed).await).is_some());
}

#[tokio::test(start_paused = true)]
async fn max_wait_runs_on_through_failed_probes() {
    let gate = due(strict()).await;
    let probe = gate.try_enter().unwrap();
    let start = Instant::now();
    let _first = tokio::spawn(delayed(&gate, FOREVER).oneshot(Hang));
    let waiter = tokio::spawn(delayed(&gate, secs(1)).oneshot(Succeed));
    settle().await;
    probe.fail();
    assert!(rejection(waiter.await.unwrap()).is_some());
    assert_eq!((start.elapsed(), gate.status().probes), (secs(1), 2));
}

#[tokio::test(start_paused = true)]
async fn a_granted_readiness_is_honoured() {
    let gate = Gate::new(strict());
    let mut service = delayed(&gate, FOREVER);
    service.ready().await.unwrap();
    gate.mark_fail();
    assert!(poll_once(&mut service).is_ready());
    service.call(Succeed).await.unwrap();
    assert_eq!(gate.status().phase, Phase::BackingOff, "it was no probe");
    assert!(poll_once(&mut service).is_pending());

    // So is a reservation that has lapsed, and that is a probe.
    service.ready().await.unwrap();
    let _second_probe = gate.enter().await;
    service.call(Succeed).await.unwrap();
    assert_eq!(gate.status().phase, Phase::Healthy);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_listens_to_the_gate_until_it_is_ready() {
    let gate = backing_off();
    let mut service = delayed(&gate, FOREVER);
    assert!(poll_once(&mut service).is_pending());
    gate.mark_success();
    assert!(poll_once(&mut service).is_ready());
    assert_eq!(gate.status().waiters, 0, "a ready handle is no waiter");
}

#[test]
fn a_call_that_need_not_wait_needs_no_runtime() {
    let gate = backing_off();
    gate.set_policy(tower_backoff::Policy::strict(ms(1), ms(1)));
    std::thread::sleep(ms(1));
    assert!(poll_once(&mut delayed(&gate, FOREVER)).is_ready());
}

#[tokio::test(start_paused = true)]
async fn nothing_wakes_a_waiter_in_a_long_pause() {
    let gate = Gate::new(strict());
    gate.pause(FOREVER);
    let mut waiter = task::spawn(gate.enter());
    assert!(waiter.poll().is_pending());
    sleep(secs(300 * 86_400)).await;
    assert!(!waiter.is_woken());
}

#[tokio::test(start_paused = true)]
async fn sending_the_probe_wakes_nobody() {
    let gate = due(strict()).await;
    let mut prober = delayed(&gate, FOREVER);
    prober.ready().await.unwrap();
    let mut waiter = task::spawn(gate.enter());
    assert!(waiter.poll().is_pending());
    let _probe = prober.call(Hang);
    assert!(!waiter.is_woken());
}
