//! Random failures, overloads, hangs, drops, panics, pauses and resets, on real threads and the
//! real clock.
//!
//! Short by default. `STRESS_CALLS`, `STRESS_SECONDS` and `STRESS_CONNECTIONS` scale it up.

mod support;

use std::{
    env,
    panic::AssertUnwindSafe,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use fastrand::Rng;
use futures_util::FutureExt;
use support::{Order::*, *};
use tokio::{
    task::{JoinHandle, JoinSet},
    time::{Instant, sleep, timeout},
};
use tower::{Layer, ServiceExt, util::BoxCloneSyncService};
use tower_backoff::{BackoffLayer, Event, Gate, Phase, Policy};

const SHORTEST: Duration = ms(2);
/// Far beyond any wait that the policy allows.
const HUNG: Duration = secs(60);

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect(name))
}

/// A gate that an operator keeps overruling, and the checks on it.
struct Trial {
    gate: Gate,
    start: Instant,
    operator: JoinHandle<()>,
    /// The waits that the rules demanded before the probes so far, which never overlap.
    demanded: Arc<Mutex<Duration>>,
    pacings: Arc<AtomicU64>,
    /// The current 10 ms, and the calls in it.
    quota: Arc<Mutex<(u128, u32)>>,
    calls: AtomicU64,
}

impl Trial {
    fn start(seed: u64) -> Arc<Self> {
        let policy =
            Policy::tolerant(SHORTEST, ms(16)).slow_start(16).reset_after(ms(5)).seed(seed);
        let (gate, start, demanded) =
            (Gate::new(policy), Instant::now(), Arc::<Mutex<Duration>>::default());
        let (total, next_wait) = (Arc::clone(&demanded), Mutex::new(None));
        let pacings = Arc::<AtomicU64>::default();
        let counted = Arc::clone(&pacings);
        gate.on_event(move |_, event| {
            let mut next_wait = next_wait.lock().unwrap();
            match event {
                Event::BackingOff { wait, .. } => *next_wait = Some(wait),
                // After a probe that is dropped or hangs, at least `min` passes before the next.
                Event::Probing => {
                    *total.lock().unwrap() += next_wait.replace(SHORTEST).unwrap_or(HUNG)
                }
                Event::Recovering | Event::Recovered { .. } | Event::Reset => *next_wait = None,
                Event::Pacing { .. } => _ = counted.fetch_add(1, Relaxed),
                _ => {}
            }
        });
        let operator = tokio::spawn(operate(gate.clone(), Rng::with_seed(seed)));
        Arc::new(Self {
            gate,
            start,
            operator,
            demanded,
            pacings,
            quota: Arc::default(),
            calls: AtomicU64::new(0),
        })
    }

    /// For one second it is down for half of each 100 ms, and for the next it takes 20 calls in 10 ms.
    fn dependency(&self) -> BoxCloneSyncService<Order, (), std::io::Error> {
        let (start, quota) = (self.start, Arc::clone(&self.quota));
        BoxCloneSyncService::new(Dependency::default().map_request(move |order| {
            let (millis, mut quota) = (start.elapsed().as_millis(), quota.lock().unwrap());
            *quota = (millis / 10, if quota.0 == millis / 10 { quota.1 + 1 } else { 1 });
            let is_down = if millis % 2000 < 1000 { millis % 100 < 50 } else { quota.1 > 20 };
            if order == Succeed && is_down { Fail } else { order }
        }))
    }

    /// Waits for the callers, and checks the gate that they leave behind.
    async fn finish(&self, mut callers: JoinSet<()>) {
        let mut memory = Vec::new();
        while !callers.is_empty() {
            memory.push(memory_stats::memory_stats().unwrap().physical_mem >> 10);
            sleep(ms(200)).await;
            std::iter::from_fn(|| callers.try_join_next()).for_each(Result::unwrap);
        }
        self.operator.abort();
        eventually("nobody waits", || self.gate.status().waiters == 0).await;
        let (status, elapsed) = (self.gate.status(), self.start.elapsed());
        let demanded = *self.demanded.lock().unwrap();
        let (warm, last) = (memory[memory.len() / 2], memory[memory.len() - 1]);
        println!(
            "{:?} calls in {elapsed:.1?}; paced {:?} times; {status:?}",
            self.calls, self.pacings
        );
        println!("probes needed {demanded:.1?}; {warm} KiB at half time, {last} KiB at the end");
        assert!(status.probes > 0 && demanded <= elapsed, "a probe beyond the rules");
        assert!(last <= warm + 10_000, "memory grows");
        while self.gate.status().phase != Phase::Healthy {
            timeout(HUNG, self.gate.enter()).await.expect("the gate is stranded").succeed();
            sleep(ms(10)).await;
        }
    }
}

