//! The hints that hold for keys anywhere in the fleet, and the changes that Redis has yet to hear.

use std::{collections::HashMap, time::Duration};

use crate::{fleet::peers::HINT_SLACK, key_index::KeyId, machine::Time};

/// As many as `hints.lua` keeps.
const MOST: usize = 10_000;
const MOST_PER_COMMAND: usize = 1000;
const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// Stands for the end of a hint that is to be withdrawn.
const WITHDRAWN: Time = Time::ZERO;

#[derive(Default)]
pub(super) struct Hints {
    /// When each ends. A key may have no gate here yet.
    known: HashMap<KeyId, Time>,
    unsent: HashMap<KeyId, Time>,
    /// Whether all hints in Redis are to be withdrawn, before those in `unsent` are added.
    afresh: bool,
    sweep_at: Time,
}

/// What one command tells Redis.
pub(super) struct Changes {
    pub(super) afresh: bool,
    pub(super) ends: Vec<(KeyId, Time)>,
}

impl Hints {
    pub(super) fn ends(&self, id: KeyId) -> Option<Time> {
        self.known.get(&id).copied()
    }

    /// A key here is under a hint, which is sent unless the fleet knows of it.
    pub(super) fn got(&mut self, id: KeyId, ends: Time, now: Time) {
        let known = self.ends(id).unwrap_or_default().max(now);
        if ends > known.saturating_add(HINT_SLACK) {
            self.keep(id, ends, now);
            self.send(id, ends);
        }
    }

    /// Returns whether the hint holds: a reset that Redis has yet to hear of is newer.
    pub(super) fn heard(&mut self, id: KeyId, ends: Time, now: Time) -> bool {
        let holds = !self.afresh && self.unsent.get(&id) != Some(&WITHDRAWN);
        if holds {
            self.keep(id, ends, now);
        }
        holds
    }

    pub(super) fn withdraw(&mut self, id: KeyId) {
        if self.known.remove(&id).is_some() {
            self.send(id, WITHDRAWN);
        }
    }

    pub(super) fn withdraw_all(&mut self) {
        self.afresh |= !self.known.is_empty() || !self.unsent.is_empty();
        (self.known, self.unsent) = Default::default();
    }

    /// Sends a hint whether or not it is known, as Redis may have lost it.
    pub(super) fn send(&mut self, id: KeyId, ends: Time) {
        if self.unsent.len() < MOST || self.unsent.contains_key(&id) {
            self.unsent.insert(id, ends);
        }
    }

    /// The next changes, which count as unsent until [`sent`](Self::sent).
    pub(super) fn changes(&self) -> Option<Changes> {
        let ends = self.unsent.iter().take(MOST_PER_COMMAND).map(|(&id, &ends)| (id, ends));
        (self.afresh || !self.unsent.is_empty())
            .then(|| Changes { afresh: self.afresh, ends: ends.collect() })
    }

    pub(super) fn sent(&mut self, changes: &Changes) {
        self.afresh &= !changes.afresh;
        for (id, ends) in &changes.ends {
            if self.unsent.get(id) == Some(ends) {
                self.unsent.remove(id);
            }
        }
    }

    fn keep(&mut self, id: KeyId, ends: Time, now: Time) {
        if now >= self.sweep_at {
            self.known.retain(|_, ends| *ends > now);
            self.sweep_at = now + SWEEP_EVERY;
        }
        if self.known.len() < MOST || self.known.contains_key(&id) {
            let known = self.known.entry(id).or_default();
            *known = ends.max(*known);
        }
    }
}
