//! Each peer in each of the settings that are tried for it.

use std::{sync::Arc, time::Duration};

use failsafe::failure_policy::{consecutive_failures, success_rate_over_time_window};
use futures_util::FutureExt;
use recloser::Recloser;
use seatbelt::breaker::HalfOpenMode;
use throttle_net::{AdaptiveLimiter, AdaptiveStrategy, CircuitBreaker, Throttle, Trip};
use tower::{Layer, ServiceExt, service_fn};
use tower_resilience_adaptive::{self as adaptive, AdaptiveLimiterLayer, Algorithm};
use tower_resilience_circuitbreaker::{CircuitBreakerLayer, SlidingWindowType};

use super::{guard::Guard, sre};
use crate::peers::{self, Failsafe, Fault, Reclosed, doubling};

const SECOND: Duration = Duration::from_secs(1);
const WAITS: [Duration; 3] =
    [Duration::from_millis(25), Duration::from_millis(100), Duration::from_millis(500)];
/// Where a peer's wait can grow, it doubles up to this.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const ERROR_SHARES: [f64; 3] = [0.3, 0.5, 0.8];
const ERRORS_IN_A_ROW: [u32; 3] = [5, 10, 20];
/// The fewest calls that a share is judged on.
const FEWEST_CALLS: u32 = 20;

/// The limits on concurrent calls: the lowest, at first, and the highest.
const FLOORS: [u32; 3] = [5, 50, 100];
const INITIAL: u32 = 100;
const CEILING: u32 = 10_000;

pub fn all() -> Vec<Guard> {
    let mut all = Vec::new();
    for wait in WAITS {
        for share in ERROR_SHARES {
            all.extend([10, 50].map(|calls| recloser(share, calls, wait)));
            all.extend([false, true].map(|ramp| seatbelt(share, ramp, wait)));
        }
        let rules = ERROR_SHARES.map(Rule::Share).into_iter().chain(ERRORS_IN_A_ROW.map(Rule::Row));
        all.extend(rules.flat_map(|rule| [failsafe(rule, wait), resilience(rule, wait)]));
    }
    for floor in FLOORS {
        for wait in [None, Some(WAITS[0]), Some(WAITS[1])] {
            all.extend([0.5, 0.9].map(|cut| {
                let aimd = move || throttle_net::Aimd::new(1, cut);
                throttle_net(&format!("AIMD that keeps {cut}"), aimd, floor, wait)
            }));
            all.push(throttle_net("Vegas", throttle_net::Vegas::default, floor, wait));
        }
        all.extend(resilience_adaptive(floor as usize));
    }
    for window in [1, 5, 120].map(Duration::from_secs) {
        all.extend([1.1, 1.5, 2.0, 4.0].map(|k| {
            let setting = format!("K = {k} over {window:?}");
            Guard::peer("SRE throttle", setting, move |inner, _| sre::throttle(inner, k, window))
        }));
    }
    all
}

#[derive(Clone, Copy)]
enum Rule {
    Share(f64),
    Row(u32),
}

impl Rule {
    fn with(self, wait: Duration) -> String {
        match self {
            Self::Share(share) => format!("{share} of a second's calls fail; waits {wait:?}"),
            Self::Row(errors) => format!("{errors} errors in a row; waits {wait:?}"),
        }
    }
}

fn recloser(share: f64, calls: usize, wait: Duration) -> Guard {
    let setting = format!("{share} of {calls} calls fail; waits {wait:?}");
    Guard::peer("recloser", setting, move |inner, _| {
        let recloser = Recloser::custom()
            .error_rate(share as f32)
            .closed_len(calls)
            .half_open_len(5)
            .open_wait(wait)
            .open_wait_strategy(move |flaps: u32, _| {
                doubling(wait, LONGEST_WAIT).nth(flaps as usize).unwrap()
            });
        Reclosed::new(recloser.build(), inner)
    })
}

fn failsafe(rule: Rule, wait: Duration) -> Guard {
    let (waits, never) = (move || doubling(wait, LONGEST_WAIT), |(): &()| false);
    match rule {
        Rule::Share(share) => Guard::peer("failsafe", rule.with(wait), move |inner, _| {
            let policy = success_rate_over_time_window(1.0 - share, FEWEST_CALLS, SECOND, waits());
            Failsafe::new(policy, inner, never)
        }),
        Rule::Row(errors) => Guard::peer("failsafe", rule.with(wait), move |inner, _| {
            Failsafe::new(consecutive_failures(errors, waits()), inner, never)
        }),
    }
}

