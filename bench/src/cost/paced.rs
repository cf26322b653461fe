//! A call that a pacing gate admits, beside rate limiters whose limit is never reached.

use std::{
    hint::black_box,
    num::NonZero,
    sync::{Arc, Mutex},
    time::Duration,
};

use governor::{Quota, RateLimiter};
use throttle_net::Throttle;
use tokio::time::Instant;
use tower::Layer;
use tower_backoff::{BackoffLayer, Gate, Outcome, Phase};

use super::{
    harness::{Runner, call, runner},
    healthy, policy, small,
    table::{Peer, Table, peer, row},
};

/// The peers' calls per second, far more than two threads can make.
const RATE: u32 = 500_000_000;
/// So long without a rejection shows that the gate's rate is above that of the calls.
const CALM: Duration = Duration::from_millis(280);

pub fn add(table: &mut Table) {
    let governor = Arc::new(RateLimiter::direct(Quota::per_second(NonZero::new(RATE).unwrap())));
    let throttle = Arc::new(Throttle::per_second(RATE));
    let throttle = peer("throttle-net", checking(move || throttle.try_acquire()));
    let peers = vec![
        peer("governor", checking(move || governor.check().is_ok())),
        Peer { target: Some([2.0, 2.0]), ..throttle },
    ];
    let gate = Gate::new(policy());
    let ours = runner(&healthy(), BackoffLayer::with_gate(gate.clone()).layer(small()));
    let ours = row("A paced call", Some([1.0, 1.0]), ours.prepared_by(keep_pacing(gate)));
    table.add("A paced call", runner(&healthy(), small()), peers, vec![ours]);
}

fn checking(admits: impl Fn() -> bool + Sync + 'static) -> Runner {
    Runner::new(&healthy(), small(), move |service, request| {
        admits() && black_box(&call(service, request)).is_ok()
    })
}

/// Keeps a gate pacing at a rate that admits every call. Pacing ends a second after it last held a
/// call back, so that has to be brought about anew every so often.
fn keep_pacing(gate: Gate) -> impl Fn() + Sync {
    let held_back = Mutex::new(Instant::now());
    move || {
        let mut held_back = held_back.lock().unwrap();
        if gate.status().phase != Phase::Pacing || held_back.elapsed() > 3 * CALM {
            *held_back = (0..5).find_map(|_| overload(&gate)).expect("the gate does not pace");
        }
    }
}

/// Overloads the gate until it paces, and then calls without a break until the rate has risen beyond
/// the calls. Returns when the last one was held back, or else when pacing began.
fn overload(gate: &Gate) -> Option<Instant> {
    gate.reset();
    let (start, mut held_back) = (Instant::now(), None::<Instant>);
    while held_back.is_none_or(|at| at.elapsed() < CALM) {
        if start.elapsed() > Duration::from_secs(10) {
            return None;
        }
        let (is_overloaded, mut is_held_back) = (gate.status().rate.is_none(), false);
        for index in 0..999 {
            match gate.try_enter() {
                Ok(permit) if is_overloaded && index % 3 == 2 => permit.report(Outcome::Overloaded),
                Ok(permit) => permit.succeed(),
                Err(_) => is_held_back = true,
            }
        }
        held_back = (is_held_back || is_overloaded).then(Instant::now).or(held_back);
    }
    held_back.filter(|_| gate.status().phase == Phase::Pacing)
}
