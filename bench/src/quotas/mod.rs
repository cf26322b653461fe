//! Workers that push a batch of jobs through an API with a quota, over real connections.

mod api;

use std::{
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use backon::{ExponentialBuilder, Retryable};
use futures_util::future::join_all;
use governor::{Quota, RateLimiter};
use http::{Request, Response, Uri};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use throttle_net::{Throttle, provider::HeaderProfile};
use tokio::time::Instant;
use tower::Layer;
use tower_backoff::{BackoffLayer, Policy};

use self::api::{Api, CALLS, LATENCY, Style, TOKENS_PER_CALL, WINDOW};
use crate::report;

const WORKERS: u32 = 200;
const JOBS: u32 = 1500;

#[derive(Clone, Copy)]
enum Guard {
    Ours,
    Backon,
    ThrottleNet { told: bool },
    Governor,
}

const GUARDS: [(&str, Guard); 5] = [
    ("tower-backoff", Guard::Ours),
    ("backon", Guard::Backon),
    ("throttle-net", Guard::ThrottleNet { told: false }),
    ("throttle-net, told the quota", Guard::ThrottleNet { told: true }),
    ("governor, told the quota", Guard::Governor),
];

pub fn run() {
    let runtime = crate::runtime(1);
    let rows = GUARDS.map(|(title, guard)| {
        let cells = [Style::GitHub, Style::OpenAiRequests, Style::OpenAiTokens].map(|style| {
            let (time, refused) = runtime.block_on(trial(style, guard));
            format!(
                "{:.1} s ({:.2}×), {refused}",
                time.as_secs_f64(),
                time.div_duration_f64(ideal())
            )
        });
        format!("{title} | {}", cells.join(" | "))
    });
    report::table(
        "quotas",
        "Time (of the ideal), refused calls | GitHub | OpenAI, requests | OpenAI, tokens",
        rows,
    );
}

/// The first window's calls are there from the start, and the last job takes one answer.
fn ideal() -> Duration {
    WINDOW * (JOBS - CALLS) / CALLS + LATENCY
}

async fn trial(style: Style, guard: Guard) -> (Duration, u32) {
    let api = Api::start(style).await;
    let client = Client::builder(TokioExecutor::new()).build_http();
    let call = || call(&client, &api.url);
    let time = match guard {
        Guard::Ours => {
            let client = BackoffLayer::http_client(Policy::default())
                .delay(Duration::MAX)
                .layer(client.clone());
            work(async || {
                client.clone().oneshot(request(&api.url)).await.unwrap().status().is_success()
            })
            .await
        }
        Guard::Backon => {
            let schedule = ExponentialBuilder::new().with_jitter().without_max_times();
            let attempt = || async { call().await.status().is_success().then_some(()).ok_or(()) };
            work(async || attempt.retry(schedule).await.is_ok()).await
        }
        Guard::ThrottleNet { told } => {
            let cost = if style == Style::OpenAiTokens { TOKENS_PER_CALL } else { 1 };
            // It needs some rate. With a far higher one, only the headers hold it back.
            let throttle =
                Throttle::per_duration(CALLS * cost * if told { 1 } else { 100 }, WINDOW);
            work(async || {
                throttle.acquire_with_cost(cost).await.unwrap();
                let response = call().await;
                sync(&throttle, style, &response);
                response.status().is_success()
            })
            .await
        }
        Guard::Governor => {
            // In a fixed window, a burst and the refill after it would exceed the quota.
            let burst = if style == Style::GitHub { 1 } else { CALLS };
            let quota =
                Quota::with_period(WINDOW / CALLS).unwrap().allow_burst(burst.try_into().unwrap());
            let limiter = RateLimiter::direct(quota);
            work(async || {
                limiter.until_ready().await;
                call().await.status().is_success()
            })
            .await
        }
    };
    (time, api.stop())
}

/// The time for all jobs, each attempted until it succeeds.
async fn work(attempt: impl AsyncFn() -> bool) -> Duration {
    let (start, taken) = (Instant::now(), AtomicU32::new(0));
    let worker = async |_| {
        while taken.fetch_add(1, Relaxed) < JOBS {
            while !attempt().await {}
        }
    };
    join_all((0..WORKERS).map(worker)).await;
    start.elapsed()
}

fn request(url: &Uri) -> Request<String> {
    Request::get(url).body(String::new()).unwrap()
}

async fn call(client: &Client<HttpConnector, String>, url: &Uri) -> Response<()> {
    client.request(request(url)).await.unwrap().map(drop)
}

fn sync(throttle: &Throttle, style: Style, response: &Response<()>) {
    let headers = response.headers().iter();
    let headers: Vec<_> =
        headers.map(|(name, value)| (name.as_str(), value.to_str().unwrap())).collect();
    match style {
        Style::GitHub => HeaderProfile::GITHUB.parse(&headers).sync_requests(throttle),
        Style::OpenAiRequests => HeaderProfile::OPENAI.parse(&headers).sync_requests(throttle),
        Style::OpenAiTokens => HeaderProfile::OPENAI.parse(&headers).sync_tokens(throttle),
    };
}
