//! The lists, numbers and times that hints are written in. Each takes time linear in its text.

use std::{
    cell::OnceCell,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use http::{HeaderMap, HeaderName, header::DATE};
use jiff::{SignedDuration, Timestamp};

/// The values of a header, whether they come on several lines or a proxy has joined them.
pub(super) fn items<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a str> + use<'a> {
    // An unreadable line keeps its place, since two headers' lists are matched by position.
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| split(str::from_utf8(line.as_bytes()).unwrap_or_default()))
}

/// Splits at commas, except the one after a date's weekday.
fn split(line: &str) -> impl Iterator<Item = &str> {
    let mut rest = Some(line);
    std::iter::from_fn(move || {
        let text = rest?.trim_start();
        let weekday = text.bytes().take_while(u8::is_ascii_alphabetic).count();
        let is_separator = |&(at, _): &(usize, _)| weekday == 0 || at > weekday;
        let end = text.match_indices(',').find(is_separator).map(|(at, _)| at);
        rest = end.map(|end| &text[end + 1..]);
        Some(text[..end.unwrap_or(text.len())].trim_end())
    })
}

/// A whole or decimal number.
pub(super) fn number(text: &str) -> Option<f64> {
    // `parse` alone would also take a sign, an exponent and "inf".
    let plain = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    text.parse().ok().filter(|_| plain)
}

/// Saturates.
pub(super) fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

/// A duration with units, as Go writes it: `1m30s`, `7.66s`, `20ms`.
pub(super) fn with_units(text: &str) -> Option<Duration> {
    text.parse::<SignedDuration>().ok()?.try_into().ok()
}

/// A date in RFC 3339 or one of HTTP's three formats, as the time since 1970.
pub(super) fn date(text: &str) -> Option<Duration> {
    match httpdate::parse_http_date(text) {
        Ok(date) => date.duration_since(UNIX_EPOCH).ok(),
        Err(_) => text.parse::<Timestamp>().ok()?.as_duration().try_into().ok(),
    }
}

/// The time at which a response was sent: its `Date`, so that the two clocks may differ, or else
/// the local time.
pub(super) struct ServerClock<'a> {
    headers: &'a HeaderMap,
    sent: OnceCell<Duration>,
}

impl<'a> ServerClock<'a> {
    pub(super) fn new(headers: &'a HeaderMap) -> Self {
        Self { headers, sent: OnceCell::new() }
    }

    /// The wait until a time since 1970. `None` if it has passed.
    pub(super) fn until(&self, time: Duration) -> Option<Duration> {
        let local = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let sent = || items(self.headers, &DATE).next().and_then(date).unwrap_or_else(local);
        time.checked_sub(*self.sent.get_or_init(sent))
    }
}
