//! The default policy in the simulation's named situations and in random ones, on a paused clock.

use std::{collections::BTreeMap, ops::Range};

use rayon::prelude::*;
use tower_backoff::{Gate, Policy};

use crate::{
    report,
    world::{Score, Situation, named, random},
};

/// The rules are not tuned to these.
const SEEDS: Range<u64> = 2000..2400;

fn score(situation: &Situation, seed: u64) -> Score {
    situation.score(&situation.play_paused(seed, |seed| Gate::new(Policy::default().seed(seed))))
}

pub fn run() {
    let situations = [named::dead(), named::overloaded(), named::flaky()].concat();
    let rows = situations.par_iter().map(|situation| {
        let scores = [0, 1, 2, 3, 4].map(|index| score(situation, SEEDS.start + index));
        let mean = |of: fn(Score) -> f64| scores.map(of).iter().sum::<f64>() / scores.len() as f64;
        let score =
            Score { served: mean(|score| score.served), failed: mean(|score| score.failed) };
        let Score { served, failed } = situation.goal;
        let failed = if failed.is_finite() { failed.to_string() } else { "any".into() };
        let missed = if score.meets(situation.goal) { "" } else { " **missed**" };
        format!("{} | {} | {served} / {failed}{missed}", situation.name, report::score(score))
    });
    report::table("named", "Situation | Ours | Floor", rows.collect::<Vec<_>>());

    let drawn = SEEDS.into_par_iter().map(|seed| {
        let situation = random::draw(seed);
        (score(&situation, seed), situation)
    });
    let drawn: Vec<_> = drawn.collect();
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    for (score, Situation { name, goal, .. }) in &drawn {
        if !score.meets(*goal) {
            println!("{name}: {}, against {}", report::score(*score), report::score(*goal));
        }
        // A name is the seed, and then the kinds in brackets.
        let kinds = name.split(['[', ']']).nth(1).unwrap();
        let kind = if kinds.contains(',') { "Two in a row" } else { kinds };
        by_kind.entry(kind).or_default().push((*score, *goal));
    }
    let all = by_kind.values().flatten().copied().collect();
    let rows = by_kind.into_iter().chain([("**All**", all)]).map(|(kind, scores)| {
        let near = scores.iter().filter(|(score, goal)| score.meets(*goal)).count();
        let fewest = scores.iter().map(|(score, _)| score.served).fold(f64::MAX, f64::min);
        let share = 100.0 * near as f64 / scores.len() as f64;
        format!("{kind} | {} | {near} | {share:.1}% | {fewest:.0}", scores.len())
    });
    report::table(
        "random",
        "Trouble | Situations | Near the floor | Share | Fewest successes",
        rows,
    );
}
