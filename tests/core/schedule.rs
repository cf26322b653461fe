//! How long a gate backs off, and what starts it.

use std::{collections::HashSet, panic::catch_unwind, time::Duration};

use tokio::time::{Instant, advance, sleep};
use tower::Layer;
use tower_backoff::{BackoffLayer, Gate, Phase, Policy};

use crate::support::{Order::*, *};

const TABLE: [u64; 9] = [1, 2, 4, 8, 10, 10, 10, 10, 10];

#[tokio::test(start_paused = true)]
async fn the_table_through_a_gate() {
    let gate = Gate::new(Policy::strict(secs(1), secs(10)));
    for _ in 0..3 {
        for (failures, period) in (1..).zip(TABLE) {
            assert!(gate.can_run());
            gate.mark_fail();
            for left in (1..=period).rev() {
                assert!(!gate.can_run());
                let status = gate.status();
                assert_eq!(
                    (status.phase, status.period, status.time_left, status.failures),
                    (Phase::BackingOff, secs(period), secs(left), failures)
                );
                advance(secs(1)).await;
            }
        }
        assert!(gate.can_run());
        gate.mark_success();
        let status = gate.status();
        assert_eq!((status.phase, status.period, status.failures), (Phase::Healthy, secs(0), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn the_table_in_reject_mode() {
    let dependency = Dependency::default();
    let mut service = BackoffLayer::new(secs(1), secs(10)).layer(dependency.clone());
    for _ in 0..3 {
        for period in TABLE {
            assert!(send(&mut service, Fail).await.unwrap_err().is::<std::io::Error>());
            for left in (1..=period).rev() {
                assert_eq!(rejection(send(&mut service, Succeed).await), Some(secs(left)));
                advance(secs(1)).await;
            }
        }
        send(&mut service, Succeed).await.unwrap();
    }
    assert_eq!(dependency.calls(), 30);
}

#[tokio::test(start_paused = true)]
async fn the_table_in_delay_mode() {
    let mut service =
        BackoffLayer::new(secs(1), secs(10)).delay(FOREVER).layer(Dependency::default());
    for _ in 0..3 {
        for period in TABLE {
            assert_eq!(rejection(send(&mut service, Fail).await), None);
            for _ in 0..period {
                assert!(poll_once(&mut service).is_pending());
                advance(secs(1)).await;
            }
            assert!(poll_once(&mut service).is_ready());
        }
        send(&mut service, Succeed).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn the_table_through_run() {
    let gate = Gate::new(Policy::strict(secs(1), secs(10)));
    assert_eq!(gate.run(async { Err::<(), _>("down") }).await, Err("down"));
    for period in TABLE {
        let start = Instant::now();
        assert_eq!(gate.run(async { Err::<(), _>(start.elapsed()) }).await, Err(secs(period)));
    }
    assert_eq!(gate.run(async { Ok::<_, ()>(7) }).await, Ok(7));
    assert_eq!(gate.status().phase, Phase::Healthy);
}

#[tokio::test(start_paused = true)]
async fn the_boundary_is_exact_to_the_nanosecond() {
    let gate = Gate::new(strict());
    gate.mark_fail();
    advance(MIN - Duration::from_nanos(1)).await;
    let rejected = gate.try_enter().unwrap_err();
    assert_eq!(rejected.retry_after(), Duration::from_nanos(1));
    assert_eq!(rejected.to_string(), "backing off; retry after 1ms");
    advance(Duration::from_nanos(1)).await;
    assert!(gate.try_enter().is_ok());
}

#[test]
fn a_gate_needs_no_runtime() {
    let gate = Gate::new(Policy::strict(secs(60), secs(60)));
    gate.try_enter().unwrap().fail();
    assert!(gate.try_enter().is_err());
    gate.mark_success();
    assert!(gate.can_run());
}

#[test]
fn the_factor_is_settable() {
    let gate = Gate::new(Policy::strict(ms(100), ms(300)).factor(1.5));
    for period in [100, 150, 225, 300] {
        gate.mark_fail();
        assert_eq!(gate.status().period, ms(period));
    }
}

#[tokio::test(start_paused = true)]
async fn endless_failures_and_an_endless_max_saturate() {
    let gate = Gate::new(strict());
    for _ in 0..100_000 {
        gate.try_enter().unwrap().fail();
        advance(gate.status().time_left).await;
    }
    assert_eq!((gate.status().period, gate.status().failures), (MAX, 100_000));

    let gate = Gate::new(Policy::tolerant(MIN, FOREVER));
    let mut last = Duration::ZERO;
    for _ in 0..200 {
        gate.mark_fail();
        assert!(gate.status().period >= last && !gate.can_run());
        last = gate.status().period;
    }
    assert_eq!(last, FOREVER);
    assert!(gate.try_enter().unwrap_err().retry_after() > secs(100 * 365 * 86_400));
    let waiting = tokio::spawn(async move { gate.enter().await });
    sleep(secs(2 * 365 * 86_400)).await;
    assert!(!waiting.is_finished());
}

#[tokio::test(start_paused = true)]
async fn jitter_spreads_within_its_range() {
    // The first period, one whose range slides down, the cap, and a range cut off by `min`.
    for (max, failures, low, high) in
        [(4000, 1, 250, 300), (1100, 3, 900, 1100), (4000, 9, 3200, 4000), (260, 1, 250, 260)]
    {
        let waits: Vec<_> = (0..1000)
            .map(|_| {
                let gate = Gate::new(Policy::tolerant(MIN, ms(max)));
                (0..failures).for_each(|_| gate.mark_fail());
                gate.status().time_left
            })
            .collect();
        assert!(waits.iter().all(|wait| (ms(low)..=ms(high)).contains(wait)));
        let tenth = |wait: &Duration| (*wait - ms(low)).as_nanos() * 10 / ms(high - low).as_nanos();
        let tenths: HashSet<_> = waits.iter().map(tenth).collect();
        assert!((0..10).all(|tenth| tenths.contains(&tenth)));
        assert!(waits.iter().collect::<HashSet<_>>().len() > 990);
    }
}

#[tokio::test(start_paused = true)]
async fn a_seed_repeats_the_jitter() {
    let wait = |seed| {
        let gate = Gate::new(Policy::default().seed(seed));
        gate.mark_fail();
        gate.status().time_left
    };
    assert_eq!(wait(1), wait(1));
    assert_ne!(wait(1), wait(2));
}

fn errors_until_backoff(gate: &Gate) -> usize {
    (1..100)
        .find(|_| {
            gate.try_enter().unwrap().fail();
            !gate.can_run()
        })
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_run_of_more_than_passes_errors_starts_a_backoff_on_any_gate() {
    for (policy, successes, errors) in [
        (tolerant(), 0, 11),
        (tolerant(), 3, 11),
        (tolerant(), 500, 11),
        (strict().passes(2), 9, 3),
        (strict(), 9, 1),
    ] {
        let gate = Gate::new(policy);
        (0..successes).for_each(|_| gate.try_enter().unwrap().succeed());
        assert_eq!(errors_until_backoff(&gate), errors);
        assert_eq!(gate.status().failures, errors as u64);
        sleep(MIN).await;
        gate.try_enter().unwrap().succeed();
        assert_eq!(errors_until_backoff(&gate), errors, "also when it has just recovered");
    }
}

#[test]
fn each_success_makes_up_for_one_mark_up_to_passes() {
    for (successes, marks) in [(0, 1), (3, 4), (500, 11)] {
        let gate = Gate::new(Policy::tolerant(secs(60), secs(60)));
        (0..successes).for_each(|_| gate.mark_success());
        let closes = |_: &u64| {
            gate.mark_fail();
            !gate.can_run()
        };
        assert_eq!(((1..100).find(closes), gate.status().failures), (Some(marks), marks));
    }
}

#[tokio::test(start_paused = true)]
async fn stray_errors_are_no_outage() {
    for (seed, error_rate) in [(1, 0.02), (2, 0.02), (3, 0.25)] {
        let mut rng = fastrand::Rng::with_seed(seed);
        let gate = Gate::new(Policy::tolerant(MIN, MAX).seed(seed));
        for _ in 0..120_000 {
            match gate.try_enter() {
                Ok(permit) if rng.f64() < error_rate => permit.fail(),
                Ok(permit) => permit.succeed(),
                Err(_) => {}
            }
            advance(Duration::from_micros(500)).await;
        }
        let allowed = if error_rate < 0.1 { 600 } else { 1200 };
        assert!(gate.status().rejections <= allowed, "{:?}", gate.status());
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_seen_as_soon_after_a_million_successes() {
    let gate = Gate::new(tolerant());
    (0..1_000_000).for_each(|_| gate.try_enter().unwrap().succeed());
    assert_eq!(errors_until_backoff(&gate), 11);
}

#[test]
fn a_bad_value_is_named() {
    type Make = fn() -> Policy;
    let cases: [(Make, _); 9] = [
        (|| strict().max_keys(0), "`max_keys`"),
        (|| Policy::strict(secs(0), MAX), "`min` must be greater than zero"),
        (|| Policy::tolerant(secs(5), MAX), "`min` (5s) must not exceed `max` (4s)"),
        (|| strict().factor(f64::NAN), "`factor` must be a finite number of at least 1, not NaN"),
        (|| strict().factor(0.5), "not 0.5"),
        (|| strict().factor(f64::INFINITY), "not inf"),
        (|| strict().jitter(20.0), "`jitter` must be between 0 and 1, not 20"),
        (|| strict().jitter(-0.1), "not -0.1"),
        (|| strict().slow_call(secs(0)), "`slow_call`"),
    ];
    for (make, expected) in cases {
        let message = catch_unwind(make).unwrap_err().downcast::<String>().unwrap();
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(Policy::default(), Policy::tolerant(ms(100), secs(2)));
}

#[test]
fn a_policy_is_read_back_and_its_bounds_push_each_other() {
    let bounds = |policy: Policy| (policy.get_min(), policy.get_max());
    assert_eq!(bounds(Policy::default().min(secs(5))), (secs(5), secs(5)));
    assert_eq!(bounds(Policy::default().min(secs(5)).max(secs(60))), (secs(5), secs(60)));
    assert_eq!(bounds(Policy::default().max(ms(50)).min(ms(10))), (ms(10), ms(50)));
    let policy = strict().probe_timeout(secs(1)).pace(false);
    assert_eq!(
        (policy.get_passes(), policy.get_probe_timeout(), policy.get_pace()),
        (0, Some(secs(1)), false)
    );
}
