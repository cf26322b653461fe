//! The keys of a linked gate.
//!
//! A healthy key has nothing in Redis. One that backs off becomes a *member*: it gets a record and
//! takes turns as a linked gate does, until it has recovered. There is room for so many members,
//! and the other keys back off alone. Hints don't depend on that, since a replica needs them for
//! keys that are healthy there, or that it has never seen.
//!
//! The link speaks for all keys in rounds of at most two commands, and rests after each.

mod hints;
mod roster;

use std::{collections::HashMap, sync::Arc, time::Duration};

use redis::RedisResult;

use self::roster::Roster;
use super::{
    replica::{Replica, Step},
    store::{Action, Record, ReplicaId, Store},
};
use crate::{
    Gate,
    key_index::KeyId,
    machine::{Counts, Time},
};

/// More would take so long to speak for that their probes would be late.
const MOST_MEMBERS: usize = 256;
const LEAST_REST: Duration = Duration::from_millis(5);
const REST_PER_ACTION: Duration = Duration::from_micros(500);
const REST_PER_HINT: Duration = Duration::from_micros(100);
/// A member that has had no caller for this long is idle.
const IDLE: Duration = Duration::from_secs(5);

pub(super) struct Keys {
    id: ReplicaId,
    parent: Gate,
    roster: Arc<Roster>,
    members: HashMap<KeyId, Member>,
    rests_until: Time,
    review_at: Time,
}

struct Member {
    replica: Replica,
    wake_at: Time,
    /// Its gate's counts at the last review.
    counts: Option<Counts>,
}

impl Keys {
    pub(super) fn new(id: ReplicaId, parent: &Gate) -> Self {
        Self {
            id,
            parent: parent.clone(),
            roster: Roster::of(parent),
            members: HashMap::new(),
            rests_until: Time::ZERO,
            review_at: Time::ZERO,
        }
    }

    /// Takes up the keys that are backing off, and restores their hints in case Redis has lost them.
    pub(super) fn join(&mut self) {
        let now = self.parent.now();
        for id in self.roster.ids() {
            let Some(gate) = self.roster.gate(id) else { continue };
            match gate.read(|machine| machine.probe_due().map(|_| machine.hinted_until())) {
                Some(ends) if ends > now => self.roster.tell(id, |hints| hints.send(id, ends)),
                Some(_) => self.roster.tell(id, |_| ()),
                None => {}
            }
        }
    }

    pub(super) fn leave(&mut self) {
        self.members.clear();
    }

    /// Ends when there may be more to say.
    pub(super) async fn changed(&self) {
        self.roster.news.notified().await;
    }

    pub(super) fn heard(&mut self, id: KeyId, record: Record) {
        if let Some(member) = self.members.get_mut(&id) {
            member.replica.heard(record);
            member.wake_at = Time::ZERO;
        }
    }

    pub(super) fn heard_hint(&self, id: KeyId, left: Duration) {
        let now = self.parent.now();
        let ends = now.saturating_add(left);
        let holds = self.roster.lock().hints.heard(id, ends, now);
        if holds && let Some(gate) = self.roster.gate(id) {
            gate.with_peers(|peers, machine, now| {
                peers.peer_hinted(machine, ends.saturating_sub(now), now);
            });
        }
    }

    /// Runs a round unless it is resting, and returns when the next is due.
    pub(super) async fn speak(&mut self, store: &mut Store) -> RedisResult<Time> {
        let now = self.parent.now();
        if now < self.rests_until {
            return Ok(self.rests_until);
        }
        self.dismiss_idle(now);
        let mut newcomers = self.newcomers();
        let mut acts = self.members_acts(now);
        acts.extend(newcomers.keys().map(|&id| (id, Action::Read)));

        // Hints go first, so that peers don't probe into them.
        let hints = self.send_hints(store, now).await?;
        if !acts.is_empty() {
            for (&(id, action), record) in acts.iter().zip(store.act_on_keys(&acts).await?) {
                if let Some(gate) = newcomers.remove(&id) {
                    let replica = Replica::of_key(self.id, gate, record);
                    let counts = None;
                    self.members.insert(id, Member { replica, wake_at: Time::ZERO, counts });
                } else if let Some(member) = self.members.get_mut(&id) {
                    member.replica.answered(action, record);
                }
            }
        } else if hints.is_none() {
            let wake_at = self.members.values().map(|member| member.wake_at).min();
            return Ok(wake_at.map_or(Time::MAX, |at| at.min(self.review_at)));
        }
        let rest = REST_PER_ACTION * acts.len() as u32 + REST_PER_HINT * hints.unwrap_or(0);
        self.rests_until = self.parent.now() + rest.max(LEAST_REST);
        Ok(self.rests_until)
    }

    /// Returns how many were sent, if a command was.
    async fn send_hints(&self, store: &mut Store, now: Time) -> RedisResult<Option<u32>> {
        let Some(changes) = self.roster.lock().hints.changes() else { return Ok(None) };
        // A hint that has ended by now must not pass for a withdrawal of another replica's.
        let wanted = changes.ends.iter().filter(|(_, ends)| ends.is_zero() || *ends > now);
        let hints = wanted.map(|&(id, ends)| (id, ends.saturating_sub(now)));
        store.change_key_hints(changes.afresh, hints).await?;
        self.roster.lock().hints.sent(&changes);
        Ok(Some(changes.ends.len() as u32))
    }

    /// Wakes the members that have changed, and returns the other keys that get to be members.
    fn newcomers(&mut self) -> HashMap<KeyId, Gate> {
        let mut newcomers = HashMap::new();
        for id in self.roster.take_changed() {
            if let Some(member) = self.members.get_mut(&id) {
                member.wake_at = Time::ZERO;
            } else if self.members.len() + newcomers.len() < MOST_MEMBERS {
                newcomers
                    .extend(self.roster.gate(id).filter(is_backing_off).map(|gate| (id, gate)));
            }
        }
        newcomers
    }

    /// What the members have to say. Those that have recovered and said so leave.
    fn members_acts(&mut self, now: Time) -> Vec<(KeyId, Action)> {
        let mut acts = Vec::new();
        self.members.retain(|&id, member| {
            if member.wake_at > now {
                return true;
            }
            // Asked before too, since a recovery that comes after the step is still to be told.
            let stays = is_backing_off(&member.replica.gate);
            match member.replica.next_step() {
                Step::Act(action) => acts.push((id, action)),
                Step::WaitUntil(_) if !stays && !is_backing_off(&member.replica.gate) => {
                    return false;
                }
                Step::WaitUntil(at) => member.wake_at = at,
            }
            true
        });
        acts
    }

    /// An idle member leaves once its probe is due, which lets its gate be forgotten, or sooner if
    /// others need the room.
    fn dismiss_idle(&mut self, now: Time) {
        if now < self.review_at {
            return;
        }
        self.review_at = now + IDLE;
        let is_full = self.members.len() == MOST_MEMBERS;
        self.members.retain(|_, Member { replica, counts, .. }| {
            replica.gate.update(|machine, now| {
                let is_idle = counts.replace(machine.counts()) == Some(machine.counts())
                    && !machine.has_waiters();
                !(is_idle && (is_full || machine.probe_due() <= Some(now)))
            })
        });
    }
}

fn is_backing_off(gate: &Gate) -> bool {
    gate.read(|machine| machine.probe_due().is_some())
}
