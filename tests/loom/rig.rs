//! What the models share.

use std::time::Duration;

use loom::thread;
use tokio::time::Instant;

use crate::{Gate, Permit, Policy, machine::Machine};

pub const HOUR: Duration = Duration::from_secs(3600);

impl From<Policy> for Gate {
    fn from(policy: Policy) -> Self {
        let machine = Machine::new(policy, fastrand::Rng::with_seed(1));
        Self::bare("model".into(), machine, Instant::now(), false)
    }
}

/// Explores the interleavings with up to three preemptions. The clock moves only by [`advance`],
/// and no timer fires, so only a wake-up can end a wait.
pub fn model(race: fn()) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let _timers = runtime.enter();
    let mut model = loom::model::Builder::new();
    (model.preemption_bound, model.max_branches) = (Some(3), 1_000_000);
    // loom's first thread has too small a stack.
    model.check(move || spawn(race).join().unwrap());
}

pub fn advance(time: Duration) {
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    _ = std::pin::pin!(tokio::time::advance(time)).poll(&mut context);
}

pub fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> thread::JoinHandle<T> {
    thread::Builder::new().stack_size(1 << 17).spawn(work).unwrap()
}

pub fn race<A: Send + 'static, B>(
    gate: &Gate,
    first: impl FnOnce(&Gate) -> A + Send + 'static,
    second: impl FnOnce(&Gate) -> B,
) -> (A, B) {
    let clone = gate.clone();
    let first = spawn(move || first(&clone));
    let second = second(gate);
    (first.join().unwrap(), second)
}

pub fn strict() -> Gate {
    Policy::strict(HOUR, HOUR).into()
}

/// A gate whose period is over, with a call from before.
pub fn due() -> (Gate, Permit) {
    let gate = strict();
    let earlier = gate.try_enter().unwrap();
    gate.mark_fail();
    advance(HOUR);
    (gate, earlier)
}
