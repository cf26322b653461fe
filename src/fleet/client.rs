//! The kinds of Redis client that a link takes.

use std::fmt;

use redis::{ProtocolVersion, RedisResult};

use super::{connection::Connection, names::Names};

/// Where a fleet meets. [`Gate::link`](crate::Gate::link) makes one from any of these:
///
/// | Client of the `redis` crate | Feature of this crate |
/// |---|---|
/// | `Client` | `redis` |
/// | `cluster::ClusterClient` | `redis-cluster` |
/// | `sentinel::SentinelClient` | `redis-sentinel` |
pub struct FleetClient(Kind);

enum Kind {
    Server(redis::Client),
    #[cfg(feature = "redis-cluster")]
    Cluster(Box<redis::cluster::ClusterClient>),
    #[cfg(feature = "redis-sentinel")]
    Sentinel(Box<redis::sentinel::SentinelClient>),
}

impl FleetClient {
    /// A cluster speaks the protocol that its client was built with.
    pub(super) async fn connect(
        &mut self,
        names: &Names,
        protocol: ProtocolVersion,
    ) -> RedisResult<Connection> {
        match &mut self.0 {
            Kind::Server(client) => Connection::to_server(client, names, protocol).await,
            #[cfg(feature = "redis-cluster")]
            Kind::Cluster(client) => super::cluster::connect(client, names).await,
            #[cfg(feature = "redis-sentinel")]
            Kind::Sentinel(sentinels) => {
                Connection::to_server(&sentinels.async_get_client().await?, names, protocol).await
            }
        }
    }
}

impl From<redis::Client> for FleetClient {
    fn from(client: redis::Client) -> Self {
        Self(Kind::Server(client))
    }
}

#[cfg(feature = "redis-cluster")]
impl From<redis::cluster::ClusterClient> for FleetClient {
    fn from(client: redis::cluster::ClusterClient) -> Self {
        Self(Kind::Cluster(Box::new(client)))
    }
}

#[cfg(feature = "redis-sentinel")]
impl From<redis::sentinel::SentinelClient> for FleetClient {
    fn from(client: redis::sentinel::SentinelClient) -> Self {
        Self(Kind::Sentinel(Box::new(client)))
    }
}

/// Shows nothing of the client, which holds a password.
impl fmt::Debug for FleetClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FleetClient").finish_non_exhaustive()
    }
}
