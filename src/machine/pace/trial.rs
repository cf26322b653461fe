//! Judging whether a cut in the rate has made the errors go away.

use super::sample::{CLEAR, Sample};

/// A trial has from so few calls to so many. It takes more to believe that a cut has helped: if it
/// has, waiting costs nothing, and if it hasn't, believing so costs much.
const FEWEST_CALLS: f64 = 15.0;
const CALLS_TO_BELIEVE: f64 = 60.0;
const MOST_CALLS: f64 = 150.0;
/// How many cuts may be in vain if the errors say that they are about load. Other callers of the
/// dependency may be using what this one gives up, until they have cut too.
const CUTS_IF_TOLD: u32 = 3;

/// A cut whose effect is not known yet.
#[derive(Clone, Copy, Debug)]
pub(super) struct Trial {
    pub(super) began: f64,
    pub(super) before: Sample,
    pub(super) after: Sample,
    pub(super) sent_before: f64,
    /// By what share the successes would fall short before the cut, if load caused the errors.
    pub(super) expected: f64,
    /// Whether an earlier cut has helped.
    pub(super) is_repeat: bool,
    /// Whether every call passed before it.
    pub(super) was_open: bool,
    pub(super) cuts: u32,
    /// The calls turned away since it began, less those that were waiting then.
    pub(super) held_back: f64,
}

pub(super) enum Verdict {
    Helped,
    InVain,
    Open,
    CutAgain,
}

impl Trial {
    /// The calls that it takes to tell the expected effect from none.
    pub(super) fn calls_needed(self) -> f64 {
        let share = self.before.error_share();
        let effect = (1.0 - share) * self.expected / (1.0 - self.expected);
        let calls = 40.0 * share * (1.0 - share) / effect.powi(2);
        // `max` turns a NaN into a number.
        calls.max(FEWEST_CALLS).clamp(FEWEST_CALLS, MOST_CALLS)
    }

    /// Whether far more callers are held back than were calling before the cut. It was then made for
    /// a quieter time, and would cost much more than it should.
    pub(super) fn is_overrun(self, waiters: usize, now: f64) -> bool {
        let expected = self.sent_before * (now - self.began);
        self.was_open && self.held_back + waiters as f64 > 2.0 * expected + CALLS_TO_BELIEVE
    }

    /// The share by which the successes per second have fallen, if there were enough to tell.
    pub(super) fn successes_lost(self, sent: f64) -> f64 {
        let per_second = |sample: Sample, sent: f64| sent * (1.0 - sample.error_share());
        let kept = per_second(self.after, sent) / per_second(self.before, self.sent_before);
        if self.before.calls - self.before.errors < 10.0 { 0.0 } else { 1.0 - kept }
    }

    pub(super) fn verdict(self, told: bool) -> Verdict {
        let (before, after) = (self.before, self.after);
        let (effect, clear) = (before.beyond(after) / self.expected, before.above(after));
        let looks_helpful = effect > 0.35 && clear > 1.5;
        // Where next to nothing succeeds, it is for the test of an outage to decide.
        let looks_dead = after.calls - after.errors < 2.0;
        let most_calls = (2.0 * self.calls_needed()).max(2.0 * CALLS_TO_BELIEVE);
        if effect > 0.4 && (clear > CLEAR && after.calls >= CALLS_TO_BELIEVE || clear > 2.0 * CLEAR)
        {
            Verdict::Helped
        } else if looks_dead || looks_helpful && after.calls < most_calls {
            Verdict::Open
        } else if looks_helpful && self.cuts == 1 || told && self.cuts < CUTS_IF_TOLD {
            Verdict::CutAgain
        } else {
            Verdict::InVain
        }
    }
}
