//! Replicas of version 0.1.0 beside these, as in a rolling deploy. The folder `v1` has the script of
//! that version, and a record and a message that it wrote: a failed probe with a period of 600 s,
//! then a hint of 200 s.

use redis::{Client, Script};
use tower_backoff::{Outcome::*, Phase, Policy};

use crate::{redis_server::RedisServer, replica::*, support::*};

const CHANNEL: &str = "tower-backoff:v1:0:db";
const RECORD: &str = include_str!("v1/record.txt");
const MESSAGE: &str = include_str!("v1/message.txt");

/// What a released replica with the id 7 gets back for an action: the time, then the nine fields.
fn released(server: &RedisServer, action: &str, first: u64, second: u64) -> Vec<u64> {
    let mut connection = Client::open(server.url()).unwrap().get_connection().unwrap();
    let script = Script::new(include_str!("v1/script.lua"));
    let arguments = (CHANNEL, 7, action, first, second);
    numbers(&script.key(KEY).arg(arguments).invoke::<String>(&mut connection).unwrap())
}

fn numbers(text: &str) -> Vec<u64> {
    text.split_whitespace().filter_map(|word| word.parse().ok()).collect()
}

#[tokio::test]
async fn a_released_record_opens_whole() {
    let server = RedisServer::start(&[]);
    let (written, now) = (numbers(MESSAGE)[0], released(&server, "read", 0, 0)[0]);
    for (field, value) in RECORD.lines().map(|line| line.split_once(' ').unwrap()) {
        // Points in time move to today.
        let value: u64 = value.parse().unwrap();
        let value = if value > written / 2 { value + now - written } else { value };
        command::<()>(&server, &["HSET", KEY, field, &value.to_string()]);
    }
    command::<()>(&server, &["EXPIRE", KEY, "660"]);
    let before = released(&server, "read", 0, 0);

    let hinted = Replica::join(&server, brisk()).await;
    assert!((secs(170)..secs(250)).contains(&hinted.status().time_left));
    assert_eq!(released(&server, "read", 0, 0)[1..], before[1..]);

    let policy = Policy::strict(ms(50), secs(600)).hint_limit(secs(0));
    let mut late = Replica::join(&server, policy).await;
    late.calls(Failure);
    eventually("it has the fleet's period", || late.status().period == secs(600)).await;
    assert_eq!(late.status().probes, 1);
}

#[tokio::test]
async fn a_released_message_is_understood() {
    let server = RedisServer::start(&[]);
    let replica = Replica::join(&server, brisk()).await;
    command::<()>(&server, &["PUBLISH", CHANNEL, MESSAGE.trim()]);
    replica.until(Phase::BackingOff).await;
    assert!((secs(170)..secs(250)).contains(&replica.status().time_left));
}

#[tokio::test]
async fn a_released_replica_sees_the_turns_and_hints_of_this_one_and_is_heard() {
    let server = RedisServer::start(&[]);
    let replica = Replica::join(&server, Policy::strict(ms(50), secs(600)).factor(1e6)).await;
    let mut connection = Client::open(server.url()).unwrap().get_connection().unwrap();
    let mut subscriber = connection.as_pubsub();
    subscriber.subscribe(CHANNEL).unwrap();

    replica.mark_fail();
    let probe = replica.enter().await;
    let taken = released(&server, "take", 60_000_000, 0);
    assert!(![0, 7].contains(&taken[9]), "the turn is not to be had");
    let message: String = subscriber.get_message().unwrap().get_payload().unwrap();
    assert_eq!(
        message.split(' ').skip(1).map(|n| n.parse().unwrap()).collect::<Vec<u64>>(),
        taken[1..]
    );

    probe.fail();
    eventually("the period is shared", || released(&server, "read", 0, 0)[3] == 600_000_000).await;
    released(&server, "succeeded", 0, 0);
    eventually("the success is heard", || replica.can_run()).await;

    replica.try_enter().unwrap().report(RetryAfter(secs(200)));
    eventually("the hint is shared", || {
        let record = released(&server, "read", 0, 0);
        record[7] > record[0] + 170_000_000
    })
    .await;
}
