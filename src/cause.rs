//! Why a backoff or pacing began, as a line that is safe to log.

use std::{error::Error, fmt, iter, time::Duration};

use crate::text::bounded;

const LONGEST_CAUSE: usize = 256;
/// So much of an error is read. A long URL shrinks, and the text after it may be what matters.
const LONGEST_ERROR: usize = 8192;
const CLOSING: [char; 8] = [')', '"', '\'', ',', ':', ';', '.', '?'];
/// What follows one of these, and then `=`, `:` or a quote, is taken for a secret.
const SECRET_NAMES: [&str; 9] = [
    "authorization",
    "cookie",
    "credential",
    "key",
    "passwd",
    "password",
    "pwd",
    "secret",
    "token",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Errors,
    /// A connection that had been established.
    Broken,
    Hint(Duration),
    Unanswered,
    Marked,
}

impl Reason {
    /// `detail` tells of the call that decided it.
    pub(crate) fn describe(self, detail: Option<&dyn fmt::Display>) -> String {
        let detail = detail.map(|detail| without_secrets(&bounded(detail, LONGEST_ERROR)));
        let line = match (self, detail) {
            (Self::Errors | Self::Broken, Some(detail)) => detail,
            (Self::Errors, None) => "a call failed".into(),
            (Self::Broken, None) => "a connection broke".into(),
            (Self::Hint(hint), Some(detail)) => format!("told to wait {hint:?}: {detail}"),
            (Self::Hint(hint), None) => format!("told to wait {hint:?}"),
            (Self::Unanswered, _) => "nothing was answered, and callers gave up".into(),
            (Self::Marked, _) => "marked as failed".into(),
        };
        bounded(line, LONGEST_CAUSE)
    }
}

/// Shows an error with its sources, but for those that the one before has shown already.
pub(crate) struct Chain<'a>(pub(crate) &'a (dyn Error + 'a));

impl fmt::Display for Chain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut before = String::new();
        // Bounded, as sources may run in a circle.
        for error in iter::successors(Some(self.0), |&error| error.source()).take(16) {
            let text = bounded(error, LONGEST_ERROR);
            if !before.contains(&text) {
                write!(f, "{}{text}", if before.is_empty() { "" } else { ": " })?;
                before = text;
            }
        }
        Ok(())
    }
}

/// One line, without the credentials, query and fragment of any URL or the path of a web URL, and
/// ending where a secret would start.
fn without_secrets(text: &str) -> String {
    let words = text.split(|character: char| character.is_whitespace() || character.is_control());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).map(without_url_secrets).collect();
    let mut line = words.join(" ");
    if let Some(start) = start_of_secret(&line.to_ascii_lowercase()) {
        line.replace_range(start.., "…");
    }
    line
}

fn without_url_secrets(word: &str) -> String {
    // Brackets and commas around the URL belong to the sentence.
    let (word, closing) = word.split_at(word.trim_end_matches(CLOSING).len());
    let (scheme, rest) = word.split_at(word.find("://").map_or(0, |start| start + "://".len()));
    // Up to the last `@`, as passwords are often written with `/`, `?` or `#` unescaped.
    let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
    let is_number = word.starts_with('#');
    let kept = &rest[..rest.find(['?', '#']).filter(|_| !is_number).unwrap_or(rest.len())];
    let (authority, path) = kept.split_at(kept.find('/').unwrap_or(kept.len()));

    // The `@` may as well be in the query, so neither side of it is safe.
    let is_ambiguous = credentials.contains(['?', '#']);
    // A space or a cut has split the URL, within its password or its query.
    let is_part = if scheme.is_empty() {
        kept.contains('&') && kept.contains('=')
    } else {
        has_bad_port(authority)
    };
    if is_ambiguous || is_part {
        format!("{scheme}…{closing}")
    } else if path.len() > 1 && is_web(scheme) {
        // Webhooks and bot APIs keep their tokens in the path.
        format!("{scheme}{authority}/…{closing}")
    } else {
        format!("{scheme}{kept}{closing}")
    }
}

fn has_bad_port(authority: &str) -> bool {
    let after_address = authority.rsplit_once(']').map_or(authority, |(_, rest)| rest);
    after_address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err())
}

fn is_web(scheme: &str) -> bool {
    let scheme = scheme.to_ascii_lowercase();
    ["http://", "https://", "ws://", "wss://"].iter().any(|web| scheme.ends_with(web))
}

fn start_of_secret(lowercase: &str) -> Option<usize> {
    let ends = SECRET_NAMES
        .iter()
        .flat_map(|name| lowercase.match_indices(name).map(|(start, name)| start + name.len()));
    let named = ends.filter(|&end| {
        // A quote right after the name closes it, and a later one opens its value.
        let after = lowercase[end..].trim_start_matches(['s', '"', '\'', '\\']);
        after.starts_with(['=', ':', ' '])
            && after.trim_start().starts_with(['=', ':', '"', '\'', '\\'])
    });
    // The `Debug` form of a parsed URL has its parts as fields.
    let fields = ["bearer ", "username: ", "query: some("]
        .iter()
        .filter_map(|start| Some(lowercase.find(start)? + start.len()));
    named.chain(fields).min()
}
