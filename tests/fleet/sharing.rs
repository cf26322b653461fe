//! What linked gates share, and what they don't.

use tokio::time::{sleep, timeout};
use tower_backoff::{Gate, Outcome::*, Phase, Policy};

use crate::{redis_server::RedisServer, replica::*, support::*};

fn probes(fleet: &[Replica]) -> u64 {
    fleet.iter().map(|replica| replica.status().probes).sum()
}

/// A replica whose next failed probe takes it to a period of ten minutes.
async fn veteran(server: &RedisServer) -> Replica {
    let veteran = Replica::join(server, Policy::strict(ms(50), secs(600)).factor(1e6)).await;
    veteran.mark_fail();
    veteran
}

#[tokio::test]
async fn a_healthy_fleet_is_silent() {
    let server = RedisServer::start(&[]);
    let mut fleet = fleet::<3>(&server, Policy::default()).await;
    let before = scripts_run(&server);
    fleet.iter_mut().for_each(|replica| replica.calls(Success));
    sleep(ms(300)).await;
    assert_eq!((scripts_run(&server), command(&server, &["DBSIZE"])), (before, 0));
}

#[tokio::test]
async fn replicas_share_one_schedule_and_take_turns() {
    let server = RedisServer::start(&[]);
    let mut fleet = fleet::<6>(&server, brisk()).await;
    fleet.iter_mut().for_each(|replica| replica.calls(Failure));
    eventually("each has had turns", || fleet.iter().all(|replica| replica.status().probes >= 2))
        .await;
    let periods = fleet.iter().map(|replica| replica.status().backoffs).min().unwrap();
    assert!(probes(&fleet) <= 2 * periods, "{} probes in {periods} periods", probes(&fleet));
    assert!((1..=61_000).contains(&command::<i64>(&server, &["PTTL", KEY])));

    fleet.iter_mut().for_each(|replica| replica.calls(Success));
    for replica in &fleet {
        replica.until(Phase::Healthy).await;
    }
}

#[tokio::test]
async fn waiting_callers_take_turns_too() {
    let server = RedisServer::start(&[]);
    let fleet = fleet::<6>(&server, brisk()).await;
    for gate in fleet.iter().map(|replica| Gate::clone(replica)) {
        tokio::spawn(async move {
            loop {
                gate.enter().await.fail();
            }
        });
    }
    eventually("ten periods pass", || fleet[0].status().backoffs >= 10).await;
    assert!(probes(&fleet) <= 2 * fleet[0].status().backoffs);
}

#[tokio::test]
async fn a_success_anywhere_lets_each_probe_and_recover_on_its_own() {
    let server = RedisServer::start(&[]);
    let [finder, mut healed, mut broken, idle] = fleet(&server, lasting()).await;
    [&finder, &healed, &broken, &idle].iter().for_each(|replica| replica.mark_fail());
    healed.calls(Success);
    broken.calls(Failure);
    finder.mark_success();
    healed.until(Phase::Healthy).await;
    eventually("the broken one has probed", || broken.status().failures == 2).await;
    sleep(ms(100)).await;
    assert_eq!((broken.status().probes, finder.status().phase), (1, Phase::Healthy));
    assert!(idle.can_run() && idle.status().phase == Phase::BackingOff);
}

#[tokio::test]
async fn a_replica_that_always_fails_stops_nobody_and_lengthens_no_blip() {
    let server = RedisServer::start(&[]);
    let mut healthy = Replica::join(&server, Policy::strict(ms(50), secs(600))).await;
    let broken = [veteran(&server).await, veteran(&server).await];
    let [before, during] = [broken[0].enter().await, broken[1].enter().await];
    before.fail();
    healthy.calls(Success);
    sleep(ms(200)).await;
    assert_eq!(healthy.status().backoffs, 0);

    healthy.calls(Failure);
    eventually("a probe fails", || healthy.status().failures >= 2).await;
    // Also when its failures arrive in the middle of the blip.
    during.fail();
    eventually("more probes fail", || healthy.status().failures >= 3).await;
    assert!(healthy.status().period < secs(10));
    healthy.calls(Success);
    healthy.until(Phase::Healthy).await;
}

#[tokio::test]
async fn a_replica_with_rare_calls_gets_its_turn_beside_busy_broken_ones() {
    let server = RedisServer::start(&[]);
    let [mut first, mut second, rare] = fleet(&server, brisk()).await;
    first.calls(Failure);
    second.calls(Failure);
    rare.mark_fail();
    for _ in 0..40 {
        sleep(ms(330)).await;
        if let Ok(probe) = rare.try_enter() {
            return probe.succeed();
        }
    }
    panic!("it never got to probe");
}

