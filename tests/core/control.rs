//! What an operator can do to a running gate.

use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceExt};
use tower_backoff::{BackoffLayer, Gate, Outcome, Phase, Policy};

use crate::support::{Order::*, *};

fn wait_for(
    gate: &Gate,
    max_wait: std::time::Duration,
) -> tokio::task::JoinHandle<Result<(), tower::BoxError>> {
    tokio::spawn(
        BackoffLayer::with_gate(gate).delay(max_wait).layer(Dependency::default()).oneshot(Succeed),
    )
}

#[tokio::test(start_paused = true)]
async fn a_timed_pause_ends_by_itself() {
    let (gate, start) = (Gate::new(strict()), Instant::now());
    gate.pause(secs(60));
    gate.mark_success();
    assert_eq!((gate.status().phase, gate.status().time_left), (Phase::Paused, secs(60)));
    assert_eq!(gate.try_enter().unwrap_err().retry_after(), secs(60));
    wait_for(&gate, FOREVER).await.unwrap().unwrap();
    assert_eq!((start.elapsed(), gate.status().phase), (secs(60), Phase::Healthy));
}

#[tokio::test(start_paused = true)]
async fn an_endless_pause_holds_waiters_until_it_is_ended() {
    for end in [Gate::resume, Gate::reset] {
        let gate = Gate::new(strict());
        sleep(secs(1)).await;
        gate.pause(FOREVER);
        assert_eq!(
            (gate.status().time_left, gate.try_enter().unwrap_err().retry_after()),
            (FOREVER, MAX)
        );
        let waiter = wait_for(&gate, secs(60));
        sleep(secs(59)).await;
        end(&gate);
        let start = Instant::now();
        waiter.await.unwrap().unwrap();
        assert_eq!(start.elapsed(), secs(0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_pause_sends_waiters_away_at_once() {
    let gate = Gate::new(strict());
    gate.mark_fail();
    let waiter = wait_for(&gate, secs(1));
    settle().await;
    gate.pause(secs(60));
    assert_eq!(rejection(waiter.await.unwrap()), Some(secs(60)));
}

#[tokio::test(start_paused = true)]
async fn a_backoff_goes_on_beneath_a_pause() {
    let gate = Gate::new(strict());
    let call = gate.try_enter().unwrap();
    gate.pause(ms(100));
    call.fail();
    assert_eq!((gate.status().phase, gate.status().time_left), (Phase::Paused, MIN));
    gate.resume();
    assert_eq!((gate.status().phase, gate.status().time_left), (Phase::BackingOff, MIN));
}

#[tokio::test(start_paused = true)]
async fn a_pause_stops_a_reserved_probe_and_frees_its_place() {
    let mut service = BackoffLayer::with_gate(due(strict()).await).layer(Dependency::default());
    service.ready().await.unwrap();
    service.gate().pause(secs(60));
    assert_eq!(rejection(service.call(Succeed).await), Some(secs(60)));
    service.gate().resume();
    assert!(service.gate().can_run());
}

#[tokio::test(start_paused = true)]
async fn a_slot_honoured_during_a_pause_is_not_freed_twice() {
    let gate = due(strict().slow_start(16)).await;
    gate.mark_success();
    let _in_flight = gate.try_enter().unwrap();
    let mut service = BackoffLayer::with_gate(&gate).delay(FOREVER).layer(Dependency::default());
    service.ready().await.unwrap();
    gate.pause(FOREVER);
    drop(service.call(Hang));
    gate.resume();
    let _second = gate.try_enter().unwrap();
    assert!(!gate.can_run());
}

#[tokio::test(start_paused = true)]
async fn a_reset_forgets_everything_but_the_counters() {
    let gate = Gate::new(strict().reset_after(secs(600)).slow_start(10));
    let [hinted, late] = [(); 2].map(|()| gate.try_enter().unwrap());
    hinted.report(Outcome::RetryAfter(secs(60)));
    gate.mark_fail();
    gate.reset();
    late.fail();
    let status = gate.status();
    assert_eq!(
        (status.phase, status.period, status.failures, status.backoffs),
        (Phase::Healthy, secs(0), 0, 2)
    );
    gate.mark_fail();
    assert_eq!(gate.status().time_left, MIN);
}

#[tokio::test(start_paused = true)]
async fn a_new_policy_cuts_a_running_backoff_down() {
    let gate = Gate::new(Policy::strict(secs(60), secs(600)));
    let [hinted, late] = [(); 2].map(|()| gate.try_enter().unwrap());
    hinted.report(Outcome::RetryAfter(secs(200)));
    let waiter = wait_for(&gate, FOREVER);
    settle().await;
    let policy = strict().hint_limit(secs(5));
    gate.set_policy(policy.clone());
    late.fail();
    assert_eq!((gate.policy(), gate.status().period), (policy, MAX));
    let start = Instant::now();
    waiter.await.unwrap().unwrap();
    assert_eq!(start.elapsed(), secs(5));
}

#[tokio::test(start_paused = true)]
async fn a_new_policy_applies_to_passes_probes_ramps_and_the_seed() {
    let gate = Gate::new(tolerant());
    (0..10).for_each(|_| gate.mark_success());
    gate.set_policy(strict().slow_start(100));
    gate.mark_fail();
    assert_eq!(gate.status().time_left, MIN);

    let probe = gate.enter().await;
    gate.set_policy(Policy::strict(MIN, secs(1)).slow_start(100));
    assert_eq!(gate.status().time_left, secs(1));
    probe.succeed();
    gate.set_policy(Policy::default().seed(7));
    assert_eq!(gate.status().phase, Phase::Healthy);

    let twin = Gate::new(Policy::default().seed(7));
    [&gate, &twin].into_iter().for_each(Gate::mark_fail);
    assert_eq!(gate.status().time_left, twin.status().time_left);
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_reports_the_schedule_and_lets_every_call_through() {
    for layer in both_modes() {
        let gate = layer.gate();
        gate.set_policy(strict().dry_run(true));
        let (mut service, start) = (layer.layer(Dependency::default()), Instant::now());
        for order in [Fail, Succeed, Fail] {
            assert_eq!(rejection(send(&mut service, order).await), None);
        }
        gate.try_enter().unwrap().report(Outcome::RetryAfter(secs(60)));
        assert!(gate.can_run());
        let status = gate.status();
        assert_eq!((status.time_left, status.failures, status.rejections), (MIN, 1, 3));
        assert_eq!((service.get_ref().calls(), start.elapsed()), (3, secs(0)));
        sleep(MIN).await;
        send(&mut service, Succeed).await.unwrap();
        assert_eq!(gate.status().phase, Phase::Healthy);
    }
}

#[tokio::test(start_paused = true)]
async fn starting_a_dry_run_releases_the_waiters() {
    let gate = Gate::new(strict());
    gate.pause(FOREVER);
    let waiter = wait_for(&gate, FOREVER);
    settle().await;
    gate.set_policy(strict().dry_run(true));
    settle().await;
    assert!(waiter.is_finished());
}

#[test]
fn a_success_ends_a_run_of_failures_even_with_no_pass_to_earn() {
    let gate = Gate::new(tolerant());
    gate.mark_success();
    gate.mark_fail();
    gate.set_policy(strict());
    gate.try_enter().unwrap().succeed();
    assert_eq!(gate.status().failures, 0);
}

#[tokio::test(start_paused = true)]
async fn only_resume_and_reset_shorten_a_pause() {
    for long in [secs(60), FOREVER] {
        let gate = Gate::new(strict());
        gate.pause(long);
        gate.pause(ms(10));
        gate.set_policy(Policy::default());
        gate.mark_success();
        sleep(secs(59)).await;
        assert!(!gate.can_run());
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_stops_a_ready_handle_of_a_gate_with_two_services() {
    let (layer, dependency) = (layer(), Dependency::default());
    let (mut a, _b) = (layer.layer(dependency.clone()), layer.layer(Dependency::default()));
    a.ready().await.unwrap();
    layer.gate().pause(FOREVER);
    _ = a.call(Order::Succeed).await;
    assert_eq!(dependency.calls(), 0);
}
