//! Pacing, as callers and operators see it. The simulation tests how well it finds a rate.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::time::sleep;
use tower_backoff::{Event, Gate, Outcome, Phase, Policy};

use crate::support::*;

async fn paced(policy: Policy) -> (Gate, Overload) {
    let gate = Gate::new(policy.seed(1));
    let overload = Overload::start(&gate, 20, 100.0);
    sleep(secs(10)).await;
    assert_eq!(gate.status().phase, Phase::Pacing);
    (gate, overload)
}

#[tokio::test(start_paused = true)]
async fn an_overload_is_paced_until_it_ends() {
    let gate = Gate::new(Policy::default().seed(1));
    let events = record_events(&gate);
    let overload = Overload::start(&gate, 20, 100.0);
    sleep(secs(60)).await;
    let status = gate.status();
    assert!((80.0..130.0).contains(&status.rate.unwrap()) && status.cause.is_some(), "{status:?}");
    assert!(matches!(events.lock().unwrap().last(), Some(Event::Pacing { .. })));

    overload.set_rate(1e9);
    sleep(secs(10)).await;
    let status = gate.status();
    assert_eq!((status.phase, status.rate, status.cause), (Phase::Healthy, None, None));
    assert!(matches!(events.lock().unwrap().last(), Some(Event::PacingEnded { .. })));
}

#[tokio::test(start_paused = true)]
async fn paced_waiters_are_served_alike_also_beyond_a_thousand_calls_a_second() {
    for (workers, rate) in [(50, 100.0), (500, 5000.0)] {
        let gate = Gate::new(Policy::default().seed(1));
        let overload = Overload::start(&gate, workers, rate);
        sleep(secs(10)).await;
        let before = overload.calls();
        sleep(secs(10)).await;
        let calls: Vec<_> =
            overload.calls().iter().zip(before).map(|(now, before)| now - before).collect();
        let (fewest, most) = (calls.iter().min().unwrap(), calls.iter().max().unwrap());
        assert!(most - fewest <= 2 + most / 20, "{fewest} to {most} calls");
        assert!(calls.iter().sum::<usize>() as f64 >= 9.0 * rate);
    }
}

#[tokio::test(start_paused = true)]
async fn a_paced_rejection_says_when_to_come_back() {
    let (gate, overload) = paced(Policy::default()).await;
    let (behind_the_line, status) = (gate.try_enter().unwrap_err().retry_after(), gate.status());
    assert!(behind_the_line.as_secs_f64() >= 0.99 * status.waiters as f64 / status.rate.unwrap());
    drop(overload);
    settle().await;
    for _ in 0..10 {
        let rejected = std::iter::repeat_with(|| gate.try_enter().map(|call| call.succeed()))
            .find_map(Result::err);
        let wait = rejected.unwrap().retry_after();
        assert!((Duration::from_nanos(1)..ms(20)).contains(&wait));
        sleep(wait).await;
        assert!(gate.can_run());
    }
}

#[tokio::test(start_paused = true)]
async fn pacing_goes_on_across_a_pause_and_a_new_policy_that_paces() {
    let (gate, overload) = paced(Policy::default()).await;
    gate.pause(secs(30));
    sleep(secs(29)).await;
    assert_eq!(gate.status().phase, Phase::Paused);
    gate.set_policy(Policy::default().max(secs(5)));
    let before = overload.refusals();
    sleep(secs(11)).await;
    assert_eq!(gate.status().phase, Phase::Pacing);
    assert!(overload.refusals() - before < 200, "{}", overload.refusals() - before);
}

