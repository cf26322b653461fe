//! One gate's part in the conversation: when to speak, and what of a record is news.

use std::{mem, time::Duration};

use super::store::{Action, RESPONSE_TIMEOUT, Record, ReplicaId, Stamp};
use crate::{
    Gate,
    gate::State,
    machine::{HINT_SLACK, News, Outlook, Time, Turn},
};

/// A healthy link says nothing else, so this is how it notices a dead connection.
const HEARTBEAT: Duration = Duration::from_secs(30);
/// For each turn that a replica has missed, it asks this much before the probe is due.
const HEAD_START: Duration = Duration::from_millis(5);
/// When a turn lapses, the replica that had one last asks this much later than the others.
const COURTESY: Duration = Duration::from_millis(48);
/// Room for that and for the answer. If none comes, the gate probes on its own.
const GRACE: Duration = RESPONSE_TIMEOUT.saturating_add(COURTESY);

pub(super) struct Replica {
    pub(super) id: ReplicaId,
    gate: Gate,
    /// The last record that was acted on.
    seen: Seen,
    /// When the fleet's hint ends.
    hint_ends: Time,
    /// While this replica has the turn: when to give it back if no caller has used it.
    release_at: Option<Time>,
    /// Turns that others have had since this replica's last.
    missed: u32,
    /// Set while a peer's success is why this gate probes. Its own success is then no news.
    invited: bool,
    heartbeat_at: Time,
}

#[derive(Default)]
struct Seen {
    changed: Stamp,
    failed: Stamp,
    succeeded: Stamp,
    hinted: Stamp,
    holder: Option<ReplicaId>,
}

pub(super) enum Step {
    Act(Action),
    WaitFor(Duration),
}

impl Replica {
    pub(super) fn new(gate: Gate) -> Self {
        Self {
            id: ReplicaId::new(),
            gate,
            seen: Seen::default(),
            hint_ends: Time::ZERO,
            release_at: None,
            missed: 0,
            invited: false,
            heartbeat_at: Time::ZERO,
        }
    }

    /// Catches up. A probe that failed meanwhile is too old to stand in for this gate's own.
    pub(super) fn join(&mut self, record: Record) {
        self.seen.failed = record.failed;
        if record.failed > record.succeeded {
            self.seen.succeeded = record.succeeded;
        }
        self.answered(Action::Read, record);
        self.gate.shared().update(|state, _| {
            state.machine.set_grace(Some(GRACE));
            state.machine.peers_reached(record.period);
        });
    }

    pub(super) fn leave(&mut self) {
        self.release_at = None;
        self.gate.shared().update(|state, _| state.machine.set_grace(None));
    }

    pub(super) fn next_step(&mut self) -> Step {
        loop {
            let (outlook, news, now) = self.gate.shared().update(|State { machine, .. }, now| {
                // Again each time, as a link that this one replaces may have left since.
                machine.set_grace(Some(GRACE));
                let outlook = machine.outlook();
                // A hint goes first, so that peers don't probe into it.
                let news = if self.has_hint(&outlook, now) { None } else { machine.take_news() };
                (outlook, news, now)
            });
            if self.has_hint(&outlook, now) {
                return Step::Act(Action::Hint(outlook.own_hint - now));
            }
            if let Some(action) = news.and_then(|news| self.tell(news)) {
                return Step::Act(action);
            }
            if self.release_at.take_if(|at| *at <= now).is_some() && outlook.turn == Turn::Kept {
                return Step::Act(Action::Release);
            }
            let ask_at = self.ask_at(&outlook);
            if ask_at <= now && self.gate.shared().is_wanted() {
                return Step::Act(Action::Take { lease: outlook.lease, failed: self.seen.failed });
            } else if ask_at <= now {
                self.gate.shared().update(|state, _| state.machine.grant_turn(Turn::Open));
            } else if self.heartbeat_at <= now {
                return Step::Act(Action::Read);
            } else {
                let wake_at =
                    ask_at.min(self.heartbeat_at).min(self.release_at.unwrap_or(Time::MAX));
                return Step::WaitFor(wake_at - now);
            }
        }
    }

