//! The simulated dependency.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
    task::{Context, Poll},
    time::Duration,
};

use fastrand::Rng;
use futures_util::{FutureExt, future::BoxFuture};
use http::Response;
use tokio::time::{Instant, sleep};

/// Workers stop after so many failures, so that a bad run ends.
const FLOOD: u64 = 3_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Good,
    /// Fails whatever the dependency's state.
    Bad,
}

#[derive(Clone, Copy, Debug)]
pub enum Limit {
    Unlimited,
    /// Calls beyond so many at a time fail.
    Pool(usize),
    /// A token bucket.
    Quota {
        rate: f64,
        burst: f64,
    },
    /// A number of calls that is renewed all at once.
    Window {
        calls: f64,
        length: f64,
    },
    /// Calls wait their turn. One that takes longer than `timeout` fails, and still costs its turn.
    Queue {
        rate: f64,
        timeout: f64,
    },
}

/// How errors are answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errors {
    Plain500,
    Plain429,
    /// A call over the limit gets a 429 with `Retry-After`, and other errors a 500.
    WithHint,
}

#[derive(Clone, Copy, Debug)]
pub struct Behaviour {
    pub limit: Limit,
    /// The share of calls that fail at any load.
    pub error_share: f64,
    /// A success takes from half of this to one and a half times.
    pub answer_time: f64,
    pub error_time: f64,
    pub errors: Errors,
}

impl Behaviour {
    pub const HEALTHY: Self = Self {
        limit: Limit::Unlimited,
        error_share: 0.0,
        answer_time: 0.05,
        error_time: 0.005,
        errors: Errors::Plain500,
    };

    pub const fn failing(self, error_share: f64) -> Self {
        Self { error_share, ..self }
    }

    pub const fn limited(self, limit: Limit) -> Self {
        Self { limit, ..self }
    }

    pub const fn taking(self, answer_time: f64, error_time: f64) -> Self {
        Self { answer_time, error_time, ..self }
    }

    pub const fn answering(self, errors: Errors) -> Self {
        Self { errors, ..self }
    }

    pub fn mean_latency(self) -> f64 {
        let served_in = if let Limit::Queue { rate, .. } = self.limit { rate.recip() } else { 0.0 };
        self.error_share * self.error_time
            + (1.0 - self.error_share) * (self.answer_time + served_in)
    }

    pub fn capacity(self) -> f64 {
        match self.limit {
            Limit::Unlimited => f64::INFINITY,
            Limit::Pool(size) => size as f64 / self.answer_time,
            Limit::Quota { rate, .. } | Limit::Queue { rate, .. } => rate,
            Limit::Window { calls, length } => calls / length,
        }
    }
}

/// The calls that were made in one second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Second {
    pub successes: u32,
    pub failures: u32,
}

#[derive(Clone)]
pub struct Backend(Arc<Mutex<State>>);

struct State {
    start: Instant,
    acts: Vec<(f64, Behaviour)>,
    rng: Rng,
    seconds: Vec<Second>,
    failures: u64,
    /// When each call in the pool ends.
    pool: Vec<f64>,
    /// The tokens used and when that was so, the calls in the window and its number, and when the
    /// queue will be empty.
    tokens_used: (f64, f64),
    window: (f64, f64),
    queue_ends: f64,
}

enum Refusal {
    /// There is room again after so long.
    Full(f64),
    TimedOut(f64),
}

impl Backend {
    pub fn new(acts: Vec<(f64, Behaviour)>, rng: Rng) -> Self {
        let length: f64 = acts.iter().map(|(length, _)| length).sum();
        let seconds = vec![Second::default(); length.round() as usize];
        let (failures, pool, tokens_used, window, queue_ends) = Default::default();
        let start = Instant::now();
        Self(Arc::new(Mutex::new(State {
            start,
            acts,
            rng,
            seconds,
            failures,
            pool,
            tokens_used,
            window,
            queue_ends,
        })))
    }

