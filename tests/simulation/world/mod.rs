//! Callers, a guard and a dependency, simulated. It runs on Tokio's clock, paused or real, and the
//! benchmark uses it too. Times are seconds, and rates are calls per second.

#![allow(dead_code, reason = "the tests and the benchmark each use a part")]

pub mod dependency;
pub mod named;
pub mod random;

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use futures_util::{FutureExt, future::BoxFuture};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tower::Layer;
use tower_backoff::{BackoffLayer, Gate};

use self::dependency::{Backend, Behaviour, Request, Second};

/// Makes one call through a guard.
pub type Guarded = Arc<dyn Fn(Request) -> BoxFuture<'static, ()> + Send + Sync>;

#[derive(Clone, Copy, Debug)]
pub enum Callers {
    /// Independent arrivals at this rate. A call that is turned away is lost.
    Arrivals(f64),
    /// So many workers, who wait for the guard and call again as soon as they have an answer.
    Workers(usize),
    /// So many callers, who all come during the first act, wait for the guard, and call once.
    Backlog(usize),
}

#[derive(Clone, Debug)]
pub struct Situation {
    pub name: String,
    pub callers: Callers,
    /// How the dependency behaves, each for so long.
    pub acts: Vec<(f64, Behaviour)>,
    /// The callers are spread over so many guards, which know nothing of each other.
    pub guards: usize,
    /// After the first act, further arrivals at this rate whose requests always fail.
    pub bad_requests: f64,
    pub goal: Score,
}

/// Successes, and calls that reached the dependency and failed, per 100 possible successes.
#[derive(Clone, Copy, Debug)]
pub struct Score {
    pub served: f64,
    pub failed: f64,
}

impl Score {
    pub fn meets(self, goal: Self) -> bool {
        self.served.round() >= goal.served && self.failed <= goal.failed
    }
}

impl Callers {
    pub fn wait(self) -> bool {
        !matches!(self, Self::Arrivals(_))
    }

    /// The rate at which they call a dependency that takes every call.
    pub fn demand(self, behaviour: Behaviour) -> f64 {
        match self {
            Self::Arrivals(rate) => rate,
            Self::Workers(count) => count as f64 / behaviour.mean_latency(),
            Self::Backlog(_) => f64::INFINITY,
        }
    }

    /// The successes that callers who knew everything would have in one act.
    pub fn possible(self, (length, behaviour): (f64, Behaviour)) -> f64 {
        length * self.demand(behaviour).min(behaviour.capacity()) * (1.0 - behaviour.error_share)
    }
}

impl Situation {
    pub fn length(&self) -> f64 {
        self.acts.iter().map(|(length, _)| length).sum()
    }

    pub fn possible(&self) -> f64 {
        match self.callers {
            Callers::Backlog(count) => count as f64,
            callers => self.acts.iter().map(|&act| callers.possible(act)).sum(),
        }
    }

    pub fn score(&self, seconds: &[Second]) -> Score {
        let per_100 = |count: fn(&Second) -> u32| {
            100.0 * seconds.iter().map(|second| f64::from(count(second))).sum::<f64>()
                / self.possible()
        };
        Score {
            served: per_100(|second| second.successes),
            failed: per_100(|second| second.failures),
        }
    }

    /// Plays it on a paused clock, behind `http_client` on gates from `gate`, which takes a seed.
    pub fn play_paused(&self, seed: u64, gate: impl Fn(u64) -> Gate) -> Vec<Second> {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(self.play(seed, |backend, seed| self.behind(gate(seed), backend)))
    }

    pub fn behind(&self, gate: Gate, backend: Backend) -> Guarded {
        let max_wait = if self.callers.wait() { Duration::MAX } else { Duration::ZERO };
        let service = BackoffLayer::http_client(gate).delay(max_wait).layer(backend);
        Arc::new(move |request| service.clone().oneshot(request).map(drop).boxed())
    }

    /// Returns what reached the dependency in each second. `guard` takes a seed.
    pub async fn play(&self, seed: u64, guard: impl Fn(Backend, u64) -> Guarded) -> Vec<Second> {
        let (start, mut rng) = (Instant::now(), Rng::with_seed(seed));
        let backend = Backend::new(self.acts.clone(), rng.fork());
        let guards: Vec<_> =
            (0..self.guards).map(|_| guard(backend.clone(), rng.u64(..))).collect();
        let at = |time: f64| sleep_until(start + Duration::from_secs_f64(time));
        let (first_act, mut tasks) = (self.acts[0].0, JoinSet::new());
        match self.callers {
            Callers::Arrivals(good) => {
                let mut time = 0.0;
                while time < self.length() {
                    if time > start.elapsed().as_secs_f64() {
                        at(time).await;
                    }
                    let all = good + if time < first_act { 0.0 } else { self.bad_requests };
                    let request = if rng.f64() * all < good { Request::Good } else { Request::Bad };
                    tasks.spawn(guards[rng.usize(..guards.len())](request));
                    while tasks.try_join_next().is_some() {}
                    time += -(1.0 - rng.f64()).ln() / all;
                }
            }
            Callers::Workers(count) => {
                for guard in guards.iter().cycle().take(count).cloned() {
                    let backend = backend.clone();
                    tasks.spawn(async move {
                        while !backend.is_flooded() {
                            guard(Request::Good).await;
                        }
                    });
                }
            }
            Callers::Backlog(count) => {
                for (index, guard) in guards.iter().cycle().take(count).enumerate() {
                    at(first_act * index as f64 / count as f64).await;
                    tasks.spawn(guard(Request::Good));
                }
            }
        }
        at(self.length()).await;
        backend.seconds()
    }
}
