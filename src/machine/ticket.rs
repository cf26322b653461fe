//! What a call carries from its admission to its result.

/// An epoch and a role in one word, which keeps response futures small.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Ordinary,
    Probe,
    /// Holds a slot of a slow start.
    Ramp,
    /// A stream whose success has been counted, and whose failure still can be.
    Proven,
    /// Let through by a dry run, so its result must change nothing.
    Unheeded,
}

impl Ticket {
    /// The low bits that the epoch leaves free.
    pub(crate) const SPARE_BITS: u32 = 8;
    pub(crate) const UNHEEDED: Self = Self::new(0, Role::Unheeded);

    #[inline]
    pub(crate) const fn new(epoch: u64, role: Role) -> Self {
        Self((epoch << Self::SPARE_BITS) + role as u64)
    }

    #[inline]
    pub(crate) fn epoch(self) -> u64 {
        self.0 >> Self::SPARE_BITS
    }

    #[inline]
    pub(crate) fn is(self, role: Role) -> bool {
        self.0 as u8 == role as u8
    }

    /// Whether other callers wait for this one to end.
    #[inline]
    pub(crate) fn holds_slot(self) -> bool {
        self.is(Role::Probe) || self.is(Role::Ramp)
    }
}
