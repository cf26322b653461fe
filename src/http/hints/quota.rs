//! Reading the headers in which APIs say what is left of a quota, and when it is renewed.

use std::time::Duration;

use http::{HeaderMap, HeaderName, header::AGE};
use sfv::{Dictionary, List, ListEntry, Parser};

use super::values::{ServerClock, date, items, number, seconds, with_units};

/// The header that says what is left of a quota, and the one that says when it is renewed.
struct Vendor {
    remaining: HeaderName,
    reset: HeaderName,
}

const fn vendor(remaining: &'static str, reset: &'static str) -> Vendor {
    Vendor { remaining: HeaderName::from_static(remaining), reset: HeaderName::from_static(reset) }
}

/// It is read first, because Discord also sends GitHub's pair, which is less precise.
static DISCORD: Vendor = vendor("x-ratelimit-remaining", "x-ratelimit-reset-after");

#[rustfmt::skip]
static VENDORS: [Vendor; 10] = [
    // GitHub and Reddit, and two other spellings
    vendor("x-ratelimit-remaining", "x-ratelimit-reset"),
    vendor("x-rate-limit-remaining", "x-rate-limit-reset"),
    vendor("ratelimit-remaining", "ratelimit-reset"),
    // OpenAI
    vendor("x-ratelimit-remaining-requests", "x-ratelimit-reset-requests"),
    vendor("x-ratelimit-remaining-tokens", "x-ratelimit-reset-tokens"),
    vendor("x-ratelimit-remaining-project-tokens", "x-ratelimit-reset-project-tokens"),
    // Anthropic
    vendor("anthropic-ratelimit-requests-remaining", "anthropic-ratelimit-requests-reset"),
    vendor("anthropic-ratelimit-tokens-remaining", "anthropic-ratelimit-tokens-reset"),
    vendor("anthropic-ratelimit-input-tokens-remaining", "anthropic-ratelimit-input-tokens-reset"),
    vendor("anthropic-ratelimit-output-tokens-remaining", "anthropic-ratelimit-output-tokens-reset"),
];

static IETF: HeaderName = HeaderName::from_static("ratelimit");

/// The time until the quotas that a response reports as spent are renewed. `None` if something is
/// left of each, if the time is unknown, or if the response comes from a cache.
///
/// The manual's `docs/presets.md` lists the headers. A [`classify`](crate::BackoffLayer::classify)
/// closure can use this to stop before the first refusal:
///
/// ```
/// use http::Response;
/// use tower_backoff::{Outcome, http::{client_outcome, quota_spent}};
///
/// fn outcome<B>(response: &Response<B>) -> Outcome {
///     match client_outcome(response.status(), response.headers()) {
///         Outcome::Success => quota_spent(response.headers()).map_or(Outcome::Success, Outcome::QuotaSpent),
///         other => other,
///     }
/// }
///
/// let last = Response::builder().header("ratelimit", r#""default";r=0;t=30"#).body(())?;
/// assert_eq!(outcome(&last), Outcome::QuotaSpent(std::time::Duration::from_secs(30)));
/// # Ok::<(), http::Error>(())
/// ```
pub fn quota_spent(headers: &HeaderMap) -> Option<Duration> {
    let is_cached = || items(headers, &AGE).filter_map(number).any(|age| age > 0.0);
    spent(headers).filter(|wait| !wait.is_zero() && !is_cached())
}

/// The longest wait for any spent quota. It is zero if the reset is unknown or has passed.
pub(in crate::http) fn spent(headers: &HeaderMap) -> Option<Duration> {
    let clock = ServerClock::new(headers);
    let read = |vendor: &Vendor| vendor.spent(headers, &clock);
    let vendors = read(&DISCORD).filter(|wait| !wait.is_zero());
    let vendors = vendors.or_else(|| VENDORS.iter().filter_map(read).max());
    let lines = headers.get_all(&IETF).into_iter().map(|line| line.as_bytes());
    vendors.max(lines.filter_map(|line| ietf_list(line).or_else(|| ietf_dictionary(line))).max())
}

/// Discord's wait, in a response that doesn't say what is left.
pub(in crate::http) fn bare_reset_after(headers: &HeaderMap) -> Option<Duration> {
    let wait = items(headers, &DISCORD.reset).filter_map(number).map(seconds).max();
    wait.filter(|_| !headers.contains_key(&DISCORD.remaining))
}

impl Vendor {
    /// An API with several windows lists them in the same order in both headers.
    fn spent(&self, headers: &HeaderMap, clock: &ServerClock<'_>) -> Option<Duration> {
        let mut remaining = items(headers, &self.remaining).peekable();
        remaining.peek()?;
        let mut resets = items(headers, &self.reset);
        remaining
            .map(|remaining| (remaining, resets.next()))
            .filter(|(remaining, _)| number(remaining) == Some(0.0))
            .map(|(_, text)| text.and_then(|text| reset(text, clock)).unwrap_or_default())
            .max()
    }
}

/// Vendors give one header different meanings, so a number's size has to tell which it is. No
/// quota lasts for three years, and no reset lies before 1973 or after the year 5000.
fn reset(text: &str, clock: &ServerClock<'_>) -> Option<Duration> {
    match number(text) {
        Some(left @ ..1e8) => Some(seconds(left)),
        Some(epoch @ ..1e11) => clock.until(Duration::from_millis((epoch * 1000.0).round() as u64)),
        Some(epoch_millis @ ..1e14) => clock.until(Duration::from_millis(epoch_millis as u64)),
        Some(_) => None,
        None => with_units(text).or_else(|| clock.until(date(text)?)),
    }
}

/// `"burst";r=5;t=1, "daily";r=0;t=30`
fn ietf_list(line: &[u8]) -> Option<Duration> {
    let policies: List = Parser::new(line).parse().ok()?;
    let spent = |policy: &ListEntry| {
        let ListEntry::Item(policy) = policy else { return None };
        ietf_spent(["r", "t"], |name| policy.params.get(name)?.as_integer())
    };
    policies.iter().filter_map(spent).max()
}

/// `limit=100, remaining=0, reset=30`, as earlier drafts had it.
fn ietf_dictionary(line: &[u8]) -> Option<Duration> {
    let fields: Dictionary = Parser::new(line).parse().ok()?;
    ietf_spent(["remaining", "reset"], |name| match fields.get(name)? {
        ListEntry::Item(field) => field.bare_item.as_integer(),
        ListEntry::InnerList(_) => None,
    })
}

fn ietf_spent(names: [&str; 2], get: impl Fn(&str) -> Option<sfv::Integer>) -> Option<Duration> {
    let [remaining, reset] = names.map(|name| u64::try_from(i64::from(get(name)?)).ok());
    (remaining? == 0).then(|| Duration::from_secs(reset.unwrap_or(0)))
}
