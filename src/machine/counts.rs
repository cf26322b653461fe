//! What the gate counts by itself, and the machine learns in bulk.

/// Totals since the gate was made, or the difference between two of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Counts {
    pub(crate) calls: u64,
    pub(crate) successes: u64,
    pub(crate) ignored: u64,
    /// Errors that came right after a success, and were only counted.
    pub(crate) stray_errors: u64,
    /// Calls that failed or were given up, and were reported to the machine one by one.
    pub(crate) recorded: u64,
    pub(crate) rejections: u64,
    /// How often a caller who only asked was told no.
    pub(crate) refused_checks: u64,
    /// Threads whose latest result is an error. This is no total: it falls too.
    pub(crate) failing_threads: u64,
}

impl Counts {
    pub(crate) fn since(self, earlier: Self) -> Self {
        Self {
            calls: self.calls - earlier.calls,
            successes: self.successes - earlier.successes,
            ignored: self.ignored - earlier.ignored,
            stray_errors: self.stray_errors - earlier.stray_errors,
            recorded: self.recorded - earlier.recorded,
            rejections: self.rejections - earlier.rejections,
            refused_checks: self.refused_checks - earlier.refused_checks,
            failing_threads: self.failing_threads,
        }
    }

    pub(crate) fn in_flight(self) -> u64 {
        self.calls.saturating_sub(self.successes + self.ignored + self.stray_errors + self.recorded)
    }

    /// Of a difference: the stray errors that no success has followed.
    pub(super) fn stray_errors_since_success(self) -> u64 {
        if self.successes == 0 {
            self.stray_errors
        } else {
            self.stray_errors.min(self.failing_threads)
        }
    }
}
