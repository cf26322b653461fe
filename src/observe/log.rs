//! Log lines: one for each change that an operator should know of, and none for each call.

use std::{borrow::Cow, mem, panic::Location, sync::Mutex, time::Duration};

use tracing::{debug, field, info, warn};

use crate::{Event, Gate, error::UNNAMED, gate::Plugin, machine::Time, sync::lock};

const TARGET: &str = "tower_backoff";
/// The gates of keys write no more lines than this between them.
const KEY_LINES_PER_SECOND: u32 = 5;

const LONG_STOP: Duration = Duration::from_secs(5);

struct Log {
    made_at: &'static Location<'static>,
    key_lines: Mutex<Budget>,
}

#[derive(Default)]
struct Budget {
    renewed_at: Time,
    left: u32,
    skipped: u64,
}

#[track_caller]
pub(crate) fn plug_into(gate: &Gate) {
    let made_at = Location::caller();
    gate.plug_in(|| Log { made_at, key_lines: Mutex::default() });
}

impl Plugin for Log {
    fn event(&self, gate: &Gate, event: Event) {
        let (dry_run, is_paced) = gate
            .read(|machine| (machine.policy().dry_run.then_some(true), machine.rate().is_some()));
        let (cause, lasted, rejected) = match event {
            Event::Probing | Event::ProbeAbandoned | Event::Recovering => return,
            _ => gate.trouble(),
        };
        let (name, cause) = (self.name(gate), cause.as_deref());
        let (is_key, now, gate) = (gate.plugin::<Self>().is_none(), gate.now(), &*name);

        // Short stops are how the pacer finds some limits, and its own lines tell of that trouble.
        let is_routine = |length: Duration| is_paced && length < LONG_STOP;
        match event {
            Event::BackingOff { period, wait, failures, grew }
                if is_routine(lasted.saturating_add(wait)) || !grew && !is_routine(lasted) =>
            {
                return debug!(target: TARGET, gate, ?period, ?wait, failures, dry_run, "still backing off");
            }
            Event::Recovered { period } if is_routine(lasted) => {
                return debug!(target: TARGET, gate, ?period, dry_run, "recovered, at a pace");
            }
            _ => {}
        }
        let skipped = if is_key { lock(&self.key_lines).spend(now) } else { Some(0) };
        let Some(skipped) = skipped else { return };
        let skipped = (skipped > 0).then_some(skipped);
        match event {
            Event::BackingOff { period, wait, failures, .. } => {
                warn!(target: TARGET, gate, ?period, ?wait, failures, cause, dry_run, skipped, "backing off");
            }
            Event::Recovered { period } => {
                let lasted =
                    Duration::from_millis(lasted.as_millis().try_into().unwrap_or(u64::MAX));
                info!(target: TARGET, gate, ?period, ?lasted, rejected, dry_run, skipped, "recovered");
            }
            Event::Pacing { rate } => {
                warn!(target: TARGET, gate, rate = rounded(rate), cause, dry_run, skipped, "pacing");
            }
            Event::PacingEnded { rate } => {
                info!(target: TARGET, gate, rate = rounded(rate), dry_run, skipped, "pacing ended");
            }
            Event::Paused { duration } => {
                let duration = (duration != Duration::MAX).then_some(field::debug(duration));
                info!(target: TARGET, gate, duration, dry_run, skipped, "paused");
            }
            Event::Resumed { .. } => info!(target: TARGET, gate, dry_run, skipped, "resumed"),
            Event::Reset => info!(target: TARGET, gate, dry_run, skipped, "reset"),
            Event::PolicyReplaced => {
                info!(target: TARGET, gate, dry_run, skipped, "policy replaced")
            }
            Event::KeysExhausted => warn!(
                target: TARGET, gate, dry_run, skipped,
                "no room for more keys, or one is too long; such keys pass ungated"
            ),
            Event::Probing | Event::ProbeAbandoned | Event::Recovering => {}
        }
    }
}

impl Log {
    /// The name of the gate, or of one of its keys, with a place in the source if it has none.
    fn name<'a>(&self, gate: &'a Gate) -> Cow<'a, str> {
        match gate.name().strip_prefix(UNNAMED) {
            Some(key) if key.is_empty() || key.starts_with('[') => {
                format!("{}:{}{key}", self.made_at.file(), self.made_at.line()).into()
            }
            _ => gate.name().into(),
        }
    }
}

impl Budget {
    /// If a line may be written: how many have been skipped since the last.
    fn spend(&mut self, now: Time) -> Option<u64> {
        if now >= self.renewed_at {
            (self.renewed_at, self.left) = (now + Duration::from_secs(1), KEY_LINES_PER_SECOND);
        }
        if self.left == 0 {
            self.skipped += 1;
            return None;
        }
        self.left -= 1;
        Some(mem::take(&mut self.skipped))
    }
}

fn rounded(rate: f64) -> f64 {
    (rate * 100.0).round() / 100.0
}
