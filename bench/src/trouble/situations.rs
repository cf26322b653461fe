//! The situations of the comparison. None is longer than a minute, as they play in real time.

use crate::world::{
    Callers::{self, *},
    Situation,
    dependency::{Behaviour, Limit::*},
    named,
};

const OK: Behaviour = Behaviour::HEALTHY;
const DEAD: Behaviour = OK.failing(1.0);

/// The chart shows the first situation of each kind.
pub const KINDS: [&str; 3] = ["Dead", "Overloaded", "Flaky"];

/// The seconds in which the chart's situations are in trouble.
pub const TROUBLE: [f64; 2] = [10.0, 45.0];

fn spell(trouble: Behaviour) -> [(f64, Behaviour); 3] {
    let healthy = OK.taking(trouble.answer_time, trouble.error_time);
    [(TROUBLE[0], healthy), (TROUBLE[1] - TROUBLE[0], trouble), (60.0 - TROUBLE[1], healthy)]
}

/// Each with its kind.
pub fn all() -> Vec<(&'static str, Situation)> {
    let new =
        |name, callers: Callers, acts: &[_]| named::situation(name, callers, acts, (0.0, 0.0));
    let pool = OK.taking(0.2, 0.02).limited(Pool(50));
    let dead = vec![
        new("an outage of 35 s", Arrivals(200.0), &spell(DEAD)),
        new("the same, with 20 workers", Workers(20), &spell(DEAD.taking(0.1, 0.05))),
        new("a hang, with a timeout of 1 s", Arrivals(200.0), &spell(DEAD.taking(0.05, 1.0))),
        new("a blip of 150 ms", Arrivals(500.0), &[(5.0, OK), (0.15, DEAD), (4.85, OK)]),
        new("down one second in five", Arrivals(200.0), &[(4.0, OK), (1.0, DEAD)].repeat(12)),
    ];
    let quota = OK.limited(Quota { rate: 100.0, burst: 10.0 });
    let queue = OK.limited(Queue { rate: 100.0, timeout: 1.0 });
    let overloaded = vec![
        new("twice what a pool takes", Arrivals(500.0), &spell(pool)),
        new("100 workers on 50 slots", Workers(100), &[(60.0, pool.taking(0.2, 0.05))]),
        new("three times a quota", Arrivals(300.0), &[(60.0, quota)]),
        new("twice what a queue takes", Arrivals(200.0), &[(60.0, queue)]),
        new("2,000 waiters released onto 50 slots", Backlog(2000), &[(1.0, DEAD), (14.0, pool)]),
    ];
    let slow = OK.failing(0.2).taking(5.0, 0.002);
    let noisy = new("one caller repeats a bad request", Arrivals(20.0), &[(10.0, OK), (50.0, OK)]);
    let flaky = vec![
        new("half fail", Arrivals(200.0), &spell(OK.failing(0.5))),
        new("5% fail", Arrivals(200.0), &[(60.0, OK.failing(0.05))]),
        new("70% fail", Arrivals(200.0), &[(5.0, OK), (55.0, OK.failing(0.7))]),
        new("20% fail fast, answers take 5 s", Arrivals(100.0), &[(60.0, slow)]),
        Situation { bad_requests: 100.0, ..noisy },
    ];
    let kinds = KINDS.into_iter().zip([dead, overloaded, flaky]);
    kinds.flat_map(|(kind, all)| all.into_iter().map(move |one| (kind, one))).collect()
}
