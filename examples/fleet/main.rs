//! Twenty replica processes, one dependency and one outage: linked through Redis, and then not.
//!
//! `cargo run --example fleet --features redis` needs `redis-server` on the path.

mod dependency;
mod redis_server;
mod replica;

use std::{env, process::Stdio, time::Duration};

use tokio::{process::Command, time::sleep};
use tower::BoxError;

use self::{dependency::Dependency, redis_server::RedisServer};

const REPLICAS: u8 = 20;
const OUTAGE: Duration = Duration::from_secs(10);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    if let [id, dependency, redis @ ..] = &arguments[..] {
        return replica::run(id.parse()?, dependency.parse()?, redis.first()).await;
    }

    let redis = RedisServer::start(&[]);
    println!(
        "{REPLICAS} replicas at 100 calls/s each, periods of 100 ms to 1 s, a {OUTAGE:?} outage\n"
    );
    println!("          probes  periods  per period  all serving after the first good probe");
    for (label, redis) in [("linked", Some(redis.url())), ("unlinked", None)] {
        let dependency = Dependency::start().await?;
        let mut replicas = Vec::new();
        for id in 0..REPLICAS {
            let mut replica = Command::new(env::current_exe()?);
            replica.arg(id.to_string()).arg(dependency.address.to_string()).args(&redis);
            replicas.push(
                replica.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?,
            );
        }
        dependency.until_serving(REPLICAS).await?;
        sleep(Duration::from_secs(1)).await;
        dependency.set_up(false);
        sleep(OUTAGE).await;
        dependency.set_up(true);
        let spread = dependency.until_serving(REPLICAS).await?;

        // Closing its input makes a replica print its counters and exit.
        let (mut probes, mut periods) = (0.0, 0.0);
        for replica in replicas {
            let report = String::from_utf8(replica.wait_with_output().await?.stdout)?;
            let (failed_probes, backoffs) = report.trim().split_once(' ').ok_or("no report")?;
            probes += failed_probes.parse::<f64>()?;
            periods += backoffs.parse::<f64>()? / f64::from(REPLICAS);
        }
        // The last period is the one that ended in a good probe.
        let periods = periods - 1.0;
        println!("{label:8}  {probes:6}  {periods:7.1}  {:10.1}  {spread:.0?}", probes / periods);
    }
    Ok(())
}
