//! One probe at a time, and no way for it to strand the gate.

use std::{
    sync::{Barrier, Mutex},
    thread,
};

use tokio::{
    runtime::Handle,
    time::{Instant, sleep},
};
use tower::{Layer, Service, ServiceExt};
use tower_backoff::{BackoffLayer, Gate, Outcome, Phase, Policy};

use crate::support::{Order::*, *};

#[tokio::test(start_paused = true)]
async fn of_500_callers_on_several_threads_one_probes() {
    for _ in 0..20 {
        let dependency = Dependency::default();
        let service = BackoffLayer::with_gate(due(strict()).await).layer(dependency.clone());
        let (runtime, start, calls) = (Handle::current(), Barrier::new(4), Mutex::new(Vec::new()));
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let _paused_clock = runtime.enter();
                    start.wait();
                    for _ in 0..125 {
                        let mut service = service.clone();
                        assert!(poll_once(&mut service).is_ready());
                        let call = service.call(Hang);
                        calls.lock().unwrap().push(call);
                    }
                });
            }
        });
        let status = service.gate().status();
        assert_eq!((dependency.calls(), status.probes, status.rejections), (1, 1, 499));
    }
}

#[tokio::test(start_paused = true)]
async fn callers_during_a_probe_are_told_to_come_back_soon() {
    let gate = due(strict()).await;
    let _probe = gate.try_enter().unwrap();
    assert_eq!((gate.status().phase, gate.status().time_left), (Phase::Probing, MAX));
    assert_eq!(gate.try_enter().unwrap_err().retry_after(), MIN);
    assert!(!gate.can_run());
    sleep(MAX - ms(10)).await;
    assert_eq!(gate.try_enter().unwrap_err().retry_after(), ms(10));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_reservation_or_an_ignored_probe_lets_the_next_caller_probe() {
    let gate = due(strict()).await;
    let mut service = BackoffLayer::with_gate(&gate).layer(Dependency::default());
    service.ready().await.unwrap();
    assert!(!gate.can_run());
    drop(service);
    gate.try_enter().unwrap().report(Outcome::Ignore);
    gate.try_enter().unwrap().fail();
    assert_eq!(gate.status().period, 2 * MIN);
}

#[tokio::test(start_paused = true)]
async fn an_unused_reservation_lapses_after_min() {
    let gate = due(strict()).await;
    let dependency = Dependency::default();
    let mut idle = BackoffLayer::with_gate(&gate).layer(dependency.clone());
    idle.ready().await.unwrap();
    let start = Instant::now();
    let probe = gate.enter().await;
    assert_eq!(start.elapsed(), MIN);

    assert!(rejection(idle.call(Succeed).await).is_some());
    drop(idle);
    assert_eq!((dependency.calls(), gate.status().phase), (0, Phase::Probing));
    probe.succeed();
    assert!(gate.can_run());
}

#[tokio::test(start_paused = true)]
async fn after_a_dropped_probe_the_next_follows_after_min_and_a_panic_is_a_failure() {
    for (order, left, period) in [(Hang, 1, 2), (Panic, 4, 4), (PanicInCall, 4, 4)] {
        let gate = due(strict()).await;
        gate.enter().await.fail();
        sleep(2 * MIN).await;
        let service = BackoffLayer::with_gate(&gate).layer(Dependency::default());
        let probe = tokio::spawn(service.oneshot(order));
        tokio::task::yield_now().await;
        probe.abort();
        assert!(probe.await.is_err());
        let status = gate.status();
        assert_eq!(
            (status.phase, status.time_left, status.period),
            (Phase::BackingOff, left * MIN, period * MIN)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_hung_probe_is_followed_after_the_clamped_timeout() {
    for (policy, expected) in [
        (strict(), MAX),
        (Policy::strict(MIN, secs(60)), secs(10)),
        (strict().probe_timeout(secs(1)), secs(1)),
        (strict().probe_timeout(ms(1)), 2 * MIN),
    ] {
        let gate = due(policy).await;
        gate.enter().await.fail();
        let _hung = gate.enter().await;
        let start = Instant::now();
        let _second = gate.enter().await;
        assert_eq!(start.elapsed(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_probes_success_still_counts() {
    let gate = due(strict()).await;
    let [slow, failed, late] = [gate.enter().await, gate.enter().await, gate.enter().await];
    failed.fail();
    slow.succeed();
    assert_eq!(gate.status().phase, Phase::Healthy);
    late.fail();
    assert_eq!(gate.status().phase, Phase::Healthy);
}

#[tokio::test(start_paused = true)]
async fn a_probe_from_an_earlier_outage_ends_nothing() {
    let gate = due(strict()).await;
    let old = gate.enter().await;
    gate.mark_success();
    gate.mark_fail();
    old.succeed();
    assert_eq!(gate.status().phase, Phase::BackingOff);
}

#[tokio::test(start_paused = true)]
async fn probes_that_overlap_are_one_step() {
    let gate = due(strict()).await;
    let [slow, second, third] = [gate.enter().await, gate.enter().await, gate.enter().await];
    drop(second);
    assert_eq!(gate.status().phase, Phase::Probing, "only the latest probe holds the slot");
    slow.fail();
    third.fail();
    assert_eq!((gate.status().period, gate.status().time_left), (2 * MIN, 2 * MIN));
}

#[tokio::test(start_paused = true)]
async fn can_run_reserves_nothing() {
    let gate: Gate = due(strict()).await;
    assert!(gate.can_run() && gate.can_run());
    assert_eq!((gate.status().probes, gate.status().rejections), (0, 0));
}
