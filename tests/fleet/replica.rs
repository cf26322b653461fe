//! A linked gate with traffic of its own.

use std::{
    ops::Deref,
    process::Command,
    sync::{Arc, Mutex},
};

use redis::{Client, FromRedisValue};
use tokio::{task::JoinSet, time::sleep};
use tower_backoff::{FleetClient, Gate, Link, Outcome, Phase, Policy};

use crate::{redis_server::RedisServer, support::*};

pub const KEY: &str = "tower-backoff:v1:db";

pub struct Replica {
    gate: Gate,
    pub link: Link,
    outcome: Arc<Mutex<Outcome>>,
    traffic: JoinSet<()>,
}

impl Replica {
    pub fn new(url: &str, name: &str, policy: Policy) -> Self {
        Self::with(Client::open(url).unwrap(), name, policy)
    }

    pub fn with(client: impl Into<FleetClient>, name: &str, policy: Policy) -> Self {
        let gate = Gate::named(name, policy);
        let link = gate.link(client);
        Self {
            gate,
            link,
            outcome: Arc::new(Mutex::new(Outcome::Success)),
            traffic: JoinSet::new(),
        }
    }

    pub async fn join(server: &RedisServer, policy: Policy) -> Self {
        Self::new(&server.url(), "db", policy).connected().await
    }

    pub async fn connected(self) -> Self {
        self.until_connected(true).await;
        self
    }

    pub async fn until_connected(&self, connected: bool) {
        eventually("the link changes", || self.link.is_connected() == connected).await;
    }

    /// From now on there is a call every 2 ms, with this outcome.
    pub fn calls(&mut self, outcome: Outcome) {
        *self.outcome.lock().unwrap() = outcome;
        let (gate, outcome) = (self.gate.clone(), Arc::clone(&self.outcome));
        self.traffic.abort_all();
        self.traffic.spawn(async move {
            loop {
                _ = gate.try_enter().map(|permit| permit.report(*outcome.lock().unwrap()));
                sleep(ms(2)).await;
            }
        });
    }

    pub async fn until(&self, phase: Phase) {
        eventually(&format!("the gate is {phase}"), || self.status().phase == phase).await;
    }
}

impl Deref for Replica {
    type Target = Gate;

    fn deref(&self) -> &Gate {
        &self.gate
    }
}

pub async fn fleet<const N: usize>(server: &RedisServer, policy: Policy) -> [Replica; N] {
    let fleet = [(); N].map(|()| Replica::new(&server.url(), "db", policy.clone()));
    eventually("all have joined", || fleet.iter().all(|replica| replica.link.is_connected())).await;
    fleet
}

pub fn brisk() -> Policy {
    Policy::strict(ms(50), ms(100))
}

/// Longer than any test, so that only a peer's news can end it.
pub fn lasting() -> Policy {
    Policy::strict(secs(600), secs(600))
}

pub fn command<T: FromRedisValue>(server: &RedisServer, words: &[&str]) -> T {
    let mut connection = Client::open(server.url()).unwrap().get_connection().unwrap();
    redis::cmd(words[0]).arg(&words[1..]).query(&mut connection).unwrap()
}

pub fn scripts_run(server: &RedisServer) -> u64 {
    let stats: String = command(server, &["INFO", "commandstats"]);
    let calls = stats.split_once("cmdstat_evalsha:calls=").unwrap().1;
    calls.split_once(',').unwrap().0.parse().unwrap()
}

pub fn signal(server: &RedisServer, name: &str) {
    assert!(
        Command::new("kill")
            .args([name, &server.process.id().to_string()])
            .status()
            .unwrap()
            .success()
    );
}

/// Asserts that news travels between two replicas on the `lasting` policy.
pub async fn assert_linked(first: &Replica, second: &Replica) {
    second.mark_fail();
    first.mark_fail();
    first.mark_success();
    eventually("the news arrives", || second.can_run()).await;
    second.reset();
}
