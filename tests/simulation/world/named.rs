//! Situations of each kind, with what the default policy must reach in them.

use super::{
    Callers::{self, *},
    Score, Situation,
    dependency::{Behaviour, Errors::*, Limit::*},
};

const OK: Behaviour = Behaviour::HEALTHY;
const DEAD: Behaviour = OK.failing(1.0);
const ANY: f64 = f64::INFINITY;

pub fn situation(
    name: &str,
    callers: Callers,
    acts: &[(f64, Behaviour)],
    goal: (f64, f64),
) -> Situation {
    let goal = Score { served: goal.0, failed: goal.1 };
    Situation { name: name.into(), callers, acts: acts.into(), guards: 1, bad_requests: 0.0, goal }
}

pub fn flaky() -> Vec<Situation> {
    let slow = OK.failing(0.2).taking(5.0, 0.002);
    let noisy = situation(
        "one caller repeats a bad request",
        Arrivals(20.0),
        &[(30.0, OK), (120.0, OK)],
        (92.0, ANY),
    );
    vec![
        situation("5% fail", Arrivals(200.0), &[(120.0, OK.failing(0.05))], (99.0, ANY)),
        situation("half fail", Arrivals(200.0), &[(5.0, OK), (60.0, OK.failing(0.5))], (97.0, ANY)),
        situation("70% fail", Arrivals(200.0), &[(5.0, OK), (60.0, OK.failing(0.7))], (95.0, ANY)),
        situation(
            "half of few calls fail",
            Arrivals(10.0),
            &[(400.0, OK.failing(0.5))],
            (95.0, ANY),
        ),
        situation("half fail, with workers", Workers(8), &[(60.0, OK.failing(0.5))], (95.0, ANY)),
        situation(
            "20% fail fast, answers take 5 s",
            Arrivals(100.0),
            &[(120.0, slow)],
            (97.0, ANY),
        ),
        situation(
            "30% get a 429 at any rate",
            Arrivals(200.0),
            &[(90.0, OK.failing(0.3).answering(Plain429))],
            (90.0, ANY),
        ),
        Situation { bad_requests: 100.0, ..noisy },
    ]
}

pub fn overloaded() -> Vec<Situation> {
    let pool = OK.taking(0.2, 0.005).limited(Pool(50));
    let quota = OK.limited(Quota { rate: 100.0, burst: 10.0 });
    let queue = OK.limited(Queue { rate: 100.0, timeout: 1.0 });
    let replicas = situation(
        "ten unlinked gates share a quota",
        Arrivals(600.0),
        &[(60.0, OK.limited(Quota { rate: 300.0, burst: 30.0 }).answering(Plain429))],
        (92.0, 50.0),
    );
    let hinted_replicas = situation(
        "ten unlinked gates share a quota with hints",
        Workers(200),
        &[(120.0, OK.limited(Quota { rate: 300.0, burst: 30.0 }).answering(WithHint))],
        (80.0, 8.0),
    );
    vec![
        situation("twice what a pool takes", Arrivals(500.0), &[(60.0, pool)], (90.0, 15.0)),
        situation("workers on a pool", Workers(200), &[(60.0, pool)], (90.0, 15.0)),
        situation("five times a quota", Arrivals(500.0), &[(60.0, quota)], (95.0, 12.0)),
        situation("workers on a quota", Workers(200), &[(60.0, quota)], (95.0, 15.0)),
        situation(
            "a quota, and 20% fail",
            Arrivals(300.0),
            &[(120.0, quota.failing(0.2))],
            (92.0, 45.0),
        ),
        situation(
            "workers on a quota with hints",
            Workers(200),
            &[(120.0, quota.answering(WithHint))],
            (80.0, 5.0),
        ),
        situation("twice what a queue takes", Arrivals(200.0), &[(180.0, queue)], (80.0, 12.0)),
        situation(
            "a quota that comes and goes",
            Arrivals(300.0),
            &[(10.0, OK), (30.0, quota), (20.0, OK)],
            (93.0, 6.0),
        ),
        situation(
            "10,000 waiters released onto 50 slots",
            Backlog(10_000),
            &[(1.0, DEAD), (29.0, pool.taking(0.1, 0.005))],
            (90.0, 10.0),
        ),
        Situation { guards: 10, ..replicas },
        Situation { guards: 10, ..hinted_replicas },
    ]
}

pub fn dead() -> Vec<Situation> {
    let outage = |dead| [(10.0, OK), (60.0, dead), (50.0, OK)];
    vec![
        situation("a blip", Arrivals(500.0), &[(5.0, OK), (0.15, DEAD), (4.85, OK)], (96.0, 1.2)),
        situation("a minute's outage", Arrivals(200.0), &outage(DEAD), (96.0, 0.7)),
        situation(
            "a minute's outage, with workers",
            Workers(20),
            &outage(DEAD.taking(0.05, 0.02)),
            (96.0, 0.5),
        ),
        situation(
            "a minute of timeouts",
            Arrivals(200.0),
            &outage(DEAD.taking(0.05, 1.0)),
            (95.0, 2.5),
        ),
        situation(
            "one second in five",
            Arrivals(200.0),
            &[(4.0, OK), (1.0, DEAD)].repeat(12),
            (78.0, 4.0),
        ),
        situation(
            "10,000 waiters released",
            Backlog(10_000),
            &[(1.0, DEAD), (3.0, OK)],
            (98.0, 2.0),
        ),
    ]
}
