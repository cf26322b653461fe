//! Why a gate closed, and how a rejection is told and found.

use std::{
    error::Error,
    fmt,
    future::pending,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use tokio::time::{sleep, timeout};
use tower::{BoxError, Layer, service_fn};
use tower_backoff::{BackoffLayer, Gate, Outcome, Phase, Policy, Rejected};

use crate::support::*;

fn cause_of(error: impl Into<BoxError>) -> String {
    let gate = Gate::new(strict());
    gate.try_enter().unwrap().fail_with(&*error.into());
    gate.status().cause.unwrap()
}

fn layered() -> anyhow::Error {
    anyhow::Error::new(io::Error::other("refused")).context("no connection").context("no query")
}

#[tokio::test(start_paused = true)]
async fn the_layer_and_run_give_the_error_with_its_sources() {
    for policy in [Policy::default(), strict()] {
        let service = BackoffLayer::with_gate(policy.clone())
            .layer(service_fn(async |()| Err::<(), _>(layered())));
        while service.gate().can_run() {
            assert_eq!(service.gate().status().cause, None);
            service.clone().oneshot(()).await.unwrap_err();
        }
        assert_eq!(service.gate().status().cause.unwrap(), "no query: no connection: refused");

        let gate = Gate::new(policy);
        while gate.can_run() {
            gate.run(async { Err::<(), _>(layered()) }).await.unwrap_err();
        }
        let cause = gate.status().cause.unwrap();
        assert!(cause.starts_with("no query") && cause.contains("refused"), "{cause}");
        gate.run(async { Ok::<_, ()>(()) }).await.unwrap();
        assert_eq!(gate.status().cause, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hang_and_a_hint_are_named() {
    let gate = Gate::default();
    for _ in 0..11 {
        _ = timeout(secs(1), gate.run(pending::<Result<(), ()>>())).await;
    }
    assert_eq!(gate.status().cause.unwrap(), "nothing was answered, and callers gave up");

    let gate = Gate::default();
    gate.try_enter().unwrap().report(Outcome::RetryAfter(secs(30)));
    assert_eq!(gate.status().cause.unwrap(), "told to wait 30s");
}

#[tokio::test(start_paused = true)]
async fn pacing_has_a_cause() {
    let gate = Gate::default();
    for call in 0..10_000 {
        let result = if call % 2 == 0 { Ok(()) } else { Err("too many") };
        let overloaded =
            |result: &Result<_, _>| result.map_or(Outcome::Overloaded, |()| Outcome::Success);
        _ = gate.run(async { result }).classify(overloaded).await;
        if gate.status().phase == Phase::Pacing {
            break;
        }
        sleep(ms(1)).await;
    }
    let status = gate.status();
    assert_eq!((status.phase, status.cause.as_deref()), (Phase::Pacing, Some("\"too many\"")));
}

#[test]
fn secrets_are_left_out() {
    for (text, shown) in [
        (
            "for url (https://a.example/v1?k=SECRET): refused",
            "for url (https://a.example/…): refused",
        ),
        ("GET https://a.example/botSECRET/send failed", "GET https://a.example/… failed"),
        ("https://a.example/#SECRET", "https://a.example/"),
        ("https://SECRET@a.example:8443", "https://a.example:8443"),
        ("postgres://me:SECRET@db:5432/app is down", "postgres://db:5432/app is down"),
        ("redis://:SE/CR@ET@[::1]:6379/0", "redis://[::1]:6379/0"),
        ("postgres://me:SE?CRET@db/app", "postgres://…"),
        ("postgres://me:SEC RET@db/app is down", "postgres://… db/app is down"),
        ("me:SECRET@tcp(db:3306)/app", "tcp(db:3306)/app"),
        ("me:SECRET@db", "db"),
        ("GET /search?q=a b&sig=SECRET failed", "GET /search … failed"),
        ("a.example?SECRET failed", "a.example failed"),
        ("host=db password=SECRET user=me", "host=db password…"),
        (r#"{\"token\": \"SECRET\"}"#, r#"{\"token…"#),
        ("bad password 'SECRET'", "bad password…"),
        ("sent Authorization: Basic SECRET", "sent Authorization…"),
        (r#"{"api_key":"SECRET"}"#, r#"{"api_key…"#),
    ] {
        assert_eq!(cause_of(text), shown);
    }
    // The error is cut before the `@` that shows what this is.
    assert!(!cause_of(format!("https://me:{}@a.example", "SECRET".repeat(2000))).contains("SEC"));
}

#[test]
fn plain_errors_stay_as_they_are() {
    for text in [
        "password authentication failed for user \"me\"",
        "duplicate key value violates unique constraint \"users_pkey\"",
        "tcp connect error: 10.0.0.1:5432: Connection refused (os error 111)",
        "no socket at /run/postgresql/.s.PGSQL.5432; is it running?",
        "connect to http://[::1]:8080: refused",
        "file:///etc/app.toml is missing",
        "failed to run query: connection refused",
        "node #3 is down",
    ] {
        assert_eq!(cause_of(text), text);
    }
}

#[test]
fn it_is_one_bounded_line() {
    assert_eq!(cause_of("one\r\ntwo\u{2028}three\x1b[31m\0"), "one two three [31m");
    let cause = cause_of("é".repeat(1_000_000));
    assert!(cause.len() <= 256 && cause.ends_with("é…"), "{cause}");
}

/// Counts how often it is shown, and is its own source.
#[derive(Debug, Default)]
struct Circular(AtomicUsize);

impl fmt::Display for Circular {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fetch_add(1, SeqCst);
        f.write_str("round and round")
    }
}

impl Error for Circular {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self)
    }
}

#[tokio::test(start_paused = true)]
async fn it_is_formatted_only_when_a_backoff_starts() {
    let (gate, error) = (Gate::default(), Circular::default());
    let mut wave: Vec<_> = (0..50).map(|_| gate.try_enter().unwrap()).collect();
    while gate.can_run() {
        assert_eq!(error.0.load(SeqCst), 0);
        wave.pop().unwrap().fail_with(&error);
    }
    let shown = error.0.load(SeqCst);
    wave.into_iter().for_each(|permit| permit.fail_with(&error));
    assert_eq!(error.0.load(SeqCst), shown);
    assert_eq!(gate.status().cause.unwrap(), "round and round");
}

#[test]
fn a_rejection_names_its_gate_and_not_the_cause() {
    let gate = Gate::named("billing", Policy::strict(secs(600), secs(600)));
    gate.try_enter().unwrap().fail_with(&io::Error::other("internal"));
    let rejected = gate.try_enter().unwrap_err();
    assert_eq!(rejected.gate(), "billing");
    assert!(rejected.to_string().starts_with("billing is backing off; retry after "));
    assert!(!format!("{:?} {rejected:?}", anyhow::Error::new(rejected)).contains("internal"));
}

#[test]
fn a_rejection_is_found_however_it_is_wrapped() {
    let gate = Gate::default();
    gate.pause(FOREVER);
    let rejected = gate.try_enter().unwrap_err();
    let wrappers: [fn(BoxError) -> BoxError; 5] = [
        |error| error,
        |error| io::Error::other(error).into(),
        |error| anyhow::Error::from_boxed(error).into(),
        |error| anyhow::Error::from_boxed(error).context("in a handler").into(),
        |error| Box::new(Arc::<dyn Error + Send + Sync>::from(error)),
    ];
    for inner in wrappers {
        for outer in wrappers {
            for error in [rejected.into(), anyhow::Error::new(rejected).into()] {
                assert_eq!(Rejected::find(&*outer(inner(error))), Some(rejected));
            }
            assert_eq!(Rejected::find(&*outer(inner("another".into()))), None);
        }
    }
    assert_eq!(Rejected::find(&Circular::default()), None);
}

#[cfg(feature = "tracing")]
#[tokio::test(start_paused = true)]
async fn the_log_has_the_place_the_cause_the_length_and_the_rejections() {
    for policy in [tolerant(), strict()] {
        let log = Log::capture();
        let (layer, line) = (BackoffLayer::with_gate(policy), line!());
        let gate = layer.gate();
        while let Ok(permit) = gate.try_enter() {
            permit.fail_with(&io::Error::other("refused"));
        }
        assert!((0..6).all(|_| gate.try_enter().is_err()));
        gate.enter().await.succeed();

        let lines = log.lines();
        let place = format!(r#"gate="{}:{line}""#, file!());
        assert!(lines.iter().all(|line| line.contains(&place)), "{lines:?}");
        assert!(lines[0].contains(r#"cause="refused""#), "{lines:?}");
        assert!(lines[1].contains("lasted=250ms rejected=7"), "{lines:?}");
    }
}
