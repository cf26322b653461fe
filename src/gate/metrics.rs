//! Metrics. A key's gate counts under its parent's name, so keys never become labels.

use metrics::{Counter, Label, Unit, counter, describe_counter, describe_gauge, gauge};

use super::Shared;
use crate::{Event, Phase};

const PHASE: &str = "tower_backoff_phase";
const PERIOD: &str = "tower_backoff_period_seconds";
const WAITERS: &str = "tower_backoff_waiters";
const BACKOFFS: &str = "tower_backoff_backoffs_total";
const PROBES: &str = "tower_backoff_probes_total";
const REJECTIONS: &str = "tower_backoff_rejections_total";

/// Makes the series exist before anything has happened.
pub(super) fn register(shared: &Shared) {
    describe_gauge!(PHASE, "1 for the phase that the gate is in, 0 for the others");
    describe_gauge!(PERIOD, Unit::Seconds, "The current period, before jitter and hints");
    describe_gauge!(WAITERS, "Callers waiting for the gate");
    describe_counter!(BACKOFFS, "Times that a backoff started or went on");
    describe_counter!(PROBES, "Probes sent");
    describe_counter!(REJECTIONS, "Calls turned away");
    for name in [BACKOFFS, PROBES, REJECTIONS] {
        counter!(name, labels(shared)).increment(0);
    }
    waiters(shared, 0.0);
    state(shared);
}

pub(super) fn event(shared: &Shared, event: Event) {
    match event {
        Event::BackingOff { .. } => counter!(BACKOFFS, labels(shared)).increment(1),
        Event::Probing => counter!(PROBES, labels(shared)).increment(1),
        _ => {}
    }
    if shared.parent.is_none() {
        state(shared);
    }
}

pub(super) fn rejections(shared: &Shared) -> Counter {
    counter!(REJECTIONS, labels(shared))
}

pub(super) fn waiters(shared: &Shared, change: f64) {
    gauge!(WAITERS, labels(shared)).increment(change);
}

#[cfg(feature = "keyed")]
pub(super) fn ungated(shared: &Shared) {
    counter!("tower_backoff_ungated_total", labels(shared)).increment(1);
}

fn state(shared: &Shared) {
    let (current, period) = {
        let state = shared.lock();
        (state.machine.phase(), state.machine.period())
    };
    gauge!(PERIOD, labels(shared)).set(period);
    for phase in
        [Phase::Healthy, Phase::BackingOff, Phase::Probing, Phase::Recovering, Phase::Paused]
    {
        let mut labels = labels(shared);
        labels.push(Label::from_static_parts("phase", phase.name()));
        gauge!(PHASE, labels).set(u8::from(phase == current));
    }
}

fn labels(shared: &Shared) -> Vec<Label> {
    vec![Label::new("gate", shared.root().name.to_string())]
}
