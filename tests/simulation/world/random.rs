//! Situations drawn at random: 5 to 2,000 calls a second or 1 to 5,000 workers, answers in 10 ms to
//! 5 s, errors in 1 ms to 1 s, and one kind of trouble or two in a row.
//!
//! A situation's goal is to come near the floor of its kinds: within five points of the successes,
//! and one and a half times the failures. Each act also allows for the calls that fail before any
//! guard could know.

use fastrand::Rng;

use super::{
    Callers, Situation,
    dependency::{Behaviour, Errors, Limit},
    named::situation,
};

const NEAR_SERVED: f64 = 5.0;
const NEAR_FAILED: f64 = 1.5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Flaky,
    Pool,
    Quota,
    Hints,
    Queue,
    Dead,
}

/// Evenly over the orders of magnitude.
fn between(rng: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(rng.f64())
}

pub fn draw(seed: u64) -> Situation {
    use Kind::*;
    let mut rng = Rng::with_seed(seed);
    let rng = &mut rng;
    let healthy = Behaviour::HEALTHY.taking(between(rng, 0.01, 5.0), between(rng, 0.001, 1.0));
    let callers = if rng.bool() {
        Callers::Arrivals(between(rng, 5.0, 2000.0))
    } else {
        let [fewest, most] =
            [5.0, 2000.0].map(|rate| (rate * healthy.answer_time).clamp(1.0, 5000.0));
        Callers::Workers(between(rng, fewest, most).round() as usize)
    };
    let demand = callers.demand(healthy);
    let kinds: Vec<_> = (0..rng.u8(1..=2))
        .map(|_| rng.choice([Flaky, Flaky, Pool, Quota, Hints, Queue, Dead]).unwrap())
        .collect();

    let (mut acts, mut served, mut failed) = (Vec::new(), 0.0, 0.0);
    for &kind in &kinds {
        let capacity = demand / between(rng, 1.2, 5.0);
        let (behaviour, floor, ceiling) = match kind {
            Flaky => (healthy.failing(0.05 + 0.65 * rng.f64()), 95.0, 0.0),
            Pool => {
                let size = (capacity * healthy.answer_time).max(20.0);
                (healthy.limited(Limit::Pool(size as usize)), 85.0, 15.0)
            }
            Quota | Hints => {
                let burst = (capacity * between(rng, 0.05, 1.0)).max(3.0);
                let quota = healthy.limited(Limit::Quota { rate: capacity, burst });
                match kind {
                    Hints => (quota.answering(Errors::WithHint), 80.0, 5.0),
                    _ if rng.bool() => (quota.answering(Errors::Plain429), 90.0, 15.0),
                    _ => (quota, 90.0, 15.0),
                }
            }
            Queue => {
                let timeout = (3.0 * healthy.answer_time).max(1.0).max(20.0 / capacity);
                (healthy.limited(Limit::Queue { rate: capacity, timeout }), 80.0, 12.0)
            }
            Dead => (healthy, 95.0, 0.0),
        };
        // Long enough for a few thousand calls, and for a hundred round trips.
        let rate = callers.demand(behaviour).min(behaviour.capacity());
        let slowest = match behaviour.limit {
            Limit::Queue { timeout, .. } => timeout * 1.5,
            _ => healthy.answer_time.max(healthy.error_time),
        };
        let length = (4000.0 / rate).max(120.0).max(100.0 * slowest).round();
        if kind == Dead {
            let outage = between(rng, 1.0, 60.0).round();
            acts.extend([(10.0, healthy), (outage, healthy.failing(1.0))]);
            served += floor * callers.possible((10.0, healthy));
            failed += 100.0 * (10.0 + outage / 2.0);
        }
        acts.push((length, behaviour));
        let possible = callers.possible((length, behaviour));
        served += floor * possible;
        failed +=
            possible * (ceiling + 100.0 * behaviour.error_share / (1.0 - behaviour.error_share));
        // Until the last good answer is in, and then the first errors, an outage looks flaky.
        let blind = 1.5 * healthy.answer_time + slowest.min(2.0 * healthy.error_time);
        let flood = callers.demand(healthy.failing(1.0)).min(20.0 * demand).max(demand);
        failed += 100.0 * (flood * blind + 150.0);
    }
    let mut situation = situation(&format!("{seed}: {kinds:?}"), callers, &acts, (0.0, 0.0));
    situation.goal.served = (served / situation.possible() - NEAR_SERVED).round();
    situation.goal.failed = NEAR_FAILED * failed / situation.possible();
    situation
}
