//! Why Redis can't be used, in words that are safe to log.
//!
//! A server's error text can quote the command that it refused, password included, and may cut or
//! escape what it quotes. So no text from a server is shown: it only selects one of our phrases.

use redis::RedisError;

/// What to look for in an error, in lower case, and what to say of it. The first match counts.
const KNOWN: &[(&[&str], &str)] = &[
    (&["unknown command", "hello"], "the server has no HELLO command, so it can't speak RESP3"),
    (&["noproto"], "the server can't speak RESP3"),
    (&["wrongpass"], "the user name or password is wrong"),
    (&["noauth"], "the server needs a password"),
    (&["without any password"], "a password was given, but the server has none"),
    (&["unknown command"], "the server lacks a command that the link needs"),
    (&["noperm"], "the user lacks a permission that the link needs"),
    (&["can't run this command"], "the user lacks a permission that the link needs"),
    (&["readonly"], "the server is a read-only replica"),
    (&["maxmemory"], "the server has reached maxmemory"),
    (&["misconf"], "the server refuses writes because it can't save to disk"),
    (&["noreplicas"], "the server refuses writes because it has too few replicas"),
    (&["max number of clients"], "the server has reached maxclients"),
    (&["protected mode"], "the server is in protected mode"),
    (&["busy running"], "the server is busy with a script"),
    (&["switch database"], "the server refuses the database number"),
    (&["held garbage"], "the fleet's record held garbage, and has been removed"),
    (&["connection refused"], "connection refused"),
];

pub(super) fn reason(error: &RedisError) -> String {
    // These come from the operating system or the TLS library. One with a detail wraps another.
    if error.is_io_error() && error.detail().is_none() {
        return error.to_string();
    }
    let text = error.to_string().to_lowercase();
    let known = KNOWN.iter().find(|(signs, _)| signs.iter().all(|sign| text.contains(sign)));
    known.map_or(error.category(), |(_, reason)| reason).to_owned()
}
