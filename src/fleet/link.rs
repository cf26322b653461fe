//! The task that keeps a gate connected to its fleet.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use redis::RedisResult;
use tokio::{task::AbortHandle, time::sleep};

use super::{
    client::FleetClient,
    log::Log,
    replica::{Replica, Step},
    store::{Action, Store},
};
use crate::{Gate, error::UNNAMED};

const RECONNECT_MILLIS: std::ops::Range<u64> = 500..1500;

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
        let task = Task {
            replica: Replica::new(self.clone()),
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
    replica: Replica,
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
            // A runtime that shuts down breaks the connection too. Let it end this task first.
            tokio::task::yield_now().await;
            self.connected.store(false, Relaxed);
            self.log.lost(self.gate.name(), &error);
            sleep(Duration::from_millis(fastrand::u64(RECONNECT_MILLIS))).await;
        }
    }

    async fn take_part(&mut self) -> RedisResult<Infallible> {
        let replica = &mut self.replica;
        let mut store = Store::connect(&mut self.client, self.gate.name()).await?;
        replica.join(store.act(replica.id, Action::Join).await?);
        self.log.joined(self.gate.name());
        self.connected.store(true, Relaxed);
        loop {
            match replica.next_step() {
                Step::Act(action) => replica.answered(action, store.act(replica.id, action).await?),
                Step::WaitFor(time) => tokio::select! {
                    biased;
                    record = store.published() => replica.heard(record?),
                    () = self.gate.linked().news.notified() => {}
                    () = sleep(time) => {}
                },
            }
        }
    }
}
