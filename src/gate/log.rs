//! Log lines: one for each change that an operator should know of, and none for each call.

use tracing::{debug, info, warn};

use super::Shared;
use crate::Event;

const TARGET: &str = "tower_backoff";

pub(super) fn event(shared: &Shared, event: Event) {
    let gate = &*shared.name;
    let dry_run = shared.signal.word().is_dry_run().then_some(true);
    match event {
        Event::BackingOff { period, wait, failures, grew: true } => {
            warn!(target: TARGET, gate, ?period, ?wait, failures, dry_run, "backing off");
        }
        Event::BackingOff { period, wait, failures, grew: false } => {
            debug!(target: TARGET, gate, ?period, ?wait, failures, dry_run, "still backing off");
        }
        Event::Probing | Event::ProbeAbandoned | Event::Recovering => {}
        Event::Recovered { period } => info!(target: TARGET, gate, ?period, dry_run, "recovered"),
        Event::Paused { duration } => {
            let duration = (duration != std::time::Duration::MAX).then_some(duration);
            let duration = duration.map(tracing::field::debug);
            info!(target: TARGET, gate, duration, dry_run, "paused");
        }
        Event::Resumed { .. } => info!(target: TARGET, gate, dry_run, "resumed"),
        Event::Reset => info!(target: TARGET, gate, dry_run, "reset"),
        Event::PolicyReplaced => info!(target: TARGET, gate, dry_run, "policy replaced"),
        Event::KeysExhausted => {
            warn!(target: TARGET, gate, dry_run, "no room for more keys; new ones pass ungated");
        }
    }
}
