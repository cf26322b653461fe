//! Some calls, and how they went.

use std::ops::Add;

/// A difference of so many standard deviations is no chance.
pub(super) const CLEAR: f64 = 3.0;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sample {
    pub(super) calls: f64,
    pub(super) errors: f64,
}

impl Sample {
    pub(super) fn error_share(self) -> f64 {
        (self.errors / self.calls.max(1.0)).min(1.0)
    }

    /// The share of errors among the calls that `base` would have let succeed.
    pub(super) fn beyond(self, base: Self) -> f64 {
        1.0 - (1.0 - self.error_share()) / (1.0 - base.error_share()).max(1e-3)
    }

    /// By how many standard deviations its share of errors is above that of `other`. A sample of no
    /// calls stands for a share of exactly zero, and then each error counts as one.
    pub(super) fn above(self, other: Self) -> f64 {
        if other.calls == 0.0 {
            return self.errors;
        }
        let both = (self + other).error_share();
        let variance = both * (1.0 - both) * (self.calls.recip() + other.calls.recip());
        (self.error_share() - other.error_share()) / variance.sqrt().max(1e-9)
    }

    /// The same share, of no more than so many calls.
    pub(super) fn at_most(self, calls: f64) -> Self {
        let kept = (calls / self.calls).min(1.0);
        Self { calls: self.calls * kept, errors: self.errors * kept }
    }
}

impl Add for Sample {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { calls: self.calls + other.calls, errors: self.errors + other.errors }
    }
}
