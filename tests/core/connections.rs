//! Long connections, which report with `Permit::established`.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep},
};
use tower_backoff::{Gate, Phase, Policy};

use crate::support::*;

const HANDSHAKE: Duration = ms(2);

#[derive(Clone, Copy, PartialEq)]
enum Server {
    Keeps,
    DropsAfter(Duration),
    Refuses,
}

/// Consumers of one server. Each change of the server drops all their connections.
struct Consumers {
    gate: Gate,
    server: watch::Sender<Server>,
    /// When each connection was asked for.
    attempts: Arc<Mutex<Vec<Instant>>>,
    /// Each open connection holds a clone.
    open: Arc<()>,
    _tasks: JoinSet<()>,
}

impl Consumers {
    fn start(count: usize, policy: Policy, server: Server) -> Self {
        let (gate, server) = (Gate::new(policy), watch::Sender::new(server));
        let (attempts, open, mut tasks) =
            (Arc::<Mutex<Vec<_>>>::default(), Arc::new(()), JoinSet::new());
        for _ in 0..count {
            let (gate, mut server) = (gate.clone(), server.subscribe());
            let (attempts, open) = (attempts.clone(), Arc::downgrade(&open));
            tasks.spawn(async move {
                loop {
                    let mut permit = gate.enter().await;
                    attempts.lock().unwrap().push(Instant::now());
                    sleep(HANDSHAKE).await;
                    let behaviour = *server.borrow_and_update();
                    if behaviour != Server::Refuses {
                        permit.established();
                        let _open = open.upgrade();
                        match behaviour {
                            Server::DropsAfter(time) => sleep(time).await,
                            _ => _ = server.changed().await,
                        }
                    }
                    permit.fail();
                }
            });
        }
        Self { gate, server, attempts, open, _tasks: tasks }
    }

    fn open(&self) -> usize {
        Arc::strong_count(&self.open) - 1
    }

    /// The pauses between bursts of attempts.
    fn waits(&self) -> Vec<Duration> {
        let attempts = self.attempts.lock().unwrap();
        attempts.windows(2).map(|pair| pair[1] - pair[0]).filter(|&gap| gap >= ms(90)).collect()
    }
}

/// Each with the longest that its first period can be.
fn policies() -> [(Policy, Duration); 2] {
    [(strict(), MIN), (Policy::default().seed(1), ms(120))]
}

#[tokio::test(start_paused = true)]
async fn twenty_that_are_dropped_once_are_back_after_one_period() {
    for (policy, period) in policies() {
        let consumers = Consumers::start(20, policy, Server::Keeps);
        for lasted in [secs(2), secs(60), secs(3600), secs(5), secs(5)] {
            sleep(lasted).await;
            assert_eq!(consumers.open(), 20);
            consumers.server.send_replace(Server::Keeps);
            sleep(period + 3 * HANDSHAKE).await;
            assert_eq!(consumers.open(), 20, "after {lasted:?}: {:?}", consumers.gate.status());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_accepts_and_drops_sees_growing_waits() {
    for (policy, _) in policies() {
        for (count, life) in [(1, ms(0)), (20, ms(0)), (1, ms(20)), (20, ms(20))] {
            let max = policy.get_max();
            let consumers = Consumers::start(count, policy.clone(), Server::DropsAfter(life));
            sleep(secs(60)).await;
            let waits = consumers.waits();
            let case = format!("{count} for {life:?}, {:?}: {waits:?}", consumers.gate.status());
            assert!(waits.len() > 8 && waits[..4].is_sorted(), "{case}");
            assert!(waits[6..].iter().all(|&wait| wait >= max * 4 / 5), "{case}");
            let attempts = consumers.attempts.lock().unwrap().len();
            assert!(attempts <= 12 + (count + 1) * (waits.len() + 3), "{attempts} by {case}");

            consumers.server.send_replace(Server::Keeps);
            sleep(max + ms(100)).await;
            assert_eq!(consumers.open(), count, "{:?}", consumers.gate.status());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn after_an_outage_all_follow_the_probe_and_the_period_is_forgotten() {
    for (policy, period) in policies() {
        let max = policy.get_max();
        let consumers = Consumers::start(20, policy, Server::Keeps);
        sleep(secs(10)).await;
        consumers.server.send_replace(Server::Refuses);
        // A tolerant gate may take a second to be sure.
        sleep(ms(1100)).await;
        consumers.attempts.lock().unwrap().clear();
        sleep(secs(60)).await;
        let attempts = consumers.attempts.lock().unwrap().len();
        assert!(attempts < 45, "{attempts}: {:?}", consumers.gate.status());
        consumers.server.send_replace(Server::Keeps);
        sleep(max + secs(1)).await;
        assert_eq!(consumers.open(), 20, "{:?}", consumers.gate.status());

        sleep(secs(60)).await;
        consumers.server.send_replace(Server::Keeps);
        sleep(period + 3 * HANDSHAKE).await;
        assert_eq!(consumers.open(), 20, "{:?}", consumers.gate.status());
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_consumer_that_is_dropped_now_and_then_never_waits_longer() {
    for (policy, period) in policies() {
        let consumers = Consumers::start(1, policy, Server::DropsAfter(secs(30)));
        sleep(secs(3600)).await;
        let longest = consumers.waits().into_iter().max().unwrap();
        assert!(longest <= secs(30) + period + 2 * HANDSHAKE, "{longest:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn closing_an_established_connection_says_nothing() {
    for policy in [tolerant(), strict().slow_call(secs(1))] {
        let gate = due(policy).await;
        for _ in 0..30 {
            let mut permit = gate.try_enter().unwrap();
            permit.established();
            permit.established();
            assert_eq!(gate.status().phase, Phase::Healthy);
            sleep(secs(10)).await;
        }
        assert_eq!((gate.status().backoffs, gate.status().failures), (1, 0));
    }
}

#[cfg(feature = "grpc")]
#[tokio::test(start_paused = true)]
async fn twenty_grpc_streams_that_are_ended_once_are_back_after_one_period() {
    use http_body_util::{BodyExt, Full};
    use tokio::sync::Notify;
    use tower::{BoxError, Layer, service_fn};

    for (policy, period) in policies() {
        let (restart, open, mut tasks) = (Arc::new(Notify::new()), Arc::new(()), JoinSet::new());
        let restarted = restart.clone();
        let server = service_fn(move |()| {
            let restarted = restarted.clone();
            let body = Full::new(&b"\0\0\0\0\0"[..]).with_trailers(Box::pin(async move {
                restarted.notified().await;
                Some(Ok([("grpc-status".parse().unwrap(), 14.into())].into_iter().collect()))
            }));
            let head = http::Response::builder().header("content-type", "application/grpc");
            std::future::ready(head.body(body).map_err(BoxError::from))
        });
        let client = tower_backoff::BackoffLayer::grpc_client(policy).delay(FOREVER).layer(server);
        for _ in 0..20 {
            let (client, open) = (client.clone(), Arc::downgrade(&open));
            tasks.spawn(async move {
                loop {
                    let stream = client.clone().oneshot(()).await.unwrap().into_body();
                    let _open = open.upgrade();
                    stream.collect().await.unwrap();
                }
            });
        }
        for _ in 0..3 {
            sleep(secs(60)).await;
            restart.notify_waiters();
            sleep(period + ms(2)).await;
            assert_eq!(Arc::strong_count(&open) - 1, 20, "{:?}", client.gate().status());
        }
        assert!(client.gate().status().backoffs > 0);
    }
}
