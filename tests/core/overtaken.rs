//! Handles and probes that the gate has moved on from since they were given their answer.

use tokio::time::sleep;
use tower::{Layer, Service, ServiceExt};
use tower_backoff::{BackoffLayer, Gate, Outcome, Permit, Phase, Policy};

use crate::support::{Order::*, *};

/// A gate that one probe has opened, and a second probe that is still in flight.
async fn recovered_beside_a_probe(policy: Policy) -> (Gate, Permit) {
    let gate = due(policy).await;
    let (first, second) = (gate.enter().await, gate.enter().await);
    first.succeed();
    (gate, second)
}

#[tokio::test(start_paused = true)]
async fn the_success_of_a_second_probe_adds_no_slot_to_the_ramp() {
    let (gate, second) = recovered_beside_a_probe(tolerant().slow_start(10)).await;
    second.succeed();
    let calls = [(); 3].map(|()| gate.try_enter());
    assert_eq!(calls.iter().flatten().count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_recovery_does_not_rest_on_the_connection_of_a_second_probe() {
    let (gate, mut second) = recovered_beside_a_probe(tolerant()).await;
    second.established();
    second.fail();
    assert_eq!(gate.status().phase, Phase::Healthy);
}

#[tokio::test(start_paused = true)]
async fn a_paced_turn_does_not_admit_a_call_once_a_backoff_has_begun() {
    let gate = Gate::new(tolerant());
    let overload = Overload::start(&gate, 20, 100.0);
    sleep(secs(5)).await;
    drop(overload);
    sleep(ms(250)).await;
    let mut service = BackoffLayer::with_gate(&gate).layer(Dependency::default());
    service.ready().await.unwrap();
    assert_eq!(gate.status().phase, Phase::Pacing);
    gate.try_enter().unwrap().report(Outcome::RetryAfter(secs(1)));
    assert_eq!(rejection(service.call(Succeed).await), Some(secs(1)));
}

#[tokio::test(start_paused = true)]
async fn a_refused_handle_stays_ready_when_the_gate_opens_before_a_stuck_service() {
    let (layer, dependency) = (layer(), Dependency::default());
    let mut service = layer.layer(dependency.clone());
    dependency.set(Readiness::Stuck);
    layer.gate().mark_fail();
    assert!(poll_once(&mut service).is_ready());
    layer.gate().mark_success();
    assert!(poll_once(&mut service).is_ready());
}

#[tokio::test(start_paused = true)]
async fn a_ready_handle_is_rejected_once_no_other_could_need_its_capacity() {
    let layer = layer();
    let [mut service, other] = [(); 2].map(|()| layer.layer(Dependency::default()));
    service.ready().await.unwrap();
    drop(other);
    layer.gate().mark_fail();
    assert_eq!(rejection(service.call(Succeed).await), Some(MIN));
}