    fn has_hint(&self, outlook: &Outlook, now: Time) -> bool {
        outlook.own_hint > self.hint_ends.max(now).saturating_add(HINT_SLACK)
    }

    fn tell(&mut self, news: News) -> Option<Action> {
        self.release_at = None;
        match news {
            News::Failed { period, wait } => Some(Action::Failed { period, wait }),
            News::Succeeded if !mem::take(&mut self.invited) => Some(Action::Succeeded),
            News::Succeeded | News::Abandoned => {
                (self.seen.holder == Some(self.id)).then_some(Action::Release)
            }
        }
    }

    /// Whoever has waited longest asks first, so a replica that always fails gets only its share.
    fn ask_at(&self, outlook: &Outlook) -> Time {
        let Some(due) = outlook.due.filter(|_| outlook.turn == Turn::Wanted) else {
            return Time::MAX;
        };
        let head_start =
            HEAD_START.saturating_mul(self.missed).min(outlook.period / 2).min(outlook.lease / 2);
        let courtesy = COURTESY / self.missed.saturating_add(1).saturating_pow(2);
        due.saturating_sub(head_start).max(outlook.taken_until.saturating_add(courtesy))
    }

    /// Takes in the server's answer to `action`.
    pub(super) fn answered(&mut self, action: Action, record: Record) {
        let shared = self.gate.shared();
        let now = shared.now();
        self.heartbeat_at = now + HEARTBEAT;
        match action {
            Action::Failed { .. } => {
                (self.seen.failed, self.missed, self.invited) = (record.failed, 0, false);
                shared.forget_demand();
            }
            Action::Succeeded => self.seen.succeeded = record.succeeded,
            Action::Take { .. } if record.turn == Some((self.id, Duration::ZERO)) => {
                self.missed = 0;
                self.release_at = shared.update(|State { machine, .. }, now| {
                    machine.grant_turn(Turn::Kept);
                    let Outlook { due, reservation, .. } = machine.outlook();
                    Some(due?.max(now).saturating_add(reservation))
                });
            }
            _ => {}
        }
        self.take_in(record);
        if let Action::Hint(left) = action {
            // Even if the server kept less, or this would be sent for ever.
            self.hint_ends = self.hint_ends.max(now.saturating_add(left));
        }
    }

    /// Takes in a published record, unless an answer has overtaken it.
    pub(super) fn heard(&mut self, record: Record) {
        if record.changed > self.seen.changed {
            self.take_in(record);
        }
    }

    fn take_in(&mut self, record: Record) {
        let Record { changed, failed, succeeded, hinted, .. } = record;
        let holder = record.turn.map(|(holder, _)| holder);
        let before =
            mem::replace(&mut self.seen, Seen { changed, failed, succeeded, hinted, holder });
        if holder.is_some_and(|holder| holder != self.id) && holder != before.holder {
            self.missed = self.missed.saturating_add(1);
        }
        if failed > before.failed {
            self.invited = false;
            self.gate.shared().forget_demand();
        }
        self.gate.shared().update(|State { machine, rng, .. }, now| {
            self.hint_ends = now.saturating_add(record.hint_left);
            if hinted > before.hinted {
                machine.peer_hinted(record.hint_left, now, rng.f64());
            }
            if succeeded > before.succeeded {
                machine.peer_succeeded(now);
                self.invited = machine.outlook().due.is_some();
            }
            if failed > before.failed.max(succeeded) {
                machine.peer_failed(record.period, record.wait, now, rng.f64());
            }
            machine.peer_has_turn(record.turn.map(|(_, age)| age), now);
        });
    }
}

/// However the link ends, the gate goes on alone.
impl Drop for Replica {
    fn drop(&mut self) {
        self.leave();
    }
}
