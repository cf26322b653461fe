//! Reading `Retry-After`.

use std::time::{Duration, SystemTime};

use http::{
    HeaderMap, HeaderValue,
    header::{DATE, RETRY_AFTER},
};

/// The wait that a response asks for in `Retry-After`.
///
/// The value is whole or decimal seconds, or a date in any of HTTP's three formats. A date is taken
/// relative to the response's `Date` if it has one, so the server's clock may be off. A past date
/// or any other text is no hint, a huge number saturates, and of several the longest holds.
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
    let until = |value| {
        let sent = headers.get(DATE).and_then(date).unwrap_or_else(SystemTime::now);
        date(value)?.duration_since(sent).ok()
    };
    headers
        .get_all(RETRY_AFTER)
        .iter()
        .filter_map(|value| seconds(value).or_else(|| until(value)))
        .max()
}

fn seconds(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?.trim();
    // `parse` alone would also take a sign, an exponent and "inf".
    let plain = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let seconds = text.parse().ok().filter(|_| plain)?;
    Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

fn date(value: &HeaderValue) -> Option<SystemTime> {
    httpdate::parse_http_date(value.to_str().ok()?).ok()
}
