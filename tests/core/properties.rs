//! Seeded random histories. A failure names its seed.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, advance};
use tower::{Layer, Service};
use tower_backoff::{BackoffLayer, Gate, Outcome, Phase, Policy};

use crate::support::*;

struct Model {
    period: Duration,
    until: Instant,
}

impl Model {
    fn record(&mut self, succeeded: bool) {
        self.period = if succeeded { Duration::ZERO } else { (self.period * 2).clamp(MIN, MAX) };
        self.until = Instant::now() + self.period;
    }
}

#[tokio::test(start_paused = true)]
async fn a_single_caller_on_a_strict_gate_matches_the_model() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let mut model = Model { period: Duration::ZERO, until: Instant::now() };
        let mut service = layer().layer(Dependency::default());
        let gate = service.gate().clone();
        for _ in 0..200 {
            advance(ms(125 * rng.u64(0..12))).await;
            assert_eq!(gate.can_run(), Instant::now() >= model.until, "seed {seed}");
            if gate.can_run() {
                let succeeds = rng.u8(0..4) == 0;
                match (rng.u8(0..3), succeeds) {
                    (0, true) => gate.mark_success(),
                    (0, false) => gate.mark_fail(),
                    (1, true) => gate.try_enter().unwrap().succeed(),
                    (1, false) => gate.try_enter().unwrap().fail(),
                    (_, true) => send(&mut service, Order::Succeed).await.unwrap(),
                    (_, false) => drop(send(&mut service, Order::Fail).await),
                }
                model.record(succeeds);
            }
            assert_eq!(gate.status().period, model.period, "seed {seed}");
        }
    }
}

const HINT_LIMIT: Duration = secs(20);

fn any_policy(rng: &mut Rng) -> Policy {
    let mut pick = |values: &[u64]| *rng.choice(values).unwrap();
    strict()
        .factor(pick(&[10, 15, 20, 1000]) as f64 / 10.0)
        .jitter(pick(&[0, 2, 10]) as f64 / 10.0)
        .passes(pick(&[0, 1, 10]) as u32)
        .pace(pick(&[0, 1, 1]) == 1)
        .probe_timeout(ms(pick(&[0, 1000, 10_000])))
        .hint_limit(ms(pick(&[0, HINT_LIMIT.as_millis() as u64])))
        .slow_start(pick(&[0, 0, 3, 20]) as u32)
        .reset_after(secs(pick(&[0, 0, 1, 60])))
        .slow_call(secs(pick(&[1, 1_000_000])))
        .dry_run(pick(&[0, 0, 0, 1]) == 1)
        .seed(pick(&[1, 2, 3]))
}

