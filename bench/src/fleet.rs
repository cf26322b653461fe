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
use tower_backoff::{Gate, Link, Policy, keyed::Gates};

use crate::{redis_server::RedisServer, report};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn run() {
    let runtime = crate::runtime(2);
    let header = "Gates | Commands in 3 healthy seconds | Probes per period | Commands per period | Per gate | All serving after the first good probe";
    report::table("fleet", header, [20, 50, 200].map(|size| runtime.block_on(outage(size))));
    let header = "Failing keys | Probes per key and period | Commands per link and second | Keys in Redis | Redis memory";
    report::table(
        "fleet-keys",
        header,
        [100, 10_000].map(|keys| runtime.block_on(keys_fail(keys))),
    );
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

/// Five linked parents, on each of which every key is called 20 times a second and fails.
async fn keys_fail(keys: u32) -> String {
    const PARENTS: usize = 5;
    let redis = RedisServer::start(&[]);
    let client = Client::open(redis.url()).unwrap();
    let policy = Policy::tolerant(ms(100), ms(1000));
    let tables = [(); PARENTS].map(|()| Gates::<u32>::new(Gate::named("bench", policy.clone())));
    let links = tables.each_ref().map(|table| table.parent().link(client.clone()));
    while !links.iter().all(Link::is_connected) {
        sleep(ms(10)).await;
    }

    let joined = commands(&client);
    let (start, mut ticks) = (Instant::now(), interval(ms(50)));
    while ticks.tick().await < start + ms(10_000) {
        for gate in (0..keys).flat_map(|key| tables.iter().map(move |table| table.get(&key))) {
            _ = gate.try_enter().map(|permit| permit.fail());
        }
    }
    let seconds = start.elapsed().as_secs_f64();
    assert!(links.iter().all(Link::is_connected));
    let statuses = tables.each_ref().map(|table| table.parent().status());
    let probes = statuses.iter().map(|status| status.probes).sum::<u64>() as f64;
    let periods = statuses.iter().map(|status| status.backoffs - u64::from(keys)).sum::<u64>();
    let commands = (commands(&client) - joined) as f64;
    let mut connection = client.get_connection().unwrap();
    let stored: Vec<String> = redis::cmd("KEYS").arg("*").query(&mut connection).unwrap();
    let size = |key| redis::cmd("MEMORY").arg("USAGE").arg(key).query::<u64>(&mut connection);
    format!(
        "{keys} | {:.1} | {:.0} | {} | {} kB",
        probes / (periods as f64 / PARENTS as f64),
        commands / PARENTS as f64 / seconds,
        stored.len(),
        stored.iter().map(size).sum::<Result<u64, _>>().unwrap() / 1000,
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
