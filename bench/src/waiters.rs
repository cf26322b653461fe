//! Many waiting callers: their cost while idle, and the time to release them.

use std::{future::ready, time::Duration};

use cpu_time::ProcessTime;
use tokio::time::{Instant, sleep};
use tower::{Layer, service_fn};
use tower_backoff::{BackoffLayer, Policy};

use crate::{
    peers::Fault,
    report::{self, median},
};

pub fn run() {
    let runtime = crate::runtime(2);
    let mut rows = Vec::new();
    for (title, slow_start) in [("At once", 0), ("Through a slow start", u32::MAX)] {
        for count in [10_000, 100_000] {
            let runs = [(); 5].map(|()| runtime.block_on(wait_and_release(count, slow_start)));
            let [idle, release] =
                [0, 1].map(|index| median(runs.map(|run| run[index].as_secs_f64() * 1e3)));
            rows.push(format!(
                "{title} | {count} | {idle:.2} ms | {release:.1} ms | {:.0} ns",
                release * 1e6 / count as f64
            ));
        }
    }
    report::table(
        "waiters",
        "Release | Waiters | CPU in an idle second | Time to serve all | Per waiter",
        rows,
    );
}

async fn wait_and_release(count: usize, slow_start: u32) -> [Duration; 2] {
    let hour = Duration::from_secs(3600);
    let layer = BackoffLayer::with_gate(Policy::strict(hour, hour).slow_start(slow_start))
        .delay(Duration::MAX);
    layer.gate().mark_fail();
    let service = layer.layer(service_fn(|()| ready(Ok::<_, Fault>(()))));
    let callers: Vec<_> = (0..count).map(|_| tokio::spawn(service.clone().oneshot(()))).collect();
    while layer.gate().status().waiters < count {
        sleep(Duration::from_millis(10)).await;
    }

    let cpu = ProcessTime::now();
    sleep(Duration::from_secs(1)).await;
    let (idle, start) = (cpu.elapsed(), Instant::now());
    layer.gate().mark_success();
    for caller in callers {
        caller.await.unwrap().unwrap();
    }
    [idle, start.elapsed()]
}
