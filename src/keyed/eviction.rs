//! Which key to forget: the oldest that has not been used lately and has nothing to remember.

use std::{
    collections::VecDeque,
    sync::atomic::{
        AtomicBool,
        Ordering::{Relaxed, SeqCst},
        fence,
    },
    time::Duration,
};

use super::Key;
use crate::{Gate, Phase, Policy, machine::Time, observe::listeners::Listeners};

const LONG_IDLE: Duration = Duration::from_secs(60);
const RECHECK_EVERY: Duration = Duration::from_secs(1);
/// So many busy keys are checked again for any new key that finds no room. Of more than that, each
/// such key pays for one.
const FREE_RECHECKS: usize = 64;
const REPORT_EVERY: Duration = Duration::from_secs(60);

/// Read without a lock.
pub(super) type Map<K> = papaya::HashMap<K, Entry, foldhash::fast::RandomState>;

pub(super) struct Entry {
    pub(super) gate: Gate,
    /// Whether it was looked up since eviction last came by.
    used: AtomicBool,
    /// Set while eviction decides, and for good once it has.
    leaving: AtomicBool,
}

impl Entry {
    pub(super) fn new(gate: Gate) -> Self {
        Self { gate, used: AtomicBool::new(false), leaving: AtomicBool::new(false) }
    }

    #[inline]
    pub(super) fn mark_used(&self) {
        if !self.used.load(Relaxed) {
            self.used.store(true, Relaxed);
        }
    }

    /// The gate, which now stays in the table until it is dropped. With the fences, either this
    /// sees `leaving`, or eviction sees the clone.
    pub(super) fn hold(&self) -> Option<Gate> {
        self.mark_used();
        let gate = self.gate.clone();
        fence(SeqCst);
        (!self.leaving.load(Relaxed)).then_some(gate)
    }

    /// Whether nobody uses the gate, and a new one with this `policy` would do as well.
    fn leave_if_forgettable(&self, policy: &Policy, now: Time) -> bool {
        self.leaving.store(true, Relaxed);
        fence(SeqCst);
        let forgettable = !self.gate.is_in_use()
            && self.gate.plugin::<Listeners>().is_none()
            && self.gate.read(|machine| {
                let fresh = machine.phase() == Phase::Healthy && machine.period().is_zero();
                let idle = machine.calm_for(now) >= LONG_IDLE.min(policy.max).max(machine.period());
                machine.policy() == policy && machine.barrier(now).is_none() && (fresh || idle)
            });
        self.leaving.store(forgettable, Relaxed);
        forgettable
    }
}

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

    /// Forgets keys until fewer than `max_keys` are left, if it can.
    pub(super) fn make_room(&mut self, map: &Map<K>, policy: &Policy, now: Time) -> bool {
        if now < self.recheck_at && self.evict(map, policy, now) {
            return true;
        }
        self.misses += 1;
        if now < self.recheck_at && self.misses + FREE_RECHECKS < self.busy.len() {
            return false;
        }
        self.busy.drain(..).rev().for_each(|key| self.queue.push_front(key));
        (self.misses, self.recheck_at) = (0, now + RECHECK_EVERY);
        self.evict(map, policy, now)
    }

    fn evict(&mut self, map: &Map<K>, policy: &Policy, now: Time) -> bool {
        let map = map.pin();
        // Bounded, as traffic can mark keys as used faster than this goes round.
        let mut second_chances = 0..self.queue.len();
        while self.queue.len() + self.busy.len() >= policy.max_keys {
            let Some(key) = self.queue.pop_front() else { return false };
            let Some(entry) = map.get(&key) else { continue };
            if entry.used.swap(false, Relaxed) && second_chances.next().is_some() {
                self.queue.push_back(key);
            } else if entry.leave_if_forgettable(policy, now) {
                map.remove(&key);
            } else {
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
