//! A fleet on a real cluster of three nodes.

use redis::{
    ProtocolVersion::{RESP2, RESP3},
    cluster::{ClusterClient, ClusterClientBuilder},
};
use tokio::time::sleep;

use crate::{
    outage::Outage,
    redis_server::{RedisServer, free_port},
    replica::*,
    support::*,
};

const RECORD: &str = "tower-backoff:{v1:db}:record";

pub struct Cluster {
    nodes: Vec<RedisServer>,
}

impl Cluster {
    /// The node with the index `n` starts with the `n`th third of the slots.
    pub async fn start() -> Self {
        let mut cluster = Self { nodes: Vec::new() };
        for slots in [["0", "5460"], ["5461", "10922"], ["10923", "16383"]] {
            let node = cluster.add_node();
            command::<()>(node, &["CLUSTER", "ADDSLOTSRANGE", slots[0], slots[1]]);
        }
        cluster.until_settled().await;
        cluster
    }

    fn add_node(&mut self) -> &RedisServer {
        let (number, bus) = ((self.nodes.len() + 1).to_string(), free_port().to_string());
        let options = format!(
            "--cluster-enabled yes --cluster-port {bus} --cluster-require-full-coverage no \
             --repl-diskless-sync-delay 0"
        );
        let node = RedisServer::start(&options.split(' ').collect::<Vec<_>>());
        command::<()>(&node, &["CLUSTER", "SET-CONFIG-EPOCH", &number]);
        for known in &self.nodes {
            command::<()>(known, &["CLUSTER", "MEET", "127.0.0.1", &node.port.to_string(), &bus]);
        }
        self.nodes.push(node);
        self.nodes.last().unwrap()
    }

    async fn until_settled(&self) {
        eventually("the cluster has formed", || {
            self.nodes.iter().all(|node| {
                let info: String = command(node, &["CLUSTER", "INFO"]);
                let nodes: String = command(node, &["CLUSTER", "NODES"]);
                info.contains("cluster_state:ok")
                    && info.contains("cluster_slots_ok:16384")
                    && nodes.lines().count() == self.nodes.len()
                    && !nodes.contains("handshake")
            })
        })
        .await;
    }

    pub fn builder(&self) -> ClusterClientBuilder {
        ClusterClient::builder(self.nodes.iter().map(RedisServer::url))
    }

    /// The fleet's slot, and the node that has it at first.
    fn home(&self) -> (String, usize) {
        let slot: usize = command(&self.nodes[0], &["CLUSTER", "KEYSLOT", RECORD]);
        (slot.to_string(), usize::from(slot > 5460) + usize::from(slot > 10922))
    }
}

fn id(node: &RedisServer) -> String {
    command(node, &["CLUSTER", "MYID"])
}

#[tokio::test]
async fn the_slot_moves_in_an_outage() {
    let cluster = Cluster::start().await;
    let outage = Outage::start(|| cluster.builder().build().unwrap()).await;

    let (slot, home) = cluster.home();
    let [from, to, third] = [0, 1, 2].map(|step| &cluster.nodes[(home + step) % 3]);
    command::<()>(to, &["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(from)]);
    command::<()>(from, &["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(to)]);
    let keys: Vec<String> = command(from, &["CLUSTER", "GETKEYSINSLOT", &slot, "100"]);
    assert!(keys.iter().any(|key| key == RECORD));
    for key in keys {
        sleep(ms(300)).await;
        command::<()>(from, &["MIGRATE", "127.0.0.1", &to.port.to_string(), &key, "0", "5000"]);
    }
    for node in [to, from, third] {
        command::<()>(node, &["CLUSTER", "SETSLOT", &slot, "NODE", &id(to)]);
    }
    outage.assert_survives().await;
    assert!(command::<bool>(to, &["EXISTS", RECORD]));
}

#[tokio::test]
async fn the_node_dies_in_an_outage_and_its_replica_takes_over() {
    let mut cluster = Cluster::start().await;
    let (_, home) = cluster.home();
    cluster.add_node();
    cluster.until_settled().await;
    command::<()>(&cluster.nodes[3], &["CLUSTER", "REPLICATE", &id(&cluster.nodes[home])]);
    let outage = Outage::start(|| cluster.builder().use_protocol(RESP3).build().unwrap()).await;

    drop(cluster.nodes.remove(home));
    sleep(secs(1)).await;
    command::<()>(&cluster.nodes[2], &["CLUSTER", "FAILOVER", "TAKEOVER"]);
    outage.assert_survives().await;
}

#[tokio::test]
async fn any_name_protocol_and_response_timeout_works_with_the_documented_rights() {
    let cluster = Cluster::start().await;
    let rights = "ACL SETUSER replica on >secret ~tower-backoff:* +cluster|slots +asking +ping \
        +evalsha +eval +xadd +xread +xrevrange +time +pttl +hmget +hset +pexpire +del \
        +zadd +zrange +zrem +zremrangebyrank +zremrangebyscore +zscore";
    for node in &cluster.nodes {
        command::<()>(node, &rights.split(' ').collect::<Vec<_>>());
    }
    for name in ["", "}{", "{a}{b} %7D"] {
        let join = |protocol| {
            let builder = cluster.builder().username("replica").password("secret");
            let client = builder.use_protocol(protocol).response_timeout(ms(400)).build().unwrap();
            Replica::with(client, name, lasting()).connected()
        };
        let (first, second) = (join(RESP2).await, join(RESP3).await);
        sleep(secs(1)).await;
        assert_linked(&first, &second).await;
        assert_linked(&second, &first).await;
        #[cfg(feature = "keyed")]
        crate::keys::assert_keys_linked(&first, &second).await;
    }
}

#[tokio::test]
async fn the_wrong_kind_of_client_or_password_is_named_as_the_cause() {
    let log = Log::capture();
    let (cluster, single) = (Cluster::start().await, RedisServer::start(&[]));
    let elsewhere = &cluster.nodes[(cluster.home().1 + 1) % 3];
    let no_auth = RedisServer::start(&["--rename-command", "AUTH", ""]);
    let to = |server: &RedisServer| ClusterClient::builder([server.url()]);
    let _replicas = [
        Replica::new(&elsewhere.url(), "{v1:db}", brisk()),
        Replica::with(to(&single).build().unwrap(), "db", brisk()),
        Replica::with(to(&no_auth).password("sesame").build().unwrap(), "db", brisk()),
    ];
    for cause in ["takes a `ClusterClient`", "not part of a cluster", "lacks a command"] {
        eventually(cause, || log.lines().concat().contains(cause)).await;
    }
    // The cluster client logs the server's answer itself, under its own target.
    let ours = log.lines().into_iter().filter(|line| !line.contains(" redis::"));
    assert!(!ours.collect::<String>().contains("sesame"));
}
