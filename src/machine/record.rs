//! What results change. `draw` is a random number in `0.0..1.0`, for the jitter.

use std::{mem, time::Duration};

use super::{Machine, Role, Stage, Ticket, Time, Wake, peers::News};
use crate::{Event, Outcome};

impl Machine {
    pub(crate) fn record(&mut self, ticket: Ticket, outcome: Outcome, now: Time, draw: f64) {
        if ticket.is(Role::Unheeded) || self.deaf {
            return;
        }
        match outcome {
            Outcome::Success => self.record_success(ticket, now),
            Outcome::Failure => self.record_failure(ticket, None, now, draw),
            Outcome::RetryAfter(hint) => {
                let hint = self.policy.accepted_hint(hint);
                self.peers.note_own_hint(now.saturating_add(hint.unwrap_or_default()));
                self.record_failure(ticket, hint, now, draw);
            }
            Outcome::Ignore => self.abandon(ticket, now),
        }
    }

    /// Counts the success of a stream that goes on, and returns the ticket for the rest of it.
    #[cfg(feature = "grpc")]
    pub(crate) fn prove(&mut self, ticket: Ticket, now: Time) -> Ticket {
        let recovers = self.can_end_outage(ticket);
        self.record_success(ticket, now);
        Ticket::new(if recovers { self.epoch } else { ticket.epoch() }, Role::Proven)
    }

    fn record_success(&mut self, ticket: Ticket, now: Time) {
        self.leave_ramp(ticket);
        let current = self.in_wave(ticket) && !self.in_outage() && !ticket.is(Role::Proven);
        if current || self.can_end_outage(ticket) {
            self.succeed(now);
        }
    }

    fn record_failure(&mut self, ticket: Ticket, hint: Option<Duration>, now: Time, draw: f64) {
        self.leave_ramp(ticket);
        let current = if self.in_outage() {
            ticket.is(Role::Probe) && ticket.epoch() > self.step_epoch
        } else {
            self.in_wave(ticket)
        };
        if current {
            return self.fail(hint, now, draw);
        }
        if self.in_wave(ticket) {
            self.failures += 1;
            self.extend_until(now.saturating_add(self.wait));
        }
        if let Some(hint) = hint {
            self.obey(hint, now, draw);
        }
    }

    /// A success that speaks of the present.
    pub(crate) fn succeed(&mut self, now: Time) {
        self.failures = 0;
        self.peers.rumour = Duration::ZERO;
        match self.stage {
            Stage::Healthy => self.earn_pass(),
            Stage::Ramping { limit, in_flight, stalls_at } => {
                self.earn_pass();
                self.stage = Stage::Ramping { limit: limit + 1, in_flight, stalls_at };
                self.wake = self.wake.max(Wake::Some(1));
                self.lift_ramp_if_done();
            }
            Stage::BackingOff { .. } | Stage::Probing { .. } => {
                self.start_afresh(now);
                self.peers.news = Some(News::Succeeded);
                self.stage = Stage::Ramping { limit: 2, in_flight: 0, stalls_at: now };
                if !self.lift_ramp_if_done() {
                    self.announce(Event::Recovering);
                }
            }
        }
    }

    /// A failure that speaks of the present.
    pub(crate) fn fail(&mut self, hint: Option<Duration>, now: Time, draw: f64) {
        if self.deaf {
            return;
        }
        self.failures += 1;
        self.forget_period_if_calm(now);
        if self.passes > 0 && hint.is_none() {
            self.passes -= 1;
            self.calm_since = now;
        } else {
            self.back_off(hint, now, draw);
        }
    }

    /// A hint that came with no current failure. It never grows a running backoff's period.
    pub(super) fn obey(&mut self, hint: Duration, now: Time, draw: f64) {
        if !self.in_outage() {
            return self.back_off(Some(hint), now, draw);
        }
        let was_probing = matches!(self.stage, Stage::Probing { .. });
        let wait = if was_probing { hint.max(self.wait) } else { hint };
        let grew = hint > self.longest_hint.max(self.wait);
        self.note_hint(hint, now);
        self.extend_until(now.saturating_add(wait));
        if grew || was_probing {
            self.announce_backoff(wait, grew);
        }
    }

