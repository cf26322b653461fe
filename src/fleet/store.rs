//! What a fleet keeps in Redis: a record for the gate and for each key that backs off, and the
//! hints for keys.

use std::{sync::LazyLock, time::Duration};

use redis::{ErrorKind, ProtocolVersion, RedisResult, ServerErrorKind};

use super::peers::HINT_SLACK;
use super::{
    client::FleetClient,
    connection::{CONNECT_TIMEOUT, Connection, Lua, within},
    names::Names,
};
use crate::key_index::KeyId;

/// About 31 years. Lua's numbers are exact up to 2^53, and the server's time is added to these.
const MOST_MICROS: u128 = 10_u128.pow(15);

static RECORD: LazyLock<Lua> =
    LazyLock::new(|| Lua::new(concat!(include_str!("prelude.lua"), include_str!("record.lua"))));
static HINTS: LazyLock<Lua> =
    LazyLock::new(|| Lua::new(concat!(include_str!("prelude.lua"), include_str!("hints.lua"))));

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
    Check,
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
    /// Removes the hint, if less than this is left of it.
    Withdraw(Duration),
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

/// One line of what a script announces. Version 0.1.0 knows the first kind, and ignores the others.
#[derive(Clone, Copy, Debug)]
pub(super) enum Message {
    Gate(Record),
    Key(KeyId, Record),
    KeyHint(KeyId, Duration),
}

impl Message {
    fn parse(line: &str) -> Option<Self> {
        let with_id = |kind| {
            let (id, rest) = line.strip_prefix(kind)?.split_once(' ')?;
            Some((KeyId::from_str_radix(id, 16).ok()?, rest))
        };
        if let Some((id, record)) = with_id("key ") {
            Some(Self::Key(id, Record::parse(record)?))
        } else if let Some((id, left)) = with_id("hint ") {
            Some(Self::KeyHint(id, Duration::from_micros(left.parse().ok()?)))
        } else {
            Record::parse(line).map(Self::Gate)
        }
    }

    fn all_in(text: &str) -> Vec<Self> {
        text.lines().filter_map(Self::parse).collect()
    }
}

pub(super) struct Store {
    connection: Connection,
    names: Names,
    replica: ReplicaId,
}

impl Store {
    /// Connects over RESP3 if that works, and returns the gate's record too.
    pub(super) async fn join(
        client: &mut FleetClient,
        name: &str,
        replica: ReplicaId,
    ) -> RedisResult<(Self, Record)> {
        let mut connect = async |protocol| {
            let names = Names::new(name);
            let connection = within(5 * CONNECT_TIMEOUT, client.connect(&names, protocol)).await?;
            RedisResult::Ok(Self { connection, names, replica })
        };
        match connect(ProtocolVersion::RESP3).await {
            Ok(mut store) => match store.act(Action::Join).await {
                // Valkey 9.1 with many I/O threads garbles the answer to a script that publishes to
                // the connection that runs it.
                Err(error) if error.kind() == ErrorKind::Parse => {}
                record => return Ok((store, record?)),
            },
            Err(error) if error.is_timeout() || error.is_connection_refusal() => return Err(error),
            // Servers and proxies refuse RESP3 in many ways, and some just hang up.
            Err(_) => {}
        }
        let mut store = connect(ProtocolVersion::RESP2).await?;
        let record = store.act(Action::Join).await?;
        Ok((store, record))
    }

    /// Acts atomically on the gate's record, and returns it as that left it.
    pub(super) async fn act(&mut self, action: Action) -> RedisResult<Record> {
        let act = (self.connection.record.clone(), String::new(), action);
        Ok(self.act_on_all([act]).await?[0])
    }

    /// The same for the records of keys, in one command.
    pub(super) async fn act_on_keys(
        &mut self,
        acts: &[(KeyId, Action)],
    ) -> RedisResult<Vec<Record>> {
        let named =
            |&(id, action)| (self.names.in_slot(hex(id)), format!("key {} ", hex(id)), action);
        self.act_on_all(acts.iter().map(named).collect::<Vec<_>>()).await
    }

    /// Takes each record's key, its label in messages, and the action.
    async fn act_on_all(
        &mut self,
        acts: impl IntoIterator<Item = (String, String, Action)>,
    ) -> RedisResult<Vec<Record>> {
        let (mut keys, mut arguments) = (Vec::new(), vec![self.replica.0.to_string()]);
        for (key, label, action) in acts {
            let (action, first, second) = match action {
                Action::Join => ("join", 0, 0),
                Action::Check => ("check", 0, 0),
                Action::Read => ("read", 0, 0),
                Action::Take { lease, failed } => ("take", micros(lease), failed),
                Action::Release => ("release", 0, 0),
                Action::Failed { period, wait } => ("failed", micros(period), micros(wait)),
                Action::Succeeded => ("succeeded", 0, 0),
                Action::Hint(left) => ("hint", micros(left), micros(HINT_SLACK)),
                Action::Withdraw(left) => ("withdraw", micros(left), 0),
            };
            keys.push(key);
            arguments.extend([label, action.into(), first.to_string(), second.to_string()]);
        }
        let lines = self.connection.run(&RECORD, &keys, &arguments).await?;
        let records: Option<Vec<_>> = lines.lines().map(Record::parse).collect();
        let records = records.filter(|records| records.len() == keys.len());
        records.ok_or_else(|| (ErrorKind::Parse, "unreadable fleet record").into())
    }

    /// The hints that hold for keys.
    pub(super) async fn key_hints(&mut self) -> RedisResult<Vec<Message>> {
        match self.connection.run(&HINTS, &[self.names.in_slot("hints")], &[]).await {
            // A gate without keys needs no rights beyond its own record. One with keys is told
            // when it first writes.
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoPerm) => {
                Ok(Vec::new())
            }
            lines => Ok(Message::all_in(&lines?)),
        }
    }

    /// Adds hints for keys, after withdrawing all if `afresh`. A hint of zero withdraws the key's.
    pub(super) async fn change_key_hints(
        &mut self,
        afresh: bool,
        hints: impl Iterator<Item = (KeyId, Duration)>,
    ) -> RedisResult<()> {
        let mut arguments = vec![micros(HINT_SLACK).to_string()];
        arguments.extend(afresh.then(|| ["*".into(), "0".into()]).into_iter().flatten());
        arguments.extend(hints.flat_map(|(id, left)| [hex(id), micros(left).to_string()]));
        self.connection.run(&HINTS, &[self.names.in_slot("hints")], &arguments).await.map(drop)
    }

    /// What is announced next. Cancel safe.
    pub(super) async fn messages(&mut self) -> RedisResult<Vec<Message>> {
        Ok(Message::all_in(&String::from_utf8_lossy(&self.connection.message().await?)))
    }
}

fn micros(duration: Duration) -> u64 {
    duration.as_micros().min(MOST_MICROS) as u64
}

fn hex(id: KeyId) -> String {
    format!("{id:016x}")
}
