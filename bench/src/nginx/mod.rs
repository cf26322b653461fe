//! A pool of workers against a real nginx whose rate limit gives no hint.

mod server;

use std::{cell::Cell, num::NonZero, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use futures_util::{StreamExt, future::join_all, stream};
use governor::{Quota, RateLimiter};
use http::Request;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::time::{Instant, sleep};
use tower::Layer;
use tower_backoff::{BackoffLayer, Policy};

use self::server::Nginx;
use crate::report::{self, median};

const RATE: u32 = 100;
const BURST: u32 = 20;
const WORKERS: usize = 200;
const JOBS: usize = 1500;
const DEADLINE: Duration = Duration::from_secs(45);
const MOST_REFUSALS: f64 = 400.0;
const MOST_SECONDS: f64 = 17.0;

#[derive(Clone, Copy)]
enum Guard {
    Nothing,
    Ours { slow_start: u32 },
    Backon { longest_wait: u64 },
    Governor,
}

/// Each with the status of a refusal, which only ours tells apart.
const GUARDED: [(&str, Guard, u16); 7] = [
    ("tower-backoff, on 429", Guard::Ours { slow_start: 0 }, 429),
    ("tower-backoff, on 503", Guard::Ours { slow_start: 0 }, 503),
    ("with `slow_start(64)`, on 429", Guard::Ours { slow_start: 64 }, 429),
    ("with `slow_start(64)`, on 503", Guard::Ours { slow_start: 64 }, 503),
    ("backon, from 100 ms to 1 s", Guard::Backon { longest_wait: 1 }, 429),
    ("backon, from 100 ms to 10 s", Guard::Backon { longest_wait: 10 }, 429),
    ("governor, told the rate", Guard::Governor, 429),
];

struct Run {
    done: usize,
    refusals: usize,
    seconds: f64,
}

pub fn run() {
    let runtime = crate::runtime(1);
    let round =
        |()| runtime.block_on(join_all(GUARDED.map(|(_, guard, status)| work(guard, status))));
    let rounds = [(); 3].map(round);
    // Alone, as it takes all the processor that it can get.
    let unguarded = runtime.block_on(work(Guard::Nothing, 429));
    let guarded = GUARDED.iter().enumerate().map(|(index, (title, guard, _))| {
        row(title, *guard, &rounds.each_ref().map(|round| &round[index]))
    });
    let rows = [row("No layer", Guard::Nothing, &[&unguarded])].into_iter().chain(guarded);
    report::table("nginx", "Guard | Jobs done | Refusals | Seconds | Target", rows);
}

fn row(title: &str, guard: Guard, runs: &[&Run]) -> String {
    let each = |of: fn(&Run) -> f64| runs.iter().map(move |run| of(run));
    let (refusals, seconds) = (each(|run| run.refusals as f64), each(|run| run.seconds));
    let is_met =
        median(refusals.clone()) <= MOST_REFUSALS && median(seconds.clone()) <= MOST_SECONDS;
    let target = match guard {
        Guard::Ours { .. } if is_met => "met",
        Guard::Ours { .. } => "**missed**",
        _ => "-",
    };
    let refusals: Vec<_> = refusals.map(|refusals| refusals.to_string()).collect();
    let seconds: Vec<_> = seconds.map(|seconds| format!("{seconds:.1}")).collect();
    let done = runs.iter().map(|run| run.done).min().unwrap();
    format!("{title} | {done} | {} | {} | {target}", refusals.join(", "), seconds.join(", "))
}

/// Each job is tried until it succeeds.
async fn work(guard: Guard, refusal: u16) -> Run {
    let nginx = Nginx::start(refusal);
    let client = Client::builder(TokioExecutor::new()).build_http::<String>();
    let slow_start = if let Guard::Ours { slow_start } = guard { slow_start } else { 0 };
    let layer = BackoffLayer::http_client(Policy::default().slow_start(slow_start));
    let ours = layer.delay(Duration::MAX).layer(client.clone());
    // Half of the burst is left for the unevenness of the way to nginx.
    let quota = Quota::per_second(NonZero::new(RATE).unwrap());
    let governor = RateLimiter::direct(quota.allow_burst(NonZero::new(BURST / 2).unwrap()));

    let (url, refusals) = (format!("http://127.0.0.1:{}/", nginx.port), Cell::new(0));
    let attempt = || async {
        let request = Request::head(&url).body(String::new()).unwrap();
        if let Guard::Governor = guard {
            governor.until_ready().await;
        }
        let response = match guard {
            Guard::Ours { .. } => ours.clone().oneshot(request).await.unwrap(),
            _ => client.request(request).await.unwrap(),
        };
        if response.status().is_success() {
            return Ok(());
        }
        assert_eq!(response.status(), refusal);
        refusals.set(refusals.get() + 1);
        Err(())
    };
    let job = |_| async {
        if let Guard::Backon { longest_wait } = guard {
            let waits = ExponentialBuilder::new()
                .with_min_delay(Duration::from_millis(100))
                .with_max_delay(Duration::from_secs(longest_wait));
            attempt.retry(waits.with_jitter().without_max_times()).await.unwrap();
        } else {
            while attempt().await.is_err() {}
        }
    };
    let start = Instant::now();
    let jobs = stream::iter(0..JOBS).map(job).buffer_unordered(WORKERS);
    let done = jobs.take_until(sleep(DEADLINE)).count().await;
    Run { done, refusals: refusals.get(), seconds: start.elapsed().as_secs_f64() }
}
