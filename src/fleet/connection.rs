//! A connection that runs the fleet's scripts, and brings the messages that they announce.
//!
//! After any error it is dropped and another is made, so that the link knows when it may have
//! missed a message.

use std::{io, time::Duration};

use futures_util::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use redis::{
    AsyncConnectionConfig, Client, Msg, ProtocolVersion, PushInfo, PushKind, RedisError,
    RedisResult, Script,
    aio::{MultiplexedConnection, PubSub},
};
use tokio::{sync::mpsc, time::timeout};

use super::names::Names;

/// For one server. Finding it through Sentinel or a cluster may take several tries.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
pub(super) const RESPONSE_TIMEOUT: Duration = Duration::from_millis(500);

/// A healthy link says nothing else, so this is how it notices that Redis has become unusable.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(10);

/// A script that starts with `prelude.lua`.
pub(super) struct Lua {
    #[cfg_attr(not(feature = "redis-cluster"), expect(dead_code))]
    pub(super) source: &'static str,
    pub(super) script: Script,
}

impl Lua {
    pub(super) fn new(source: &'static str) -> Self {
        Self { source, script: Script::new(source) }
    }
}

pub(super) struct Connection {
    pub(super) commands: Commands,
    /// Ends when the connection is lost.
    pub(super) messages: BoxStream<'static, RedisResult<Vec<u8>>>,
    /// The key of the linked gate's own record.
    pub(super) record: String,
}

pub(super) enum Commands {
    Server {
        connection: MultiplexedConnection,
        channel: String,
    },
    #[cfg(feature = "redis-cluster")]
    Cluster(super::cluster::Cluster),
}

impl Connection {
    /// RESP3 carries commands and a subscription on one connection. RESP2 takes two.
    pub(super) async fn to_server(
        client: &Client,
        names: &Names,
        protocol: ProtocolVersion,
    ) -> RedisResult<Self> {
        let info = client.get_connection_info().clone();
        let settings = info.redis_settings().clone().set_protocol(protocol);
        let channel = names.channel(settings.db());
        let client = Client::open(info.set_redis_settings(settings))?;
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(2 * CONNECT_TIMEOUT))
            .set_response_timeout(Some(RESPONSE_TIMEOUT));

        let (connection, messages) = if protocol.supports_resp3() {
            let (sender, mut pushes) = mpsc::unbounded_channel::<PushInfo>();
            let config = config.set_push_sender(sender);
            let mut connection =
                client.get_multiplexed_async_connection_with_config(&config).await?;
            connection.subscribe(&channel).await?;
            let messages = stream::poll_fn(move |cx| pushes.poll_recv(cx))
                .take_while(|push| std::future::ready(push.kind != PushKind::Disconnection))
                .filter_map(async |push| Msg::from_push_info(push));
            (connection, messages.boxed())
        } else {
            let connection = client.get_multiplexed_async_connection_with_config(&config).await?;
            let mut subscriber = client.get_async_pubsub().await?;
            subscriber.subscribe(&channel).await?;
            (connection, listen(subscriber, channel.clone()).boxed())
        };
        Ok(Self {
            commands: Commands::Server { connection, channel },
            messages: messages.map(|message| Ok(message.get_payload_bytes().to_vec())).boxed(),
            record: names.record(),
        })
    }

    /// Runs a script, which gets `keys` and `arguments` after those that the prelude takes.
    pub(super) async fn run(
        &mut self,
        lua: &Lua,
        keys: &[String],
        arguments: &[String],
    ) -> RedisResult<String> {
        match &mut self.commands {
            Commands::Server { connection, channel } => {
                lua.script.key(keys).arg(&*channel).arg(arguments).invoke_async(connection).await
            }
            #[cfg(feature = "redis-cluster")]
            Commands::Cluster(cluster) => {
                within(RESPONSE_TIMEOUT, cluster.run(lua, keys, arguments)).await
            }
        }
    }

    /// The next message. Cancel safe.
    pub(super) async fn message(&mut self) -> RedisResult<Vec<u8>> {
        let message = self.messages.next().await;
        message.unwrap_or_else(|| Err(io_error(io::ErrorKind::ConnectionReset)))
    }
}

/// A connection that only listens can be cut without a word, so a quiet one subscribes again to
/// see if it gets an answer. Unlike `PING`, that needs no further permission.
fn listen(subscriber: PubSub, channel: String) -> impl Stream<Item = Msg> {
    stream::unfold((subscriber.split(), channel), async |((mut sink, mut messages), channel)| {
        loop {
            match timeout(HEARTBEAT, messages.next()).await {
                Ok(message) => return Some((message?, ((sink, messages), channel))),
                Err(_) => within(CONNECT_TIMEOUT, sink.subscribe(&channel)).await.ok()?,
            }
        }
    })
}

pub(super) async fn within<T>(
    limit: Duration,
    request: impl Future<Output = RedisResult<T>>,
) -> RedisResult<T> {
    timeout(limit, request).await.map_err(|_| io_error(io::ErrorKind::TimedOut))?
}

fn io_error(kind: io::ErrorKind) -> RedisError {
    io::Error::from(kind).into()
}
