//! The keys of linked gates.

use std::fmt;

use redis::Client;
use tokio::time::{Instant, sleep};
use tower::{Layer, service_fn};
use tower_backoff::{BackoffLayer, Outcome::*, Phase, Policy, keyed::Gates};

use crate::{redis_server::RedisServer, replica::*, support::*};

const HINTS: &str = "tower-backoff:{v1:db}:hints";

async fn keyed(server: &RedisServer, policy: Policy) -> (Replica, Gates<String>) {
    let replica = Replica::join(server, policy).await;
    let keys = Gates::new(&*replica);
    (replica, keys)
}

fn hint(keys: &Gates<String>, key: &str) {
    keys.get(key).try_enter().unwrap().report(RetryAfter(secs(200)));
}

async fn until_hints(server: &RedisServer, count: u64) {
    eventually("Redis has the hints", || command::<u64>(server, &["ZCARD", HINTS]) == count).await;
}

/// Asserts that two parents on the `lasting` policy share their keys' hints and successes.
pub async fn assert_keys_linked(first: &Replica, second: &Replica) {
    let [first, second] = [first, second].map(|parent| Gates::<String>::new(&**parent));
    hint(&first, "hinted");
    eventually("the hint arrives", || !second.get("hinted").can_run()).await;
    second.get("down").mark_fail();
    for _ in 0..100 {
        first.get("down").mark_fail();
        sleep(ms(100)).await;
        first.get("down").mark_success();
        sleep(ms(100)).await;
        if second.get("down").can_run() {
            return;
        }
    }
    panic!("the success never arrived");
}

#[tokio::test]
async fn healthy_keys_cost_redis_nothing_and_all_share_one_connection() {
    let server = RedisServer::start(&[]);
    let (_replica, keys) = keyed(&server, Policy::default()).await;
    let tasks = tokio::runtime::Handle::current().metrics();
    let before = (scripts_run(&server), 0, tasks.num_alive_tasks());
    for key in 0..2000 {
        keys.get(&key.to_string()).try_enter().unwrap().succeed();
    }
    sleep(ms(200)).await;
    assert_eq!(
        (scripts_run(&server), command(&server, &["DBSIZE"]), tasks.num_alive_tasks()),
        before
    );

    (0..100).for_each(|key| hint(&keys, &key.to_string()));
    until_hints(&server, 100).await;
    assert_eq!(tasks.num_alive_tasks(), before.2);
    assert_eq!(command::<String>(&server, &["CLIENT", "LIST"]).matches("cmd=evalsha").count(), 1);
}

#[tokio::test]
async fn each_key_takes_its_own_turns() {
    let server = RedisServer::start(&[]);
    let fleet = fleet::<6>(&server, brisk()).await;
    let tables = fleet.each_ref().map(|replica| Gates::<String>::new(&**replica));
    let counts = |key: &str| {
        let statuses = tables.each_ref().map(|keys| keys.get(key).status());
        (statuses.iter().map(|status| status.probes).sum::<u64>(), statuses[0].backoffs)
    };
    let call = |key: &str, outcome| {
        for keys in &tables {
            _ = keys.get(key).try_enter().map(|permit| permit.report(outcome));
        }
    };
    eventually("twenty periods pass", || {
        call("a", Failure);
        call("b", Failure);
        call("healthy", Success);
        counts("a").1.min(counts("b").1) > 20
    })
    .await;
    for (probes, periods) in [counts("a"), counts("b")] {
        assert!(probes <= 2 * periods, "{probes} probes in {periods} periods");
    }
    eventually("one recovers everywhere", || {
        call("a", Success);
        call("b", Failure);
        tables.iter().all(|keys| keys.get("a").status().phase == Phase::Healthy)
    })
    .await;
    assert_eq!(counts("healthy"), (0, 0));
    assert!(tables.iter().all(|keys| keys.get("b").status().phase != Phase::Healthy));
    assert!(fleet.iter().all(|parent| parent.can_run()));
}

#[tokio::test]
async fn a_success_and_a_hint_reach_the_same_key_over_either_protocol() {
    for options in [&[][..], &["--rename-command", "HELLO", ""]] {
        let server = RedisServer::start(options);
        let [first, second] = fleet(&server, lasting()).await;
        assert_keys_linked(&first, &second).await;
    }
}

