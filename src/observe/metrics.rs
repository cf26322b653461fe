//! Metrics. A key's gate counts under its parent's name, so keys never become labels.

use metrics::{
    Key, Label, Level, Metadata, Unit, counter, describe_counter, describe_gauge, gauge,
    with_recorder,
};

use crate::{
    Event, Gate, Phase,
    gate::{Count, Plugin},
};

const PHASE: &str = "tower_backoff_phase";
const PERIOD: &str = "tower_backoff_period_seconds";
const RATE: &str = "tower_backoff_rate";
const WAITERS: &str = "tower_backoff_waiters";
const BACKOFFS: &str = "tower_backoff_backoffs_total";
const PROBES: &str = "tower_backoff_probes_total";
const REJECTIONS: &str = "tower_backoff_rejections_total";
const UNGATED: &str = "tower_backoff_ungated_total";

const PHASES: [Phase; 6] = [
    Phase::Healthy,
    Phase::Pacing,
    Phase::BackingOff,
    Phase::Probing,
    Phase::Recovering,
    Phase::Paused,
];

/// Each series is looked up for each change, as a recorder may drop one that has been idle.
struct Metrics {
    label: Label,
    /// Built once, as rejections are frequent.
    rejections: Key,
}

/// Also makes the series exist before anything has happened.
pub(crate) fn plug_into(gate: &Gate) {
    describe_gauge!(PHASE, "1 for the phase that the gate is in, 0 for the others");
    describe_gauge!(PERIOD, Unit::Seconds, "The current period, before jitter and hints");
    describe_gauge!(RATE, "The calls per second that pass while they are paced, and else 0");
    describe_gauge!(WAITERS, "Callers waiting for the gate");
    describe_counter!(BACKOFFS, "Times that a backoff started or went on");
    describe_counter!(PROBES, "Probes sent");
    describe_counter!(REJECTIONS, "Calls turned away");
    describe_counter!(UNGATED, "Calls whose key got no gate");
    let metrics = gate.plug_in(|| {
        let label = Label::new("gate", gate.name().to_owned());
        Metrics { rejections: Key::from_parts(REJECTIONS, vec![label.clone()]), label }
    });
    for name in [BACKOFFS, PROBES, REJECTIONS] {
        counter!(name, metrics.labels()).increment(0);
    }
    metrics.counted(gate, Count::Waiters(0));
    metrics.set_state(gate);
}

impl Plugin for Metrics {
    fn event(&self, gate: &Gate, _: Event) {
        if gate.plugin::<Self>().is_some() {
            self.set_state(gate);
        }
    }

    fn counted(&self, gate: &Gate, count: Count) {
        const METADATA: Metadata<'_> = Metadata::new(module_path!(), Level::INFO, None);
        match count {
            Count::Rejection => {
                with_recorder(|recorder| recorder.register_counter(&self.rejections, &METADATA))
                    .increment(1);
            }
            Count::Backoff => counter!(BACKOFFS, self.labels()).increment(1),
            Count::Probe => counter!(PROBES, self.labels()).increment(1),
            Count::Ungated => counter!(UNGATED, self.labels()).increment(1),
            Count::RateChange => self.set_state(gate),
            Count::Waiters(_) => self.set_waiters(gate),
        }
    }
}

impl Metrics {
    fn set_state(&self, gate: &Gate) {
        let (current, period, rate) =
            gate.read(|machine| (machine.phase(), machine.period(), machine.rate()));
        gauge!(PERIOD, self.labels()).set(period);
        gauge!(RATE, self.labels()).set(rate.unwrap_or_default());
        for phase in PHASES {
            let labels = vec![self.label.clone(), Label::from_static_parts("phase", phase.name())];
            gauge!(PHASE, labels).set(u8::from(phase == current));
        }
    }

    /// Set and not added to, since a series that was dropped starts again at zero.
    fn set_waiters(&self, gate: &Gate) {
        let (gauge, mut written) = (gauge!(WAITERS, self.labels()), None);
        // Again if it has changed, or this might overwrite another thread's newer value.
        while let Some(waiters) = Some(gate.waiters()).filter(|&waiters| Some(waiters) != written) {
            gauge.set(waiters as f64);
            written = Some(waiters);
        }
    }

    fn labels(&self) -> Vec<Label> {
        vec![self.label.clone()]
    }
}
