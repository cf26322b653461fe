//! The exact times, which tests against a real server can't pin down.

use std::time::Duration;

use super::{Machine, News, Turn, Wake};
use crate::{Outcome, Policy};

const GRACE: u64 = 500;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn linked() -> Machine {
    let mut machine = Machine::new(Policy::strict(ms(100), ms(60_000)));
    machine.set_grace(Some(ms(GRACE)));
    machine
}

/// Due to probe at 100 ms.
fn failed() -> Machine {
    let mut machine = linked();
    machine.fail(None, ms(0), 0.0);
    machine
}

fn opens_at(machine: &Machine, from: u64) -> u64 {
    (from..).find(|&now| machine.barrier(ms(now)).is_none()).unwrap()
}

#[test]
fn a_probe_waits_for_its_turn_but_not_for_long() {
    let mut machine = failed();
    assert_eq!(opens_at(&machine, 0), 100 + GRACE);
    machine.grant_turn(Turn::Kept);
    assert_eq!(opens_at(&machine, 0), 100);
    machine.launch(None, ms(100)).unwrap();
    assert_eq!(opens_at(&machine, 100), 10_100 + GRACE, "the next probe needs a turn again");
    machine.set_grace(None);
    assert_eq!(opens_at(&machine, 100), 10_100);
}

#[test]
fn a_peers_turn_holds_until_it_lapses_or_is_given_back() {
    for (turn, opens) in
        [(Turn::Wanted, 1080 + GRACE), (Turn::Open, 1080 + GRACE), (Turn::Kept, 100)]
    {
        let mut machine = failed();
        machine.grant_turn(turn);
        machine.peer_has_turn(None, ms(90));
        assert_eq!(machine.outlook().turn, turn);
        machine.peer_has_turn(Some(ms(20)), ms(100));
        assert_eq!(opens_at(&machine, 100), opens);
    }
    let mut machine = failed();
    machine.peer_has_turn(Some(ms(0)), ms(100));
    for now in [200, 300] {
        machine.peer_has_turn(None, ms(now));
        assert_eq!(opens_at(&machine, now), 200 + GRACE);
    }
}

#[test]
fn a_peers_failure_starts_the_next_period_within_this_gates_own_schedule() {
    for (theirs, period, due) in
        [(200, 200, 340), (100, 100, 240), (9000, 200, 310), (50, 100, 100)]
    {
        let mut machine = failed();
        machine.peer_failed(ms(theirs), ms(theirs + 30), ms(110), 0.0);
        assert_eq!((machine.period(), machine.outlook().due), (ms(period), Some(ms(due))));
        assert_eq!(machine.take_news(), None);
    }
}

#[test]
fn a_peers_failure_leaves_a_kept_turn_and_a_running_probe_alone() {
    let mut machine = failed();
    machine.grant_turn(Turn::Kept);
    machine.peer_failed(ms(200), ms(200), ms(100), 0.0);
    machine.launch(None, ms(100)).unwrap();
    machine.peer_failed(ms(200), ms(200), ms(10_099), 0.0);
    assert_eq!(machine.period(), ms(100));
    machine.peer_failed(ms(200), ms(200), ms(10_100), 0.0);
    assert_eq!(machine.period(), ms(200), "the probe is overdue");
}

#[test]
fn the_fleets_period_is_taken_up_unless_a_success_came_between() {
    for (succeeds, period) in [(false, 9000), (true, 200)] {
        let mut machine = linked();
        machine.peer_failed(ms(9000), ms(9000), ms(0), 0.0);
        assert!(machine.heeds_success());
        if succeeds {
            machine.succeed(ms(0));
        }
        machine.fail(None, ms(0), 0.0);
        assert_eq!((machine.period(), machine.take_news()), (ms(100), None));
        machine.fail(None, ms(100), 0.0);
        assert_eq!(
            machine.take_news(),
            Some(News::Failed { period: ms(period), wait: ms(period) })
        );
    }
}

#[test]
fn a_failure_is_news_only_if_a_probe_was_due() {
    let mut machine = failed();
    machine.fail(None, ms(99), 0.0);
    assert_eq!(machine.take_news(), None);
    let probe = machine.launch(None, ms(1000)).unwrap();
    machine.record(probe, Outcome::Failure, ms(1001), 0.0);
    assert_eq!(machine.take_news(), Some(News::Failed { period: ms(400), wait: ms(400) }));
}

#[test]
fn a_peers_success_opens_the_gate_but_for_a_hint() {
    let mut machine = failed();
    machine.peer_succeeded(ms(10));
    assert_eq!(opens_at(&machine, 10), 10);
    for (hint, ends) in [(1000, 1010), (1050, 1010), (1051, 1061)] {
        machine.peer_hinted(ms(hint), ms(10), 0.0);
        machine.peer_succeeded(ms(10));
        assert_eq!((opens_at(&machine, 10), machine.outlook().own_hint), (ends, ms(0)));
    }
}

#[test]
fn a_link_is_told_of_changes_and_of_nothing_else() {
    let told = |machine: &mut Machine| {
        let told = machine.concerns_peers();
        machine.events.clear();
        _ = (machine.take_wake(), machine.outlook());
        told
    };
    for grace in [None, Some(ms(GRACE))] {
        let mut machine = Machine::new(Policy::strict(ms(100), ms(100)));
        machine.set_grace(grace);
        assert_eq!(machine.take_wake() == Wake::All, grace.is_some());
        let [first, late] = [(); 2].map(|()| machine.launch(None, ms(0)).unwrap());
        assert!(!told(&mut machine));
        machine.record(first, Outcome::RetryAfter(ms(1000)), ms(0), 0.0);
        assert!(told(&mut machine));
        machine.record(late, Outcome::RetryAfter(ms(1000)), ms(200), 0.0);
        assert_eq!((told(&mut machine), machine.outlook().own_hint), (grace.is_some(), ms(1200)));
        machine.launch(None, ms(2000)).unwrap();
        assert_eq!(told(&mut machine), grace.is_some());
    }
}
