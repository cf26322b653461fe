//! The default policy in simulated trouble, on a paused clock.

mod world;

use tower_backoff::{Gate, Policy};

use self::world::{Score, Situation, named, random};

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
