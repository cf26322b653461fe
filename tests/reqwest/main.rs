//! The reqwest preset, against real servers on loopback.

#[allow(dead_code, reason = "each test program uses a part")]
#[path = "../web/loopback.rs"]
mod loopback;
#[path = "../support/mod.rs"]
mod support;

mod scripted;

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use axum::{Router, body::Body, http::StatusCode, response::Redirect, routing::get};
use loopback::{Port, app, brief, lasting};
use reqwest::{Method, Request, Url};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware};
use reqwest_retry::{RetryTransientMiddleware, policies::ExponentialBackoff};
use support::*;
use tokio::time::Instant;
use tower_backoff::{
    BackoffLayer, Gate, Policy, Rejected,
    http::error_response,
    reqwest::{Origin, ReqwestLayer},
};

fn builder() -> ClientBuilder {
    ClientBuilder::new(reqwest::Client::builder().no_proxy().build().unwrap())
}

fn client(layer: impl Middleware) -> ClientWithMiddleware {
    builder().with(layer).build()
}

fn retrying(retries: u32) -> impl Middleware {
    let policy = ExponentialBackoff::builder().retry_bounds(ms(0), ms(0));
    RetryTransientMiddleware::new_with_policy(policy.build_with_max_retries(retries))
}

fn gate_of(layer: &ReqwestLayer, url: &str) -> Gate {
    layer.gates().get(&Origin::from(&Url::parse(url).unwrap()))
}

/// Fails `failures` times, and counts its calls.
fn flaky(failures: usize) -> (Port, Arc<AtomicUsize>) {
    let (port, calls) = (Port::new(), Arc::new(AtomicUsize::new(0)));
    let counted = calls.clone();
    port.serve_axum(Router::new().fallback(async move || {
        let failing = counted.fetch_add(1, SeqCst) < failures;
        if failing { StatusCode::BAD_GATEWAY } else { StatusCode::OK }
    }));
    (port, calls)
}

#[tokio::test]
async fn a_dead_origin_backs_off_alone() {
    let tolerant = Gate::new(Policy::tolerant(secs(600), secs(600)));
    for (gate, sent) in [(lasting(), 1), (tolerant, 11)] {
        let (dead, alive) = (Port::new(), Port::new());
        alive.serve_axum(app());
        let client = client(BackoffLayer::reqwest(gate));
        for call in 0..15 {
            let error = client.get(dead.url(call)).send().await.unwrap_err();
            assert_eq!(
                (error.is_connect(), Rejected::find(&error).is_some()),
                (call < sent, call >= sent)
            );
            assert_eq!(client.get(alive.url(404)).send().await.unwrap().status(), 404);
        }
    }
}

#[tokio::test]
async fn no_secret_of_a_url_reaches_a_key_a_cause_or_the_log() {
    let (log, dead) = (Log::capture(), Port::new());
    let (layer, line) = (BackoffLayer::reqwest(Policy::strict(secs(600), secs(600))), line!());
    let url = format!("http://secret:secret@{}/secret?secret#secret", dead.address);
    // Unlike the builder, this leaves the credentials in the URL.
    let request = || Request::new(Method::GET, url.parse().unwrap());
    let client = client(layer.clone());
    client.execute(request()).await.unwrap_err();
    let error = client.get(dead.url("other")).send().await.unwrap_err();

    let origin = format!("http://{}", dead.address);
    assert!(Rejected::find(&error).unwrap().gate().contains(&origin));
    let [(key, status)] = &layer.gates().list()[..] else { panic!("one key") };
    assert_eq!(key.to_string(), origin);
    assert!(status.cause.as_ref().unwrap().contains("refused"), "{status:?}");
    let shown = format!("{key:?} {status:?} {error} {layer:?} {:?}", log.lines());
    assert!(!shown.contains("secret"), "{shown}");
    if cfg!(feature = "tracing") {
        assert!(log.lines()[0].contains(&format!("{}:{line}[{origin}]", file!())), "{shown}");
    }
}

#[tokio::test]
async fn the_callers_own_mistakes_are_ignored_and_a_timeout_counts() {
    let port = Port::new();
    port.serve_axum(app().route("/loop", get(async || Redirect::to("/loop"))));
    let layer = BackoffLayer::reqwest(lasting());
    let client = client(layer.clone());
    assert!(client.get(port.url("loop")).send().await.unwrap_err().is_redirect());
    let ftp = format!("ftp://{}/", port.address);
    assert!(client.get(ftp).send().await.unwrap_err().is_builder());
    assert_eq!((layer.gates().list().len(), layer.gates().parent().status().backoffs), (1, 0));

    let error = client.get(port.url("hang")).timeout(ms(20)).send().await.unwrap_err();
    assert!(error.is_timeout());
    assert!(gate_of(&layer, &port.url("")).status().cause.unwrap().contains("timed out"));
}

#[tokio::test]
async fn inside_a_retry_each_attempt_waits_for_the_gate() {
    let (port, calls) = flaky(3);
    let layer = BackoffLayer::reqwest(brief()).delay(secs(60));
    let client = builder().with(retrying(5)).with(layer.clone()).build();
    let start = Instant::now();
    assert_eq!(client.get(port.url("")).send().await.unwrap().status(), 200);
    assert!(start.elapsed() >= ms(20 + 40 + 40));
    assert_eq!((calls.load(SeqCst), layer.gates().parent().status().probes), (4, 3));
}

#[tokio::test]
async fn a_rejection_ends_the_retries_and_becomes_a_503() {
    for max_wait in [ms(0), secs(1)] {
        let (port, calls) = flaky(usize::MAX);
        let layer = BackoffLayer::reqwest(lasting()).delay(max_wait);
        let client = builder().with(retrying(5)).with(layer.clone()).build();
        // The first is rejected on its second attempt, and the second on its first.
        for _ in 0..2 {
            let error = client.get(port.url("")).send().await.unwrap_err();
            let response = error_response::<Body>(error);
            assert_eq!(response.status(), 503);
            assert!(response.headers().contains_key("retry-after"));
        }
        assert_eq!((calls.load(SeqCst), layer.gates().parent().status().rejections), (1, 2));
    }
}

#[tokio::test]
async fn outside_a_retry_all_attempts_are_one_call() {
    let (dead, layer) = (Port::new(), BackoffLayer::reqwest(lasting()));
    let client = builder().with(layer.clone()).with(retrying(2)).build();
    client.get(dead.url("")).send().await.unwrap_err();
    let status = gate_of(&layer, &dead.url("")).status();
    assert_eq!(status.failures, 1);
    assert!(status.cause.unwrap().contains("refused"));
}

#[tokio::test]
async fn the_end_of_a_redirect_counts_for_the_origin_that_was_asked() {
    let (asked, (other, _)) = (Port::new(), flaky(1));
    let target = other.url("");
    asked.serve_axum(Router::new().fallback(async move || Redirect::to(&target)));
    let layer = BackoffLayer::reqwest(lasting());
    assert_eq!(client(layer.clone()).get(asked.url("")).send().await.unwrap().status(), 502);
    assert_eq!([asked, other].map(|port| gate_of(&layer, &port.url("")).can_run()), [false, true]);
}

#[tokio::test]
async fn a_timeout_becomes_a_504() {
    let port = Port::new();
    let _silent = port.listen();
    let client = builder().with(BackoffLayer::reqwest(lasting())).build();
    let error = client.get(port.url("")).timeout(ms(20)).send().await.unwrap_err();
    assert_eq!(error_response::<Body>(error).status(), 504);
}
