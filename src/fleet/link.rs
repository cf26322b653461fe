//! The task that keeps a gate connected to its fleet.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::FutureExt;
use redis::RedisResult;
use tokio::{task::AbortHandle, time::sleep};

use super::{
    client::FleetClient,
    connection::HEARTBEAT,
    keys::Keys,
    log::Log,
    replica::{Replica, Step},
    store::{Action, Message, ReplicaId, Store},
};
use crate::{Gate, error::UNNAMED};

const RECONNECT_MILLIS: std::ops::Range<u64> = 500..1500;
/// So many waiting messages are taken in before the link speaks, so that a flood can't mute it.
const MESSAGES_PER_ROUND: usize = 1024;

/// Keeps a gate in its fleet until dropped. Made by [`Gate::link`].
#[derive(Debug)]
#[must_use = "dropping a link makes the gate go on alone"]
pub struct Link {
    task: AbortHandle,
    connected: Arc<AtomicBool>,
}

impl Gate {
    /// Shares this gate's backoff with the gates of the same name in other processes.
    ///
    /// Replicas that are backing off follow one schedule and take turns to probe, and when a probe
    /// succeeds anywhere they all probe at once. A replica starts backing off only on its own
    /// errors, or on a server's hint to any replica. Healthy calls never touch Redis, and
    /// whenever Redis fails, the gate goes on alone until the link has reconnected.
    ///
    /// The gate's keys are linked with it, each to the same key elsewhere.
    ///
    /// This returns at once. It needs Redis 6 or later, or Valkey: one server, a cluster or
    /// Sentinel, as [`FleetClient`] lists. The database, password and TLS are the client's.
    ///
    /// ```no_run
    /// use tower_backoff::{BackoffLayer, Gate, Policy};
    ///
    /// # #[tokio::main] async fn main() -> redis::RedisResult<()> {
    /// let gate = Gate::named("payments", Policy::default());
    /// let _link = gate.link(redis::Client::open("redis://:password@redis.example")?);
    /// let layer = BackoffLayer::with_gate(gate);
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// If the gate has no [name](Self::named), or outside a Tokio runtime.
    #[track_caller]
    pub fn link(&self, client: impl Into<FleetClient>) -> Link {
        assert!(self.name() != UNNAMED, "a linked gate needs a name: make it with `Gate::named`");
        let connected = Arc::new(AtomicBool::new(false));
        let id = ReplicaId::new();
        let task = Task {
            id,
            replica: Replica::new(id, self.clone()),
            keys: Keys::new(id, self),
            gate: self.clone(),
            client: client.into(),
            connected: Arc::clone(&connected),
            log: Log::default(),
        };
        Link { task: tokio::spawn(task.run()).abort_handle(), connected }
    }
}

impl Link {
    /// Whether the gate is with its fleet now, rather than alone.
    ///
    /// It is alone while Redis can't be reached or refuses writes. The log has the reason.
    pub fn is_connected(&self) -> bool {
        self.connected.load(Relaxed)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Task {
    id: ReplicaId,
    replica: Replica,
    keys: Keys,
    gate: Gate,
    client: FleetClient,
    connected: Arc<AtomicBool>,
    log: Log,
}

impl Task {
    async fn run(mut self) {
        loop {
            let Err(error) = self.take_part().await;
            self.replica.leave();
            self.keys.leave();
            // A runtime that shuts down breaks the connection too. Let it end this task first.
            tokio::task::yield_now().await;
            self.connected.store(false, Relaxed);
            self.log.lost(self.gate.name(), &error);
            sleep(Duration::from_millis(fastrand::u64(RECONNECT_MILLIS))).await;
        }
    }

    async fn take_part(&mut self) -> RedisResult<Infallible> {
        let (mut store, record) = Store::join(&mut self.client, self.gate.name(), self.id).await?;
        let hints = store.key_hints().await?;
        self.replica.join(record);
        self.keys.join();
        self.hear(hints);
        self.log.joined(self.gate.name());
        self.connected.store(true, Relaxed);

        let mut check_at = self.gate.now() + HEARTBEAT;
        loop {
            for _ in 0..MESSAGES_PER_ROUND {
                let Some(messages) = store.messages().now_or_never() else { break };
                self.hear(messages?);
            }
            let keys_wake_at = self.keys.speak(&mut store).await?;
            let now = self.gate.now();
            let action = match self.replica.next_step() {
                Step::Act(action) => action,
                Step::WaitUntil(_) if check_at <= now => Action::Check,
                Step::WaitUntil(wake_at) => {
                    let time = wake_at.min(keys_wake_at).min(check_at).saturating_sub(now);
                    tokio::select! {
                        biased;
                        messages = store.messages() => self.hear(messages?),
                        () = self.gate.linked().news.notified() => {}
                        () = self.keys.changed() => {}
                        () = sleep(time) => {}
                    }
                    continue;
                }
            };
            self.replica.answered(action, store.act(action).await?);
            check_at = self.gate.now() + HEARTBEAT;
        }
    }

    fn hear(&mut self, messages: Vec<Message>) {
        for message in messages {
            match message {
                Message::Gate(record) => self.replica.heard(record),
                Message::Key(id, record) => self.keys.heard(id, record),
                Message::KeyHint(id, left) => self.keys.heard_hint(id, left),
            }
        }
    }
}
