//! Which HTTP answers count, and how `Retry-After` is read.

use std::{
    convert::Infallible,
    time::{Duration, SystemTime},
};

use http::{HeaderMap, HeaderValue, Response, StatusCode};
use hyper::body::Body;
use tower::{Layer, service_fn};
use tower_backoff::{
    BackoffLayer, Gate,
    Outcome::*,
    Phase, Policy,
    http::{client_outcome, error_response, retry_after, server_outcome},
};

use crate::support::*;

pub fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
    let value = |text: &str| HeaderValue::from_bytes(text.as_bytes()).unwrap();
    pairs.iter().map(|&(name, text)| (name.parse().unwrap(), value(text))).collect()
}

/// A header value of likely pieces and any bytes that HTTP allows.
pub fn odd_value(rng: &mut fastrand::Rng) -> HeaderValue {
    const PIECES: [&str; 14] = [
        "0",
        "7",
        "14",
        ".",
        "-",
        "+",
        "e",
        " ",
        ",",
        "inf",
        "99999999999999999999",
        "Sun, 06 Nov 2994 ",
        "08:49:37",
        " GMT",
    ];
    let mut bytes = Vec::new();
    for _ in 0..rng.u8(0..5) {
        match rng.u8(0..20) {
            0 => bytes.push(rng.u8(0x80..)),
            1 => bytes.extend([b'9'; 20_000]),
            _ => bytes.extend(rng.choice(PIECES).unwrap().bytes()),
        }
    }
    HeaderValue::from_bytes(&bytes).unwrap()
}

#[test]
fn statuses_count_as_the_table_says() {
    for (statuses, server, client) in [
        (&[101, 200, 204, 304, 399, 600][..], Success, Success),
        (&[400, 401, 404, 499, 501, 505], Ignore, Success),
        (&[429], Ignore, Overloaded),
        (&[408, 500, 502, 503, 504, 506, 599], Failure, Failure),
    ] {
        for status in statuses.iter().map(|&status| StatusCode::from_u16(status).unwrap()) {
            assert_eq!(server_outcome(status), server, "{status}");
            assert_eq!(client_outcome(status, &HeaderMap::new()), client, "{status}");
            let hinted = if client == Success { Success } else { RetryAfter(secs(7)) };
            assert_eq!(client_outcome(status, &headers(&[("retry-after", "7")])), hinted);
        }
    }
}

#[test]
fn retry_after_as_servers_write_it() {
    let sent = ("date", "Sun, 06 Nov 1994 08:49:37 GMT");
    for (value, expected) in [
        ("120", Some(secs(120))),
        (" 007 ", Some(secs(7))),
        ("0", Some(secs(0))),
        ("1.5", Some(ms(1500))),
        ("1234567890123456789012345", Some(FOREVER)),
        ("Sun, 06 Nov 1994 08:50:07 GMT", Some(secs(30))),
        ("Sunday, 06-Nov-94 08:50:07 GMT", Some(secs(30))),
        ("Sun Nov  6 08:50:07 1994", Some(secs(30))),
        ("Sun, 06 Nov 1994 08:49:36 GMT", None),
    ]
    .into_iter()
    .chain(
        ["soon", "-5", "+5", "1e3", "inf", "NaN", "1.2.3", ".", "", "5s"].map(|text| (text, None)),
    ) {
        assert_eq!(retry_after(&headers(&[sent, ("retry-after", value)])), expected, "{value}");
    }
    let repeated = headers(&[("retry-after", "3"), ("retry-after", "9"), ("retry-after", "soon")]);
    assert_eq!(retry_after(&repeated), Some(secs(9)));
}

#[test]
fn without_a_usable_date_header_the_local_clock_serves() {
    let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + secs(3600));
    let hint = retry_after(&headers(&[("date", "today"), ("retry-after", &in_an_hour)])).unwrap();
    assert!((secs(3000)..=secs(3600)).contains(&hint));
}

#[test]
fn any_number_of_seconds_is_read_back() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let millis = rng.u64(0..1_000_000);
        let text = format!("{}.{:03}", millis / 1000, millis % 1000);
        assert_eq!(retry_after(&headers(&[("retry-after", &text)])), Some(ms(millis)));
    }
}

#[tokio::test(start_paused = true)]
async fn odd_headers_never_change_the_response_or_pass_the_limit() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..3000 {
        let mut response = Response::builder().status(503).body("body").unwrap();
        for _ in 0..rng.u8(1..4) {
            let name = rng.choice(["retry-after", "retry-after", "date"]).unwrap();
            response.headers_mut().append(name, odd_value(&mut rng));
        }
        let layer = BackoffLayer::http_client(strict());
        let echo = layer.layer(service_fn(async |response| Ok::<_, Infallible>(response)));
        let passed = echo.oneshot(response.clone()).await.unwrap();
        assert_eq!((passed.status(), passed.headers()), (response.status(), response.headers()));
        assert!((MIN..=secs(300)).contains(&layer.gate().status().time_left));
    }
}

#[tokio::test(start_paused = true)]
async fn a_callers_mistake_neither_starts_nor_ends_a_backoff() {
    let layer = BackoffLayer::http_server(strict());
    let server = layer.layer(service_fn(async |status: u16| {
        Response::builder().status(status).header("retry-after", "60").body(String::new())
    }));
    for phase in [Phase::Healthy, Phase::BackingOff] {
        for status in [400, 404, 429].repeat(100) {
            assert_eq!(server.clone().oneshot(status).await.unwrap().status(), status);
        }
        assert_eq!(layer.gate().status().phase, phase);
        layer.gate().reset();
        server.clone().oneshot(502).await.unwrap();
        assert_eq!(layer.gate().status().time_left, MIN, "a server takes no hint");
        tokio::time::sleep(MIN).await;
    }
    server.oneshot(0).await.unwrap_err();
    assert_eq!(layer.gate().status().period, 2 * MIN);
}

#[tokio::test(start_paused = true)]
async fn the_503_is_empty_and_rounds_up() {
    for (left, seconds) in [(Duration::from_nanos(1), "1"), (secs(1), "1"), (ms(1001), "2")] {
        let gate = Gate::new(Policy::strict(left, left));
        gate.mark_fail();
        let response: Response<axum::body::Body> = error_response(gate.try_enter().unwrap_err());
        assert_eq!(response.status(), 503);
        assert_eq!(response.headers()["retry-after"], seconds);
        assert!(response.body().is_end_stream());
    }
    assert_eq!(error_response::<()>("refused").status(), 502);
}