#[tokio::test(start_paused = true)]
async fn in_any_history_the_period_stays_in_bounds_and_a_healed_dependency_is_reached() {
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        let gate = Gate::new(any_policy(&mut rng));
        let (mut permits, mut handles, mut futures) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..200 {
            match rng.u8(0..100) {
                0..25 => {
                    let could_run = gate.can_run();
                    let permit = gate.try_enter();
                    assert_eq!(permit.is_ok(), could_run, "seed {seed}");
                    permits.extend(permit);
                }
                25..50 if !permits.is_empty() => {
                    let permit = permits.swap_remove(rng.usize(..permits.len()));
                    match rng.u8(0..10) {
                        0..4 => permit.succeed(),
                        4..7 => permit.fail(),
                        7 => permit.report(Outcome::RetryAfter(secs(rng.u64(0..40)))),
                        8 => permit.report(Outcome::Ignore),
                        _ => drop(permit),
                    }
                }
                50..58 => {
                    let layer = BackoffLayer::with_gate(&gate).delay(secs(rng.u64(0..3)));
                    let mut handle = layer.layer(Dependency::default());
                    let ready = poll_once(&mut handle).is_ready();
                    handles.push((handle, ready));
                }
                58..68 if !handles.is_empty() => {
                    let (mut handle, was_ready) = handles.swap_remove(rng.usize(..handles.len()));
                    let ready = poll_once(&mut handle).is_ready();
                    assert!(ready || !was_ready, "seed {seed}: ready did not stay ready");
                    if ready && rng.bool() {
                        futures.push(handle.call(Order::Hang));
                    }
                }
                68..70 => futures.clear(),
                70 => gate.mark_fail(),
                71 => gate.mark_success(),
                72 => gate.pause(secs(rng.u64(0..5))),
                73 => gate.resume(),
                74 => gate.reset(),
                75 => gate.set_policy(any_policy(&mut rng)),
                _ => advance(ms(rng.u64(0..1500))).await,
            }
            let status = gate.status();
            let in_outage = matches!(status.phase, Phase::BackingOff | Phase::Probing);
            let in_bounds = (MIN..=MAX).contains(&status.period);
            assert!(in_bounds || status.period.is_zero() && !in_outage, "seed {seed}: {status:?}");
            assert!(status.time_left <= HINT_LIMIT, "seed {seed}: {status:?}");
        }

        // What is still in flight or reserved now hangs for good.
        gate.set_policy(gate.policy().dry_run(false));
        let start = Instant::now();
        gate.enter().await.succeed();
        assert!(start.elapsed() <= HINT_LIMIT + MAX + ms(2), "seed {seed}");
        while gate.status().phase != Phase::Healthy {
            gate.enter().await.succeed();
            advance(ms(10)).await;
            assert!(start.elapsed() <= secs(600), "seed {seed}: {:?}", gate.status());
        }
        drop(handles);
        assert_eq!(gate.status().waiters, 0, "seed {seed}");
    }
}

/// Bursts of calls in random trouble, at speeds from nanoseconds to hours apart.
#[tokio::test(start_paused = true)]
async fn in_any_traffic_a_hint_holds_a_rate_is_a_number_and_health_returns() {
    let mut paced = 0;
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let gate =
            Gate::new(Policy::default().seed(seed).slow_start(rng.choice([0, 0, 50]).unwrap()));
        let (mut in_flight, mut hinted_until) = (Vec::new(), Instant::now());
        for _ in 0..12 {
            let (errors, burst) =
                (rng.choice([0.0, 0.2, 0.5, 0.95, 1.0]).unwrap(), rng.usize(1..20));
            let gap = Duration::from_nanos(
                rng.choice([0, 1, 1 << 20, 1 << 23, 1 << 27, 1 << 42]).unwrap(),
            );
            for _ in 0..40 {
                let before = in_flight.len();
                in_flight.extend((0..burst).filter_map(|_| gate.try_enter().ok()));
                assert!(in_flight.len() == before || Instant::now() >= hinted_until, "seed {seed}");
                advance(gap).await;
                for call in in_flight.drain(..rng.usize(0..=in_flight.len())) {
                    let hint = ms(rng.u64(0..3000));
                    let outcome = match rng.u8(0..200) {
                        _ if rng.f64() >= errors => Outcome::Success,
                        0 => Outcome::RetryAfter(hint),
                        1 => Outcome::QuotaSpent(hint),
                        2..10 => Outcome::GaveUp,
                        10..20 => Outcome::Ignore,
                        20..80 => Outcome::Overloaded,
                        _ => Outcome::Failure,
                    };
                    if let Outcome::RetryAfter(_) | Outcome::QuotaSpent(_) = outcome {
                        hinted_until = hinted_until.max(Instant::now() + hint);
                    }
                    call.report(outcome);
                }
                let rate = gate.status().rate;
                assert!(
                    rate.is_none_or(|rate| rate.is_normal() && rate > 0.0),
                    "seed {seed}: {rate:?}"
                );
                paced += usize::from(rate.is_some());
            }
        }
        let start = Instant::now();
        while gate.status().phase != Phase::Healthy {
            gate.enter().await.succeed();
            advance(ms(20)).await;
            assert!(start.elapsed() < secs(480), "seed {seed}: {:?}", gate.status());
        }
    }
    assert!(paced > 1000, "{paced}");
}
