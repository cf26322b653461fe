//! Races for the probe, for a paced turn and for the epoch, and what the fast paths must not touch.

use std::time::Duration;

use loom::future::block_on;
use tower::{Layer, service_fn};

use crate::{BackoffLayer, Gate, Outcome, Permit, Phase, Policy, rig::*};

#[test]
fn two_callers_claim_one_probe() {
    model(|| {
        let (gate, _earlier) = due();
        let (first, second) = race(&gate, Gate::try_enter, Gate::try_enter);
        assert!(first.is_ok() != second.is_ok());
        assert_eq!((gate.status().probes, gate.status().rejections), (1, 1));
    });
}

#[test]
fn two_callers_claim_one_paced_turn() {
    model(|| {
        // A second short stop in a row sets a pace.
        let gate = Gate::from(Policy::default().jitter(0.0));
        for _ in 0..2 {
            gate.try_enter().unwrap().report(Outcome::RetryAfter(Duration::from_secs(1)));
            advance(Duration::from_secs(1));
            gate.try_enter().unwrap().succeed();
        }
        assert_eq!(gate.status().phase, Phase::Pacing);
        let (first, second) = race(&gate, Gate::try_enter, Gate::try_enter);
        assert!(first.is_ok() != second.is_ok());
    });
}

#[test]
fn an_old_failure_comes_before_the_probe_or_changes_nothing() {
    model(|| {
        let (gate, earlier) = due();
        let ((), probed) =
            race(&gate, |_| earlier.fail(), |gate| gate.try_enter().map(Permit::succeed));
        let status = gate.status();
        let expected = if probed.is_ok() { (Phase::Healthy, 0) } else { (Phase::BackingOff, 2) };
        assert_eq!((status.phase, status.failures, status.backoffs), (expected.0, expected.1, 1));
    });
}

#[test]
fn a_reset_wins_over_the_failure_of_an_earlier_call() {
    model(|| {
        let gate = strict();
        let earlier = gate.try_enter().unwrap();
        race(&gate, |_| earlier.fail(), Gate::reset);
        assert!(gate.free_ticket().is_some());
        assert_eq!((gate.status().phase, gate.status().failures), (Phase::Healthy, 0));
    });
}

/// Taking the lock a second time is a deadlock, which loom reports.
#[test]
fn healthy_calls_stray_errors_and_rejections_take_no_lock() {
    model(|| {
        let (warm, backing_off) = (Gate::from(Policy::default()), strict());
        (0..100).for_each(|_| warm.mark_success());
        warm.try_enter().unwrap().fail();
        backing_off.mark_fail();
        let timed = Gate::from(Policy::default().slow_call(HOUR));
        warm.read(|_| {
            warm.try_enter().unwrap().succeed();
            warm.try_enter().unwrap().fail();
        });
        for (gate, passes) in [(warm, true), (timed, true), (backing_off, false)] {
            let service =
                BackoffLayer::with_gate(&gate).layer(service_fn(async |()| Ok::<_, &str>(())));
            gate.read(|_| {
                assert_eq!(gate.can_run(), passes);
                assert_eq!(gate.try_enter().map(Permit::succeed).is_ok(), passes);
                assert_eq!(
                    gate.try_enter().map(|call| call.report(Outcome::Ignore)).is_ok(),
                    passes
                );
                assert_eq!(block_on(service.oneshot(())).is_ok(), passes);
            });
        }
    });
}
