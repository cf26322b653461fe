//! Many linked gates in one outage, against a real Redis.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use redis::Client;
use tokio::{
    task::JoinSet,
    time::{Instant, interval, sleep},
};
use tower_backoff::{Gate, Link, Policy};

use crate::{redis_server::RedisServer, report};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn run() {
    let runtime = crate::runtime(2);
    let header = "Gates | Commands in 3 healthy seconds | Probes per period | Commands per period | Per gate | All serving after the first good probe";
    report::table("fleet", header, [20, 50, 200].map(|size| runtime.block_on(outage(size))));
}

async fn outage(size: usize) -> String {
    let redis = RedisServer::start(&[]);
    let client = Client::open(redis.url()).unwrap();
    let gates: Vec<_> =
        (0..size).map(|_| Gate::named("bench", Policy::tolerant(ms(100), ms(1000)))).collect();
    let links: Vec<_> = gates.iter().map(|gate| gate.link(client.clone())).collect();
    while !links.iter().all(Link::is_connected) {
        sleep(ms(10)).await;
    }
    let up = Arc::new(AtomicBool::new(true));
    let traffic: JoinSet<_> =
        gates.iter().map(|gate| call_until_recovered(gate.clone(), Arc::clone(&up))).collect();

    let joined = commands(&client);
    sleep(ms(3000)).await;
    let healthy = commands(&client);
    up.store(false, SeqCst);
    sleep(ms(10_000)).await;
    let commands = (commands(&client) - healthy) as f64;
    let probes = gates.iter().map(|gate| gate.status().probes).sum::<u64>() as f64;
    // The last period is still running.
    let periods =
        gates.iter().map(|gate| gate.status().backoffs - 1).sum::<u64>() as f64 / size as f64;
    up.store(true, SeqCst);
    let served = traffic.join_all().await;
    format!(
        "{size} | {} | {:.1} | {:.0} | {:.2} | {:.0?}",
        healthy - joined,
        probes / periods,
        commands / periods,
        commands / periods / size as f64,
        *served.iter().max().unwrap() - *served.iter().min().unwrap(),
    )
}

/// 100 calls/s, of which failures take 50 ms. Returns when the first call after a backoff succeeded.
async fn call_until_recovered(gate: Gate, up: Arc<AtomicBool>) -> Instant {
    let (mut ticks, mut backed_off) = (interval(ms(10)), false);
    loop {
        ticks.tick().await;
        match gate.try_enter() {
            Ok(permit) if up.load(SeqCst) => {
                permit.succeed();
                if backed_off {
                    return Instant::now();
                }
            }
            Ok(permit) => drop(tokio::spawn(async {
                sleep(ms(50)).await;
                permit.fail();
            })),
            Err(_) => backed_off = true,
        }
    }
}

/// The commands that links have sent since they joined: each runs the one script.
fn commands(client: &Client) -> u64 {
    let stats: String = redis::cmd("INFO")
        .arg("commandstats")
        .query(&mut client.get_connection().unwrap())
        .unwrap();
    let calls = stats.split_once("cmdstat_evalsha:calls=").unwrap().1;
    calls.split_once(',').unwrap().0.parse().unwrap()
}
