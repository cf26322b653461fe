//! The exact times, which tests against a real server can't pin down.

use std::time::Duration;

use super::{News, Outlook, Peers, Turn};
use crate::{
    Outcome, Policy,
    machine::{Counts, Machine, Ticket, Time},
};

const GRACE: u64 = 500;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A machine and its peers, changed as a gate changes them.
struct Rig {
    machine: Machine,
    peers: Peers,
    link_was_told: bool,
}

impl Rig {
    fn new(policy: Policy, grace: Option<Duration>) -> Self {
        let machine = Machine::new(policy, fastrand::Rng::with_seed(1));
        let mut rig = Self { machine, peers: Peers::default(), link_was_told: false };
        rig.link(0, |peers, _, _| peers.set_grace(grace));
        rig
    }

    fn linked() -> Self {
        Self::new(Policy::strict(ms(100), ms(60_000)), Some(ms(GRACE)))
    }

    /// Due to probe at 100 ms.
    fn failed() -> Self {
        let mut rig = Self::linked();
        rig.fail(0);
        rig
    }

    fn caller<T>(&mut self, now: u64, change: impl FnOnce(&mut Machine, Time) -> T) -> T {
        let result = change(&mut self.machine, ms(now));
        self.link_was_told = self.peers.watch(&mut self.machine, ms(now));
        self.machine.events.clear();
        result
    }

    fn link(&mut self, now: u64, change: impl FnOnce(&mut Peers, &mut Machine, Time)) {
        self.peers.steer(&mut self.machine, ms(now), change);
        self.caller(now, |_, _| ());
    }

    fn fail(&mut self, now: u64) {
        self.caller(now, Machine::mark_fail);
    }

    fn call(&mut self, now: u64) -> Ticket {
        self.caller(now, |machine, now| {
            assert!(machine.barrier(now).is_none());
            let ticket = machine.reserve(now);
            machine.launch(ticket, now);
            ticket
        })
    }

    fn report(&mut self, now: u64, ticket: Ticket, outcome: Outcome) {
        self.caller(now, |machine, now| machine.record(ticket, outcome, now));
    }

    fn grant(&mut self, turn: Turn) {
        self.link(0, |peers, machine, _| peers.grant_turn(machine, turn));
    }

    fn peer_has_turn(&mut self, now: u64, age: Option<u64>) {
        self.link(now, |peers, machine, now| peers.peer_has_turn(machine, age.map(ms), now));
    }

    fn peer_failed(&mut self, now: u64, period: u64, wait: u64) {
        self.link(now, |peers, machine, now| peers.peer_failed(machine, ms(period), ms(wait), now));
    }

    fn outlook(&self) -> Outlook {
        self.peers.outlook(&self.machine)
    }

    fn opens_at(&self, from: u64) -> u64 {
        (from..).find(|&now| self.machine.barrier(ms(now)).is_none()).unwrap()
    }
}

#[test]
fn a_probe_waits_for_its_turn_but_not_for_long() {
    let mut rig = Rig::failed();
    assert_eq!(rig.opens_at(0), 100 + GRACE);
    rig.grant(Turn::Kept);
    assert_eq!(rig.opens_at(0), 100);
    rig.call(100);
    assert_eq!(rig.opens_at(100), 10_100 + GRACE, "the next probe needs a turn again");
    rig.link(100, |peers, _, _| peers.set_grace(None));
    assert_eq!(rig.opens_at(100), 10_100);
}

#[test]
fn a_peers_turn_holds_until_it_lapses_or_is_given_back() {
    for (turn, opens) in
        [(Turn::Wanted, 1080 + GRACE), (Turn::Open, 1080 + GRACE), (Turn::Kept, 100)]
    {
        let mut rig = Rig::failed();
        rig.grant(turn);
        rig.peer_has_turn(90, None);
        assert_eq!(rig.outlook().turn, turn);
        rig.peer_has_turn(100, Some(20));
        assert_eq!(rig.opens_at(100), opens);
    }
    let mut rig = Rig::failed();
    rig.peer_has_turn(100, Some(0));
    for now in [200, 300] {
        rig.peer_has_turn(now, None);
        assert_eq!(rig.opens_at(now), 200 + GRACE);
    }
}

#[test]
fn a_peers_failure_starts_the_next_period_within_this_gates_own_schedule() {
    for (theirs, period, due) in
        [(200, 200, 340), (100, 100, 240), (9000, 200, 310), (50, 100, 100)]
    {
        let mut rig = Rig::failed();
        rig.peer_failed(110, theirs, theirs + 30);
        assert_eq!((rig.machine.period(), rig.outlook().due), (ms(period), Some(ms(due))));
        assert_eq!(rig.peers.take_news(), None);
    }
}

#[test]
fn a_peers_failure_leaves_a_kept_turn_and_a_running_probe_alone() {
    let mut rig = Rig::failed();
    rig.grant(Turn::Kept);
    rig.peer_failed(100, 200, 200);
    rig.call(100);
    rig.peer_failed(10_099, 200, 200);
    assert_eq!(rig.machine.period(), ms(100));
    rig.peer_failed(10_100, 200, 200);
    assert_eq!(rig.machine.period(), ms(200), "the probe is overdue");
}

#[test]
fn the_fleets_period_is_taken_up_unless_a_success_came_between() {
    for (successes, period) in [(0, 9000), (1, 200)] {
        let mut rig = Rig::linked();
        rig.peer_failed(0, 9000, 9000);
        rig.machine.catch_up(Counts { calls: successes, successes, ..Counts::default() }, 0, ms(0));
        rig.fail(0);
        assert_eq!((rig.machine.period(), rig.peers.take_news()), (ms(100), None));
        rig.fail(100);
        let failed = News::Failed { period: ms(period), wait: ms(period) };
        assert_eq!(rig.peers.take_news(), Some(failed));
    }
}

#[test]
fn a_failure_is_news_only_if_a_probe_was_due() {
    let mut rig = Rig::failed();
    rig.fail(99);
    assert_eq!(rig.peers.take_news(), None);
    let probe = rig.call(1000);
    rig.report(1001, probe, Outcome::Failure);
    assert_eq!(rig.peers.take_news(), Some(News::Failed { period: ms(400), wait: ms(400) }));
}

#[test]
fn a_peers_success_opens_the_gate_but_for_a_hint() {
    let mut rig = Rig::failed();
    rig.link(10, Peers::peer_succeeded);
    assert_eq!(rig.opens_at(10), 10);
    for (hint, ends) in [(1000, 1010), (1050, 1010), (1051, 1061)] {
        rig.link(10, |peers, machine, now| peers.peer_hinted(machine, ms(hint), now));
        rig.link(10, Peers::peer_succeeded);
        assert_eq!((rig.opens_at(10), rig.outlook().own_hint), (ends, ms(0)));
    }
}

#[test]
fn a_link_is_told_of_changes_and_of_nothing_else() {
    for grace in [None, Some(ms(GRACE))] {
        let mut rig = Rig::new(Policy::strict(ms(100), ms(100)), grace);
        assert_eq!(rig.link_was_told, grace.is_some());
        let [first, late] = [(); 2].map(|()| rig.call(0));
        assert!(!rig.link_was_told);
        rig.report(0, first, Outcome::RetryAfter(ms(1000)));
        assert_eq!(rig.link_was_told, grace.is_some());
        rig.report(200, late, Outcome::RetryAfter(ms(1000)));
        assert_eq!((rig.link_was_told, rig.outlook().own_hint), (grace.is_some(), ms(1200)));
        rig.call(2000);
        assert_eq!(rig.link_was_told, grace.is_some());
    }
}
