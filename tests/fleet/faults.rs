//! Whatever happens to Redis, each gate goes on alone and then rejoins.

use tokio::time::sleep;
use tower_backoff::{Outcome::*, Phase};

use crate::{redis_server::RedisServer, replica::*, support::*};

/// Runs a whole outage, which must take its course without Redis.
async fn assert_works_alone(replica: &mut Replica) {
    let probes = replica.status().probes;
    replica.calls(Failure);
    eventually("it probes", || replica.status().probes >= probes + 3).await;
    replica.calls(Success);
    replica.until(Phase::Healthy).await;
}

/// Each of the `reasons` for being alone is logged once, however often the link has tried.
async fn assert_rejoins(server: &RedisServer, replica: &mut Replica, log: &Log, reasons: usize) {
    replica.until_connected(true).await;
    replica.calls(Ignore);
    replica.set_policy(lasting());
    assert_linked(&Replica::join(server, lasting()).await, replica).await;
    let count = |text| log.lines().iter().filter(|line| line.contains(text)).count();
    assert_eq!((count("going on alone"), count("rejoined")), (reasons, 1), "{:#?}", log.lines());
}

#[tokio::test]
async fn redis_is_down_from_the_start() {
    let log = Log::capture();
    let server = RedisServer::start(&[]);
    let (url, port) = (server.url(), server.port);
    drop(server);
    let mut replica = Replica::new(&url, "db", brisk());
    assert_works_alone(&mut replica).await;
    sleep(secs(2)).await;
    assert_rejoins(&RedisServer::start_on(port, &[]), &mut replica, &log, 1).await;
}

#[tokio::test]
async fn redis_is_restarted() {
    let log = Log::capture();
    let server = RedisServer::start(&[]);
    let (mut replica, port) = (Replica::join(&server, brisk()).await, server.port);
    drop(server);
    replica.until_connected(false).await;
    assert_works_alone(&mut replica).await;
    assert_rejoins(&RedisServer::start_on(port, &[]), &mut replica, &log, 1).await;
}

#[tokio::test]
async fn redis_is_frozen() {
    let log = Log::capture();
    let server = RedisServer::start(&[]);
    let mut replica = Replica::join(&server, brisk()).await;
    signal(&server, "-STOP");
    assert_works_alone(&mut replica).await;
    sleep(secs(4)).await;
    assert!(!replica.link.is_connected());
    signal(&server, "-CONT");
    assert_rejoins(&server, &mut replica, &log, 1).await;
}

#[tokio::test]
async fn redis_is_slow() {
    let log = Log::capture();
    let server = RedisServer::start(&[]);
    let mut replica = Replica::join(&server, brisk()).await;
    // It accepts connections and subscriptions, but each script takes too long.
    command::<()>(&server, &["CLIENT", "PAUSE", "3000", "WRITE"]);
    assert_works_alone(&mut replica).await;
    assert_rejoins(&server, &mut replica, &log, 1).await;
}

#[tokio::test]
async fn the_connection_is_cut_and_resubscribing_fails_for_a_while() {
    let log = Log::capture();
    let server = RedisServer::start(&[]);
    let mut replica = Replica::join(&server, brisk()).await;
    command::<()>(&server, &["ACL", "SETUSER", "default", "-subscribe"]);
    command::<()>(&server, &["CLIENT", "KILL", "TYPE", "pubsub"]);
    replica.until_connected(false).await;
    sleep(secs(2)).await;
    assert!(!replica.link.is_connected());
    command::<()>(&server, &["ACL", "SETUSER", "default", "+subscribe"]);
    assert_rejoins(&server, &mut replica, &log, 2).await;
}

