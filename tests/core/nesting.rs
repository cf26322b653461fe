//! A gate that is met twice in one call.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use tokio::time::{Instant, sleep, timeout};
use tower::{BoxError, Layer, service_fn};
use tower_backoff::{BackoffLayer, Gate, Outcome, Permit, Phase, Policy};

use crate::support::{Order::*, *};

#[tokio::test(start_paused = true)]
async fn two_layers_on_one_gate_recover_after_one_period() {
    let modes = [secs(0), FOREVER];
    for policy in [strict(), tolerant(), strict().slow_start(4)] {
        for (outer, inner) in modes.iter().flat_map(|&outer| modes.map(|inner| (outer, inner))) {
            let gate = Gate::new(policy.clone());
            let layer = |max_wait| BackoffLayer::with_gate(&gate).delay(max_wait);
            let mut service = layer(outer).layer(layer(inner).layer(Dependency::default()));
            gate.mark_fail();
            sleep(MIN).await;
            assert_eq!(rejection(send(&mut service, FailAfter(ms(1))).await), None);
            assert_eq!((gate.status().period, gate.status().probes), (2 * MIN, 1));
            sleep(2 * MIN).await;
            let start = Instant::now();
            for _ in 0..4 {
                send(&mut service, Succeed).await.unwrap();
            }
            let status = gate.status();
            assert_eq!(
                (status.phase, status.rejections, start.elapsed()),
                (Phase::Healthy, 0, secs(0))
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_may_ask_the_gate_that_admitted_it() {
    for policy in [strict(), tolerant()] {
        let gate = due(policy).await;
        let handler = service_fn(async |()| {
            // Longer than a period, so that another probe may have been sent meanwhile.
            sleep(2 * MIN).await;
            assert!(gate.can_run());
            drop(gate.try_enter()?);
            gate.run(async { Ok::<_, BoxError>(()) }).await
        });
        let probe = BackoffLayer::with_gate(&gate).layer(handler).oneshot(());
        let other = async {
            sleep(MIN).await;
            gate.try_enter()
        };
        tokio::join!(probe, other).0.unwrap();
        assert_eq!(gate.status().phase, Phase::Healthy);
    }
}

#[tokio::test(start_paused = true)]
async fn a_loop_inside_a_probe_follows_the_schedule() {
    let (gate, attempts) = (due(strict()).await, Arc::new(AtomicUsize::new(0)));
    let attempt = async || Err::<(), _>(attempts.fetch_add(1, SeqCst));
    let handler = async {
        while gate.run(attempt()).await.is_err() {}
        Ok::<_, ()>(())
    };
    timeout(7 * MIN, gate.run(handler)).await.unwrap_err();
    assert_eq!(attempts.load(SeqCst), 3);
}

#[tokio::test(start_paused = true)]
async fn the_probe_of_one_gate_is_no_pass_at_another() {
    let (outer, inner) = (due(strict()).await, Gate::new(strict()));
    inner.mark_fail();
    outer.run(async { inner.try_enter() }).await.unwrap_err();
    assert_eq!(inner.status().rejections, 1);
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_inside_a_call_that_began_as_the_probe() {
    let gate = due(Policy::default()).await;
    let long_call = gate.run(async {
        gate.try_enter().unwrap().succeed();
        assert_eq!(gate.status().phase, Phase::Healthy);
        sleep(secs(3600)).await;
        gate.pause(FOREVER);
        Ok::<_, ()>(gate.try_enter().is_ok())
    });
    assert_eq!(long_call.await, Ok(false), "a call passed the pause");
}

#[tokio::test(start_paused = true)]
async fn two_layers_on_one_gate_pace_as_one_does() {
    let mut failed = Vec::new();
    for layers in [1, 2] {
        // A quota of 100 a second, and 200 calls a second for a minute.
        let gate = Gate::new(Policy::default().seed(1));
        let quota = Mutex::new(Quota::new(1, 100.0));
        let call = async || match quota.lock().unwrap().take(0) {
            Outcome::Success => Ok(()),
            _ => Err(()),
        };
        for _ in 0..12_000 {
            let inner = async { if layers == 2 { gate.run(call()).await } else { call().await } };
            _ = gate.run(inner).max_wait(secs(0)).await;
            sleep(ms(5)).await;
        }
        failed.push(quota.into_inner().unwrap().refusals);
    }
    assert!(failed[1] < 2 * failed[0], "{failed:?}");
}

#[tokio::test(start_paused = true)]
async fn a_loop_inside_a_paced_call_runs_up_no_endless_debt_of_turns() {
    let gate = Gate::new(Policy::default().seed(1));
    for _ in 0..2 {
        drain(&gate, 30).await;
        gate.enter().await.report(Outcome::RetryAfter(secs(1)));
    }
    let long_call = gate.run(async {
        gate.enter().await.succeed();
        let passed = (0..10_000).filter_map(|_| gate.try_enter().map(Permit::succeed).ok()).count();
        Ok::<_, ()>(passed)
    });
    let passed = long_call.await.unwrap();
    assert!((10..1000).contains(&passed), "{passed}");
    assert_eq!(gate.status().phase, Phase::Pacing);
    assert!(gate.status().time_left < secs(2));
}
