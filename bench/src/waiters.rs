//! Many waiting callers: their cost while idle, and the work to release them.

use std::{
    future::{poll_fn, ready},
    pin::pin,
    time::Duration,
};

use cpu_time::ProcessTime;
use tokio::time::{Instant, sleep};
use tower::{Layer, service_fn};
use tower_backoff::{BackoffLayer, Phase, Policy};

use crate::{
    peers::Fault,
    report::{self, median},
};

const HOUR: Duration = Duration::from_secs(3600);

pub fn run() {
    let runtime = crate::runtime(2);
    let strict = Policy::strict(HOUR, HOUR);
    let releases = [
        ("At once", strict.clone(), Phase::Healthy),
        ("Through a slow start", strict.slow_start(u32::MAX), Phase::Recovering),
        ("At a pace", Policy::tolerant(HOUR, HOUR), Phase::Pacing),
    ];
    let mut rows = Vec::new();
    for (title, policy, phase) in releases {
        for count in [10_000, 100_000] {
            let runs = [(); 3].map(|()| runtime.block_on(wait_and_release(count, &policy, phase)));
            let [idle, release, cpu, polls] =
                [0, 1, 2, 3].map(|index| median(runs.map(|run| run[index])));
            let each = |total: f64| total / count as f64;
            rows.push(format!(
                "{title} | {count} | {:.2} ms | {:.0} ms | {:.1} µs | {:.2}",
                idle * 1e3,
                release * 1e3,
                each(cpu * 1e6),
                each(polls)
            ));
        }
    }
    let header = "Release | Waiters | CPU in an idle second | Time to serve all | CPU per call | Polls per call";
    report::table("waiters", header, rows);
}

/// Returns the seconds of CPU while idle, of the release and of its CPU, and all polls of callers.
async fn wait_and_release(count: usize, policy: &Policy, release: Phase) -> [f64; 4] {
    let layer = BackoffLayer::with_gate(policy.clone()).delay(Duration::MAX);
    let gate = layer.gate();
    while gate.can_run() {
        gate.mark_fail();
    }
    let service = layer.layer(service_fn(|()| ready(Ok::<_, Fault>(()))));
    let callers: Vec<_> =
        (0..count).map(|_| tokio::spawn(count_polls(service.clone().oneshot(())))).collect();
    while gate.status().waiters < count {
        sleep(Duration::from_millis(10)).await;
    }

    let cpu = ProcessTime::now();
    sleep(Duration::from_secs(1)).await;
    let (idle, cpu, start) = (cpu.elapsed(), ProcessTime::now(), Instant::now());
    gate.mark_success();
    assert_eq!(gate.status().phase, release);
    let mut polls = 0;
    for caller in callers {
        let (result, own) = caller.await.unwrap();
        result.unwrap();
        polls += own;
    }
    let [idle, release, cpu] =
        [idle, start.elapsed(), cpu.elapsed()].map(|time| time.as_secs_f64());
    [idle, release, cpu, polls.into()]
}

async fn count_polls<T>(future: impl Future<Output = T>) -> (T, u32) {
    let (mut future, mut polls) = (pin!(future), 0);
    let output = poll_fn(|cx| {
        polls += 1;
        future.as_mut().poll(cx)
    })
    .await;
    (output, polls)
}
