//! The waits that real APIs ask for.

use std::{convert::Infallible, time::Duration};

use http::{HeaderMap, HeaderValue, Response, StatusCode};
use tower::{Layer, service_fn};
use tower_backoff::{
    BackoffLayer,
    Outcome::{self, *},
    Phase,
    http::{HttpClient, client_outcome, quota_spent},
};

use crate::{http_rules::headers, support::*};

type Lines<'a> = &'a [(&'static str, &'a str)];

/// Second 1,700,000,000, which is far from the local time.
const SENT: (&str, &str) = ("date", "Tue, 14 Nov 2023 22:13:20 GMT");

fn outcome(status: u16, lines: Lines<'_>) -> Outcome {
    client_outcome(StatusCode::from_u16(status).unwrap(), &headers(&[&[SENT], lines].concat()))
}

#[track_caller]
fn assert_quota(lines: Lines<'_>, wait: Duration) {
    assert_eq!([403, 429].map(|status| outcome(status, lines)), [RetryAfter(wait); 2], "{lines:?}");
    assert_eq!(quota_spent(&headers(&[&[SENT], lines].concat())), Some(wait), "{lines:?}");
}

async fn answer(layer: &BackoffLayer<HttpClient>, status: u16, headers: HeaderMap) {
    let mut response = Response::builder().status(status).body(()).unwrap();
    *response.headers_mut() = headers;
    let echo = service_fn(async |response| Ok::<_, Infallible>(response));
    layer.layer(echo).oneshot(response).await.unwrap();
}

#[test]
fn of_a_joined_retry_after_the_longest_holds() {
    for (value, wait) in [
        ("0,120", 120),
        ("120 , 5,", 120),
        ("5, Tue, 14 Nov 2023 22:14:20 GMT", 60),
        ("Tue, 14 Nov 2023 22:14:20 GMT, Tuesday, 14-Nov-23 22:15:20 GMT, 7", 120),
    ] {
        assert_eq!(outcome(429, &[("retry-after", value)]), RetryAfter(secs(wait)), "{value}");
    }
}

#[test]
fn a_403_is_a_refusal_only_with_a_sign_of_a_quota() {
    assert_eq!(outcome(403, &[("retry-after", "30")]), RetryAfter(secs(30)));
    assert_eq!(outcome(403, &[("x-ratelimit-remaining", "0")]), Overloaded);
    assert_eq!(outcome(403, &[]), Success);
    let left = [("x-ratelimit-remaining", "4999"), ("x-ratelimit-reset", "1700000060")];
    assert_eq!([403, 429].map(|status| outcome(status, &left)), [Success, Overloaded]);
}

#[test]
fn milliseconds_go_before_seconds() {
    for name in ["retry-after-ms", "x-ms-retry-after-ms"] {
        for status in [429, 503] {
            assert_eq!(outcome(status, &[(name, "5000")]), RetryAfter(secs(5)));
        }
        assert_eq!(outcome(429, &[(name, "250"), ("retry-after", "1")]), RetryAfter(ms(250)));
        for useless in ["0", "soon"] {
            assert_eq!(outcome(429, &[(name, useless), ("retry-after", "1")]), RetryAfter(secs(1)));
        }
    }
}

#[test]
fn a_reset_is_a_time_or_what_is_left_in_any_spelling() {
    for (remaining, reset) in [
        ("x-ratelimit-remaining", "x-ratelimit-reset"),
        ("x-rate-limit-remaining", "x-rate-limit-reset"),
        ("ratelimit-remaining", "ratelimit-reset"),
    ] {
        for (left, when, wait) in [
            ("0", "1700000060", secs(60)),
            ("0", "1700000060.123", ms(60_123)),
            ("0", "1700000060500", ms(60_500)),
            ("0.0", "45", secs(45)),
            ("0", "Tue, 14 Nov 2023 22:14:20 GMT", secs(60)),
            ("0, 1000", "1, 86400", secs(1)),
            ("3, 0", "1, 86400", secs(86400)),
        ] {
            assert_quota(&[(remaining, left), (reset, when)], wait);
        }
        assert_eq!(outcome(403, &[(remaining, "0"), (reset, "1699999999")]), Overloaded);
    }
}

