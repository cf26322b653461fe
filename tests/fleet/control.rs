//! Resets and pacing on linked gates.

use tokio::time::{Instant, sleep};
use tower_backoff::{Outcome::*, Phase, Policy};

use crate::{redis_server::RedisServer, replica::*, support::*};

async fn hinted_fleet(server: &RedisServer) -> [Replica; 3] {
    let fleet = fleet(server, brisk()).await;
    fleet[0].try_enter().unwrap().report(RetryAfter(secs(300)));
    eventually("all obey", || fleet.iter().all(|replica| !replica.can_run())).await;
    fleet
}

async fn until_hint(server: &RedisServer, is_kept: bool) {
    let ends = || command::<u64>(server, &["HGET", KEY, "hint_ends"]);
    eventually("the record has changed", || (ends() != 0) == is_kept).await;
}

#[tokio::test]
async fn a_new_replica_serves_once_all_have_been_reset_during_a_hint() {
    for (order, pause) in [([0, 1, 2], 0), ([0, 1, 2], 100), ([2, 1, 0], 0), ([2, 0, 1], 100)] {
        let server = RedisServer::start(&[]);
        let fleet = hinted_fleet(&server).await;
        for index in order {
            fleet[index].reset();
            sleep(ms(pause)).await;
        }
        sleep(ms(100)).await;
        until_hint(&server, false).await;
        assert!(Replica::join(&server, brisk()).await.can_run());
        assert!(fleet.iter().all(|replica| replica.status().phase == Phase::Healthy));

        fleet[1].try_enter().unwrap().report(RetryAfter(secs(30)));
        fleet[2].until(Phase::BackingOff).await;
    }
}

#[tokio::test]
async fn a_hint_stays_while_the_replica_that_got_it_obeys_it() {
    let server = RedisServer::start(&[]);
    let [told, reset, other] = hinted_fleet(&server).await;
    reset.reset();
    sleep(ms(100)).await;
    until_hint(&server, true).await;
    assert!(!Replica::join(&server, brisk()).await.can_run());
    assert!(reset.can_run() && !told.can_run() && !other.can_run());

    drop(told);
    other.reset();
    until_hint(&server, false).await;
}

#[tokio::test]
async fn a_reset_while_redis_is_away_withdraws_the_hint_later() {
    let server = RedisServer::start(&[]);
    let fleet = hinted_fleet(&server).await;
    command::<()>(&server, &["CLIENT", "KILL", "TYPE", "pubsub"]);
    eventually("all are alone", || fleet.iter().all(|one| !one.link.is_connected())).await;
    fleet.iter().for_each(|replica| replica.reset());
    until_hint(&server, false).await;
    eventually("all are back", || fleet.iter().all(|one| one.link.is_connected())).await;
    assert!(fleet.iter().all(|replica| replica.can_run()));
}

#[tokio::test]
async fn linked_gates_pace_an_overloaded_dependency() {
    const QUOTA: f64 = 200.0;
    let server = RedisServer::start(&[]);
    let fleet = fleet::<3>(&server, Policy::default()).await;
    let (mut tokens, mut filled) = (20.0, Instant::now());
    // Each replica offers up to five times the quota. Returns the calls served and refused.
    let mut run = async |seconds| {
        let (start, mut served, mut refused) = (Instant::now(), 0, 0);
        while start.elapsed() < secs(seconds) {
            sleep(ms(1)).await;
            tokens = (tokens + QUOTA * filled.elapsed().as_secs_f64()).min(20.0);
            filled = Instant::now();
            for _ in 0..fleet.len() {
                let Ok(permit) = fleet[fastrand::usize(..fleet.len())].try_enter() else {
                    continue;
                };
                if tokens >= 1.0 {
                    (tokens, served) = (tokens - 1.0, served + 1);
                    permit.succeed();
                } else {
                    refused += 1;
                    permit.report(Overloaded);
                }
            }
        }
        (served, refused)
    };
    run(5).await;
    let (served, refused) = run(4).await;
    println!("{served} served, {refused} refused");
    assert!(refused < served / 2, "{served} served, {refused} refused");
    assert!(fleet.iter().any(|replica| replica.status().rate.is_some()));
    assert!(fleet.iter().all(|replica| replica.link.is_connected()));
}
