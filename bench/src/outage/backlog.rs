//! A backlog released onto a dependency that is still cold.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};
use tower::{ServiceExt, service_fn};

use super::{
    guards::{Guard, MIN},
    traffic::{Answer, Call, Dependency, FAILURE_TAKES},
};
use crate::peers::Fault;

const CALLERS: u32 = 10_000;
const SERVING_TAKES: Duration = Duration::from_millis(10);

/// Takes 50 calls at a time when it first serves again, and twice as many each 100 ms after.
#[derive(Default)]
struct Cold {
    back_since: OnceLock<Instant>,
    in_flight: AtomicUsize,
}

pub async fn row(guard: Guard) -> String {
    let cold = Arc::new(Cold::default());
    let service =
        (guard.wrap)(Dependency::new(service_fn(move |call| Arc::clone(&cold).answer(call))));
    for _ in 0..2 {
        _ = tokio::time::timeout(
            2 * FAILURE_TAKES,
            service.clone().oneshot(Call::new(Answer::Fails)),
        )
        .await;
    }
    let start = Instant::now();
    // A caller who is turned away tries again every 100 ms, until it has reached the dependency.
    let callers = (0..CALLERS).map(|number| {
        let service = service.clone();
        async move {
            sleep(MIN * number / CALLERS).await;
            loop {
                let call = Call::new(Answer::Works);
                let result = service.clone().oneshot(call.clone()).await;
                if call.reached.load(SeqCst) {
                    return result;
                }
                sleep(MIN).await;
            }
        }
    });
    let results = callers.collect::<JoinSet<_>>().join_all().await;
    let failed = results.into_iter().filter(Result::is_err).count();
    format!("{} | {failed} | {:.2} s", guard.name, start.elapsed().as_secs_f64())
}

impl Cold {
    async fn answer(self: Arc<Self>, call: Call) -> Result<(), Fault> {
        call.reached.store(true, SeqCst);
        let capacity = match call.answer {
            Answer::Works => {
                50.0 * (self.back_since.get_or_init(Instant::now).elapsed().as_secs_f64() * 10.0)
                    .exp2()
            }
            _ => 0.0,
        };
        let overloaded = self.in_flight.fetch_add(1, SeqCst) as f64 >= capacity;
        sleep(if overloaded { FAILURE_TAKES } else { SERVING_TAKES }).await;
        self.in_flight.fetch_sub(1, SeqCst);
        if overloaded { Err(Fault) } else { Ok(()) }
    }
}
