//! loom models of the real gate, one race each.

use std::time::Duration;

use loom::{future::block_on, thread};

use crate::{Gate, Permit, Phase, Policy};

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
