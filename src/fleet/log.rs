//! Logging whether a link is with its fleet, so that its last line is always true.
//!
//! A server's error text can quote the command that it refused, password included, and may cut or
//! escape what it quotes. So no text from a server is shown: it only selects one of our phrases.

#![cfg_attr(not(feature = "tracing"), allow(unused_variables))]

use redis::RedisError;

const NO_PERMISSION: &str = "the user lacks a permission that the link needs";

/// What to look for in an error, in lower case, and what to say of it. The first match counts.
const KNOWN: &[(&str, &str)] = &[
    ("wrongpass", "the user name or password is wrong"),
    ("noauth", "the server needs a password"),
    ("without any password", "a password was given, but the server has none"),
    ("unknown command", "the server lacks a command that the link needs"),
    ("noperm", NO_PERMISSION),
    ("no permission", NO_PERMISSION),
    ("user executing the script", NO_PERMISSION),
    ("readonly", "the server is a read-only replica"),
    ("maxmemory", "the server has reached maxmemory"),
    ("misconf", "the server refuses writes because it can't save to disk"),
    ("noreplicas", "the server refuses writes because it has too few replicas"),
    ("max number of clients", "the server has reached maxclients"),
    ("protected mode", "the server is in protected mode"),
    ("busy running", "the server is busy with a script"),
    ("switch database", "the server refuses the database number"),
    ("held garbage", "the fleet's record held garbage, and has been removed"),
    ("cluster support disabled", "the server is not part of a cluster"),
    ("moved", "the server is part of a cluster, which takes a `ClusterClient`"),
    ("not point to a sentinel", "the address is not that of a sentinel"),
];

#[derive(Default)]
pub(super) struct Log {
    /// The reason in the last line, if that says the gate is alone.
    alone: Option<String>,
}

impl Log {
    /// Writes a line unless the last one says the same.
    pub(super) fn lost(&mut self, gate: &str, error: &RedisError) {
        let text = error.to_string();
        let lowered = text.to_lowercase();
        let known = KNOWN.iter().find(|(sign, _)| lowered.contains(sign));
        let reason = match known {
            Some((_, reason)) => reason,
            None if error.is_io_error() => "Redis can't be reached",
            None => error.category(),
        };
        if self.alone.replace(reason.to_owned()).as_deref() != Some(reason) {
            // From the operating system or the TLS library, unless it has a detail: the cluster
            // client wraps a server's answer in one.
            let io = (error.is_io_error() && error.detail().is_none()).then_some(text);
            #[cfg(feature = "tracing")]
            tracing::warn!(
                target: "tower_backoff",
                gate,
                error = io.map_or_else(|| reason.to_owned(), |io| format!("{reason}: {io}")),
                "lost the fleet; going on alone"
            );
        }
    }

    pub(super) fn joined(&mut self, gate: &str) {
        if self.alone.take().is_some() {
            #[cfg(feature = "tracing")]
            tracing::info!(target: "tower_backoff", gate, "rejoined the fleet");
        }
    }
}