    fn back_off(&mut self, hint: Option<Duration>, now: Time, draw: f64) {
        let period = if self.in_outage() {
            self.grown_period()
        } else {
            self.policy.next_period(self.period)
        };
        let wait = self.policy.jittered(period, draw);
        // A health check can report far more often than probes are due, and would keep peers from
        // ever probing.
        if self.probe_in_flight(now) || self.probe_due().is_some_and(|due| due <= now) {
            self.peers.news = Some(News::Failed { period, wait });
        }
        self.start_period(period, wait, hint, now);
    }

    /// The period after a failed probe, or the one that peers have reached if that is longer.
    pub(super) fn grown_period(&mut self) -> Duration {
        let rumour = mem::take(&mut self.peers.rumour);
        self.policy.next_period(self.period).max(rumour.min(self.policy.max))
    }

    pub(super) fn start_period(
        &mut self,
        period: Duration,
        wait: Duration,
        hint: Option<Duration>,
        now: Time,
    ) {
        let grew = !self.in_outage()
            || period > self.period
            || hint > Some(self.longest_hint.max(self.wait));
        if self.in_outage() {
            self.end_wave();
        } else {
            self.outage_epoch = self.epoch;
        }
        self.step_epoch = self.epoch;
        self.peers.spend_turn();
        (self.period, self.wait, self.passes) = (period, wait, 0);
        self.longest_hint = Duration::ZERO;
        if let Some(hint) = hint {
            self.note_hint(hint, now);
        }
        self.wait_until(now.saturating_add(wait));
        self.announce_backoff(wait.max(self.hinted_until.saturating_sub(now)), grew);
    }

    fn announce_backoff(&mut self, wait: Duration, grew: bool) {
        let (period, failures) = (self.period, self.failures);
        self.announce(Event::BackingOff { period, wait, failures, grew });
    }

    fn note_hint(&mut self, hint: Duration, now: Time) {
        self.longest_hint = self.longest_hint.max(hint);
        self.hinted_until = self.hinted_until.max(now.saturating_add(hint));
        // The hint is newer than any probe in flight, so none of those may cut it short.
        self.outage_epoch = self.epoch;
    }

    pub(super) fn wait_until(&mut self, until: Time) {
        let until = until.max(self.hinted_until);
        self.stage = Stage::BackingOff { until };
        self.calm_since = until;
    }

    fn extend_until(&mut self, later: Time) {
        match self.stage {
            Stage::BackingOff { until } => self.wait_until(until.max(later)),
            _ => self.wait_until(later),
        }
    }

    /// Makes every call in flight stale.
    pub(super) fn start_afresh(&mut self, now: Time) {
        self.epoch += 1;
        self.wave_epoch = self.epoch;
        self.hinted_until = Time::ZERO;
        self.calm_since = self.calm_since.min(now);
        (self.passes, self.failures) = (0, 0);
    }

    pub(super) fn lift_ramp_if_done(&mut self) -> bool {
        let size = self.policy.slow_start;
        let done = matches!(self.stage, Stage::Ramping { limit, .. } if limit >= size);
        if done {
            self.stage = Stage::Healthy;
            self.announce(Event::Recovered { period: self.period });
            if self.policy.reset_after.is_zero() {
                self.period = Duration::ZERO;
            }
        }
        done
    }

    pub(super) fn forget_period_if_calm(&mut self, now: Time) {
        let calm = match self.policy.reset_after {
            Duration::ZERO => matches!(self.stage, Stage::Healthy),
            reset_after => now.saturating_sub(self.calm_since) >= reset_after,
        };
        if calm {
            self.period = Duration::ZERO;
        }
    }

    fn earn_pass(&mut self) {
        self.passes = self.passes.saturating_add(1).min(self.policy.passes);
    }

    pub(super) fn end_wave(&mut self) {
        self.wave_epoch = self.epoch + 1;
    }

    /// Whether the call was admitted since the last recovery, with no probe after it.
    fn in_wave(&self, ticket: Ticket) -> bool {
        ticket.epoch() >= self.wave_epoch
    }

    fn can_end_outage(&self, ticket: Ticket) -> bool {
        self.in_outage() && ticket.is(Role::Probe) && ticket.epoch() > self.outage_epoch
    }
}
