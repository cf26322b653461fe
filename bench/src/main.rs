//! Measures this crate beside its peers, and writes the tables of `docs/performance.md` and the
//! chart. Arguments pick parts; without any, all run.

mod cost;
mod fleet;
mod outage;
mod peers;
mod quotas;
#[path = "../../examples/fleet/redis_server.rs"]
mod redis_server;
mod report;
mod server;
mod waiters;

use std::env;

const PARTS: [(&str, fn()); 6] = [
    ("cost", cost::run),
    ("waiters", waiters::run),
    ("server", server::run),
    ("outages", outage::run),
    ("quotas", quotas::run),
    ("fleet", fleet::run),
];

fn main() {
    let asked: Vec<String> = env::args().skip(1).collect();
    let names = PARTS.map(|(name, _)| name);
    assert!(asked.iter().all(|name| names.contains(&name.as_str())), "the parts are {names:?}");
    tracing_subscriber::fmt().with_writer(std::io::sink).init();
    for (name, run) in PARTS {
        if asked.is_empty() || asked.iter().any(|asked| asked == name) {
            run();
        }
    }
}

fn runtime(threads: usize) -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build()
        .unwrap()
}
