//! One gate per key.

use std::{
    sync::{Arc, Barrier, Mutex},
    thread,
    time::Duration,
};

use tokio::time::{Instant, advance, sleep};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt, util::BoxCloneService};
use tower_backoff::{BackoffLayer, Event, Gate, Outcome, Phase, Policy, keyed::Gates};

use crate::support::{Order::*, *};

/// A keyed layer over room for one call.
fn hosts(gate: &Gate, max_wait: Duration) -> BoxCloneService<(char, Order), (), BoxError> {
    ServiceBuilder::new()
        .layer(
            BackoffLayer::with_gate(gate)
                .delay(max_wait)
                .keyed(|request: &(char, Order)| request.0),
        )
        .concurrency_limit(1)
        .map_request(|(_, order)| order)
        .service(Dependency::default())
        .boxed_clone()
}

fn keys(gates: &Gates<u32>) -> Vec<u32> {
    let mut keys: Vec<_> = gates.list().into_iter().map(|(key, _)| key).collect();
    keys.sort_unstable();
    keys
}

#[tokio::test(start_paused = true)]
async fn one_failing_key_leaves_the_rest_alone() {
    let gate = Gate::new(strict());
    let mut service = hosts(&gate, secs(0));
    for period in [MIN, 2 * MIN] {
        assert_eq!(rejection(service.clone().oneshot(('a', Fail)).await), None);
        assert_eq!(
            rejection(service.ready().await.unwrap().call(('a', Succeed)).await),
            Some(period)
        );
        service.clone().oneshot(('b', Succeed)).await.unwrap();
        sleep(period).await;
    }
    let mut listed = Gates::<char>::new(&gate).list();
    listed.sort_by_key(|(key, _)| *key);
    let listed: Vec<_> =
        listed.iter().map(|(key, status)| (*key, status.phase, status.rejections)).collect();
    assert_eq!(listed, [('a', Phase::BackingOff, 2), ('b', Phase::Healthy, 0)]);
    let total = gate.status();
    assert_eq!(
        (total.phase, total.backoffs, total.probes, total.rejections),
        (Phase::Healthy, 2, 1, 2)
    );
}

#[tokio::test(start_paused = true)]
async fn calls_waiting_on_one_key_hold_no_inner_capacity() {
    let gate = Gate::new(strict());
    let (mut service, start) = (hosts(&gate, FOREVER), Instant::now());
    service.clone().oneshot(('a', Fail)).await.unwrap_err();
    let mut waiting = Vec::new();
    for _ in 0..3 {
        waiting.push(tokio::spawn(service.ready().await.unwrap().call(('a', FailAfter(ms(10))))));
    }
    // Before the first probe, and after it, when the others have queued behind it.
    for time in [ms(100), ms(300)] {
        tokio::time::sleep_until(start + time).await;
        service.clone().oneshot(('b', Succeed)).await.unwrap();
        assert_eq!(start.elapsed(), time);
    }
    assert_eq!(gate.status().waiters, 2);
    for call in waiting {
        assert_eq!(rejection(call.await.unwrap()), None);
    }
    assert_eq!(start.elapsed(), 7 * MIN + ms(30));
}