#[tokio::test]
async fn an_old_success_does_not_cut_a_keys_next_backoff_short() {
    let server = RedisServer::start(&[]);
    let [first, second] = fleet(&server, lasting()).await;
    assert_keys_linked(&first, &second).await;
    let (_late, keys) = keyed(&server, lasting()).await;
    keys.get("down").mark_fail();
    sleep(ms(200)).await;
    assert!(!keys.get("down").can_run());
}

#[tokio::test]
async fn a_hint_holds_for_that_key_where_it_is_healthy_unknown_or_not_yet_started() {
    let server = RedisServer::start(&[]);
    // This one has its key before it has its link.
    let early = tower_backoff::Gate::named("db", brisk());
    let known = Gates::<String>::new(&early);
    known.get("a").try_enter().unwrap().succeed();
    let _link = early.link(Client::open(server.url()).unwrap());
    let (_told, told) = keyed(&server, brisk()).await;
    let (_wary, unknown) = keyed(&server, brisk().hint_limit(secs(60))).await;
    let canary = unknown.get("canary");

    hint(&told, "a");
    until_hints(&server, 1).await;
    hint(&told, "canary");
    eventually("they have arrived", || !known.get("a").can_run() && !canary.can_run()).await;
    let (_late, late) = keyed(&server, brisk()).await;
    for (keys, limit) in [(&known, 200), (&unknown, 60), (&late, 200)] {
        assert!(keys.get("a").try_enter().is_err());
        assert!((secs(limit - 30)..=secs(limit)).contains(&keys.get("a").status().time_left));
        assert!(keys.get("b").can_run() && keys.parent().can_run());
    }
    assert!((1..=260_000).contains(&command::<i64>(&server, &["PTTL", HINTS])));
}

#[tokio::test]
async fn a_reset_of_a_key_or_its_parent_withdraws_the_hint() {
    let server = RedisServer::start(&[]);
    let (parent, keys) = keyed(&server, brisk()).await;
    ["a", "b", "c"].iter().for_each(|key| hint(&keys, key));
    until_hints(&server, 3).await;
    keys.get("a").reset();
    until_hints(&server, 2).await;
    let (_late, late) = keyed(&server, brisk()).await;
    assert!(late.get("a").can_run() && !late.get("b").can_run());

    parent.reset();
    until_hints(&server, 0).await;
    let (_later, later) = keyed(&server, brisk()).await;
    assert!(later.get("b").can_run() && keys.get("b").can_run());
}

#[tokio::test]
async fn hints_come_back_after_a_restart_or_garbage() {
    let server = RedisServer::start(&[]);
    let (_replica, keys) = keyed(&server, brisk()).await;
    command::<()>(&server, &["SET", HINTS, "garbage"]);
    hint(&keys, "a");
    eventually("it is replaced", || command::<String>(&server, &["TYPE", HINTS]) == "zset").await;
    let port = server.port;
    drop(server);
    until_hints(&RedisServer::start_on(port, &[]), 1).await;
}

#[tokio::test]
async fn no_key_collides_with_another_or_shows_in_redis() {
    #[derive(Clone, PartialEq, Eq, Hash)]
    struct Token(String);

    impl fmt::Debug for Token {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("hidden")
        }
    }

    let server = RedisServer::start(&[]);
    let [told, other] = fleet(&server, lasting()).await;
    let namesake = Replica::new(&server.url(), r#"db["a"]"#, lasting()).connected().await;
    let [told, other] = [&told, &other].map(|parent| {
        let layer = || BackoffLayer::with_gate(&**parent);
        let hosts = layer().keyed(|host: &String| host.clone());
        let tenants = layer().keyed(|tenant: &String| tenant.to_lowercase());
        (hosts.gates().clone(), tenants.gates().clone(), Gates::<Token>::new(&**parent))
    });
    let long = |end| format!("sesame}} *\r\nhint 0 1\n{}{end}", "ü".repeat(400));
    told.2.get(&Token("sesame".into())).try_enter().unwrap().report(RetryAfter(secs(200)));
    hint(&told.0, "a");
    hint(&told.0, &long(1));
    eventually("they arrive", || {
        let gates = [other.0.get("a"), other.0.get(&long(1)), other.2.get(&Token("sesame".into()))];
        gates.iter().all(|gate| !gate.can_run())
    })
    .await;
    assert!(other.0.get(&long(2)).can_run() && other.2.get(&Token("a".into())).can_run());
    assert!(other.1.get("a").can_run() && namesake.can_run());

    told.0.get(&long(3)).mark_fail();
    sleep(ms(200)).await;
    told.0.get(&long(3)).mark_success();
    let names = || command::<Vec<String>>(&server, &["KEYS", "*"]);
    eventually("it has a record", || names().len() == 2).await;
    let members: Vec<String> = command(&server, &["ZRANGE", HINTS, "0", "-1"]);
    assert!(names().iter().chain(&members).all(|name| name.len() < 50 && !name.contains("sesame")));
}