    pub fn seconds(&self) -> Vec<Second> {
        self.0.lock().unwrap().seconds.clone()
    }

    pub fn is_flooded(&self) -> bool {
        self.0.lock().unwrap().failures > FLOOD
    }
}

impl tower::Service<Request> for Backend {
    type Response = Response<()>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<()>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    /// Nothing reaches the dependency until the future is polled.
    fn call(&mut self, request: Request) -> Self::Future {
        let backend = self.clone();
        async move {
            let (takes, response) = backend.0.lock().unwrap().answer(request);
            sleep(Duration::from_millis((takes * 1e3).round().max(1.0) as u64)).await;
            Ok(response)
        }
        .boxed()
    }
}

impl State {
    fn answer(&mut self, request: Request) -> (f64, Response<()>) {
        let now = self.start.elapsed().as_secs_f64();
        let behaviour = self.behaviour(now);
        let taken = match request {
            Request::Good => self.take(behaviour, now),
            Request::Bad => Ok(0.0),
        };
        let error = Response::builder().status(if behaviour.errors == Errors::Plain429 {
            429
        } else {
            500
        });
        let (takes, response) = match taken {
            Ok(takes) if request == Request::Good && self.rng.f64() >= behaviour.error_share => {
                (takes, Response::builder())
            }
            Err(Refusal::Full(wait)) if behaviour.errors == Errors::WithHint => {
                (behaviour.error_time, error.status(429).header("retry-after", wait.ceil() as u64))
            }
            Ok(_) | Err(Refusal::Full(_)) => (behaviour.error_time, error),
            Err(Refusal::TimedOut(timeout)) => (timeout, error),
        };
        let response = response.body(()).unwrap();
        let failed = !response.status().is_success();
        self.failures += u64::from(failed);
        if let Some(second) = self.seconds.get_mut(now as usize) {
            *if failed { &mut second.failures } else { &mut second.successes } += 1;
        }
        (takes, response)
    }

    fn behaviour(&self, mut time: f64) -> Behaviour {
        let is_on = |(length, _): &&(f64, Behaviour)| {
            time -= length;
            time < 0.0
        };
        self.acts.iter().find(is_on).or(self.acts.last()).unwrap().1
    }

    /// How long the call takes, if the limit lets it in.
    fn take(&mut self, behaviour: Behaviour, now: f64) -> Result<f64, Refusal> {
        let mut takes = behaviour.answer_time * (0.5 + self.rng.f64());
        match behaviour.limit {
            Limit::Unlimited => {}
            Limit::Pool(size) => {
                // Sorted with the first to end last. The clock ticks in milliseconds.
                self.pool.truncate(self.pool.partition_point(|&ends| ends > now + 0.0005));
                if self.pool.len() >= size {
                    return Err(Refusal::Full(1.0));
                }
                let index = self.pool.partition_point(|&ends| ends > now + takes);
                self.pool.insert(index, now + takes);
            }
            Limit::Quota { rate, burst } => {
                let used = (self.tokens_used.0 - (now - self.tokens_used.1) * rate).max(0.0) + 1.0;
                if used > burst + 1e-6 {
                    return Err(Refusal::Full((used - burst) / rate));
                }
                self.tokens_used = (used, now);
            }
            Limit::Window { calls, length } => {
                let number = (now / length).floor();
                let used = if number == self.window.1 { self.window.0 + 1.0 } else { 1.0 };
                if used > calls {
                    return Err(Refusal::Full((number + 1.0) * length - now));
                }
                self.window = (used, number);
            }
            Limit::Queue { rate, timeout } => {
                self.queue_ends = self.queue_ends.max(now) + rate.recip();
                takes += self.queue_ends - now;
                if takes > timeout {
                    return Err(Refusal::TimedOut(timeout));
                }
            }
        }
        Ok(takes)
    }
}