fn seatbelt(share: f64, ramp: bool, wait: Duration) -> Guard {
    let recovery = if ramp { "its ramp" } else { "one probe" };
    let setting = format!("{}; {recovery}", Rule::Share(share).with(wait));
    Guard::peer("seatbelt", setting, move |inner, _| {
        peers::seatbelt(|_| false)
            .min_throughput(FEWEST_CALLS)
            .failure_threshold(share as f32)
            .sampling_duration(SECOND)
            .break_duration(wait)
            .half_open_mode(if ramp { HalfOpenMode::default() } else { HalfOpenMode::quick() })
            .layer(inner)
    })
}

fn resilience(rule: Rule, wait: Duration) -> Guard {
    Guard::peer("tower-resilience breaker", rule.with(wait), move |inner, waits| {
        let builder = CircuitBreakerLayer::builder()
            .wait_duration_in_open(wait)
            .permitted_calls_in_half_open(1);
        let builder = match rule {
            // Its window of a number of calls never forgets any.
            Rule::Share(share) => builder
                .failure_rate_threshold(share)
                .sliding_window_type(SlidingWindowType::TimeBased)
                .sliding_window_duration(SECOND)
                .minimum_number_of_calls(FEWEST_CALLS as usize),
            Rule::Row(errors) => builder.consecutive_failures(errors as usize),
        };
        if waits { builder.backpressure() } else { builder }.build().unwrap().layer(inner)
    })
}

/// Its adaptive limit, and behind that its breaker if there is a `wait`.
fn throttle_net<S: AdaptiveStrategy + 'static>(
    rule: &str,
    strategy: impl Fn() -> S + Send + Sync + 'static,
    floor: u32,
    wait: Option<Duration>,
) -> Guard {
    let errors = ERRORS_IN_A_ROW[1];
    let breaker = wait.map_or("no breaker".into(), |wait| Rule::Row(errors).with(wait));
    let setting = format!("{rule}, down to {floor}; {breaker}");
    Guard::peer("throttle-net", setting, move |inner, waits| {
        let limiter = AdaptiveLimiter::builder().floor(floor).initial(INITIAL).ceiling(CEILING);
        let breaker = CircuitBreaker::builder()
            .trip(Trip::Consecutive(wait.map_or(u32::MAX, |_| errors)))
            .cooldown(wait.unwrap_or(SECOND));
        let both =
            Arc::new((limiter.build(strategy()), breaker.build(Throttle::per_second(1_000_000))));
        service_fn(move |call| {
            let (both, inner) = (both.clone(), inner.clone());
            async move {
                let (limiter, breaker) = &*both;
                let slot =
                    if waits { Some(limiter.acquire().await) } else { limiter.try_acquire() };
                let slot = slot.ok_or(Fault)?;
                let Ok(Some(permit)) = breaker.try_acquire() else {
                    slot.cancel();
                    return Err(Fault);
                };
                let result = inner.oneshot(call).await;
                if result.is_ok() {
                    slot.success();
                    permit.success();
                } else {
                    slot.failure();
                    permit.failure();
                }
                result
            }
        })
    })
}

fn resilience_adaptive(floor: usize) -> Vec<Guard> {
    fn guard(setting: String, algorithm: impl Fn() -> Algorithm + Send + Sync + 'static) -> Guard {
        Guard::peer("tower-resilience adaptive", setting, move |inner, waits| {
            let service = AdaptiveLimiterLayer::new(algorithm()).layer(inner);
            service_fn(move |call| {
                let mut service = service.clone();
                async move {
                    if !waits && service.ready().now_or_never().is_none() {
                        return Err(Fault);
                    }
                    service.oneshot(call).await.map_err(|_| Fault)
                }
            })
        })
    }
    macro_rules! limits {
        ($algorithm:ident) => {
            adaptive::$algorithm::builder()
                .min_limit(floor)
                .initial_limit(INITIAL as usize)
                .max_limit(CEILING as usize)
        };
    }
    let aimd = |cut: f64| {
        guard(format!("AIMD that keeps {cut}, down to {floor}"), move || {
            // No answer here is slow enough to count as a failure.
            let aimd = limits!(Aimd).decrease_factor(cut).latency_threshold(10 * SECOND);
            Algorithm::Aimd(aimd.build().unwrap())
        })
    };
    let vegas = move || Algorithm::Vegas(limits!(Vegas).build().unwrap());
    let gradient = move || Algorithm::Gradient2(limits!(Gradient2).build().unwrap());
    vec![
        aimd(0.5),
        aimd(0.9),
        aimd(0.99),
        guard(format!("Vegas, down to {floor}"), vegas),
        guard(format!("Gradient2, down to {floor}"), gradient),
    ]
}
