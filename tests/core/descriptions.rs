//! What a gate and its futures say about themselves.

use std::io;

use tokio::time::sleep;
use tower::{Layer, ServiceExt};
use tower_backoff::{Gate, Phase};

use crate::support::{Order::*, *};

#[tokio::test(start_paused = true)]
async fn a_pause_shows_the_cause_only_of_trouble_that_goes_on_beneath_it() {
    let has_cause_in_a_pause = |gate: &Gate| {
        gate.pause(FOREVER);
        let cause = gate.status().cause;
        gate.resume();
        cause.is_some()
    };
    let gate = Gate::new(tolerant());
    gate.mark_fail();
    assert!(has_cause_in_a_pause(&gate));
    gate.mark_success();
    assert!(!has_cause_in_a_pause(&gate));
    let _overload = Overload::start(&gate, 20, 100.0);
    sleep(secs(5)).await;
    assert_eq!(gate.status().phase, Phase::Pacing);
    assert!(has_cause_in_a_pause(&gate));
}

#[tokio::test(start_paused = true)]
async fn an_error_that_keeps_its_own_type_is_named_by_that() {
    let layer = layer().reject(|_, _: Order| Err::<(), _>(io::Error::other("rejected")));
    ServiceExt::oneshot(layer.layer(Dependency::default()), Fail).await.unwrap_err();
    let cause = layer.gate().status().cause.unwrap();
    assert!(cause.contains(std::any::type_name::<io::Error>()), "{cause}");
}

#[test]
fn a_run_shows_its_gate_and_its_limit() {
    let gate = Gate::named("orders", strict());
    let shown = format!("{:?}", gate.run(async { Ok::<_, ()>(()) }).max_wait(secs(7)));
    assert!(shown.contains("orders") && shown.contains("7s"), "{shown}");
}