#[test]
fn discord() {
    let after = ("x-ratelimit-reset-after", "2.5");
    assert_quota(
        &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1700000003"), after],
        ms(2500),
    );
    assert_eq!(outcome(429, &[after]), RetryAfter(ms(2500)));
    assert_eq!(outcome(429, &[("x-ratelimit-remaining", "4"), after]), Overloaded);
}

#[test]
fn openai_counts_only_a_spent_quota() {
    for (reset, wait) in [
        ("1m30s", secs(90)),
        ("6m0s", secs(360)),
        ("2m59.56s", ms(179_560)),
        ("20ms", ms(20)),
        ("1h2m3s", secs(3723)),
        ("900µs", Duration::from_micros(900)),
        ("12", secs(12)),
    ] {
        let lines = [
            ("x-ratelimit-remaining-requests", "59"),
            ("x-ratelimit-reset-requests", "23h0m0s"),
            ("x-ratelimit-remaining-tokens", "0"),
            ("x-ratelimit-reset-tokens", reset),
        ];
        assert_quota(&lines, wait);
    }
    let all = [
        ("x-ratelimit-remaining-requests", "0"),
        ("x-ratelimit-reset-requests", "9s"),
        ("x-ratelimit-remaining-project-tokens", "0"),
        ("x-ratelimit-reset-project-tokens", "11s"),
    ];
    assert_quota(&all[..2], secs(9));
    assert_quota(&all, secs(11));
}

#[test]
fn anthropic() {
    for quota in ["requests", "tokens", "input-tokens", "output-tokens"] {
        let name = |part| &*format!("anthropic-ratelimit-{quota}-{part}").leak();
        for reset in ["2023-11-14T22:13:50Z", "2023-11-14T23:13:50.000+01:00"] {
            assert_quota(&[(name("remaining"), "0"), (name("reset"), reset)], secs(30));
        }
    }
}

