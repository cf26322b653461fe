//! Three acts on real sockets: a dependency that is flaky, then overloaded, then dead. Each is
//! played without the layer and with it, by the same 300 calls a second.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{Router, extract::Request, http::StatusCode};
use futures_util::FutureExt;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::{
    net::TcpListener,
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, interval, sleep},
};
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_backoff::{BackoffLayer, Gate, Policy, Rejected};

const CALLS_PER_SECOND: u32 = 300;
const SECONDS: u32 = 5;

#[derive(Clone, Copy)]
enum Trouble {
    Flaky,
    Overloaded,
    Dead,
}

#[derive(Default)]
struct Counts {
    served: AtomicU32,
    failed: AtomicU32,
    held_back: AtomicU32,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    for (trouble, title) in [
        (Trouble::Flaky, "Flaky: 30% of calls fail at random"),
        (
            Trouble::Overloaded,
            "Overloaded: it has room for 20 calls at a time, which is half of them",
        ),
        (Trouble::Dead, "Dead: it fails every call from 1 s to 2.5 s"),
    ] {
        println!("{title}\n                served  failed  held back  the gate, second by second");
        play(trouble, None).await?;
        play(trouble, Some(Gate::new(Policy::default()))).await?;
        println!();
    }
    Ok(())
}

async fn play(trouble: Trouble, gate: Option<Gate>) -> Result<(), BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let server = tokio::spawn(axum::serve(listener, dependency(trouble)).into_future());
    let client = ServiceBuilder::new()
        .option_layer(gate.as_ref().map(BackoffLayer::http_client))
        .map_err(BoxError::from)
        .service(Client::builder(TokioExecutor::new()).build_http());

    let (counts, mut calls, mut phases) = (Arc::new(Counts::default()), JoinSet::new(), Vec::new());
    let mut ticks = interval(Duration::from_secs(1) / CALLS_PER_SECOND);
    for _ in 0..SECONDS {
        for _ in 0..CALLS_PER_SECOND {
            ticks.tick().await;
            let (call, counts) = (
                client.clone().oneshot(Request::get(&url).body(String::new())?),
                Arc::clone(&counts),
            );
            calls.spawn(call.map(move |result| {
                let count = match result {
                    Ok(response) if response.status().is_success() => &counts.served,
                    Err(error) if Rejected::find(&*error).is_some() => &counts.held_back,
                    _ => &counts.failed,
                };
                count.fetch_add(1, Relaxed);
            }));
        }
        phases.extend(gate.as_ref().map(Gate::status).map(|status| match status.rate {
            Some(rate) => format!("{} at {rate:.0}/s", status.phase),
            None => status.phase.to_string(),
        }));
    }
    calls.join_all().await;
    server.abort();

    let [served, failed, held_back] =
        [&counts.served, &counts.failed, &counts.held_back].map(|count| count.load(Relaxed));
    let label = if gate.is_some() { "with the layer" } else { "without" };
    println!("{label:14}  {served:6}  {failed:6}  {held_back:9}  {}", phases.join(", "));
    Ok(())
}

fn dependency(trouble: Trouble) -> Router {
    let (start, pool) = (Instant::now(), Arc::new(Semaphore::new(20)));
    let chance = Arc::new(Mutex::new(fastrand::Rng::with_seed(1)));
    Router::new().fallback(async move || {
        let slot = pool.try_acquire();
        let (fails, takes) = match trouble {
            Trouble::Flaky => (chance.lock().unwrap().f64() < 0.3, 20),
            Trouble::Overloaded => (slot.is_err(), 133),
            Trouble::Dead => ((1.0..2.5).contains(&start.elapsed().as_secs_f64()), 20),
        };
        if fails {
            return StatusCode::INTERNAL_SERVER_ERROR;
        }
        sleep(Duration::from_millis(takes)).await;
        StatusCode::OK
    })
}
