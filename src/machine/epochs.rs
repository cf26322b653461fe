//! Whether a call's result still counts.
//!
//! The epoch rises whenever later calls must be told from earlier ones, and each ticket bears the
//! epoch in which it was given out. Every comparison of epochs is in this file.

use std::num::NonZeroU64;

use super::Time;

/// What a call carries from its admission to its result: an epoch, flags and a role. One word keeps
/// response futures small, and fits in an atomic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket(pub(crate) NonZeroU64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Ordinary = 1,
    Paced,
    Probe,
    /// Holds a slot of a slow start.
    Ramp,
    /// Let through by a dry run, or reported already, so its result must change nothing.
    Uncounted,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Flag {
    /// The policy limits how long the call may take.
    Timed = 1 << 3,
    /// The gate had met a hint by the time of the call.
    MetHint = 1 << 4,
    /// The call goes on, and its success has been counted.
    Established = 1 << 5,
    /// The call is part of another one, which holds the slot.
    Nested = 1 << 6,
}

/// An epoch, for telling which of two things came first. Where the machine ticks, it is also the
/// time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stamp(u64);

impl Stamp {
    pub(super) fn seconds(self) -> f64 {
        self.0 as f64 / TICKS_PER_SECOND
    }
}

const ROLE_MASK: u64 = 0b111;
const EPOCH_SHIFT: u32 = 8;
/// Faster than the machine can change, and slow enough for a century of epochs to fit in a ticket.
const TICKS_PER_SECOND: f64 = 2e7;

impl Ticket {
    pub(crate) const UNCOUNTED: Self = Self::new(0, Role::Uncounted);

    /// For a call that goes although the gate is closed. Only its hint counts.
    pub(crate) const STALE: Self = Self::new(0, Role::Ordinary);

    const fn new(epoch: u64, role: Role) -> Self {
        Self(NonZeroU64::new((epoch << EPOCH_SHIFT) + role as u64).expect("no role is zero"))
    }

    #[inline]
    pub(crate) fn is(self, role: Role) -> bool {
        self.0.get() & ROLE_MASK == role as u64
    }

    #[inline]
    pub(crate) fn has(self, flag: Flag) -> bool {
        self.0.get() & flag as u64 != 0
    }

    #[inline]
    pub(crate) fn with(self, flag: Flag) -> Self {
        Self(self.0 | flag as u64)
    }

    /// Whether other callers may be waiting for this one to end.
    #[inline]
    pub(crate) fn holds_slot(self) -> bool {
        self.is(Role::Probe) || self.is(Role::Ramp)
    }

    /// The same call, once the slot that it held is gone.
    pub(crate) fn without_slot(self) -> Self {
        if self.is(Role::Ramp) { self.with(Flag::Nested) } else { self }
    }

    pub(super) fn stamp(self) -> Stamp {
        Stamp(self.epoch())
    }

    /// Whether it is like `earlier`, and no older.
    #[inline]
    pub(crate) fn follows(self, earlier: Self) -> bool {
        self.0.get() as u8 == earlier.0.get() as u8 && self.0 >= earlier.0
    }

    /// Whether it is for a paced call, and no older than `oldest`.
    pub(crate) fn is_turn_since(self, oldest: Self) -> bool {
        self.is(Role::Paced) && self.epoch() >= oldest.epoch()
    }

    fn epoch(self) -> u64 {
        self.0.get() >> EPOCH_SHIFT
    }
}

/// The current epoch, and for each question below, the first epoch for which the answer is yes.
#[derive(Debug)]
pub(super) struct Epochs {
    current: u64,
    wave: u64,
    outage: u64,
    period: u64,
    unfailed: u64,
    slots: u64,
}

impl Epochs {
    pub(super) fn new() -> Self {
        Self { current: 1, wave: 1, outage: 1, period: 1, unfailed: 1, slots: 1 }
    }

    pub(super) fn ticket(&self, role: Role) -> Ticket {
        Ticket::new(self.current, role)
    }

    /// Whether the call was admitted since the last recovery, with no probe after it.
    pub(super) fn is_current(&self, ticket: Ticket) -> bool {
        ticket.epoch() >= self.wave
    }

    pub(super) fn oldest_turn(&self) -> Ticket {
        Ticket::new(self.wave, Role::Paced)
    }

    /// Whether it is a probe of this outage, sent after the latest hint.
    pub(super) fn can_end_outage(&self, ticket: Ticket) -> bool {
        ticket.is(Role::Probe) && ticket.epoch() >= self.outage
    }

    /// Whether it is a probe of this period. Probes that overlap grow the period once.
    pub(super) fn can_grow_period(&self, ticket: Ticket) -> bool {
        ticket.is(Role::Probe) && ticket.epoch() >= self.period
    }

    /// Whether it is a probe that can end the outage, and neither it nor a later one has failed.
    pub(super) fn is_open_probe(&self, ticket: Ticket) -> bool {
        self.can_end_outage(ticket) && ticket.epoch() >= self.unfailed
    }

    /// Whether the slot that the call was given is still its own.
    pub(super) fn owns_slot(&self, ticket: Ticket) -> bool {
        ticket.epoch() >= self.slots && !ticket.has(Flag::Nested) && !ticket.has(Flag::Established)
    }

    /// No probe that is in flight can end the backoff any more.
    pub(super) fn start_outage(&mut self) {
        self.outage = self.current + 1;
    }

    pub(super) fn start_period(&mut self) {
        self.period = self.current + 1;
    }

    pub(super) fn fail_call(&mut self, ticket: Ticket) {
        self.unfailed = self.unfailed.max(ticket.epoch() + 1);
    }

    /// The calls from before the backoff no longer count.
    pub(super) fn end_wave(&mut self) {
        self.wave = self.current + 1;
    }

    /// Takes their slots from all calls in flight.
    pub(super) fn renew_slots(&mut self) {
        self.current += 1;
        self.slots = self.current;
    }

    /// Starts an epoch that tells the time.
    pub(super) fn tick(&mut self, now: Time) {
        self.current = (self.current + 1).max((now.as_secs_f64() * TICKS_PER_SECOND) as u64);
    }

    pub(super) fn stamp(&self) -> Stamp {
        Stamp(self.current)
    }

    /// Changes with each probe and each recovery.
    pub(super) fn last_turn(&self) -> Stamp {
        Stamp(self.slots)
    }

    /// No call that is in flight counts any more.
    pub(super) fn start_afresh(&mut self) {
        self.renew_slots();
        self.wave = self.current;
    }
}

#[cfg(test)]
mod tests {
    use super::{Epochs, Role};

    #[test]
    fn only_a_paced_call_of_this_wave_has_a_turn() {
        let mut epochs = Epochs::new();
        let old = epochs.ticket(Role::Paced);
        epochs.start_afresh();
        let tickets = [old, epochs.ticket(Role::Paced), epochs.ticket(Role::Probe)];
        let has_turn = tickets.map(|ticket| ticket.is_turn_since(epochs.oldest_turn()));
        assert_eq!(has_turn, [false, true, false]);
    }
}
