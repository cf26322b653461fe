//! Measuring the share of errors at one rate.
//!
//! Errors come late, so a round counts those of its own calls and no others. Once it has calls
//! enough it closes, and waits for about as long as an error takes.

use super::sample::Sample;
use crate::machine::{Counts, Stamp};

/// A round lasts at least so long, or a tenth of that once it has so many errors.
pub(super) const SHORTEST: f64 = 0.1;
const FLOOD: f64 = 100.0;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Round {
    pub(super) start: Moment,
    end: Option<Moment>,
    pub(super) sample: Sample,
    /// Those that came while it was open, which may be of calls from long before.
    successes: f64,
    /// Whether the latest error said that it was about load.
    pub(super) told: bool,
    /// How long an error takes.
    pub(super) lag: f64,
}

/// A time, and the stamp that calls get at that time.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::machine) struct Moment {
    pub(in crate::machine) time: f64,
    pub(in crate::machine) stamp: Stamp,
}

impl Round {
    pub(super) fn next(self, start: Moment) -> Self {
        Self { start, told: self.told, lag: self.lag, ..Self::default() }
    }

    fn is_open(self) -> bool {
        self.end.is_none()
    }

    pub(super) fn count(&mut self, new: Counts) {
        if self.is_open() {
            self.sample.calls += new.calls as f64 - new.ignored as f64;
            self.sample.errors += new.stray_errors as f64;
            self.successes += new.successes as f64;
        }
    }

    pub(super) fn error(&mut self, admitted: Stamp, told: bool, now: f64) {
        // A call is at least as old as its stamp says, and a healthy gate seldom renews that.
        let age = (now - admitted.seconds().max(self.start.time)).max(0.0);
        if admitted >= self.start.stamp || age > self.lag {
            self.lag += (age - self.lag) / 4.0;
        }
        if admitted >= self.start.stamp && self.end.is_none_or(|end| admitted < end.stamp) {
            self.sample.errors += 1.0;
        }
        self.told = told;
    }

    /// Whether it has had so many calls, and their errors are in.
    pub(super) fn is_over(&mut self, calls: f64, now: Moment) -> bool {
        let shortest = if self.sample.errors >= FLOOD { SHORTEST / 10.0 } else { SHORTEST };
        if self.sample.calls >= calls && now.time - self.start.time >= shortest {
            self.end.get_or_insert(now);
        }
        self.end.is_some_and(|end| now.time >= end.time + 1.2 * self.lag)
    }

    pub(super) fn length(self) -> f64 {
        self.end.map_or(0.0, |end| end.time - self.start.time)
    }

    pub(super) fn sent(self) -> f64 {
        self.sample.calls / self.length()
    }

    /// The calls that the dependency took. Successes that far outnumber those are of a better time,
    /// and stand in for them: the start of an outage must not look like an overload.
    pub(super) fn taken(self) -> f64 {
        let taken = (self.sample.calls - self.sample.errors).max(0.0);
        if self.is_settled() { taken } else { self.successes }
    }

    fn is_settled(self) -> bool {
        let taken = (self.sample.calls - self.sample.errors).max(0.0);
        self.successes <= 2.0 * taken + 5.0 || self.sample.error_share() < 0.9
    }
}
