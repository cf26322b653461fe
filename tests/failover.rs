//! The failover example's stack, with three tonic servers on loopback.

#[path = "../examples/failover/stack.rs"]
mod stack;
mod support;

#[allow(dead_code, reason = "each test program uses a part")]
#[path = "web/loopback.rs"]
mod loopback;

use std::sync::{Arc, Mutex};

use axum::http;
use futures_util::future::join_all;
use loopback::{Port, stop};
use stack::{Transport, failover};
use support::*;
use tokio::{task::JoinHandle, time::sleep};
use tonic::{Code, Request, transport::Endpoint};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::ServiceExt;
use tower_backoff::{Gate, Phase, Policy};

/// A server that notes the label of each call that it gets.
struct Replica {
    port: Port,
    gate: Gate,
    seen: Arc<Mutex<Vec<String>>>,
}

impl Replica {
    fn start(&self) -> JoinHandle<std::convert::Infallible> {
        let seen = self.seen.clone();
        let service = tonic_health::server::health_reporter().1;
        self.port.serve(service.map_request(
            move |request: http::Request<hyper::body::Incoming>| {
                seen.lock().unwrap().push(request.headers()["label"].to_str().unwrap().into());
                request
            },
        ))
    }

    fn calls(&self, label: &str) -> usize {
        self.seen.lock().unwrap().iter().filter(|seen| *seen == label).count()
    }
}

fn replicas(policy: &Policy) -> ([Replica; 3], HealthClient<Transport>) {
    let replicas = [(); 3].map(|()| Replica {
        port: Port::new(),
        gate: Gate::new(policy.clone()),
        seen: Arc::default(),
    });
    let endpoints = replicas.iter().map(|replica| {
        (Endpoint::from_shared(replica.port.url("")).unwrap(), replica.gate.clone())
    });
    let client = HealthClient::new(failover(endpoints));
    (replicas, client)
}

async fn call(
    client: &HealthClient<Transport>,
    label: &str,
    deadline: std::time::Duration,
) -> Code {
    let mut request = Request::new(HealthCheckRequest::default());
    request.metadata_mut().insert("label", label.parse().unwrap());
    request.set_timeout(deadline);
    client.clone().check(request).await.map_or_else(|status| status.code(), |_| Code::Ok)
}

/// Backoffs that outlast any test, with the errors that it takes to start one.
fn lasting_policies() -> [(Policy, usize); 2] {
    [(Policy::strict(secs(600), secs(600)), 1), (Policy::tolerant(secs(600), secs(600)), 11)]
}

#[tokio::test]
async fn it_steers_around_a_dead_endpoint() {
    for (policy, errors) in lasting_policies() {
        let ([a, b, dead], client) = replicas(&policy);
        let _servers = [a.start(), b.start()];
        let mut failed = 0;
        while dead.gate.status().phase != Phase::BackingOff {
            failed += usize::from(call(&client, "before", secs(60)).await != Code::Ok);
        }
        assert_eq!(failed, errors);
        for _ in 0..60 {
            assert_eq!(call(&client, "after", secs(60)).await, Code::Ok);
        }
        assert!(a.calls("after") > 0 && b.calls("after") > 0);
    }
}

#[tokio::test]
async fn with_all_down_calls_expire_and_are_never_sent() {
    for (policy, _) in lasting_policies() {
        let (replicas, client) = replicas(&policy);
        let servers = replicas.each_ref().map(Replica::start);
        assert_eq!(call(&client, "before", secs(60)).await, Code::Ok);
        join_all(servers.map(stop)).await;
        while replicas.iter().any(|replica| replica.gate.status().backoffs == 0) {
            assert_ne!(call(&client, "dying", ms(500)).await, Code::Ok);
        }

        // Nothing is sent now, so the clock can be paused. These are more than the buffer holds.
        tokio::time::pause();
        let start = tokio::time::Instant::now();
        let calls = (0..1500).map(|_| {
            let client = client.clone();
            tokio::spawn(async move { call(&client, "expired", ms(500)).await })
        });
        let codes = join_all(calls).await;
        assert!(codes.into_iter().all(|code| code.unwrap() == Code::DeadlineExceeded));
        assert!((ms(500)..=ms(502)).contains(&start.elapsed()), "{:?}", start.elapsed());
        sleep(secs(600)).await;
        tokio::time::resume();

        let _servers = replicas.each_ref().map(Replica::start);
        for _ in 0..20 {
            assert_eq!(call(&client, "after", secs(60)).await, Code::Ok);
        }
        assert!(replicas.iter().all(|replica| replica.calls("expired") == 0));
    }
}

#[tokio::test]
async fn a_waiting_call_goes_to_the_first_endpoint_that_returns() {
    let (replicas, client) = replicas(&strict());
    replicas.iter().for_each(|replica| replica.gate.pause(FOREVER));
    let _server = replicas[1].start();
    let returns = async {
        sleep(ms(20)).await;
        replicas[1].gate.resume();
    };
    assert_eq!(tokio::join!(call(&client, "waiting", secs(60)), returns).0, Code::Ok);
}

#[tokio::test]
async fn a_frozen_endpoint_is_taken_out_by_slow_call() {
    let (replicas, client) = replicas(&Policy::strict(secs(600), secs(600)).slow_call(ms(100)));
    // Its connections are made, and never read.
    let _frozen = replicas[0].port.listen();
    replicas[1..].iter().for_each(|replica| replica.gate.pause(FOREVER));
    while replicas[0].gate.status().backoffs == 0 {
        let code = call(&client, "frozen", ms(300)).await;
        assert!(matches!(code, Code::DeadlineExceeded | Code::Cancelled), "{code:?}");
    }
    assert!(replicas[0].gate.status().cause.unwrap().contains("slow_call"));
}

#[tokio::test(start_paused = true)]
async fn an_expired_call_is_not_sent_even_if_its_caller_is_too_busy_to_notice() {
    let (replicas, client) = replicas(&Policy::strict(ms(600), ms(600)));
    replicas.iter().for_each(|replica| replica.gate.mark_fail());
    let mut expired = std::pin::pin!(call(&client, "expired", ms(500)));
    assert!(futures_util::poll!(&mut expired).is_pending());
    sleep(secs(1)).await;
    assert_eq!(expired.await, Code::DeadlineExceeded);
    assert!(replicas.iter().all(|replica| replica.gate.status().probes == 0));
}