#[tokio::test]
async fn a_keyed_layer_obeys_a_peers_hint() {
    let server = RedisServer::start(&[]);
    let (_told, told) = keyed(&server, Policy::default()).await;
    hint(&told, "a");
    until_hints(&server, 1).await;
    let late = Replica::join(&server, Policy::default()).await;
    let layer = BackoffLayer::with_gate(&*late).keyed(|host: &&str| host.to_string());
    let service = layer.layer(service_fn(async |_: &str| Ok::<_, std::io::Error>(())));
    assert!(rejection(service.clone().oneshot("a").await) > Some(secs(170)));
    service.oneshot("b").await.unwrap();
}

#[tokio::test]
async fn ten_thousand_failing_keys_cost_redis_a_bounded_amount() {
    let log = Log::capture();
    let server = RedisServer::start(&[]);
    let (replica, keys) = keyed(&server, brisk()).await;
    let gates: Vec<_> = (0..10_000).map(|key| keys.get(&key.to_string())).collect();
    let (start, before) = (Instant::now(), scripts_run(&server));
    for _ in 0..100 {
        for some in gates.chunks(500) {
            some.iter().for_each(|gate| _ = gate.try_enter().map(|permit| permit.fail()));
            sleep(ms(1)).await;
        }
        if gates.iter().all(|gate| gate.status().probes >= 3) {
            break;
        }
    }
    assert!(gates.iter().all(|gate| gate.status().probes >= 3), "a key was kept from probing");
    let commands = (scripts_run(&server) - before) as f64;
    assert!(commands <= 2.0 + 200.0 * start.elapsed().as_secs_f64(), "{commands} commands");
    assert!((1..=256).contains(&command::<u64>(&server, &["DBSIZE"])));
    replica.until_connected(true).await;
    // A loaded machine may make it time out, but nothing else may go wrong.
    let losses: Vec<_> = log.lines().into_iter().filter(|line| line.contains("alone")).collect();
    assert!(losses.iter().all(|line| line.contains("timed out")), "{losses:?}");
}

#[tokio::test]
async fn hints_for_ten_thousand_keys_all_arrive_and_no_more_are_kept() {
    let server = RedisServer::start(&[]);
    let (_told, told) = keyed(&server, brisk()).await;
    let before = scripts_run(&server);
    (0..10_000).for_each(|key| hint(&told, &key.to_string()));
    until_hints(&server, 10_000).await;
    assert!(scripts_run(&server) - before < 20);
    let (_late, late) = keyed(&server, brisk().max_keys(20_000)).await;
    assert!((0..10_000).all(|key| !late.get(&key.to_string()).can_run()));

    let others = Gates::<u32>::new(late.parent());
    let numbers = Gates::<u32>::new(told.parent());
    let last = numbers.get(&0);
    others.get(&0).try_enter().unwrap().report(RetryAfter(secs(250)));
    eventually("one more arrives", || !last.can_run()).await;
    until_hints(&server, 10_000).await;
}

#[tokio::test]
async fn an_idle_key_is_let_go_and_can_be_forgotten() {
    let server = RedisServer::start(&[]);
    let (_replica, keys) = keyed(&server, brisk().max_keys(1)).await;
    keys.get("idle").mark_fail();
    sleep(ms(200)).await;
    eventually("another key has its place", || keys.get("new").name().contains("new")).await;
}
