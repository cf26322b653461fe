//! What a fleet's things are called in Redis.

/// The names for one linked gate.
pub(super) struct Names {
    gate: String,
}

impl Names {
    pub(super) fn new(gate: &str) -> Self {
        Self { gate: gate.to_owned() }
    }

    /// The gate's record on a single server.
    pub(super) fn record(&self) -> String {
        format!("tower-backoff:v1:{}", self.gate)
    }

    /// Keys belong to a database, but channels don't.
    pub(super) fn channel(&self, database: i64) -> String {
        format!("tower-backoff:v1:{database}:{}", self.gate)
    }

    /// A key that one script can use with the gate's others, also on a cluster: the part in braces
    /// decides the slot. No gate's name gives a `record` that starts like this.
    pub(super) fn in_slot(&self, part: impl std::fmt::Display) -> String {
        let gate = self.gate.replace('%', "%25").replace('}', "%7D");
        format!("tower-backoff:{{v1:{gate}}}:{part}")
    }
}