fn any_order(rng: &mut Rng) -> Order {
    match rng.u8(0..100) {
        0 => Hang,
        1 => Panic,
        2 => PanicInCall,
        3 => FailAfter(ms(rng.u64(0..4))),
        4..8 => Fail,
        8 => SucceedAfter(ms(rng.u64(0..4))),
        _ => Succeed,
    }
}

async fn operate(gate: Gate, mut rng: Rng) {
    loop {
        sleep(ms(rng.u64(0..60))).await;
        match rng.u8(0..21) {
            0..10 => gate.pause(ms(rng.u64(0..5))),
            10..20 => gate.resume(),
            _ => gate.reset(),
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn one_gate_then_a_real_server() {
    // One after the other, as they measure the memory of the process.
    callers_in_every_mode().await;
    #[cfg(feature = "http")]
    axum_with_many_connections().await;
}

async fn callers_in_every_mode() {
    const CALLERS: u64 = 200;
    let (trial, calls) = (Trial::start(1), setting("STRESS_CALLS", 20_000));
    let callers = (0..CALLERS).map(|seed| {
        let trial = Arc::clone(&trial);
        let mut handles = [ms(0), ms(3), FOREVER].map(|max_wait| {
            BackoffLayer::with_gate(&trial.gate).delay(max_wait).layer(trial.dependency())
        });
        async move {
            let mut rng = Rng::with_seed(seed);
            for _ in 0..calls / CALLERS {
                let (order, handle) = (any_order(&mut rng), rng.choice(&mut handles).unwrap());
                let gives_up = order == Hang || rng.u8(0..20) == 0;
                let patience = if gives_up { ms(rng.u64(0..20)) } else { HUNG };
                let call = match rng.u8(0..3) {
                    0 => trial.gate.run(trial.dependency().oneshot(order)).map(drop).boxed(),
                    1 => handle.clone().oneshot(order).map(drop).boxed(),
                    _ => send(handle, order).map(drop).boxed(),
                };
                let ended = timeout(patience, AssertUnwindSafe(call).catch_unwind()).await;
                assert!(ended.is_ok() || gives_up, "a caller hangs");
                trial.calls.fetch_add(1, Relaxed);
                tokio::task::yield_now().await;
            }
        }
    });
    trial.finish(callers.collect()).await;
}

#[cfg(feature = "http")]
async fn axum_with_many_connections() {
    use axum::{Router, extract::Path, http::StatusCode, routing::get};
    use hyper::client::conn::http1;
    use hyper_util::rt::TokioIo;
    use tokio::net::{TcpListener, TcpStream};

    let (trial, seconds) = (Trial::start(2), setting("STRESS_SECONDS", 3));
    let handler = {
        let trial = Arc::clone(&trial);
        get(async move |Path(seed): Path<u64>| {
            let order = any_order(&mut Rng::with_seed(seed));
            trial.dependency().oneshot(order).await.map_err(|_| StatusCode::BAD_GATEWAY)
        })
    };
    let app = [("reject", ms(0)), ("delay", FOREVER)].into_iter().fold(
        Router::new(),
        |app, (mode, max_wait)| {
            let layer = BackoffLayer::http_server(&trial.gate).delay(max_wait);
            app.route(&format!("/{mode}/{{seed}}"), handler.clone().layer(layer))
        },
    );
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());

    let connections = (0..setting("STRESS_CONNECTIONS", 100)).map(|seed| {
        let (trial, mut rng) = (Arc::clone(&trial), Rng::with_seed(seed));
        async move {
            let running = || trial.start.elapsed() < secs(seconds);
            while running() {
                let stream = TcpStream::connect(address).await.unwrap();
                // Leaves no port in TIME_WAIT, of which a long run would use up all.
                stream.set_zero_linger().unwrap();
                let (mut sender, connection) =
                    http1::handshake(TokioIo::new(stream)).await.unwrap();
                let _connection = JoinSet::from_iter([connection]);
                while running() && sender.ready().await.is_ok() {
                    let (mode, seed) = (rng.choice(["reject", "delay"]).unwrap(), rng.u64(..));
                    let hangs = any_order(&mut Rng::with_seed(seed)) == Hang;
                    let request =
                        http::Request::get(format!("/{mode}/{seed}")).body(String::new()).unwrap();
                    let ended =
                        timeout(if hangs { ms(20) } else { HUNG }, sender.send_request(request))
                            .await;
                    trial.calls.fetch_add(1, Relaxed);
                    match ended {
                        Ok(Ok(response)) => {
                            assert!([200, 502, 503].contains(&response.status().as_u16()))
                        }
                        // The handler has panicked, or this client hangs up on it.
                        Ok(Err(_)) => break,
                        Err(_) if hangs => break,
                        Err(_) => panic!("a caller hangs"),
                    }
                }
            }
        }
    });
    trial.finish(connections.collect()).await;
}
