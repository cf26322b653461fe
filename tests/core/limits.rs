//! Each limit holds up to its very edge.

use tokio::time::{Instant, sleep};
use tower::Layer;
use tower_backoff::{BackoffLayer, Gate, Outcome, Phase, Policy};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_connection_may_take_all_of_slow_call_to_be_established() {
    for (time, phase) in [(ms(100), Phase::Healthy), (ms(101), Phase::BackingOff)] {
        let gate = Gate::new(strict().slow_call(ms(100)));
        let mut connection = gate.try_enter().unwrap();
        sleep(time).await;
        connection.established();
        assert_eq!(gate.status().phase, phase);
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_lasts_a_second_was_a_good_probe() {
    for (time, phase) in [(ms(999), Phase::BackingOff), (secs(1), Phase::Healthy)] {
        let gate = due(tolerant()).await;
        let mut probe = gate.try_enter().unwrap();
        probe.established();
        sleep(time).await;
        probe.fail();
        assert_eq!(gate.status().phase, phase);
    }
}

#[tokio::test(start_paused = true)]
async fn jitter_lengthens_a_hint_by_up_to_5_percent_and_2_seconds() {
    for (hint, most) in [(secs(4), ms(200)), (secs(200), secs(2))] {
        let added = (0..50).map(|seed| {
            let gate = Gate::new(Policy::default().seed(seed));
            gate.try_enter().unwrap().report(Outcome::RetryAfter(hint));
            gate.status().time_left - hint
        });
        assert!((most / 2..=most).contains(&added.max().unwrap()), "{hint:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_line_for_one_has_room_for_one() {
    let gate = Gate::new(strict().max_waiters(1));
    gate.mark_fail();
    let service = BackoffLayer::with_gate(&gate).delay(FOREVER).layer(Dependency::default());
    let (mut first, mut second) = (service.clone(), service);
    assert!(poll_once(&mut first).is_pending() && poll_once(&mut second).is_ready());
}

#[tokio::test(start_paused = true)]
async fn max_wait_runs_out_on_time_behind_a_more_patient_caller() {
    let gate = due(strict()).await;
    let _hung_probe = gate.try_enter().unwrap();
    let mut patient = tokio_test::task::spawn(gate.enter());
    assert!(patient.poll().is_pending());
    let start = Instant::now();
    gate.run(async { Ok::<_, ()>(()) }).max_wait(secs(1)).await.unwrap_err();
    assert_eq!(start.elapsed(), secs(1));
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_handle_holds_up_callers_who_will_not_wait_for_100_ms() {
    let gate = Gate::new(strict());
    gate.mark_fail();
    let mut left = BackoffLayer::with_gate(&gate).delay(FOREVER).layer(Dependency::default());
    assert!(poll_once(&mut left).is_pending());
    sleep(MIN + ms(99)).await;
    assert_eq!((gate.can_run(), gate.status().waiters), (false, 1));
    sleep(ms(2)).await;
    assert_eq!((gate.can_run(), gate.status().waiters), (true, 0));
}
