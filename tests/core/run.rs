//! `Gate::run`, with `classify` and `max_wait`.

use std::{cell::Cell, future::pending, panic::AssertUnwindSafe};

use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout};
use tower_backoff::{Gate, Outcome, Phase, Policy};

use crate::support::*;

#[derive(Debug, PartialEq)]
enum Refusal {
    Duplicate,
    Down,
    Busy,
}

fn outcome(result: &Result<(), Refusal>) -> Outcome {
    match result {
        Ok(()) | Err(Refusal::Duplicate) => Outcome::Success,
        Err(Refusal::Down) => Outcome::Failure,
        Err(Refusal::Busy) => Outcome::RetryAfter(secs(30)),
    }
}

#[tokio::test(start_paused = true)]
async fn only_what_the_closure_blames_counts() {
    for (policy, errors) in [(Policy::default(), 11), (strict(), 1)] {
        let gate = Gate::new(policy);
        for _ in 0..100 {
            let result = gate.run(async { Err(Refusal::Duplicate) }).classify(outcome).await;
            assert_eq!(result, Err(Refusal::Duplicate));
        }
        for _ in 0..errors {
            assert_eq!(gate.status().phase, Phase::Healthy);
            gate.run(async { Err(Refusal::Down) }).classify(outcome).await.unwrap_err();
        }
        let status = gate.status();
        assert_eq!((status.phase, status.cause.as_deref()), (Phase::BackingOff, Some("Down")));
    }
}

#[tokio::test(start_paused = true)]
async fn the_closure_sees_each_result_once_and_can_fail_an_ok() {
    let (gate, seen) = (Gate::new(strict()), Cell::new(0));
    for (result, outcome) in [(Err(()), Outcome::Ignore), (Ok(()), Outcome::Failure)] {
        assert!(gate.can_run());
        let classify = |_: &_| {
            seen.set(seen.get() + 1);
            outcome
        };
        assert_eq!(gate.run(async { result }).classify(classify).await, result);
    }
    assert_eq!((seen.get(), gate.can_run()), (2, false));
}

#[tokio::test(start_paused = true)]
async fn max_wait_waits_only_if_that_can_help() {
    for policy in [tolerant(), strict()] {
        for (max_wait, waited, ran) in [
            (ms(0), ms(0), false),
            (MIN - ms(1), ms(0), false),
            (MIN, MIN, true),
            (FOREVER, MIN, true),
        ] {
            let (gate, start, called) =
                (Gate::new(policy.clone()), Instant::now(), Cell::new(false));
            gate.mark_fail();
            let call = async { Ok::<_, ()>(called.replace(true)) };
            let result = gate.run(call).max_wait(max_wait).await;
            assert_eq!((result.is_ok(), called.get(), start.elapsed()), (ran, ran, waited));
            assert_eq!(result.err().map(|rejected| rejected.retry_after()), (!ran).then_some(MIN));
            assert_eq!(gate.status().rejections, u64::from(!ran));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn max_wait_ends_a_wait_behind_a_hung_probe_and_never_a_call() {
    for policy in [tolerant(), strict()] {
        let gate = due(policy).await;
        let (probe, start) = (gate.try_enter().unwrap(), Instant::now());
        gate.run(async { Ok::<_, ()>(()) }).max_wait(ms(100)).await.unwrap_err();
        assert_eq!((start.elapsed(), gate.status().waiters), (ms(100), 0));
        probe.succeed();
        assert_eq!(gate.run(sleep(secs(60)).map(Ok::<_, ()>)).max_wait(ms(1)).await, Ok(Ok(())));
    }
}

#[tokio::test(start_paused = true)]
async fn the_two_combine_in_either_order_and_can_be_spawned() {
    let gate = Gate::new(tolerant());
    let task = tokio::spawn(async move {
        let busy = gate.run(async { Err(Refusal::Busy) }).max_wait(secs(1)).classify(outcome);
        assert_eq!(busy.await, Ok(Err(Refusal::Busy)));
        gate.run(async { Ok(()) }).classify(outcome).max_wait(secs(1)).await
    });
    assert_eq!(task.await.unwrap().unwrap_err().retry_after(), secs(30));
}

#[tokio::test(start_paused = true)]
async fn a_full_line_rejects_only_callers_with_a_limit() {
    let gate = Gate::new(strict().max_waiters(2));
    gate.mark_fail();
    let call = || gate.run(async { Ok::<_, ()>(()) });
    let limited = || call().max_wait(FOREVER);
    let (first, second, third, unlimited) = tokio::join!(limited(), limited(), limited(), call());
    assert!(first.is_ok() && second.is_ok() && third.is_err() && unlimited.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_run_inside_a_run_is_one_probe() {
    for policy in [tolerant(), strict()] {
        let gate = due(policy).await;
        let inner = async {
            sleep(ms(10)).await;
            gate.run(async { Ok::<_, ()>(()) }).max_wait(ms(0)).await
        };
        assert_eq!(gate.run(inner).await, Ok(Ok(())));
        assert_eq!((gate.status().phase, gate.status().probes), (Phase::Healthy, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_a_failure() {
    let gate = Gate::new(strict());
    let run = gate.run::<(), (), _>(async { panic_quietly() });
    assert!(AssertUnwindSafe(run).catch_unwind().await.is_err());
    assert_eq!(gate.status().cause.as_deref(), Some("the call panicked"));
}

#[tokio::test(start_paused = true)]
async fn callers_who_give_up_on_a_hang_start_a_tolerant_backoff() {
    for (policy, backs_off) in [(Policy::default(), true), (strict(), false)] {
        let gate = Gate::new(policy);
        for _ in 0..11 {
            timeout(ms(500), gate.run(pending::<Result<(), ()>>())).await.unwrap_err();
        }
        assert_eq!(gate.status().backoffs > 0, backs_off);
    }
}