#[tokio::test]
async fn idle_replicas_hold_nobody_up() {
    let server = RedisServer::start(&[]);
    let mut fleet = fleet::<5>(&server, brisk()).await;
    for replica in &fleet {
        replica.mark_fail();
        assert!(!replica.can_run(), "it asks once, and then goes idle");
    }
    fleet[0].calls(Failure);
    eventually("the busy one probes on", || fleet[0].status().probes >= 5).await;
    assert_eq!(probes(&fleet[1..]), 0);
}

#[tokio::test]
async fn a_replica_that_dies_or_hangs_during_its_turn_holds_nobody_up() {
    for dies in [true, false] {
        let server = RedisServer::start(&[]);
        let [holder, mut other] = fleet(&server, Policy::strict(ms(50), secs(600))).await;
        holder.mark_fail();
        let _probe = holder.enter().await;
        assert_ne!(command::<u64>(&server, &["HGET", KEY, "holder"]), 0);
        let _alive = (!dies).then_some(holder);
        other.mark_fail();
        other.calls(Success);
        other.until(Phase::Healthy).await;
    }
}

#[tokio::test]
async fn an_abandoned_probe_gives_the_turn_back() {
    let server = RedisServer::start(&[]);
    let replica = Replica::join(&server, brisk()).await;
    replica.mark_fail();
    drop(replica.enter().await);
    replica.pause(FOREVER);
    eventually("the turn is free", || command::<u64>(&server, &["HGET", KEY, "holder"]) == 0).await;
}

#[tokio::test]
async fn a_hint_holds_for_all_within_each_ones_limit_also_for_latecomers() {
    let server = RedisServer::start(&[]);
    let [told, other] = fleet(&server, brisk()).await;
    let wary = Replica::join(&server, brisk().hint_limit(secs(60))).await;
    let deaf = Replica::join(&server, brisk().hint_limit(secs(0))).await;
    told.try_enter().unwrap().report(RetryAfter(secs(200)));
    other.until(Phase::BackingOff).await;
    wary.until(Phase::BackingOff).await;
    let late = Replica::join(&server, brisk()).await;

    // Not even a success elsewhere cuts it short.
    deaf.mark_fail();
    deaf.mark_success();
    sleep(ms(100)).await;
    for (replica, limit) in [(&told, 200), (&other, 200), (&late, 200), (&wary, 60)] {
        assert!((secs(limit - 30)..=secs(limit)).contains(&replica.status().time_left));
        assert_eq!(replica.status().backoffs, 1);
    }
    assert!(deaf.can_run());
}

#[tokio::test]
async fn a_latecomer_takes_up_the_fleets_period_after_one_probe() {
    let server = RedisServer::start(&[]);
    let policy = Policy::strict(ms(50), secs(600));
    let veteran = veteran(&server).await;
    veteran.enter().await.fail();
    eventually("it is recorded", || command::<u64>(&server, &["HGET", KEY, "failed"]) > 0).await;
    let mut late = Replica::join(&server, policy).await;
    assert!(late.can_run());
    late.calls(Failure);
    eventually("it has caught up", || late.status().period == secs(600)).await;
    assert_eq!(late.status().probes, 1);
}

#[tokio::test]
async fn names_and_databases_keep_fleets_apart() {
    let server = RedisServer::start(&[]);
    let name = "d* {b}\r\n'ü\"";
    let join =
        |url: String, name| async move { Replica::new(&url, name, lasting()).connected().await };
    let (first, second) = (join(server.url(), name).await, join(server.url(), name).await);
    let strangers = [join(server.url(), "db").await, join(server.url() + "/1", name).await];
    strangers.iter().for_each(|stranger| stranger.mark_fail());
    assert_linked(&first, &second).await;
    assert!(strangers.iter().all(|stranger| !stranger.can_run()));
    assert_eq!(
        command::<Vec<String>>(&server, &["KEYS", "*"]),
        [format!("tower-backoff:v1:{name}")]
    );
}

#[tokio::test]
async fn dropping_the_link_ends_its_task_and_frees_the_gate() {
    let server = RedisServer::start(&[]);
    let replica = Replica::join(&server, brisk()).await;
    let gate = replica.clone();
    drop(replica);
    let tasks = tokio::runtime::Handle::current().metrics();
    eventually("no task is left", || tasks.num_alive_tasks() == 0).await;
    gate.mark_fail();
    sleep(ms(50)).await;
    timeout(ms(0), gate.enter()).await.expect("no turn is needed").succeed();
}

