//! Polls a config file every 50 ms through the layer, until it loads.
//!
//! `cargo run --example config_loader [PATH]`
//!
//! Without a path, it polls a temporary file that appears after three seconds.

use std::{env, path::PathBuf, time::Duration};

use tokio::time::{Instant, interval, sleep};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};
use tower_backoff::{BackoffLayer, Rejected};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let scratch = tempfile::tempdir()?;
    let path = env::args_os().nth(1).map(PathBuf::from).unwrap_or_else(|| {
        let path = scratch.path().join("app.toml");
        tokio::spawn(appear_later(path.clone()));
        path
    });

    let mut load = ServiceBuilder::new()
        .layer(BackoffLayer::new(Duration::from_millis(100), Duration::from_secs(5)))
        .service_fn(tokio::fs::read);

    println!("polling {} every 50 ms", path.display());
    let start = Instant::now();
    let mut ticks = interval(Duration::from_millis(50));
    let (mut polls, mut attempts) = (0, 0);
    loop {
        ticks.tick().await;
        polls += 1;
        let result = load.ready().await?.call(&path).await;
        if result.as_ref().is_err_and(|error| error.is::<Rejected>()) {
            continue;
        }
        attempts += 1;
        print!("{:5.2} s  attempt {attempts}: ", start.elapsed().as_secs_f64());
        match result {
            Err(error) => println!("{error}; waiting {:?}", load.gate().status().period),
            Ok(config) => {
                println!(
                    "loaded {} bytes; the gate is {}",
                    config.len(),
                    load.gate().status().phase
                );
                println!("{attempts} attempts for {polls} polls");
                return Ok(());
            }
        }
    }
}

async fn appear_later(path: PathBuf) {
    sleep(Duration::from_secs(3)).await;
    // Renamed into place, so that it is never read half written.
    let draft = path.with_extension("draft");
    std::fs::write(&draft, "greeting = \"hello\"\n").expect("write the config");
    std::fs::rename(draft, path).expect("move the config into place");
}
