//! Restarts a child process with a crash-loop backoff, until it exits with success.
//!
//! `cargo run --example supervisor -- COMMAND [ARGUMENT...]` follows Kubernetes: 10 s to 5 min,
//! forgotten after 10 minutes without a crash. Without arguments it shows a short run of its own.

use std::{env, ffi::OsString, time::Duration};

use tokio::{process::Command, time::Instant};
use tower::BoxError;
use tower_backoff::{Gate, Policy};

/// How long each of the demonstration's children lives, in milliseconds. The last ends well.
const LIVES: [u64; 7] = [0, 0, 0, 0, 1200, 0, 0];
/// Tells a child how many came before it.
const LIFE: &str = "SUPERVISOR_DEMO_LIFE";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let mut command: Vec<OsString> = env::args_os().skip(1).collect();
    let policy = if !command.is_empty() {
        Policy::strict(Duration::from_secs(10), Duration::from_secs(300))
            .reset_after(Duration::from_secs(600))
    } else if let Ok(life) = env::var(LIFE) {
        return act_as_child(life.parse()?);
    } else {
        command.push(env::current_exe()?.into());
        Policy::strict(Duration::from_millis(100), Duration::from_secs(1))
            .reset_after(Duration::from_secs(1))
    };

    let gate = Gate::new(policy);
    for life in 0_usize.. {
        let permit = gate.enter().await;
        let start = Instant::now();
        let exit = Command::new(&command[0])
            .args(&command[1..])
            .env(LIFE, life.to_string())
            .status()
            .await?;
        print!("{exit} after {:.1} s; ", start.elapsed().as_secs_f64());
        if exit.success() {
            break;
        }
        permit.fail();
        println!("restarting in {:?}", gate.status().period);
    }
    println!("done");
    Ok(())
}

fn act_as_child(life: usize) -> Result<(), BoxError> {
    std::thread::sleep(Duration::from_millis(LIVES[life]));
    std::process::exit(i32::from(life + 1 < LIVES.len()))
}