#[tokio::test]
#[should_panic(expected = "needs a name")]
async fn an_unnamed_gate_cannot_be_linked() {
    let server = RedisServer::start(&[]);
    _ = Gate::default().link(redis::Client::open(server.url()).unwrap());
}

#[tokio::test]
async fn a_failing_health_check_or_a_faster_policy_keeps_no_peer_from_probing() {
    let server = RedisServer::start(&[]);
    let [checked, steady] = fleet(&server, Policy::strict(ms(200), ms(400))).await;
    let mut fast = Replica::join(&server, Policy::strict(ms(10), ms(20))).await;
    fast.calls(Failure);
    tokio::spawn(async move {
        loop {
            checked.mark_fail();
            sleep(ms(20)).await;
        }
    });
    steady.mark_fail();
    timeout(secs(20), steady.enter()).await.expect("it never got to probe").succeed();
}

#[tokio::test]
async fn a_link_can_be_replaced() {
    let server = RedisServer::start(&[]);
    let [mut first, second] = fleet(&server, lasting()).await;
    let new = first.link(redis::Client::open(server.url()).unwrap());
    eventually("it has joined", || new.is_connected()).await;
    first.link = new;
    sleep(ms(50)).await;
    assert_linked(&first, &second).await;
}

#[tokio::test]
async fn a_replica_that_nobody_calls_asks_for_no_turn() {
    let server = RedisServer::start(&[]);
    let replica = Replica::join(&server, brisk()).await;
    replica.mark_fail();
    replica.enter().await.fail();
    let field = |name| command::<Option<u64>>(&server, &["HGET", KEY, name]);
    eventually("it is recorded", || field("failed") > Some(0)).await;
    let before = field("changed");
    sleep(ms(300)).await;
    assert_eq!(field("changed"), before);
    assert!(replica.can_run(), "its next caller may probe all the same");
}

#[tokio::test]
async fn a_lone_replica_takes_a_turn_for_each_waiter_and_counts_each_failure_once() {
    let server = RedisServer::start(&[]);
    let replica = Replica::join(&server, Policy::strict(ms(100), secs(600))).await;
    replica.mark_fail();
    let probe = async || {
        let probe = replica.enter().await;
        assert_ne!(command::<u64>(&server, &["HGET", KEY, "holder"]), 0);
        probe.fail();
    };
    tokio::join!(probe(), probe(), probe());
    sleep(ms(50)).await;
    assert_eq!((replica.status().backoffs, replica.status().period), (4, ms(800)));
}

#[tokio::test]
async fn a_turn_that_no_caller_uses_is_given_back() {
    let server = RedisServer::start(&[]);
    let replica = Replica::join(&server, brisk()).await;
    replica.mark_fail();
    assert!(!replica.can_run());
    eventually("it is free again", || {
        command::<Option<u64>>(&server, &["HGET", KEY, "holder"]) == Some(0)
    })
    .await;
}

#[tokio::test]
async fn old_news_is_not_acted_on_again() {
    let server = RedisServer::start(&[]);
    let [finder, other] = fleet(&server, lasting()).await;
    assert_linked(&finder, &other).await;
    finder.try_enter().unwrap().report(RetryAfter(secs(200)));
    other.until(Phase::BackingOff).await;
    other.reset();
    other.mark_fail();
    let before = other.status().backoffs;

    // Each of its turns and failures publishes the record, with that success and hint in it.
    let mut noisy = Replica::join(&server, brisk().hint_limit(secs(0))).await;
    noisy.calls(Failure);
    eventually("it has probed", || noisy.status().probes >= 3).await;
    assert!(other.status().time_left > secs(500) && other.status().backoffs == before);
}

#[tokio::test]
async fn unanswered_probes_follow_one_schedule_and_the_first_is_joined_in_its_own_turn() {
    let server = RedisServer::start(&[]);
    let fleet = fleet::<6>(&server, Policy::tolerant(ms(100), secs(2))).await;
    fleet.iter().for_each(|replica| replica.mark_fail());
    let mut unanswered = Vec::new();
    eventually("five probes are out", || {
        let enter = |(index, replica): (usize, &Replica)| Some((index, replica.try_enter().ok()?));
        unanswered.extend(fleet.iter().enumerate().filter_map(enter));
        unanswered.len() >= 5
    })
    .await;
    assert_eq!(unanswered[0].0, unanswered[1].0);
    let periods = fleet.iter().map(|replica| replica.status().backoffs).min().unwrap();
    assert!(probes(&fleet) <= 2 * periods, "{} probes in {periods} periods", probes(&fleet));
}
