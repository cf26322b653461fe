//! Settings at the ends of their ranges, in any mix.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tower::Layer;
use tower_backoff::{BackoffLayer, Gate, Outcome, Policy};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn extreme_policies_never_panic_or_stay_shut() {
    let times = [Duration::from_nanos(1), ms(1), ms(100), secs(3600), Duration::MAX];
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let time = |rng: &mut fastrand::Rng| times[rng.usize(..5)];
        let policy = |r: &mut fastrand::Rng| {
            let policy = Policy::default()
                .min(time(r))
                .max(time(r))
                .hint_limit(time(r))
                .seed(1)
                .factor([1.0, 2.0, f64::MAX][r.usize(..3)])
                .jitter([0.0, 1.0][r.usize(..2)])
                .passes([0, 1, 10, u32::MAX][r.usize(..4)])
                .slow_start([0, 3, u32::MAX][r.usize(..3)])
                .max_waiters([0, 2, usize::MAX][r.usize(..3)])
                .dry_run(r.u8(..8) == 0);
            let policy =
                if r.bool() { policy.probe_timeout(time(r)).reset_after(time(r)) } else { policy };
            if r.bool() { policy.slow_call(time(r)) } else { policy }
        };
        let gate = Gate::new(policy(&mut rng));
        let (mut permits, mut handles) = (Vec::new(), Vec::new());
        for _ in 0..600 {
            match rng.u8(..40) {
                0 => gate.pause(time(&mut rng)),
                1 | 2 => gate.resume(),
                3 => gate.set_policy(policy(&mut rng)),
                4 => gate.mark_fail(),
                5 | 6 => gate.mark_success(),
                7 => _ = gate.status(),
                8..11 => sleep(time(&mut rng).min(secs(100))).await,
                11..14 => {
                    let layer = BackoffLayer::with_gate(&gate).delay(time(&mut rng));
                    handles.push(layer.layer(Dependency::default()));
                    handles.retain_mut(|handle| {
                        _ = poll_once(handle);
                        rng.u8(..8) > 0
                    });
                }
                14..28 => permits.extend(gate.try_enter().ok()),
                _ if permits.is_empty() => {}
                kind => {
                    let mut permit = permits.swap_remove(rng.usize(..permits.len()));
                    let hint = time(&mut rng);
                    if rng.u8(..5) == 0 {
                        permit.established()
                    }
                    permit.report(match kind {
                        28 => Outcome::RetryAfter(hint),
                        29 => Outcome::QuotaSpent(hint),
                        30 => Outcome::Ignore,
                        31 => Outcome::GaveUp,
                        32 => Outcome::Overloaded,
                        33..36 => Outcome::Failure,
                        _ => Outcome::Success,
                    });
                }
            }
        }
        gate.set_policy(Policy::default());
        gate.resume();
        timeout(secs(400), drain(&gate, 1))
            .await
            .unwrap_or_else(|_| panic!("{seed}: {:?}", gate.status()));
    }
}
