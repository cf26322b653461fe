//! Which calls take the gate's lock.

use std::{
    future::ready,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::sleep;
use tower::{Layer, service_fn};

use crate::{
    BackoffLayer, Gate, Outcome, Phase, Policy,
    gate::Plugin,
    machine::{Machine, Time},
};

#[derive(Default)]
struct Locks(AtomicUsize);

impl Plugin for Locks {
    fn changed(&self, _: &mut Machine, _: Time) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// Makes a call for each outcome, 10 ms apart.
async fn locks(gate: &Gate, outcomes: impl IntoIterator<Item = Outcome>) -> usize {
    let locks = &gate.plug_in(Locks::default).0;
    let service = BackoffLayer::with_gate(gate)
        .classify(|result: &Result<Outcome, &str>| result.unwrap())
        .layer(service_fn(|outcome| ready(Ok(outcome))));
    locks.store(0, Relaxed);
    for outcome in outcomes {
        _ = service.clone().oneshot(outcome).await;
        sleep(Duration::from_millis(10)).await;
    }
    locks.load(Relaxed)
}

#[tokio::test(start_paused = true)]
async fn a_healthy_call_takes_none() {
    assert_eq!(locks(&Gate::default(), [Outcome::Success, Outcome::Ignore].repeat(50)).await, 0);
}

#[tokio::test(start_paused = true)]
async fn one_stray_error_in_sixteen_does() {
    let outcomes = [[Outcome::Success; 19].as_slice(), &[Outcome::Failure]].concat();
    assert_eq!(locks(&Gate::default(), outcomes.repeat(64)).await, 4);
}

#[tokio::test(start_paused = true)]
async fn a_rejection_takes_none() {
    let gate = Gate::new(Policy::default().min(Duration::from_secs(60)));
    while gate.can_run() {
        gate.try_enter().unwrap().fail();
    }
    assert_eq!(locks(&gate, [Outcome::Success; 100]).await, 0);
    assert!(gate.run(ready(Ok::<_, ()>(()))).max_wait(Duration::ZERO).await.is_err());
    assert_eq!(gate.plug_in(Locks::default).0.load(Relaxed), 0);
}

#[tokio::test(start_paused = true)]
async fn a_paced_call_takes_one() {
    let gate = Gate::default();
    for _ in 0..2 {
        for _ in 0..50 {
            gate.enter().await.succeed();
        }
        gate.enter().await.report(Outcome::RetryAfter(Duration::from_millis(200)));
    }
    gate.enter().await.succeed();
    assert_eq!(locks(&gate, [Outcome::Success; 20]).await, 20);
    assert_eq!(gate.status().phase, Phase::Pacing);
}
