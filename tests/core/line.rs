//! The line of waiters.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::Poll,
    time::Duration,
};

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use tokio_test::task;
use tower::{Layer, Service, ServiceExt};
use tower_backoff::{BackoffLayer, Gate, Outcome, Policy};

use crate::support::{Order::*, *};

/// On the real clock. Its timers fire only during a `block_on`.
fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn waiters_in_a_loop_take_turns_to_probe() {
    let (gate, probers) = (Gate::new(strict()), Arc::new(Mutex::new(Vec::new())));
    gate.mark_fail();
    for worker in 0..10 {
        let (gate, probers) = (gate.clone(), Arc::clone(&probers));
        tokio::spawn(async move {
            loop {
                gate.enter().await.fail();
                probers.lock().unwrap().push(worker);
            }
        });
    }
    sleep(30 * MAX).await;
    assert_eq!(probers.lock().unwrap()[..30], Vec::from_iter(0..10).repeat(3));
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_will_not_wait_does_not_jump_the_line() {
    let gate = Gate::new(strict());
    gate.mark_fail();
    let mut waiter = tokio_test::task::spawn(gate.enter());
    assert!(waiter.poll().is_pending());
    sleep(MIN).await;
    assert!(!gate.can_run() && gate.try_enter().is_err());
    assert!(waiter.poll().is_ready());
}

#[tokio::test(start_paused = true)]
async fn abandoned_handles_do_not_fill_the_line_for_good() {
    let closings: [fn(&Gate); 3] = [
        |gate| gate.pause(FOREVER),
        |gate| gate.pause(secs(7200)),
        |gate| (0..30).for_each(|_| gate.mark_fail()),
    ];
    for close in closings {
        let gate = Gate::new(Policy::strict(MIN, secs(7200)).max_waiters(8));
        close(&gate);
        let service = BackoffLayer::with_gate(&gate).delay(FOREVER).layer(Dependency::default());
        let mut left = vec![service.clone(); 8];
        assert!(left.iter_mut().all(|handle| poll_once(handle).is_pending()));
        sleep(secs(3600)).await;
        let live = tokio::spawn(service.oneshot(Succeed));
        settle().await;
        assert_eq!((gate.status().waiters, gate.status().rejections), (1, 0));
        gate.reset();
        live.await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_line_that_is_full_of_live_callers_stays_closed() {
    let gate = Gate::new(strict().max_waiters(8));
    gate.pause(FOREVER);
    let service = BackoffLayer::with_gate(&gate).delay(FOREVER).layer(Dependency::default());
    let live = [(); 8].map(|()| tokio::spawn(service.clone().oneshot(Succeed)));
    for _ in 0..3 {
        sleep(secs(3600)).await;
        assert!(rejection(tokio::spawn(service.clone().oneshot(Succeed)).await.unwrap()).is_some());
    }
    gate.resume();
    assert!(join_all(live).await.into_iter().all(|result| result.unwrap().is_ok()));
}

#[tokio::test(start_paused = true)]
async fn abandoned_handles_hold_nobody_up_when_a_pause_ends_early() {
    let gate = Gate::new(strict());
    gate.mark_fail();
    gate.pause(FOREVER);
    let service = BackoffLayer::with_gate(&gate).delay(FOREVER).layer(Dependency::default());
    let mut left = vec![service.clone(); 100];
    assert!(left.iter_mut().all(|handle| poll_once(handle).is_pending()));
    let live = tokio::spawn(service.oneshot(Succeed));
    sleep(secs(60)).await;
    gate.resume();
    timeout(ms(1), live).await.unwrap().unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn handles_that_get_ready_and_never_call_cost_two_periods_in_all() {
    let gate = Gate::new(strict());
    gate.mark_fail();
    let service = BackoffLayer::with_gate(&gate).delay(FOREVER).layer(Dependency::default());
    let _idle = [(); 1000].map(|()| tokio::spawn(service.clone().ready_oneshot()));
    let start = Instant::now();
    settle().await;
    service.oneshot(Succeed).await.unwrap();
    assert!(start.elapsed() <= 3 * MIN + ms(50), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_hundred_thousand_waiters_cost_a_few_polls_each_and_none_while_idle() {
    for policy in [strict(), tolerant(), strict().slow_start(u32::MAX)] {
        let (gate, polls) = (Gate::new(policy), Arc::new(AtomicUsize::new(0)));
        gate.mark_fail();
        let service = BackoffLayer::with_gate(&gate).delay(FOREVER).layer(Dependency::default());
        let recovers = Instant::now() + secs(60);
        let callers = (0..100_000).map(|_| {
            let (mut service, polls) = (service.clone(), Arc::clone(&polls));
            tokio::spawn(async move {
                let counted = poll_fn(|cx| {
                    polls.fetch_add(1, SeqCst);
                    service.poll_ready(cx)
                });
                counted.await.unwrap();
                _ = service
                    .call(if Instant::now() < recovers { Fail } else { SucceedAfter(ms(10)) })
                    .await;
            })
        });
        let callers = join_all(callers);
        sleep(secs(59)).await;
        let probes = gate.status().probes as usize;
        assert!(polls.load(SeqCst) <= 100_000 + 3 * probes, "{polls:?} for {probes} probes");
        callers.await;
        assert!(polls.load(SeqCst) <= 5 * 100_000, "{polls:?}");
    }
}

#[test]
fn waiters_outlive_the_runtime_of_the_first_in_line() {
    let gate = Gate::new(Policy::strict(ms(50), ms(50)));
    gate.mark_fail();
    let mut left = BackoffLayer::with_gate(&gate).delay(FOREVER).layer(Dependency::default());
    let (first, second) = (runtime(), runtime());
    _ = first.block_on(async { poll_once(&mut left) });
    let live = second.spawn(async move { gate.enter().await.succeed() });
    second.block_on(tokio::task::yield_now());
    drop(first);
    second.block_on(async { timeout(secs(20), live).await.unwrap().unwrap() });
}

#[test]
fn a_handle_left_on_an_idle_runtime_holds_nobody_up() {
    let layer = BackoffLayer::new(ms(50), ms(50)).delay(FOREVER);
    layer.gate().mark_fail();
    // A blocking client: its runtime runs only during a call.
    let (idle, mut handle) = (runtime(), layer.layer(Dependency::default()));
    idle.block_on(async { assert!(poll_once(&mut handle).is_pending()) });
    let waited =
        runtime().block_on(async { timeout(secs(20), layer.gate().enter()).await.is_ok() });
    assert!(waited, "still shut; can_run: {}", layer.gate().can_run());
}

/// Polls for each admitted call, while so many waiters leave a backoff.
async fn polls_per_call(policy: Policy, waiters: usize) -> (usize, usize) {
    let gate = Gate::new(policy);
    // Two hints with 200 calls a second between them set a pace.
    gate.enter().await.report(Outcome::RetryAfter(ms(500)));
    for _ in 0..50 {
        gate.enter().await.succeed();
        sleep(ms(10)).await;
    }
    gate.enter().await.report(Outcome::RetryAfter(secs(2)));
    let (polls, calls) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    for _ in 0..waiters {
        let (gate, polls, calls) = (gate.clone(), polls.clone(), calls.clone());
        tokio::spawn(async move {
            let mut enter = pin!(gate.enter());
            let permit = poll_fn(|cx| {
                polls.fetch_add(1, SeqCst);
                enter.as_mut().poll(cx)
            });
            permit.await.succeed();
            calls.fetch_add(1, SeqCst);
        });
    }
    sleep(secs(4)).await;
    let before = (polls.load(SeqCst), calls.load(SeqCst));
    sleep(secs(2)).await;
    (polls.load(SeqCst) - before.0, calls.load(SeqCst) - before.1)
}

#[tokio::test(start_paused = true)]
async fn a_short_min_starts_no_storm_of_roll_calls() {
    let policy = Policy::default().min(Duration::from_micros(100));
    let (polls, calls) = polls_per_call(policy, 1000).await;
    assert!(polls < 10 * calls, "{polls} polls for {calls} calls");
}

#[test]
fn a_caller_who_comes_and_goes_on_another_runtime_leaves_the_watchdog_running() {
    let layer = BackoffLayer::new(ms(200), ms(200)).delay(FOREVER);
    let (main, other, gate) = (runtime(), runtime(), layer.gate().clone());
    gate.mark_fail();
    let mut abandoned = layer.layer(Dependency::default());
    let waiter = main.spawn(async move { gate.enter().await.succeed() });
    main.block_on(async {
        _ = poll_once(&mut abandoned);
        settle().await;
    });
    other.block_on(async { drop(timeout(ms(1), layer.gate().enter()).await) });
    main.block_on(async { timeout(secs(20), waiter).await }).unwrap().unwrap();
}

/// After a stall, a runtime may need longer to poll all who were woken than the first may be late.
#[tokio::test(start_paused = true)]
async fn no_roll_call_starts_while_waiters_still_answer_the_last() {
    let gate = Gate::new(strict());
    gate.pause(secs(1));
    gate.mark_fail();
    let mut waiters = [(); 9].map(|()| task::spawn(gate.enter()));
    waiters.iter_mut().for_each(|waiter| assert!(waiter.poll().is_pending()));
    sleep(ms(1150)).await;
    assert!(waiters.iter().all(|waiter| waiter.is_woken()), "the first was late");

    let [first, second, rest @ ..] = &mut waiters;
    let Poll::Ready(probe) = first.poll() else { panic!("the probe is due") };
    probe.fail();
    assert!(second.poll().is_pending());
    sleep(2 * MIN).await;
    for waiter in &mut *rest {
        sleep(ms(40)).await;
        assert!(waiter.poll().is_pending());
    }
    assert!(!rest[0].is_woken());
    sleep(ms(101)).await;
    assert!(rest[0].is_woken(), "the second never came");
}

#[tokio::test(start_paused = true)]
async fn newcomers_do_not_put_the_roll_call_off() {
    let layer = layer().delay(FOREVER);
    layer.gate().mark_fail();
    let mut abandoned = layer.layer(Dependency::default());
    assert!(poll_once(&mut abandoned).is_pending());
    let mut waiters = Vec::new();
    for _ in 0..18 {
        waiters.push(task::spawn(layer.gate().enter()));
        assert!(waiters.last_mut().unwrap().poll().is_pending());
        sleep(ms(20)).await;
    }
    assert!(waiters[0].is_woken());
}
