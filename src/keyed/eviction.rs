//! Which key to forget: the oldest that has not been used lately and has nothing to remember.

use std::{collections::VecDeque, sync::atomic::Ordering::Relaxed, time::Duration};

use dashmap::DashMap;

use super::{Key, gates::Entry};
use crate::machine::Time;

const RECHECK_EVERY: Duration = Duration::from_secs(1);
/// So many busy keys are checked again for any new key that finds no room. Of more than that, each
/// such key pays for one.
const FREE_RECHECKS: usize = 64;
const REPORT_EVERY: Duration = Duration::from_secs(60);

/// Each key of the map is in one of the two lists.
pub(super) struct Eviction<K> {
    queue: VecDeque<K>,
    /// Keys that could not be forgotten. Setting them aside keeps a flood from scanning them all
    /// for each new key.
    busy: Vec<K>,
    recheck_at: Time,
    misses: usize,
    report_at: Time,
}

impl<K: Key> Eviction<K> {
    pub(super) fn add(&mut self, key: K) {
        self.queue.push_back(key);
    }

    /// Forgets keys until fewer than `limit` are left, if it can.
    pub(super) fn make_room(&mut self, map: &DashMap<K, Entry>, limit: usize, now: Time) -> bool {
        if now < self.recheck_at && self.evict(map, limit, now) {
            return true;
        }
        self.misses += 1;
        if now < self.recheck_at && self.misses + FREE_RECHECKS < self.busy.len() {
            return false;
        }
        self.busy.drain(..).rev().for_each(|key| self.queue.push_front(key));
        (self.misses, self.recheck_at) = (0, now + RECHECK_EVERY);
        self.evict(map, limit, now)
    }

    fn evict(&mut self, map: &DashMap<K, Entry>, limit: usize, now: Time) -> bool {
        // Bounded, as traffic can mark keys as used faster than this goes round.
        let mut second_chances = 0..self.queue.len();
        while self.queue.len() + self.busy.len() >= limit {
            let Some(key) = self.queue.pop_front() else { return false };
            let used = map.get(&key).is_some_and(|entry| entry.used.swap(false, Relaxed));
            if used && second_chances.next().is_some() {
                self.queue.push_back(key);
            } else if map.remove_if(&key, |_, entry| entry.gate.is_forgettable(now)).is_none() {
                self.busy.push(key);
            }
        }
        true
    }

    /// Whether a full table is due to be announced.
    pub(super) fn is_news(&mut self, now: Time) -> bool {
        let due = now >= self.report_at;
        if due {
            self.report_at = now + REPORT_EVERY;
        }
        due
    }
}

impl<K> Default for Eviction<K> {
    fn default() -> Self {
        let (queue, busy) = Default::default();
        Self { queue, busy, recheck_at: Time::ZERO, misses: 0, report_at: Time::ZERO }
    }
}
