//! Redis as it is deployed: behind a proxy, without RESP3, as a replica, or out of memory.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use tower_backoff::Outcome::*;

use crate::{redis_server::RedisServer, replica::*, support::*};

async fn until_last_line_has(log: &Log, text: &str) {
    let last = || log.lines().into_iter().rfind(|line| line.contains("the fleet"));
    eventually(text, || last().is_some_and(|line| line.contains(text))).await;
}

#[tokio::test]
async fn a_server_that_speaks_only_resp2() {
    let server = RedisServer::start(&["--rename-command", "HELLO", "", "--requirepass", "secret"]);
    let url = server.url().replace("//", "//:secret@");
    let [first, second] = [url.clone() + "/3", url + "/3?protocol=resp3"]
        .map(|url| Replica::new(&url, "db", lasting()).connected());
    let (first, second) = (first.await, second.await);
    assert_linked(&first, &second).await;
    drop(server);
    first.until_connected(false).await;
}

#[tokio::test]
async fn a_server_with_many_io_threads() {
    let log = Log::capture();
    let server = RedisServer::start(&["--io-threads", "8"]);
    let [first, second] = fleet(&server, lasting()).await;
    for _ in 0..3 {
        assert_linked(&first, &second).await;
        assert_linked(&second, &first).await;
    }
    assert!(!log.lines().concat().contains("parse"), "{:#?}", log.lines());
}

#[tokio::test]
async fn a_proxy_that_hangs_up_on_hello() {
    let server = RedisServer::start(&[]);
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, port) = (format!("redis://{}", proxy.local_addr().unwrap()), server.port);
    tokio::spawn(async move {
        while let Ok((mut client, _)) = proxy.accept().await {
            tokio::spawn(async move {
                let mut first = Vec::with_capacity(1024);
                client.read_buf(&mut first).await?;
                if !String::from_utf8_lossy(&first).contains("HELLO") {
                    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
                    server.write_all(&first).await?;
                    copy_bidirectional(&mut client, &mut server).await?;
                }
                std::io::Result::Ok(())
            });
        }
    });
    let proxied = Replica::new(&url, "db", lasting()).connected().await;
    let direct = Replica::join(&server, lasting()).await;
    assert_linked(&proxied, &direct).await;
    assert_linked(&direct, &proxied).await;
}

#[tokio::test]
async fn a_server_that_shares_nothing_counts_as_lost_until_it_does() {
    let primary = RedisServer::start(&[]);
    let replica_of = format!("REPLICAOF 127.0.0.1 {}", primary.port);
    for (harm, reason, cure) in [
        (&*replica_of, "read-only replica", "REPLICAOF NO ONE"),
        ("CONFIG SET maxmemory 1", "maxmemory", "CONFIG SET maxmemory 0"),
        ("ACL SETUSER default -publish", "permission", "ACL SETUSER default +publish"),
    ] {
        let log = Log::capture();
        let server = RedisServer::start(&[]);
        let run = |line: &str| command::<()>(&server, &line.split(' ').collect::<Vec<_>>());
        run(harm);
        let mut replica = Replica::new(&server.url(), "db", brisk());
        until_last_line_has(&log, reason).await;
        assert!(!replica.link.is_connected());
        run(cure);
        replica.until_connected(true).await;

        run(harm);
        replica.calls(Failure);
        until_last_line_has(&log, reason).await;
        tokio::time::sleep(secs(2)).await;
        assert!(!replica.link.is_connected());
        assert_eq!(log.lines().concat().matches("rejoined").count(), 1, "{:#?}", log.lines());
    }
}

#[tokio::test]
async fn a_healthy_link_notices_that_writes_are_refused() {
    let server = RedisServer::start(&[]);
    let replica = Replica::join(&server, brisk()).await;
    command::<()>(&server, &["CONFIG", "SET", "maxmemory", "1"]);
    replica.until_connected(false).await;
}

#[tokio::test]
async fn the_last_line_is_true_when_redis_is_lost_again_and_again() {
    let log = Log::capture();
    let mut server = RedisServer::start(&[]);
    let (replica, port) = (Replica::join(&server, brisk()).await, server.port);
    for _ in 0..3 {
        drop(server);
        until_last_line_has(&log, "going on alone").await;
        assert!(!replica.link.is_connected());
        server = RedisServer::start_on(port, &[]);
        until_last_line_has(&log, "rejoined").await;
        assert!(replica.link.is_connected());
    }
}
