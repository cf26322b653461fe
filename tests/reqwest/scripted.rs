//! On a paused clock, with a last middleware that answers in place of a server.

use allocation_counter::measure;
use axum::http::{self, Extensions};
use futures_util::{FutureExt, future::BoxFuture};
use reqwest::Response;
use reqwest_middleware::{Next, Result};
use tokio::time::sleep;
use tower_backoff::Outcome;

use super::*;

/// `/429?retry-after=5` answers with that status and that header.
fn server<'a>(
    request: Request,
    _: &'a mut Extensions,
    _: Next<'a>,
) -> BoxFuture<'a, Result<Response>> {
    let mut response = http::Response::builder().status(&request.url().path()[1..]);
    for (name, value) in request.url().query_pairs() {
        response = response.header(&*name, &*value);
    }
    Box::pin(async { Ok(response.body("").unwrap().into()) })
}

fn scripted(layer: impl Middleware) -> ClientWithMiddleware {
    builder().with(layer).with(server).build()
}

const API: &str = "https://api.example";

async fn status(client: &ClientWithMiddleware, path: &str) -> std::result::Result<u16, Rejected> {
    let sent = client.get(format!("{API}/{path}")).send().await;
    sent.map(|response| response.status().as_u16()).map_err(|error| Rejected::find(&error).unwrap())
}

#[tokio::test(start_paused = true)]
async fn hints_are_obeyed_in_both_modes() {
    for policy in [tolerant(), strict()] {
        for (path, wait) in [
            ("503?retry-after=30", secs(30)),
            ("429?retry-after-ms=5000", secs(5)),
            ("403?x-ratelimit-remaining=0&x-ratelimit-reset=45", secs(45)),
        ] {
            let client = scripted(BackoffLayer::reqwest(policy.clone()));
            status(&client, path).await.unwrap();
            assert_eq!(status(&client, "200").await.unwrap_err().retry_after(), wait);

            let client = scripted(BackoffLayer::reqwest(policy.clone()).delay(secs(60)));
            let start = Instant::now();
            status(&client, path).await.unwrap();
            assert_eq!((status(&client, "200").await, start.elapsed()), (Ok(200), wait));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_success_that_spends_the_quota_holds_calls_back() {
    let layer = BackoffLayer::reqwest(tolerant());
    let client = scripted(layer.clone());
    status(&client, "429?retry-after=1").await.unwrap();
    assert_eq!(gate_of(&layer, API).status().cause.unwrap(), "told to wait 1s: HTTP 429");
    sleep(secs(1)).await;
    status(&client, "200?x-ratelimit-remaining=0&x-ratelimit-reset=20").await.unwrap();
    assert!(status(&client, "200").await.unwrap_err().retry_after() >= secs(20));
}

#[tokio::test(start_paused = true)]
async fn an_origin_is_its_scheme_host_and_port_however_they_are_written() {
    let client = scripted(BackoffLayer::reqwest(strict()));
    status(&client, "500").await.unwrap();
    for (origin, passes) in [
        ("HTTPS://me:pw@API.example:443", false),
        ("http://api.example", true),
        ("https://api.example:8443", true),
        ("https://www.api.example", true),
    ] {
        assert_eq!(client.get(format!("{origin}/200")).send().await.is_ok(), passes, "{origin}");
    }
}

#[tokio::test(start_paused = true)]
async fn two_middlewares_on_one_gate_recover_after_one_period() {
    for policy in [tolerant(), strict()] {
        for max_wait in [ms(0), FOREVER] {
            let gate = Gate::new(policy.clone());
            let layer = || BackoffLayer::reqwest(&gate).delay(max_wait);
            let client = builder().with(layer()).with(layer()).with(server).build();
            while gate.status().backoffs == 0 {
                assert_eq!(status(&client, "500").await, Ok(500));
            }
            sleep(MIN).await;
            let start = Instant::now();
            assert_eq!((status(&client, "200").await, start.elapsed()), (Ok(200), ms(0)));
            let status = gate.status();
            assert_eq!((status.backoffs, status.probes, status.rejections), (1, 1, 0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn retries_between_two_middlewares_on_one_gate_follow_the_schedule() {
    let gate = Gate::new(strict());
    let layer = || BackoffLayer::reqwest(&gate).delay(FOREVER);
    let client = builder().with(layer()).with(retrying(2)).with(layer()).with(server).build();
    let start = Instant::now();
    assert_eq!((status(&client, "500").await, start.elapsed()), (Ok(500), 3 * MIN));
    assert_eq!(status(&client, "200").await, Ok(200));
    assert!(start.elapsed() <= 8 * MIN);
}

#[tokio::test(start_paused = true)]
async fn an_inner_gates_rejection_is_no_failure() {
    let (outer, inner) = (Gate::new(strict()), Gate::new(strict()));
    let [first, second] = [&outer, &inner].map(BackoffLayer::reqwest);
    let client = builder().with(first).with(second).with(server).build();
    inner.pause(FOREVER);
    status(&client, "200").await.unwrap_err();
    assert_eq!(outer.status().backoffs, 0);
}

#[tokio::test(start_paused = true)]
async fn it_takes_hooks_and_another_key() {
    let layer = BackoffLayer::reqwest(strict())
        .classify(|result: &Result<Response>| match result {
            Ok(response) if response.status() == 404 => Outcome::Failure,
            _ => Outcome::Success,
        })
        .reject(|_, _| Ok(http::Response::new("from the cache").into()))
        .keyed(|request: &Request| request.url().query().map(str::to_owned));
    let client = scripted(layer);
    assert_eq!(status(&client, "404?account=a").await, Ok(404));
    assert_eq!(status(&client, "500?account=a").await, Ok(200));
    assert_eq!(status(&client, "500?account=b").await, Ok(500));
}

#[test]
fn a_known_origin_allocates_only_the_future_that_the_trait_demands() {
    let allocations = |client: ClientWithMiddleware| {
        let call = || assert_eq!(status(&client, "200").now_or_never(), Some(Ok(200)));
        call();
        measure(|| (0..100).for_each(|_| call())).count_total
    };
    let bare = allocations(client(server));
    assert_eq!(allocations(scripted(BackoffLayer::reqwest(Policy::default()))), bare + 100);
}