#[tokio::test]
async fn redis_is_flushed_in_an_outage() {
    let server = RedisServer::start(&[]);
    let mut fleet = fleet::<3>(&server, brisk()).await;
    fleet.iter_mut().for_each(|replica| replica.calls(Failure));
    for _ in 0..3 {
        eventually("the record is written", || command(&server, &["EXISTS", KEY])).await;
        command::<()>(&server, &["FLUSHALL"]);
        command::<()>(&server, &["SCRIPT", "FLUSH"]);
    }
    for replica in &mut fleet {
        replica.calls(Success);
        replica.until(Phase::Healthy).await;
    }
}

#[tokio::test]
async fn the_record_holds_garbage() {
    let garbage: [&[&str]; 7] = [
        &["HSET", KEY, "holder", "7", "taken", "0"],
        &["SET", KEY, "text"],
        &["HSET", KEY, "period", "soon"],
        &["HDEL", KEY, "holder"],
        &["HSET", KEY, "taken", "9000000000000000"],
        &["HSET", KEY, "hint_ends", "9000000000000000"],
        &["PERSIST", KEY],
    ];
    for words in garbage {
        let log = Log::capture();
        let server = RedisServer::start(&[]);
        let mut replica = Replica::join(&server, brisk()).await;
        replica.mark_fail();
        replica.mark_success();
        eventually("the record is written", || command(&server, &["EXISTS", KEY])).await;
        command::<()>(&server, words);
        assert_works_alone(&mut replica).await;
        assert_rejoins(&server, &mut replica, &log, 1).await;
    }
}

#[tokio::test]
async fn garbage_on_the_channel_is_ignored() {
    let server = RedisServer::start(&[]);
    let [first, second] = fleet(&server, lasting()).await;
    for message in ["", "hello", "1 2 3", "1 2 3 4 5 6 7 8 9 10 11", &"9".repeat(100_000)] {
        assert_eq!(command::<u32>(&server, &["PUBLISH", "tower-backoff:v1:0:db", message]), 2);
    }
    assert_linked(&first, &second).await;
    assert_eq!(first.status().phase, Phase::Healthy);
}

#[tokio::test]
async fn a_replica_that_reconnects_catches_up_and_restores_its_hint() {
    let server = RedisServer::start(&[]);
    let [absent, told] = fleet(&server, lasting()).await;
    absent.mark_fail();
    command::<()>(&server, &["CLIENT", "KILL", "TYPE", "pubsub"]);
    absent.until_connected(false).await;
    let finder = Replica::join(&server, lasting()).await;
    finder.mark_fail();
    finder.mark_success();
    eventually("it hears of the success", || absent.can_run()).await;

    told.try_enter().unwrap().report(RetryAfter(secs(200)));
    finder.until(Phase::BackingOff).await;
    let port = server.port;
    drop(server);
    let server = RedisServer::start_on(port, &[]);
    Replica::join(&server, lasting()).await.until(Phase::BackingOff).await;
}

#[tokio::test]
async fn a_password_works_and_a_wrong_one_is_logged_without_showing_it() {
    let log = Log::capture();
    let server = RedisServer::start(&["--requirepass", "open-sesame"]);
    let with = |password| {
        Replica::new(&server.url().replace("//", &format!("//:{password}@")), "db", lasting())
    };
    let wrong = with("close-sesame");
    assert_linked(&with("open-sesame").connected().await, &with("open-sesame").connected().await)
        .await;
    eventually("it is logged", || log.lines().concat().contains("going on alone")).await;
    assert!(!wrong.link.is_connected() && !log.lines().concat().contains("sesame"));
}

#[tokio::test]
async fn a_user_with_only_the_documented_rights_can_link() {
    let server = RedisServer::start(&[]);
    let rights = "ACL SETUSER replica on >secret resetchannels ~tower-backoff:v1:db &tower-backoff:v1:2:db +hello +select \
        +subscribe +evalsha +script|load +time +pttl +hmget +hset +pexpire +del +publish";
    command::<()>(&server, &rights.split(' ').collect::<Vec<_>>());
    let url = server.url().replace("//", "//replica:secret@") + "/2";
    let join = || Replica::new(&url, "db", lasting()).connected();
    assert_linked(&join().await, &join().await).await;
}
