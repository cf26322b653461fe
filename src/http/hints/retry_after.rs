//! Reading `Retry-After` and its variants in milliseconds.

use std::time::Duration;

use http::{HeaderMap, HeaderName, header::RETRY_AFTER};

use super::values::{ServerClock, date, items, number, seconds};

static IN_MILLISECONDS: [HeaderName; 2] =
    [HeaderName::from_static("retry-after-ms"), HeaderName::from_static("x-ms-retry-after-ms")];

/// The wait that a response asks for in `retry-after-ms` or `x-ms-retry-after-ms`, or else in the
/// less precise `Retry-After`.
///
/// `Retry-After` is whole or decimal seconds, or a date. A date is taken relative to the
/// response's `Date` if it has one, so the server's clock may be off. A past date or any other
/// text is no hint, a huge number saturates, and of several the longest holds.
///
/// ```
/// use std::time::Duration;
/// use tower_backoff::http::retry_after;
///
/// let mut headers = http::HeaderMap::new();
/// headers.insert("retry-after", "1.5".parse()?);
/// assert_eq!(retry_after(&headers), Some(Duration::from_millis(1500)));
/// # Ok::<(), http::Error>(())
/// ```
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let millis = IN_MILLISECONDS.iter().flat_map(|name| items(headers, name)).filter_map(number);
    let precise = millis.map(|millis| seconds(millis / 1000.0)).max();
    if precise > Some(Duration::ZERO) {
        return precise;
    }
    let clock = ServerClock::new(headers);
    let wait = |text| number(text).map(seconds).or_else(|| clock.until(date(text)?));
    items(headers, &RETRY_AFTER).filter_map(wait).max().or(precise)
}
