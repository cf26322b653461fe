//! Workers who ask more of a quota than it allows.

use std::sync::{Arc, Mutex};

use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};
use tower_backoff::{Gate, Outcome};

use super::ms;

/// The workers stop when this is dropped.
pub struct Overload {
    quota: Arc<Mutex<Quota>>,
    _workers: JoinSet<()>,
}

/// A token bucket, which allows a tenth of a second at once.
pub struct Quota {
    rate: f64,
    tokens: f64,
    filled_at: Instant,
    refusal: Outcome,
    pub refusals: usize,
    /// By worker.
    calls: Vec<usize>,
}

impl Overload {
    /// A success takes 20 ms, and a refusal 5 ms.
    pub fn start(gate: &Gate, workers: usize, rate: f64) -> Self {
        let quota = Arc::new(Mutex::new(Quota::new(workers, rate)));
        let work = |worker| {
            let (gate, quota) = (gate.clone(), Arc::clone(&quota));
            async move {
                loop {
                    let permit = gate.enter().await;
                    let outcome = quota.lock().unwrap().take(worker);
                    sleep(ms(if outcome == Outcome::Success { 20 } else { 5 })).await;
                    permit.report(outcome);
                }
            }
        };
        Self { _workers: (0..workers).map(work).collect(), quota }
    }

    pub fn set_rate(&self, rate: f64) {
        self.quota.lock().unwrap().rate = rate;
    }

    pub fn refuse_with(&self, refusal: Outcome) {
        self.quota.lock().unwrap().refusal = refusal;
    }

    pub fn refusals(&self) -> usize {
        self.quota.lock().unwrap().refusals
    }

    pub fn calls(&self) -> Vec<usize> {
        self.quota.lock().unwrap().calls.clone()
    }
}

impl Quota {
    pub fn new(workers: usize, rate: f64) -> Self {
        Self {
            rate,
            tokens: rate / 10.0,
            filled_at: Instant::now(),
            refusal: Outcome::Failure,
            refusals: 0,
            calls: vec![0; workers],
        }
    }

    pub fn take(&mut self, worker: usize) -> Outcome {
        let refill = self.filled_at.elapsed().as_secs_f64() * self.rate;
        (self.tokens, self.filled_at) =
            ((self.tokens + refill).min(self.rate / 10.0), Instant::now());
        self.calls[worker] += 1;
        if self.tokens < 1.0 {
            self.refusals += 1;
            return self.refusal;
        }
        self.tokens -= 1.0;
        Outcome::Success
    }
}
