//! Measures this crate beside its peers, and writes the tables of `docs/performance.md` and the
//! chart. Arguments pick parts; without any, all run. Further words after `cost` pick its rows.

mod cost;
mod fleet;
mod floors;
mod nginx;
mod peers;
mod quotas;
#[path = "../../examples/fleet/redis_server.rs"]
mod redis_server;
mod report;
mod server;
mod trouble;
mod waiters;
#[path = "../../tests/simulation/world/mod.rs"]
mod world;

use std::env;

const PARTS: [(&str, fn()); 9] = [
    ("cost", cost::run),
    ("waiters", waiters::run),
    ("server", server::run),
    ("fleet", fleet::run),
    ("quotas", quotas::run),
    ("nginx", nginx::run),
    ("settings", trouble::settings),
    ("comparison", trouble::compare),
    // Last, because Tokio's clock is slower to read in a process that has ever paused it.
    ("floors", floors::run),
];

fn main() {
    let asked: Vec<String> = env::args().skip(1).filter(|word| is_part(word)).collect();
    let names = PARTS.map(|(name, _)| name);
    assert!(row_names().is_empty() || asked == ["cost"], "the parts are {names:?}");
    tracing_subscriber::fmt().with_writer(std::io::sink).init();
    for (name, run) in PARTS {
        if asked.is_empty() || asked.iter().any(|asked| asked == name) {
            run();
        }
    }
}

fn is_part(word: &str) -> bool {
    PARTS.iter().any(|(name, _)| *name == word)
}

fn row_names() -> Vec<String> {
    env::args().skip(1).filter(|word| !is_part(word)).collect()
}

fn runtime(threads: usize) -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build()
        .unwrap()
}
