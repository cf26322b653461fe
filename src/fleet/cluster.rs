//! A connection to Redis Cluster.
//!
//! Messages go through a short stream in the gate's slot, not through a channel. The `redis` crate
//! can't subscribe on a cluster over RESP2, which is its default, and a stream moves with its slot
//! and costs the other nodes nothing.

use futures_util::{StreamExt, TryStreamExt, stream};
use redis::{
    ErrorKind, RedisResult, ServerErrorKind,
    cluster::{ClusterClient, ClusterConfig},
    cluster_async::ClusterConnection,
    cmd,
};

use super::{
    connection::{CONNECT_TIMEOUT, Commands, Connection, HEARTBEAT, Lua, within},
    names::Names,
};

/// The id of an entry in the stream, then its one field's name and value.
type Entry = (String, (String, Vec<u8>));

pub(super) struct Cluster {
    connection: ClusterConnection,
    stream: String,
}

pub(super) async fn connect(client: &ClusterClient, names: &Names) -> RedisResult<Connection> {
    let config = ClusterConfig::new().set_connection_timeout(CONNECT_TIMEOUT);
    // Two, because waiting for an entry holds up the commands behind it.
    let (connection, mut reading) = tokio::try_join!(
        client.get_async_connection_with_config(config.clone()),
        client.get_async_connection_with_config(config),
    )?;
    let stream = names.in_slot("messages");
    let mut newest = cmd("XREVRANGE");
    newest.arg(&stream).arg(&["+", "-", "COUNT", "1"]);
    let mut newest: Vec<Entry> = within(CONNECT_TIMEOUT, newest.query_async(&mut reading)).await?;
    let after = newest.pop().map_or_else(|| "0".to_owned(), |(id, _)| id);

    let reader = Reader { connection: reading, stream: stream.clone(), after };
    let messages = stream::try_unfold(reader, async |mut reader| {
        let entries = within(HEARTBEAT + CONNECT_TIMEOUT, reader.next_entries()).await?;
        let messages = entries.into_iter().map(|(_, (_, message))| Ok(message));
        RedisResult::Ok(Some((stream::iter(messages), reader)))
    });
    Ok(Connection {
        commands: Commands::Cluster(Cluster { connection, stream }),
        messages: messages.try_flatten().boxed(),
        record: names.in_slot("record"),
    })
}

impl Cluster {
    pub(super) async fn run(
        &mut self,
        lua: &Lua,
        keys: &[String],
        arguments: &[String],
    ) -> RedisResult<String> {
        let mut call = async |command, script: &str| {
            let mut command = cmd(command);
            command.arg(script).arg(keys.len() + 1).arg(keys).arg(&self.stream);
            command.arg("").arg(arguments).query_async(&mut self.connection).await
        };
        match call("EVALSHA", lua.script.get_hash()).await {
            // Not `SCRIPT LOAD`, which goes to every node and fails if one is down.
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                call("EVAL", lua.source).await
            }
            answer => answer,
        }
    }
}

struct Reader {
    connection: ClusterConnection,
    stream: String,
    /// The id of the last entry that was read.
    after: String,
}

impl Reader {
    async fn next_entries(&mut self) -> RedisResult<Vec<Entry>> {
        let mut answer = self.read(true).await;
        // The client's own response timeout may be shorter than the wait, which then goes on in the
        // server. A read that doesn't wait is answered right after it, and gets the same entries.
        while answer.as_ref().is_err_and(|error| error.is_timeout()) {
            answer = self.read(false).await;
        }
        let streams: Vec<(String, Vec<Entry>)> = answer?;
        let entries: Vec<_> = streams.into_iter().flat_map(|(_, entries)| entries).collect();
        if let Some((id, _)) = entries.last() {
            self.after.clone_from(id);
        }
        Ok(entries)
    }

    async fn read(&mut self, wait: bool) -> RedisResult<Vec<(String, Vec<Entry>)>> {
        let mut read = cmd("XREAD");
        read.arg(wait.then_some(("BLOCK", HEARTBEAT.as_millis() as u64)));
        read.arg("STREAMS").arg(&self.stream).arg(&self.after);
        read.query_async(&mut self.connection).await
    }
}
