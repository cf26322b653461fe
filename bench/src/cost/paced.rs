//! A call that a pacing gate admits, beside rate limiters whose limit is never reached.

use std::{hint::black_box, num::NonZero, sync::Arc};

use governor::{Quota, RateLimiter};
use throttle_net::Throttle;
use tower::Layer;
use tower_backoff::{BackoffLayer, Gate, Outcome, Phase};

use super::{
    LONG,
    harness::{Runner, call, runner},
    healthy, policy, small,
    table::{Peer, Table, peer, row},
};

/// Calls per second, far more than two threads can make.
const RATE: u32 = 500_000_000;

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
    let ours = row("A paced call", Some([1.0, 1.0]), ours.prepared_by(move || keep_pacing(&gate)));
    table.add("A paced call", runner(&healthy(), small()), peers, vec![ours]);
}

fn checking(admits: impl Fn() -> bool + Sync + 'static) -> Runner {
    Runner::new(&healthy(), small(), move |service, request| {
        admits() && black_box(&call(service, request)).is_ok()
    })
}

/// Leaves the gate pacing at `RATE` or more. It goes on for a second, which is many rounds.
fn keep_pacing(gate: &Gate) {
    loop {
        // A rate rises, and pacing lasts, only while somebody is held back.
        gate.pause(LONG);
        assert!(gate.try_enter().is_err());
        gate.resume();
        let status = gate.status();
        if status.phase == Phase::Pacing && status.rate >= Some(RATE.into()) {
            return;
        }
        for index in 0..999 {
            let fails = index % 3 == 2 && gate.status().rate.is_none();
            if let Ok(permit) = gate.try_enter() {
                permit.report(if fails { Outcome::Overloaded } else { Outcome::Success });
            }
        }
    }
}
