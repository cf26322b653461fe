//! loom models of the real gate: one race each, and what the fast paths must not touch.

use std::time::Duration;

use loom::{future::block_on, thread};
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::{BackoffLayer, Gate, Outcome, Permit, Phase, Policy};

const HOUR: Duration = Duration::from_secs(3600);

/// Explores every interleaving. Timers register with a runtime that never fires them, so only a
/// wake-up can end a wait.
fn model(race: fn()) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _timers = runtime.enter();
    // loom's first thread has too small a stack.
    loom::model(move || spawn(race).join().unwrap());
}

fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> thread::JoinHandle<T> {
    thread::Builder::new().stack_size(1 << 16).spawn(work).unwrap()
}

fn race<A: Send + 'static, B>(
    gate: &Gate,
    first: impl FnOnce(&Gate) -> A + Send + 'static,
    second: impl FnOnce(&Gate) -> B,
) -> (A, B) {
    let clone = gate.clone();
    let first = spawn(move || first(&clone));
    let second = second(gate);
    (first.join().unwrap(), second)
}

fn healthy() -> Gate {
    Gate::new(Policy::strict(HOUR, 100 * HOUR))
}

/// A gate whose first period is over and whose next ones outlast the test, with a call from before.
fn due() -> (Gate, Permit) {
    let instant = Duration::from_nanos(1);
    let gate = Gate::new(Policy::strict(instant, instant));
    let earlier = gate.try_enter().unwrap();
    gate.mark_fail();
    std::thread::sleep(instant);
    gate.set_policy(healthy().policy());
    (gate, earlier)
}

#[test]
fn two_callers_claim_one_probe() {
    model(|| {
        let (gate, _) = due();
        let (first, second) = race(&gate, Gate::try_enter, Gate::try_enter);
        assert!(first.is_ok() != second.is_ok());
        assert_eq!((gate.status().probes, gate.status().rejections), (1, 1));
    });
}

#[test]
fn an_old_failure_comes_before_the_probe_or_changes_nothing() {
    model(|| {
        let (gate, earlier) = due();
        let ((), probed) =
            race(&gate, |_| earlier.fail(), |gate| gate.try_enter().map(Permit::succeed));
        let status = gate.status();
        let expected = if probed.is_ok() { (Phase::Healthy, 0) } else { (Phase::BackingOff, 2) };
        assert_eq!((status.phase, status.failures, status.backoffs), (expected.0, expected.1, 1));
    });
}

#[test]
fn a_waiter_going_to_sleep_does_not_miss_the_recovery() {
    model(|| {
        let (gate, _) = due();
        let probe = gate.try_enter().unwrap();
        race(&gate, |_| probe.succeed(), |gate| block_on(gate.enter()).succeed());
        assert_eq!((gate.status().phase, gate.status().waiters), (Phase::Healthy, 0));
    });
}

#[test]
fn a_reset_wins_over_the_failure_of_an_earlier_call() {
    model(|| {
        let gate = healthy();
        let earlier = gate.try_enter().unwrap();
        race(&gate, |_| earlier.fail(), Gate::reset);
        assert!(gate.0.free_ticket().is_some());
        assert_eq!((gate.status().phase, gate.status().failures), (Phase::Healthy, 0));
    });
}

/// Taking the lock a second time is a deadlock, which loom reports.
#[test]
fn healthy_calls_and_rejections_take_no_lock() {
    model(|| {
        let warm = Gate::new(Policy::default().passes(1));
        warm.mark_success();
        let timed = Gate::new(healthy().policy().slow_call(HOUR));
        let backing_off = healthy();
        backing_off.mark_fail();
        let dry = Gate::new(healthy().policy().dry_run(true));
        dry.mark_fail();

        for (gate, passes) in [(warm, true), (timed, true), (backing_off, false)] {
            let _locked = gate.0.lock();
            assert_eq!(gate.can_run(), passes);
            assert_eq!(gate.try_enter().map(Permit::succeed).is_ok(), passes);
            assert_eq!(gate.try_enter().map(|call| call.report(Outcome::Ignore)).is_ok(), passes);
            assert_eq!(gate.try_enter().map(drop).is_ok(), passes);
            let service =
                BackoffLayer::with_gate(&gate).layer(service_fn(async |()| Ok::<_, &str>(())));
            assert_eq!(block_on(service.oneshot(())).is_ok(), passes);
        }
        let mut ready =
            BackoffLayer::with_gate(healthy()).layer(service_fn(async |()| Ok::<_, &str>(())));
        block_on(ready.ready()).unwrap();
        let gate = ready.gate().clone();
        gate.mark_fail();
        let _locked = (gate.0.lock(), dry.0.lock());
        block_on(ready.call(())).unwrap_err();
        dry.try_enter().unwrap().fail();
    });
}

#[test]
fn a_healthy_call_holds_no_count_of_its_gate() {
    model(|| {
        let gate = healthy();
        let _permit = gate.try_enter().unwrap();
        assert_eq!(std::sync::Arc::strong_count(&gate.0), 1);
    });
}
