//! What a gate keeps from an outage or a hint must not slow a dependency that is well again.

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower_backoff::{Gate, Outcome, Policy};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_healthy_stretch_does_not_slow_the_next_recovery() {
    let mut times = Vec::new();
    for (blip, healthy) in [(false, 600), (true, 60), (true, 600), (true, 3600)] {
        // 20 calls a second, with perhaps one error at the start. Then a 10 s outage.
        let gate = Gate::new(Policy::default().seed(1));
        if blip {
            gate.try_enter().unwrap().fail();
        }
        for _ in 0..20 * healthy {
            gate.try_enter().unwrap().succeed();
            sleep(ms(50)).await;
        }
        let back = Instant::now() + secs(10);
        let mut calls = Vec::new();
        while Instant::now() < back {
            let gate = gate.clone();
            calls.push(tokio::spawn(async move {
                let permit = gate.enter().await;
                sleep(ms(200)).await;
                if Instant::now() < back { permit.fail() } else { permit.succeed() }
            }));
            sleep(ms(50)).await;
        }
        join_all(calls).await;
        times.push(back.elapsed());
    }
    assert!(times.iter().all(|&time| time < secs(5)), "{times:?}");
}

#[tokio::test(start_paused = true)]
async fn slow_errors_do_not_slow_the_recovery() {
    let mut times = Vec::new();
    for limit in [1, 10, 30] {
        // 20 calls a second hang until an inner timeout; then the dependency is well again.
        let gate = Gate::new(Policy::default().seed(1));
        let back = Instant::now() + secs(10 + 3 * limit);
        let hangs_from = Instant::now() + secs(10);
        let mut calls = Vec::new();
        while Instant::now() < back {
            let gate = gate.clone();
            calls.push(tokio::spawn(async move {
                let permit = gate.enter().await;
                let hangs = (hangs_from..back).contains(&Instant::now());
                sleep(if hangs { secs(limit) } else { ms(10) }).await;
                if hangs {
                    permit.fail()
                } else {
                    permit.succeed()
                }
                (!hangs).then(Instant::now)
            }));
            sleep(ms(50)).await;
        }
        let last = join_all(calls).await.into_iter().filter_map(Result::unwrap).max().unwrap();
        times.push(last.saturating_duration_since(back));
    }
    assert!(times.iter().all(|&time| time < secs(10)), "{times:?}");
}

#[tokio::test(start_paused = true)]
async fn two_hints_in_a_quiet_time_do_not_pace_a_later_burst() {
    let gate = Gate::new(Policy::default().seed(1));
    for _ in 0..2 {
        for _ in 0..4 {
            drain(&gate, 1).await;
            sleep(secs(5)).await;
        }
        gate.enter().await.report(Outcome::RetryAfter(secs(1)));
    }
    sleep(secs(3600)).await;
    let time = drain(&gate, 200).await;
    assert!(time < secs(5), "{time:?}");
}

#[tokio::test(start_paused = true)]
async fn hints_that_load_does_not_cause_do_not_ratchet_the_rate_down() {
    let mut served = Vec::new();
    for (by_clock, pace) in [(true, false), (true, true), (false, false), (false, true)] {
        // 100 calls a second for 10 minutes. A 1 s hint comes every 5 s, or for one call in 300.
        let gate = Gate::new(Policy::default().seed(1).pace(pace));
        let (mut good, mut next_hint) = (0, Instant::now() + secs(5));
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..60_000 {
            if let Ok(permit) = gate.try_enter() {
                if if by_clock { Instant::now() >= next_hint } else { rng.u32(..300) == 0 } {
                    next_hint = Instant::now() + secs(5);
                    permit.report(Outcome::RetryAfter(secs(1)));
                } else {
                    good += 1;
                    permit.succeed();
                }
            }
            sleep(ms(10)).await;
        }
        served.push(good);
    }
    assert!(served.chunks(2).all(|pair| pair[1] * 10 > pair[0] * 8), "{served:?}");
}
