//! The default policy in simulated trouble, on a paused clock.

mod world;

use std::{
    ops::Range,
    sync::{Arc, Mutex},
};

use tokio::time::Instant;
use tower_backoff::{Event, Gate, Policy};

use self::world::{
    Callers, Score, Situation,
    dependency::{Behaviour, Limit, Second},
    named, random,
};

/// The mean of two seeds, as arrivals differ by chance from what is counted as possible.
fn score(situation: &Situation, policy: &Policy) -> Score {
    let gate = |seed| Gate::new(policy.clone().seed(seed));
    let [first, second] = [2, 3].map(|seed| situation.score(&situation.play_paused(seed, gate)));
    Score {
        served: first.served.midpoint(second.served),
        failed: first.failed.midpoint(second.failed),
    }
}

fn assert_goals(situations: Vec<Situation>) {
    for situation in situations {
        let score = score(&situation, &Policy::default());
        assert!(score.meets(situation.goal), "{}: {score:?}", situation.name);
    }
}

#[test]
fn a_flaky_dependency_is_left_alone() {
    assert_goals(named::flaky());
}

#[test]
fn an_overloaded_dependency_is_paced() {
    assert_goals(named::overloaded());
}

#[test]
fn a_dead_dependency_is_spared() {
    assert_goals(named::dead());
}

#[test]
fn a_slow_start_does_no_harm_under_overload() {
    for situation in named::overloaded() {
        let gate = |seed| Gate::new(Policy::default().slow_start(200).seed(seed));
        let score = situation.score(&situation.play_paused(1, gate));
        assert!(score.served >= 75.0, "{}: {score:?}", situation.name);
    }
}

#[test]
fn without_pacing_an_overload_goes_through() {
    let situation = &named::overloaded()[0];
    assert!(score(situation, &Policy::default().pace(false)).failed > 90.0);
}

/// The benchmark plays hundreds. These are the first small ones.
#[test]
fn situations_drawn_at_random_come_near_their_floors() {
    let small = (0..)
        .map(|seed| (seed, random::draw(seed)))
        .filter(|(_, drawn)| drawn.possible() < 15_000.0);
    let missed: Vec<_> = small
        .take(40)
        .filter(|(seed, drawn)| {
            let gate = |seed| Gate::new(Policy::default().seed(seed));
            !drawn.score(&drawn.play_paused(*seed, gate)).meets(drawn.goal)
        })
        .collect();
    assert!(missed.len() <= 2, "{missed:#?}");
}

/// The timeline of `docs/rules.md`.
#[test]
fn flaky_then_overloaded_then_dead_then_back() {
    let well = Behaviour::HEALTHY;
    let limited = well.limited(Limit::Quota { rate: 60.0, burst: 6.0 });
    let acts = [well.failing(0.3), limited, well.failing(1.0), well].map(|act| (20.0, act));
    let situation = named::situation("timeline", Callers::Arrivals(200.0), &acts, (0.0, 0.0));
    let events = Arc::new(Mutex::new(Vec::new()));
    let seconds = situation.play_paused(1, |seed| {
        let (gate, start, events) =
            (Gate::new(Policy::default().seed(seed)), Instant::now(), Arc::clone(&events));
        gate.on_event(move |_, event| {
            events.lock().unwrap().push((start.elapsed().as_secs(), event))
        });
        gate
    });
    let first = |from: u64, is: fn(&Event) -> bool| {
        events.lock().unwrap().iter().find(|(time, event)| *time >= from && is(event)).unwrap().0
    };
    assert_eq!(first(0, |event| matches!(event, Event::Pacing { .. })), 0);
    assert!(first(0, |event| matches!(event, Event::PacingEnded { .. })) <= 1);
    assert!(first(20, |event| matches!(event, Event::Pacing { .. })) <= 21);
    assert!((40..42).contains(&first(0, |event| matches!(event, Event::BackingOff { .. }))));
    assert!((60..62).contains(&first(0, |event| matches!(event, Event::Recovered { .. }))));
    let calls = |second: &Second| second.successes + second.failures;
    let mean = |range: Range<usize>| {
        seconds[range.clone()].iter().map(calls).sum::<u32>() / range.len() as u32
    };
    assert!(
        mean(2..20) > 180
            && (55..70).contains(&mean(24..40))
            && mean(44..60) <= 1
            && mean(62..80) > 180
    );
}
