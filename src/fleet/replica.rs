//! One gate's part in the conversation: when to speak, and what of a record is news.

use std::{mem, time::Duration};

use super::{
    connection::RESPONSE_TIMEOUT,
    peers::{HINT_SLACK, News, Outlook, Turn},
    store::{Action, Record, ReplicaId, Stamp},
};
use crate::{Gate, machine::Time};

/// For each turn that a replica has missed, it asks this much before the probe is due.
const HEAD_START: Duration = Duration::from_millis(5);
/// When a turn lapses, the replica that had one last asks this much later than the others.
const COURTESY: Duration = Duration::from_millis(48);
/// Room for that and for the answer. If none comes, the gate probes on its own.
const GRACE: Duration = RESPONSE_TIMEOUT.saturating_add(COURTESY);
/// Hints that end this close together are one hint, seen over connections of different speed.
const SAME_HINT: Duration = RESPONSE_TIMEOUT;

pub(super) struct Replica {
    id: ReplicaId,
    pub(super) gate: Gate,
    /// The hints for keys are kept apart from their records.
    is_key: bool,
    /// The last record that was acted on.
    seen: Seen,
    /// When the fleet's hint ends.
    hint_ends: Time,
    /// The same for the latest hint, even if a peer's reset has withdrawn it.
    latest_hint: Time,
    /// When the hint would have ended that the last reset cut short.
    dismissed: Time,
    /// Whether that hint has yet to be taken out of the record, where new replicas would find it.
    must_withdraw: bool,
    /// While this replica has the turn: when to give it back if no caller has used it.
    release_at: Option<Time>,
    /// Turns that others have had since this replica's last.
    missed: u32,
    /// Set while a peer's success is why this gate probes. Its own success is then no news.
    invited: bool,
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
    WaitUntil(Time),
}

impl Replica {
    pub(super) fn new(id: ReplicaId, gate: Gate) -> Self {
        Self {
            id,
            gate,
            is_key: false,
            latest_hint: Time::ZERO,
            dismissed: Time::ZERO,
            must_withdraw: false,
            seen: Seen::default(),
            hint_ends: Time::ZERO,
            release_at: None,
            missed: 0,
            invited: false,
        }
    }

    /// For a key that has just begun to back off. All that its record says is older than that.
    pub(super) fn of_key(id: ReplicaId, gate: Gate, record: Record) -> Self {
        let mut replica = Self::new(id, gate);
        (replica.is_key, replica.seen.succeeded) = (true, record.succeeded);
        replica.join(Record { period: Duration::ZERO, ..record });
        replica
    }

    /// Catches up. A probe that failed meanwhile is too old to stand in for this gate's own.
    pub(super) fn join(&mut self, record: Record) {
        self.seen.failed = record.failed;
        if record.failed > record.succeeded {
            self.seen.succeeded = record.succeeded;
        }
        self.answered(Action::Read, record);
        self.gate.with_peers(|peers, machine, _| {
            peers.set_grace(Some(GRACE));
            machine.set_least_next_period(record.period);
        });
    }

    pub(super) fn leave(&mut self) {
        self.release_at = None;
        self.gate.with_peers(|peers, _, _| peers.set_grace(None));
    }