#[tokio::test(start_paused = true)]
async fn a_reset_or_a_policy_that_does_not_pace_ends_pacing() {
    let endings: [fn(&Gate); 3] = [
        Gate::reset,
        |gate| gate.set_policy(Policy::default().pace(false)),
        |gate| gate.set_policy(strict()),
    ];
    for end in endings {
        let (gate, _overload) = paced(Policy::default()).await;
        end(&gate);
        let status = gate.status();
        assert_eq!((status.phase, status.rate, status.waiters), (Phase::Healthy, None, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_strict_gate_never_paces() {
    let gate = Gate::new(Policy::strict(ms(10), ms(100)));
    let events = record_events(&gate);
    let _overload = Overload::start(&gate, 100, 100.0);
    sleep(secs(10)).await;
    assert!(!events.lock().unwrap().iter().any(|event| matches!(event, Event::Pacing { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_reports_pacing_and_holds_nobody_back() {
    let gate = Gate::new(Policy::default().dry_run(true).seed(1));
    let events = record_events(&gate);
    let _overload = Overload::start(&gate, 10, 100.0);
    for _ in 0..1000 {
        sleep(ms(10)).await;
        assert!(gate.can_run() && gate.status().waiters == 0);
    }
    assert!(events.lock().unwrap().iter().any(|event| matches!(event, Event::Pacing { .. })));
    assert!(gate.status().rejections > 0);
}

#[cfg(feature = "keyed")]
#[tokio::test(start_paused = true)]
async fn each_key_has_a_pace_of_its_own() {
    let gates = tower_backoff::keyed::Gates::new(Policy::default().seed(1));
    let _overloads =
        [50, 200, 1_000_000].map(|rate| Overload::start(&gates.get(&rate), 20, rate.into()));
    sleep(secs(30)).await;
    for rate in [50, 200] {
        assert!(
            (0.7..1.4).contains(&(gates.get(&rate).status().rate.unwrap() / f64::from(rate))),
            "{:?}",
            gates.get(&rate).status()
        );
    }
    assert_eq!(
        [gates.get(&1_000_000).status().phase, gates.parent().status().phase],
        [Phase::Healthy; 2]
    );
}

/// Makes so many calls at once, of which a third fail, and returns how many were turned away.
fn flaky_calls(gate: &Gate, calls: usize, rng: &mut fastrand::Rng) -> usize {
    let mut outcome = || if rng.u8(0..3) == 0 { Outcome::Failure } else { Outcome::Success };
    (0..calls).filter(|_| gate.try_enter().map(|call| call.report(outcome())).is_err()).count()
}

#[tokio::test(start_paused = true)]
async fn a_flaky_dependency_is_left_alone_when_calls_come_in_bursts() {
    for gap in [ms(200), secs(5), secs(600)] {
        let (gate, mut rng, mut rejected) = (Gate::default(), fastrand::Rng::with_seed(1), 0);
        for _ in 0..300 {
            rejected += flaky_calls(&gate, 100, &mut rng);
            sleep(gap).await;
        }
        assert!(rejected <= 900, "{rejected} of 30,000, in bursts {gap:?} apart");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_from_a_quiet_time_does_not_hold_back_a_busy_one() {
    let (gate, mut rng) = (Gate::default(), fastrand::Rng::with_seed(1));
    while gate.status().phase != Phase::Pacing {
        flaky_calls(&gate, 1, &mut rng);
        sleep(secs(1)).await;
    }
    let mut rejected = 0;
    for _ in 0..20_000 {
        rejected += flaky_calls(&gate, 1, &mut rng);
        sleep(ms(1)).await;
    }
    assert!(rejected <= 400, "{rejected} of 20,000");
}

#[tokio::test(start_paused = true)]
async fn many_waiters_leave_a_backoff_at_a_pace_and_a_few_at_once() {
    for (waiters, at_once) in [(20, 20..=20), (1000, 1..=10)] {
        let (gate, entered) = (Gate::default(), Arc::new(AtomicUsize::new(0)));
        gate.mark_fail();
        for _ in 0..waiters {
            let (gate, entered) = (gate.clone(), Arc::clone(&entered));
            tokio::spawn(async move {
                gate.enter().await.succeed();
                entered.fetch_add(1, SeqCst);
            });
        }
        sleep(gate.status().time_left + ms(10)).await;
        assert!(at_once.contains(&entered.load(SeqCst)), "{entered:?}");
        sleep(secs(3)).await;
        assert_eq!((entered.load(SeqCst), gate.status().phase), (waiters, Phase::Healthy));
    }
}