#[tokio::test(start_paused = true)]
async fn max_wait_and_the_limit_on_waiters_hold_across_keys() {
    let gate = Gate::new(strict().max_waiters(1));
    let service = hosts(&gate, secs(1));
    let gates = Gates::new(&gate);
    gates.get(&'a').mark_fail();
    gates.get(&'b').mark_fail();
    gates.get(&'c').pause(secs(2));
    assert_eq!(rejection(service.clone().oneshot(('c', Succeed)).await), Some(secs(2)));
    let first = tokio::spawn(service.clone().oneshot(('a', Succeed)));
    settle().await;
    assert!(rejection(service.oneshot(('b', Succeed)).await).is_some());
    first.await.unwrap().unwrap();
    assert_eq!((gate.status().rejections, gate.status().waiters), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_new_keys_wipes_no_backoff_and_no_key_in_use() {
    let gates = Gates::new(tolerant().max_keys(100));
    gates.get(&0).mark_fail();
    gates.get(&1).pause(FOREVER);
    let (_held, in_flight) = (gates.get(&2), gates.get(&3).try_enter().unwrap());
    for key in 1000..20_000 {
        gates.get(&key).try_enter().unwrap().succeed();
        if key % 50 == 0 {
            gates.get(&4).mark_success();
        }
    }
    assert_eq!(
        (keys(&gates).len(), &keys(&gates)[..5], gates.ungated()),
        (100, &[0, 1, 2, 3, 4][..], 0)
    );
    in_flight.report(Outcome::RetryAfter(secs(1)));
    assert!([0, 1, 3].iter().all(|key| !gates.get(key).can_run()));
    (0..10).for_each(|_| gates.get(&4).mark_fail());
    assert!(gates.get(&4).can_run(), "a busy key kept its passes");
}

#[tokio::test(start_paused = true)]
async fn a_table_full_of_backoffs_lets_new_keys_pass_and_says_so() {
    let gates = Gates::new(Policy::strict(secs(100), secs(100)).max_keys(3));
    let events = record_events(gates.parent());
    let reports =
        || events.lock().unwrap().iter().filter(|&&event| event == Event::KeysExhausted).count();
    for key in 0..10 {
        gates.get(&key).try_enter().unwrap().report(Outcome::RetryAfter(secs(1)));
    }
    gates.get(&9).mark_fail();
    assert!(gates.get(&9).can_run());
    assert_eq!((keys(&gates), gates.ungated(), reports()), (vec![0, 1, 2], 9, 1));
    sleep(secs(60)).await;
    gates.parent().pause(FOREVER);
    assert!(!gates.get(&9).can_run());
    assert_eq!(reports(), 2);

    gates.parent().resume();
    gates.get(&1).mark_success();
    gates.get(&9).mark_fail();
    assert_eq!(keys(&gates), [0, 2, 9]);

    let (ungated, late) = (gates.get(&10), gates.get(&10).try_enter().unwrap());
    gates.parent().reset();
    late.report(Outcome::RetryAfter(secs(60)));
    assert!(ungated.can_run(), "one key's hint must not hold for all that found no room");
}

#[tokio::test(start_paused = true)]
async fn an_idle_schedule_is_forgotten_but_not_before_its_time() {
    for (policy, recovers, kept_for) in [
        (strict(), false, MIN + MAX),
        (Policy::strict(MIN, FOREVER), false, MIN + secs(60)),
        (Policy::strict(secs(100), FOREVER), false, secs(200)),
        (strict().reset_after(secs(600)), true, MAX),
    ] {
        let gates = Gates::new(policy.max_keys(1));
        gates.get(&0).mark_fail();
        if recovers {
            gates.get(&0).mark_success();
        }
        advance(kept_for - ms(1)).await;
        gates.get(&1);
        assert_eq!(keys(&gates), [0]);
        advance(ms(1)).await;
        gates.get(&1);
        assert_eq!(keys(&gates), [1]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_table_finds_its_one_free_place() {
    let gates = Gates::new(Policy::strict(secs(100), secs(100)).max_keys(74));
    (0..75).for_each(|key| gates.get(&key).mark_fail());
    gates.get(&7).mark_success();
    (0..10).for_each(|_| gates.get(&1000).mark_fail());
    assert!(!gates.get(&1000).can_run(), "after a few misses");
    gates.get(&8).mark_success();
    sleep(secs(1)).await;
    gates.get(&1001).mark_fail();
    assert!(!gates.get(&1001).can_run(), "after a second");
}

#[tokio::test(start_paused = true)]
async fn the_parents_controls_reach_every_key_as_one_event() {
    let gates = Gates::new(strict());
    let parent = gates.parent();
    gates.get(&0).mark_fail();
    let events = record_events(parent);
    parent.pause(FOREVER);
    let waiting = tokio::spawn({
        let gate = gates.get(&1);
        async move { gate.enter().await }
    });
    settle().await;
    assert!(gates.list().iter().all(|(_, status)| status.phase == Phase::Paused));
    parent.resume();
    waiting.await.unwrap().succeed();
    parent.set_policy(Policy::strict(secs(9), secs(9)));
    assert_eq!(gates.get(&0).status().period, secs(9));
    parent.reset();
    assert!(gates.get(&0).can_run());
    assert_eq!(events.lock().unwrap().len(), 4);

    parent.pause(secs(1));
    gates.get(&0).pause(FOREVER);
    sleep(secs(1)).await;
    assert!(parent.can_run() && gates.get(&1).can_run() && !gates.get(&0).can_run());
}

#[test]
fn the_parents_listener_hears_keys_and_may_use_the_table() {
    let parent = Gate::named("hosts", strict());
    let gates = Gates::<String>::new(&parent);
    let heard = Arc::new(Mutex::new(Vec::new()));
    let (sink, table) = (Arc::clone(&heard), gates.clone());
    parent.on_event(move |gate, _| {
        table.get("b");
        sink.lock().unwrap().push((gate.name().to_owned(), table.list().len()));
    });
    gates.get("a\n").mark_fail();
    assert_eq!(*heard.lock().unwrap(), [(r#"hosts["a\n"]"#.to_owned(), 2)]);
    assert!(Gates::<u32>::new(&parent).list().is_empty());
    assert!(format!("{gates:?}").contains("hosts"));
}

#[tokio::test(start_paused = true)]
async fn with_room_for_all_keys_each_behaves_as_a_gate_of_its_own() {
    for seed in 0..50 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let policy = tolerant()
            .passes(rng.u32(0..2))
            .slow_start(rng.u32(0..6))
            .reset_after(secs(rng.u64(0..3)));
        let gates = Gates::new(policy.clone().max_keys(4));
        let twins = [0, 1, 2, 3].map(|key| Gate::new(gates.get(&key).policy()));
        for _ in 0..300 {
            let (key, outcome) =
                (rng.usize(0..4), *rng.choice(&[Outcome::Success, Outcome::Failure]).unwrap());
            for gate in [&gates.get(&key), &twins[key]] {
                _ = gate.try_enter().map(|permit| permit.report(outcome));
            }
            assert_eq!(gates.get(&key).status(), twins[key].status(), "seed {seed}");
            advance(ms(rng.u64(0..300))).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_parents_timed_pause_ends_with_one_event_also_for_new_keys() {
    let gates = Gates::new(strict());
    gates.get(&0);
    gates.parent().pause(secs(1));
    sleep(secs(2)).await;
    let events = record_events(gates.parent());
    assert!(Gates::new(gates.parent()).get(&'a').can_run());
    assert!((0..5).all(|key| gates.get(&key).can_run()));
    assert_eq!(format!("{:?}", events.lock().unwrap()), "[Resumed { expired: true }]");

    gates.get(&0).pause(secs(1));
    sleep(secs(1)).await;
    assert!(gates.get(&0).can_run());
    assert_eq!(events.lock().unwrap().len(), 3, "a key's own pause is its own to announce");
}

#[test]
fn a_parent_has_one_live_table_for_each_type_of_key() {
    let parent = Gate::new(strict());
    Gates::new(&parent).get(&1_u32).mark_fail();
    let (numbers, _letters) = (Gates::new(&parent), Gates::<char>::new(&parent));
    numbers.get(&2_u32).mark_fail();
    assert_eq!(keys(&Gates::new(&parent)), [2]);
}

#[tokio::test(start_paused = true)]
async fn a_short_pause_of_the_parent_ends_no_longer_one() {
    let gates = Gates::new(strict());
    gates.get(&0).pause(FOREVER);
    gates.parent().pause(ms(10));
    sleep(secs(1)).await;
    assert!(!gates.get(&0).can_run() && gates.get(&1).can_run());
}

#[test]
fn a_pause_has_reached_the_keys_while_another_thread_delivers_events() {
    let (gates, stuck) = (Gates::new(strict()), Arc::new(Barrier::new(2)));
    let (key, barrier) = (gates.get(&0), Arc::clone(&stuck));
    gates.parent().on_event(move |_, event| {
        if event == Event::Reset {
            barrier.wait();
            barrier.wait();
        }
    });
    let could_run = thread::scope(|scope| {
        scope.spawn(|| gates.parent().reset());
        stuck.wait();
        gates.parent().pause(FOREVER);
        let could_run = key.can_run();
        stuck.wait();
        could_run
    });
    assert!(!could_run);
}

#[tokio::test(start_paused = true)]
async fn layers_share_their_keys_only_if_they_have_the_same_function() {
    type Request = (&'static str, &'static str);
    let gate = Gate::new(strict());
    let layer = || BackoffLayer::with_gate(&gate);
    let by_host = || layer().keyed(|request: &Request| request.0.to_owned());
    let by_part = |first: bool| {
        layer().keyed(move |request: &Request| if first { request.0 } else { request.1 }.to_owned())
    };
    let hosts = by_host();
    hosts.gates().get("acme").mark_fail();
    assert!(!by_host().gates().get("acme").can_run());
    assert!(layer().keyed(|request: &Request| request.1.to_owned()).gates().get("acme").can_run());
    let firsts = by_part(true);
    firsts.gates().get("acme").mark_fail();
    assert!(by_part(false).gates().get("acme").can_run());
}

#[tokio::test(start_paused = true)]
async fn a_key_with_a_policy_or_a_listener_of_its_own_is_kept() {
    let gates = Gates::new(tolerant().max_keys(10));
    gates.get(&0).set_policy(strict());
    let events = record_events(&gates.get(&1));
    sleep(secs(3600)).await;
    (100..1000).for_each(|key| drop(gates.get(&key)));
    gates.get(&1).mark_fail();
    assert_eq!((gates.get(&0).policy(), events.lock().unwrap().len()), (strict(), 1));
}

#[test]
fn a_key_has_a_limit_on_its_length_and_on_its_name() {
    let gates = Gates::<String>::new(Gate::named("tenants", strict()));
    let long = gates.get(&"k".repeat(1000));
    assert!(long.name().len() <= "tenants[]".len() + 128 && long.name().ends_with("k…]"));
    gates.get(&"k".repeat(1 << 20)).mark_fail();
    assert_eq!((gates.list().len(), gates.ungated()), (1, 1));
}

#[test]
fn a_keyed_service_gives_access_to_its_inner_one() {
    let mut service = tower::Layer::layer(&layer().keyed(|_: &Order| 0), 1);
    *service.get_mut() += 1;
    assert_eq!((*service.get_ref(), service.into_inner()), (2, 2));
}
