//! No waiter misses its wake-up.

use std::task::{Context, Waker};

use loom::future::block_on;

use crate::{Gate, Outcome, Phase, rig::*};

fn assert_all_served(gate: &Gate) {
    assert_eq!((gate.status().phase, gate.status().waiters), (Phase::Healthy, 0));
}

#[test]
fn a_waiter_going_to_sleep_does_not_miss_the_recovery() {
    model(|| {
        let (gate, _earlier) = due();
        let probe = gate.try_enter().unwrap();
        race(&gate, |_| probe.succeed(), |gate| block_on(gate.enter()).succeed());
        assert_all_served(&gate);
    });
}

#[test]
fn a_waiter_going_to_sleep_does_not_miss_its_turn_to_probe() {
    model(|| {
        let (gate, _earlier) = due();
        let probe = gate.try_enter().unwrap();
        race(&gate, |_| probe.report(Outcome::Ignore), |gate| block_on(gate.enter()).succeed());
        assert_all_served(&gate);
    });
}

#[test]
fn a_first_in_line_who_leaves_passes_its_turn_on() {
    model(|| {
        let (gate, _earlier) = due();
        let probe = gate.try_enter().unwrap();
        let clone = gate.clone();
        let mut first = Box::pin(async move { clone.enter().await });
        assert!(first.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        let leave = move |_: &Gate| {
            probe.report(Outcome::Ignore);
            drop(first);
        };
        race(&gate, leave, |gate| block_on(gate.enter()).succeed());
        assert_all_served(&gate);
    });
}

#[test]
fn two_waiters_follow_each_other() {
    model(|| {
        let (gate, _earlier) = due();
        let enter = |gate: &Gate| block_on(gate.enter()).succeed();
        race(&gate, enter, enter);
        assert_all_served(&gate);
        assert_eq!(gate.status().probes, 1);
    });
}