    pub(super) fn next_step(&mut self) -> Step {
        loop {
            self.notice_reset();
            if self.must_withdraw {
                let left = self.dismissed.saturating_sub(self.gate.now());
                return Step::Act(Action::Withdraw(left.saturating_add(SAME_HINT)));
            }
            let (outlook, news, now) = self.gate.with_peers(|peers, machine, now| {
                // Again each time, as a link that this one replaces may have left since.
                peers.set_grace(Some(GRACE));
                let outlook = peers.outlook(machine);
                // A hint goes first, so that peers don't probe into it.
                let news = if self.has_hint(&outlook, now) { None } else { peers.take_news() };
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
            let joins_at = self.joins_probe_at(&outlook);
            if joins_at <= now {
                self.gate.with_peers(|peers, machine, _| peers.grant_turn(machine, Turn::Kept));
            } else if ask_at <= now && outlook.is_wanted {
                return Step::Act(Action::Take { lease: outlook.lease, failed: self.seen.failed });
            } else if ask_at <= now {
                self.gate.with_peers(|peers, machine, _| peers.grant_turn(machine, Turn::Open));
            } else {
                return Step::WaitUntil(
                    ask_at.min(joins_at).min(self.release_at.unwrap_or(Time::MAX)),
                );
            }
        }
    }

    fn notice_reset(&mut self) {
        let (reset, now) = self.gate.with_peers(|peers, _, now| (peers.take_reset(), now));
        if let Some(own_hint) = reset {
            self.invited = false;
            self.dismissed = self.latest_hint.max(own_hint);
            self.must_withdraw = !self.is_key && self.dismissed > now;
        }
    }

    fn has_hint(&self, outlook: &Outlook, now: Time) -> bool {
        !self.is_key && outlook.own_hint > self.hint_ends.max(now).saturating_add(HINT_SLACK)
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

    /// When a second probe may join an unanswered one in the same turn, so that a long poll holds
    /// callers back no longer than on a lone gate. That counts as a failure, which ends the turn.
    fn joins_probe_at(&self, outlook: &Outlook) -> Time {
        let is_mine = self.seen.holder == Some(self.id) && outlook.turn == Turn::Wanted;
        let due =
            outlook.due.filter(|&due| is_mine && outlook.is_probing && due < outlook.taken_until);
        due.unwrap_or(Time::MAX)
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
        let now = self.gate.now();
        match action {
            Action::Failed { .. } => {
                (self.seen.failed, self.missed, self.invited) = (record.failed, 0, false);
                self.gate.with_peers(|peers, machine, _| peers.forget_demand(machine));
            }
            Action::Withdraw(_) => self.must_withdraw = false,
            Action::Succeeded => self.seen.succeeded = record.succeeded,
            Action::Take { .. } if record.turn == Some((self.id, Duration::ZERO)) => {
                self.missed = 0;
                self.release_at = self.gate.with_peers(|peers, machine, now| {
                    peers.grant_turn(machine, Turn::Kept);
                    let Outlook { due, reservation, .. } = peers.outlook(machine);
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
        self.notice_reset();
        let Record { changed, failed, succeeded, hinted, .. } = record;
        let holder = record.turn.map(|(holder, _)| holder);
        let before =
            mem::replace(&mut self.seen, Seen { changed, failed, succeeded, hinted, holder });
        if holder.is_some_and(|holder| holder != self.id) && holder != before.holder {
            self.missed = self.missed.saturating_add(1);
        }
        self.gate.with_peers(|peers, machine, now| {
            if failed > before.failed {
                self.invited = false;
                peers.forget_demand(machine);
            }
            self.hint_ends = now.saturating_add(record.hint_left);
            if self.hint_ends > now {
                self.latest_hint = self.hint_ends;
            }
            // The replica that got a hint puts it back until that replica too is reset.
            let is_dismissed =
                self.dismissed > now && self.hint_ends.abs_diff(self.dismissed) < SAME_HINT;
            if hinted > before.hinted && !is_dismissed {
                peers.peer_hinted(machine, record.hint_left, now);
            }
            if succeeded > before.succeeded {
                peers.peer_succeeded(machine, now);
                self.invited = peers.outlook(machine).due.is_some();
            }
            if failed > before.failed.max(succeeded) {
                peers.peer_failed(machine, record.period, record.wait, now);
            }
            peers.peer_has_turn(machine, record.turn.map(|(_, age)| age), now);
        });
    }
}

/// However the link ends, the gate goes on alone.
impl Drop for Replica {
    fn drop(&mut self) {
        self.leave();
    }
}