#[test]
fn the_ietfs_field() {
    for field in [
        r#""default";r=0;t=30"#,
        r#""burst";r=0;t=1, "a, b";r=0;t=30;pk=:AQID:, "daily";r=7;t=9000"#,
        r#""100-in-1min"; r=0; t=30"#,
        "default;r=0;t=30",
        "limit=100, remaining=0, reset=30",
    ] {
        assert_quota(&[("ratelimit", field)], secs(30));
    }
    assert_quota(&[("ratelimit", "a;r=1;t=99"), ("ratelimit", "b;r=0;t=30")], secs(30));
    assert_eq!(outcome(403, &[("ratelimit", r#""r=0;t=30";r=1;t=30"#)]), Success);
}

#[test]
fn retry_after_goes_before_a_reset_unless_it_is_zero() {
    for (asked, wait) in [("2", 2), ("0", 30), ("soon", 30)] {
        let lines = [("retry-after", asked), ("ratelimit", "a;r=0;t=30")];
        assert_eq!(outcome(429, &lines), RetryAfter(secs(wait)));
    }
    assert_eq!(outcome(503, &[("retry-after", "0")]), Overloaded);
}

#[test]
fn garbage_is_no_hint() {
    for garbage in [
        "",
        "soon",
        "-5",
        "-5s",
        "1e3",
        "inf",
        "NaN",
        "1.2.3",
        "5 parsecs",
        "2023-13-45T00:00:00Z",
        "é",
    ] {
        for lines in [
            &[("retry-after", garbage)][..],
            &[("retry-after-ms", garbage)],
            &[("x-ratelimit-reset-after", garbage)],
            &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", garbage)],
            &[("x-ratelimit-remaining", garbage), ("x-ratelimit-reset", "30")],
            &[("x-ratelimit-remaining-tokens", "0"), ("x-ratelimit-reset-tokens", garbage)],
            &[("ratelimit", garbage)],
            &[("ratelimit", &format!("a;r=0;t={garbage}"))],
            &[("ratelimit", &format!("a;r={garbage};t=30"))],
        ] {
            assert_eq!(outcome(429, lines), Overloaded, "{lines:?}");
            assert_eq!(quota_spent(&headers(lines)), None, "{lines:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_spent_quota_in_a_success_counts_once_the_gate_has_met_a_refusal() {
    let layer = BackoffLayer::http_client(tolerant());
    let (gate, spent) = (layer.gate(), ("ratelimit", "a;r=0;t=30"));
    answer(&layer, 200, headers(&[spent])).await;
    assert_eq!(gate.status().phase, Phase::Healthy);

    answer(&layer, 403, headers(&[spent])).await;
    assert_eq!(gate.status().time_left, secs(30));
    tokio::time::sleep(secs(30)).await;
    for lines in [&[("ratelimit", "a;r=9;t=30")][..], &[spent, ("age", "5")]] {
        answer(&layer, 200, headers(lines)).await;
        tokio::time::sleep(secs(10)).await;
        assert_eq!(gate.status().time_left, Duration::ZERO);
    }

    let failures = gate.status().failures;
    answer(&layer, 200, headers(&[spent])).await;
    assert_eq!(gate.try_enter().unwrap_err().retry_after(), secs(30));
    assert!(gate.status().failures <= failures);
    tokio::time::sleep(secs(30)).await;
    answer(&layer, 200, headers(&[])).await;
}

#[tokio::test(start_paused = true)]
async fn a_quota_stays_under_the_hint_limit() {
    let layer = BackoffLayer::http_client(tolerant().hint_limit(secs(20)));
    for status in [403, 200] {
        answer(&layer, status, headers(&[("ratelimit", "a;r=0;t=999999999999999")])).await;
        assert_eq!(layer.gate().try_enter().unwrap_err().retry_after(), secs(20));
        tokio::time::sleep(secs(20)).await;
    }
}

/// A valid value with a few random changes, which reach deeper into a parser than noise does.
pub fn mutated(rng: &mut fastrand::Rng, valid: &[u8]) -> Vec<u8> {
    const PIECES: [&str; 12] = [
        "0",
        "9",
        ",",
        ";",
        "=",
        ".",
        "-",
        "\"",
        "ms",
        "h",
        "18446744073709551615",
        "9223372036854775807",
    ];
    let mut bytes = valid.to_vec();
    for _ in 0..rng.u8(0..4) {
        let start = rng.usize(..=bytes.len());
        let end = rng.usize(start..=bytes.len().min(start + 4));
        let new = match rng.u8(0..40) {
            0 => bytes[start..end].repeat(500),
            1..15 => vec![rng.u8(..); rng.usize(1..10)],
            _ => rng.choice(PIECES).unwrap().into(),
        };
        bytes.splice(start..end, new);
    }
    bytes
}

#[tokio::test(start_paused = true)]
async fn mangled_quota_headers_never_panic_or_pass_the_limit() {
    let valid = [
        SENT,
        ("retry-after", "5, Tue, 14 Nov 2023 22:14:20 GMT"),
        ("retry-after-ms", "1500"),
        ("x-ratelimit-reset", "1700000060.5"),
        ("x-ratelimit-reset", "2023-11-14T23:13:50.5+01:00"),
        ("x-ratelimit-reset", "1h2m3.5s"),
        ("x-ratelimit-reset-after", "2.5"),
        ("ratelimit", r#""a";r=0;t=30;pk=:AQID:, (b c);r=0"#),
        ("ratelimit", "remaining=0, reset=30"),
    ];
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..3000 {
        let mut mangled = headers(&[("x-ratelimit-remaining", "0")]);
        for _ in 0..rng.u8(1..4) {
            let (name, value) = rng.choice(valid).unwrap();
            if let Ok(value) = HeaderValue::from_bytes(&mutated(&mut rng, value.as_bytes())) {
                mangled.append(name, value);
            }
        }
        let layer = BackoffLayer::http_client(strict());
        answer(&layer, 429, mangled).await;
        assert!((MIN..=secs(300)).contains(&layer.gate().status().time_left));
    }
}
