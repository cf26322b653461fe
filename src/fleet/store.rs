//! A fleet's record in Redis, and one connection to it.

use std::{convert::Infallible, io, sync::LazyLock, time::Duration};

use redis::{
    Client, ErrorKind, ProtocolVersion, PushInfo, PushKind, RedisError, RedisResult, Script,
    aio::{ConnectionManager, ConnectionManagerConfig},
};
use tokio::{sync::watch, time::timeout};

use crate::machine::HINT_SLACK;

const PREFIX: &str = "tower-backoff:v1";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
pub(super) const RESPONSE_TIMEOUT: Duration = Duration::from_millis(500);
/// About 31 years. Lua's numbers are exact up to 2^53, and the server's time is added to these.
const MOST_MICROS: u128 = 10_u128.pow(15);

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("record.lua")));

/// When something last happened, in microseconds on the server's clock. Zero is never.
pub(super) type Stamp = u64;

/// A random number that Lua can hold exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ReplicaId(u64);

impl ReplicaId {
    pub(super) fn new() -> Self {
        use std::hash::{BuildHasher, RandomState};
        // Seeded by the operating system, so processes that start together differ.
        Self(RandomState::new().hash_one(()) % MOST_MICROS as u64 + 1)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    Read,
    /// Takes the turn, unless it is younger than `lease` or a probe has failed since `failed`.
    Take {
        lease: Duration,
        failed: Stamp,
    },
    Release,
    Failed {
        period: Duration,
        wait: Duration,
    },
    Succeeded,
    Hint(Duration),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    pub(super) changed: Stamp,
    pub(super) failed: Stamp,
    pub(super) period: Duration,
    pub(super) wait: Duration,
    pub(super) succeeded: Stamp,
    pub(super) hinted: Stamp,
    pub(super) hint_left: Duration,
    /// Who has the turn, and for how long it has had it.
    pub(super) turn: Option<(ReplicaId, Duration)>,
}

impl Record {
    fn parse(report: &str) -> Option<Self> {
        let numbers: Option<Vec<u64>> =
            report.splitn(11, ' ').map(|number| number.parse().ok()).collect();
        let [now, changed, failed, period, wait, succeeded, hinted, hint_ends, taken, holder] =
            numbers?.try_into().ok()?;
        let micros = Duration::from_micros;
        Some(Self {
            changed,
            failed,
            period: micros(period),
            wait: micros(wait),
            succeeded,
            hinted,
            hint_left: micros(hint_ends.saturating_sub(now)),
            turn: (holder != 0).then(|| (ReplicaId(holder), micros(now.saturating_sub(taken)))),
        })
    }
}

/// What the subscription has brought. Only the latest record matters, so nothing queues.
#[derive(Clone, Copy, Default)]
struct Inbox {
    record: Option<Record>,
    disconnected: bool,
}

/// One connection. After any error it is dropped and another is made, since the manager by itself
/// keeps a connection that has stopped answering, and ignores a failed resubscription.
pub(super) struct Store {
    manager: ConnectionManager,
    inbox: watch::Receiver<Inbox>,
    key: String,
    channel: String,
}

impl Store {
    pub(super) async fn connect(client: &Client, name: &str) -> RedisResult<Self> {
        // Only RESP3 carries commands and a subscription on one connection.
        let info = client.get_connection_info().clone();
        let settings = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        // Keys belong to a database, but channels don't.
        let channel = format!("{PREFIX}:{}:{name}", settings.db());
        let client = Client::open(info.set_redis_settings(settings))?;

        let (sender, inbox) = watch::channel(Inbox::default());
        let config = ConnectionManagerConfig::new()
            .set_number_of_retries(0)
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(RESPONSE_TIMEOUT))
            .set_push_sender(move |push| {
                sender.send_if_modified(|inbox| inbox.receive(push));
                Ok::<_, Infallible>(())
            });
        let mut manager = ConnectionManager::new_with_config(client, config).await?;
        within_deadline(manager.subscribe(&channel)).await?;
        Ok(Self { manager, inbox, key: format!("{PREFIX}:{name}"), channel })
    }

    /// Acts atomically, and returns the record as that left it.
    pub(super) async fn act(&mut self, replica: ReplicaId, action: Action) -> RedisResult<Record> {
        let micros = |duration: Duration| duration.as_micros().min(MOST_MICROS) as u64;
        let arguments = match action {
            Action::Read => ("read", 0, 0),
            Action::Take { lease, failed } => ("take", micros(lease), failed),
            Action::Release => ("release", 0, 0),
            Action::Failed { period, wait } => ("failed", micros(period), micros(wait)),
            Action::Succeeded => ("succeeded", 0, 0),
            Action::Hint(left) => ("hint", micros(left), micros(HINT_SLACK)),
        };
        let mut script = SCRIPT.key(&self.key);
        script.arg(&self.channel).arg(replica.0).arg(arguments);
        let report: String = within_deadline(script.invoke_async(&mut self.manager)).await?;
        Record::parse(&report).ok_or_else(|| (ErrorKind::Parse, "unreadable fleet record").into())
    }

    /// The next record that is published. Cancel safe.
    pub(super) async fn published(&mut self) -> RedisResult<Record> {
        let open = self.inbox.changed().await.is_ok();
        let Inbox { record, disconnected } = *self.inbox.borrow_and_update();
        record
            .filter(|_| open && !disconnected)
            .ok_or_else(|| io_error(io::ErrorKind::ConnectionReset))
    }
}

impl Inbox {
    fn receive(&mut self, push: PushInfo) -> bool {
        if push.kind == PushKind::Disconnection {
            self.disconnected = true;
            return true;
        }
        let report = redis::Msg::from_push_info(push)
            .and_then(|message| message.get_payload::<String>().ok());
        let record = report.as_deref().and_then(Record::parse);
        self.record = record.or(self.record);
        record.is_some()
    }
}

/// The manager's response timeout doesn't cover the time in which it reconnects.
async fn within_deadline<T>(request: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
    timeout(CONNECT_TIMEOUT, request).await.map_err(|_| io_error(io::ErrorKind::TimedOut))?
}

fn io_error(kind: io::ErrorKind) -> RedisError {
    io::Error::from(kind).into()
}
