//! A fleet on a real primary and its replica, found through Sentinel.

use redis::sentinel::{SentinelClient, SentinelServerType};

use crate::{outage::Outage, redis_server::RedisServer, replica::*, support::*};

async fn fail_over(harm: impl FnOnce(&RedisServer, &RedisServer)) {
    let primary = RedisServer::start(&["--repl-diskless-sync-delay", "0"]);
    let standby = RedisServer::start(&["--replicaof", "127.0.0.1", &primary.port.to_string()]);
    let role = || command::<String>(&standby, &["INFO", "replication"]);
    eventually("it is in sync", || role().contains("master_link_status:up")).await;

    let config = tempfile::NamedTempFile::new().unwrap();
    let lines = format!(
        "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 2000\n",
        primary.port
    );
    std::fs::write(&config, lines).unwrap();
    let sentinel = RedisServer::start(&[config.path().to_str().unwrap(), "--sentinel"]);
    let outage = Outage::start(|| {
        SentinelClient::build(
            vec![sentinel.url()],
            "main".to_owned(),
            None,
            SentinelServerType::Master,
        )
        .unwrap()
    })
    .await;

    harm(&primary, &sentinel);
    let named =
        || command::<(String, u16)>(&sentinel, &["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"]);
    eventually("there is a new primary", || named().1 == standby.port).await;
    outage.assert_survives().await;
    assert!(role().contains("role:master"));
}

#[tokio::test]
async fn the_primary_dies_in_an_outage() {
    fail_over(|primary, _| signal(primary, "-KILL")).await;
}

#[tokio::test]
async fn the_primary_freezes_in_an_outage() {
    fail_over(|primary, _| signal(primary, "-STOP")).await;
}

#[tokio::test]
async fn an_operator_fails_over_in_an_outage() {
    fail_over(|_, sentinel| command(sentinel, &["SENTINEL", "FAILOVER", "main"])).await;
}
