//! Steady calls through a guard to a scripted dependency, in real time.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::future::join_all;
use tokio::{
    task::JoinSet,
    time::{Instant, interval, sleep},
};
use tower::{ServiceExt, service_fn, util::BoxCloneSyncService};

use super::guards::Guard;
use crate::peers::Fault;

pub const FAILURE_TAKES: Duration = Duration::from_millis(50);
const SUCCESS_TAKES: Duration = Duration::from_millis(1);
const WARM_UP: f64 = 2.5;
const RUNS: u64 = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    Works,
    Fails,
    Hangs,
}

/// A request: how the dependency would answer it, and whether it got there.
#[derive(Clone)]
pub struct Call {
    pub answer: Answer,
    pub reached: Arc<AtomicBool>,
}

impl Call {
    pub fn new(answer: Answer) -> Self {
        Self { answer, reached: Arc::default() }
    }
}

pub type Dependency = BoxCloneSyncService<Call, (), Fault>;

/// The answer at a time in seconds, given a random number in `0.0..1.0`.
pub type Script = fn(f64, f64) -> Answer;

pub struct Sent {
    /// Seconds since the script began.
    pub at: f64,
    pub answer: Answer,
    pub reached: bool,
}

/// Runs each guard five times, all side by side, at 1000 calls/s each.
pub async fn run(guards: &[Guard], seconds: f64, script: Script) -> Vec<Vec<Vec<Sent>>> {
    let runs = |guard| {
        join_all((0..RUNS).map(move |seed| tokio::spawn(send(guard, seconds, script, seed))))
    };
    let results = join_all(guards.iter().copied().map(runs)).await;
    results.into_iter().map(|runs| runs.into_iter().map(Result::unwrap).collect()).collect()
}

async fn send(guard: Guard, seconds: f64, script: Script, seed: u64) -> Vec<Sent> {
    let service = (guard.wrap)(Dependency::new(service_fn(answer)));
    let (mut rng, start) = (fastrand::Rng::with_seed(seed), Instant::now());
    let (mut ticks, mut calls, mut tasks) =
        (interval(Duration::from_millis(1)), Vec::new(), JoinSet::new());
    for _ in 0..((WARM_UP + seconds) * 1000.0) as usize {
        ticks.tick().await;
        let at = start.elapsed().as_secs_f64() - WARM_UP;
        let call = Call::new(if at < 0.0 { Answer::Works } else { script(at, rng.f64()) });
        calls.extend((at >= 0.0).then(|| (at, call.clone())));
        tasks.spawn(service.clone().oneshot(call));
        while tasks.try_join_next().is_some() {}
    }
    sleep(FAILURE_TAKES).await;
    calls
        .into_iter()
        .map(|(at, call)| Sent { at, answer: call.answer, reached: call.reached.load(SeqCst) })
        .collect()
}

async fn answer(call: Call) -> Result<(), Fault> {
    call.reached.store(true, SeqCst);
    match call.answer {
        Answer::Works => sleep(SUCCESS_TAKES).await,
        Answer::Fails => sleep(FAILURE_TAKES).await,
        Answer::Hangs => std::future::pending().await,
    }
    if call.answer == Answer::Works { Ok(()) } else { Err(Fault) }
}
