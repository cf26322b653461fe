//! A fleet's record in Redis, and one connection to it.

use std::{sync::LazyLock, time::Duration};

use redis::{ErrorKind, RedisResult};

pub(super) use super::connection::RESPONSE_TIMEOUT;
use super::peers::HINT_SLACK;
use super::{
    client::FleetClient,
    connection::{CONNECT_TIMEOUT, Connection, Lua, within},
    names::Names,
};

/// About 31 years. Lua's numbers are exact up to 2^53, and the server's time is added to these.
const MOST_MICROS: u128 = 10_u128.pow(15);

static RECORD: LazyLock<Lua> =
    LazyLock::new(|| Lua::new(concat!(include_str!("prelude.lua"), include_str!("record.lua"))));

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
    /// Reads, and fails unless the server would take a change and pass it on.
    Join,
    /// Reads, and fails unless the server would take a change.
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

pub(super) struct Store {
    connection: Connection,
}

impl Store {
    pub(super) async fn connect(client: &mut FleetClient, name: &str) -> RedisResult<Self> {
        let connection = within(5 * CONNECT_TIMEOUT, client.connect(&Names::new(name))).await?;
        Ok(Self { connection })
    }

    /// Acts atomically, and returns the record as that left it.
    pub(super) async fn act(&mut self, replica: ReplicaId, action: Action) -> RedisResult<Record> {
        let micros = |duration: Duration| duration.as_micros().min(MOST_MICROS) as u64;
        let (action, first, second) = match action {
            Action::Join => ("join", 0, 0),
            Action::Read => ("check", 0, 0),
            Action::Take { lease, failed } => ("take", micros(lease), failed),
            Action::Release => ("release", 0, 0),
            Action::Failed { period, wait } => ("failed", micros(period), micros(wait)),
            Action::Succeeded => ("succeeded", 0, 0),
            Action::Hint(left) => ("hint", micros(left), micros(HINT_SLACK)),
        };
        let keys = [self.connection.record.clone()];
        let arguments = [
            replica.0.to_string(),
            String::new(),
            action.into(),
            first.to_string(),
            second.to_string(),
        ];
        let report = self.connection.run(&RECORD, &keys, &arguments).await?;
        Record::parse(&report).ok_or_else(|| (ErrorKind::Parse, "unreadable fleet record").into())
    }

    /// The next record that is published. Cancel safe.
    pub(super) async fn published(&mut self) -> RedisResult<Record> {
        loop {
            let message = self.connection.message().await?;
            if let Some(record) = str::from_utf8(&message).ok().and_then(Record::parse) {
                return Ok(record);
            }
        }
    }
}
