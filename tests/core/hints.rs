//! A server's word on when to come back.

use tokio::time::sleep;
use tower_backoff::{Event, Gate, Outcome::RetryAfter, Phase, Policy};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_hint_starts_a_backoff_for_the_longer_of_hint_and_period() {
    for (hint, wait) in [(ms(10), MIN), (secs(60), secs(60)), (FOREVER, secs(300))] {
        let gate = Gate::new(tolerant());
        (0..10).for_each(|_| gate.mark_success());
        gate.try_enter().unwrap().report(RetryAfter(hint));
        assert_eq!((gate.status().time_left, gate.status().period), (wait, MIN));
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_of_zero_makes_a_hint_a_plain_failure() {
    let gate = Gate::new(tolerant().hint_limit(secs(0)));
    gate.try_enter().unwrap().report(RetryAfter(secs(60)));
    assert!(gate.can_run());
    gate.set_policy(strict().hint_limit(secs(0)));
    gate.try_enter().unwrap().report(RetryAfter(secs(60)));
    assert_eq!(gate.status().time_left, MIN);
}

#[tokio::test(start_paused = true)]
async fn nothing_that_a_call_reports_shortens_a_hint() {
    for seed in 0..50 {
        let gate = Gate::new(Policy::tolerant(MIN, MAX).jitter(1.0).seed(seed));
        let [hinted, failed, shorter] = [(); 3].map(|()| gate.try_enter().unwrap());
        hinted.report(RetryAfter(secs(30)));
        failed.fail();
        shorter.report(RetryAfter(secs(1)));
        gate.mark_fail();
        assert_eq!(gate.status().time_left, secs(30));
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_hint_extends_a_running_backoff() {
    let gate = Gate::new(strict());
    let [short, long] = [(); 2].map(|()| gate.try_enter().unwrap());
    gate.mark_fail();
    gate.enter().await.fail();
    short.report(RetryAfter(ms(1)));
    assert_eq!(gate.status().time_left, 2 * MIN);
    long.report(RetryAfter(secs(20)));
    assert_eq!((gate.status().time_left, gate.status().period), (secs(20), 2 * MIN));
}

#[tokio::test(start_paused = true)]
async fn a_late_hint_outranks_the_probe_in_flight() {
    for (hint, wait) in [(secs(20), secs(20)), (ms(1), MIN)] {
        let gate = Gate::new(strict());
        let late = gate.try_enter().unwrap();
        gate.mark_fail();
        let probe = gate.enter().await;
        late.report(RetryAfter(hint));
        probe.succeed();
        let status = gate.status();
        assert_eq!((status.phase, status.time_left, status.backoffs), (Phase::BackingOff, wait, 2));
        gate.enter().await.succeed();
        assert_eq!(gate.status().phase, Phase::Healthy);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hint_from_before_a_recovery_still_holds() {
    let gate = Gate::new(strict());
    let late = gate.try_enter().unwrap();
    gate.mark_fail();
    gate.mark_success();
    late.report(RetryAfter(secs(20)));
    assert_eq!(gate.status().time_left, secs(20));
    gate.mark_success();
    gate.mark_fail();
    assert_eq!(gate.status().time_left, MIN, "a recovery forgets the hint");
}

#[tokio::test(start_paused = true)]
async fn a_wave_of_hints_is_one_event_unless_one_is_longer() {
    let gate = Gate::new(strict());
    let events = record_events(&gate);
    let wave: Vec<_> = (0..100).map(|_| gate.try_enter().unwrap()).collect();
    for (number, call) in wave.into_iter().enumerate() {
        call.report(RetryAfter(secs(if number < 50 { 30 } else { 40 })));
        sleep(ms(1)).await;
    }
    let waits: Vec<_> = events
        .lock()
        .unwrap()
        .iter()
        .map(|event| match event {
            Event::BackingOff { wait, grew: true, .. } => *wait,
            other => panic!("{other:?}"),
        })
        .collect();
    assert_eq!(waits, [secs(30), secs(40)]);
}

#[tokio::test(start_paused = true)]
async fn at_max_only_a_longer_hint_counts_as_growth() {
    let gate = Gate::new(Policy::strict(MIN, MIN));
    let events = record_events(&gate);
    for hint in [30, 30, 40, 10] {
        gate.enter().await.report(RetryAfter(secs(hint)));
    }
    let grew: Vec<_> = events
        .lock()
        .unwrap()
        .iter()
        .filter_map(|event| match event {
            Event::BackingOff { grew, .. } => Some(*grew),
            _ => None,
        })
        .collect();
    assert_eq!(grew, [true, false, true, false]);
}
