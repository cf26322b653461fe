//! What results change.

use std::{mem, time::Duration};

use super::{Flag, Machine, Role, Stage, Ticket, Time, outage::SILENCE, pace::Pacer};
use crate::{Event, Outcome, cause::Reason};

impl Machine {
    /// A result that counting alone doesn't settle. A success has been counted already.
    pub(crate) fn record(&mut self, ticket: Ticket, outcome: Outcome, now: Time) {
        if self.ignores_results {
            return;
        }
        self.leave_ramp(ticket);
        self.met_hint |= matches!(outcome, Outcome::Overloaded | Outcome::RetryAfter(_));
        match outcome {
            Outcome::Success => self.record_success(ticket, now),
            Outcome::QuotaSpent(hint) => {
                self.record_success(ticket, now);
                self.obey(hint, now);
            }
            Outcome::Failure | Outcome::Overloaded | Outcome::RetryAfter(_) => {
                self.record_failure(ticket, outcome, now);
            }
            Outcome::Ignore => self.abandon(ticket, now),
            Outcome::GaveUp => self.record_give_up(ticket, now),
        }
    }

    /// The success of a call that holds a slot and goes on. Returns the ticket for the rest of it.
    pub(crate) fn establish(&mut self, ticket: Ticket, now: Time) -> Ticket {
        let recovers = self.in_outage() && self.epochs.can_end_outage(ticket);
        self.schedule.unproven |= recovers;
        self.record(ticket, Outcome::Success, now);
        if recovers { self.ticket(Role::Probe) } else { ticket }
    }

    fn record_success(&mut self, ticket: Ticket, now: Time) {
        if self.in_outage() {
            if self.epochs.can_end_outage(ticket) {
                self.recover(now);
            }
        } else if self.is_unproven_probe(ticket) {
            self.schedule.unproven = false;
            self.forget_period_if_calm(now);
        } else if self.epochs.is_current(ticket) && !ticket.has(Flag::Established) {
            self.widen_ramp(now);
        }
    }

    fn record_failure(&mut self, ticket: Ticket, outcome: Outcome, now: Time) {
        let hint = match outcome {
            Outcome::RetryAfter(hint) => self.policy.accepted_hint(hint),
            _ => None,
        };
        let told = outcome != Outcome::Failure;
        self.evidence.answer();
        self.epochs.fail_call(ticket);
        if self.in_outage() && self.epochs.can_grow_period(ticket) {
            self.failures += 1;
            return self.back_off(hint, now);
        }
        if self.epochs.is_current(ticket) {
            self.failures += 1;
            if !self.in_outage() {
                return self.judge_error(ticket, hint, told, now);
            }
            // A late error of the calls that were in flight when the backoff began.
            self.pace(now, |pacer, now| pacer.late_error(ticket.stamp(), told, now));
            if self.policy.is_strict() {
                self.extend_until(now.saturating_add(self.schedule.wait));
            }
        }
        if let Some(hint) = hint {
            self.obey(hint, now);
        }
    }

    /// An error while calls pass. It may mean an outage, too much load, or nothing.
    fn judge_error(&mut self, ticket: Ticket, hint: Option<Duration>, told: bool, now: Time) {
        self.epochs.tick(now);
        self.evidence.fail_call(ticket, self.counts.in_flight(), self.epochs.stamp(), now);
        self.schedule.calm_since = now;
        // Every connection breaks in the end, however slowly they are made, so that sets no pace.
        let is_break = ticket.has(Flag::Established) && !told;
        let usual_share = self.pacer.as_ref().map_or(0.0, |pacer| pacer.usual_error_share());
        let is_certain =
            self.policy.is_strict() || hint.is_some() || self.is_unproven_probe(ticket);
        if is_certain || self.evidence.is_dead(self.policy.passes, usual_share, now) {
            let reason = if is_break { Reason::Broken } else { Reason::Errors };
            self.start_backoff(hint.map_or(reason, Reason::Hint), now);
            if !is_certain && !is_break {
                self.evidence.allow_disproof();
            }
        } else if !is_break {
            let was_paced = self.rate().is_some();
            self.prepare_to_pace(now);
            self.pace(now, |pacer, now| pacer.error(ticket.stamp(), told, now));
            if self.rate().is_none() && self.evidence.is_flood(self.policy.passes, usual_share, now)
            {
                self.evidence.allow_disproof();
                self.pace(now, Pacer::stem_flood);
            }
            if !was_paced && self.rate().is_some() {
                self.reason = Some(Reason::Errors);
            }
        }
    }

    fn record_give_up(&mut self, ticket: Ticket, now: Time) {
        if self.policy.detects_hangs() && self.epochs.is_current(ticket) {
            self.evidence.give_up(now);
            self.back_off_if_hung(now);
        }
        // In a hang, giving up is how probes fail, and the schedule brings the next. Otherwise the
        // probe may still have reached the dependency, so the next doesn't follow at once.
        if !self.evidence.is_hung(self.policy.passes) {
            self.abandon(ticket, now.saturating_add(self.policy.min));
        }
    }

    pub(super) fn back_off_if_hung(&mut self, now: Time) {
        if !self.in_outage() && self.evidence.is_hung(self.policy.passes) {
            self.start_backoff(Reason::Unanswered, now);
        }
    }

    /// Whether this is the connection that the last recovery rests on, and it has not lasted yet.
    fn is_unproven_probe(&self, ticket: Ticket) -> bool {
        self.schedule.unproven && ticket.is(Role::Probe) && self.epochs.is_current(ticket)
    }

    /// Takes a hint that came with no current failure. It never grows a running backoff's period.
    pub(crate) fn obey(&mut self, hint: Duration, now: Time) {
        let Some(hint) = self.policy.accepted_hint(hint) else { return };
        if !self.in_outage() {
            return self.start_backoff(Reason::Hint(hint), now);
        }
        let was_probing = matches!(self.stage, Stage::Probing { .. });
        let grew = hint > self.schedule.longest_hint.max(self.schedule.wait);
        let wait = self.note_hint(hint, now);
        let wait = if was_probing { wait.max(self.schedule.wait) } else { wait };
        self.extend_until(now.saturating_add(wait));
        if grew || was_probing {
            self.announce_backoff(wait, grew);
        }
    }

    pub(super) fn start_backoff(&mut self, reason: Reason, now: Time) {
        let hint = if let Reason::Hint(hint) = reason { Some(hint) } else { None };
        self.prepare_to_pace(now);
        self.pace(now, |pacer, now| pacer.stop(reason, now));
        self.reason = Some(reason);
        self.back_off(hint, now);
    }

    /// Starts the first period of a backoff, or the next.
    pub(super) fn back_off(&mut self, hint: Option<Duration>, now: Time) {
        self.forget_period_if_calm(now);
        let period = if self.in_outage() {
            self.grown_period()
        } else {
            self.policy.next_period(self.period())
        };
        self.start_period(period, None, hint, now);
    }

    pub(super) fn grown_period(&mut self) -> Duration {
        let least = mem::take(&mut self.schedule.least_next_period);
        self.policy.next_period(self.period()).max(least.min(self.policy.max))
    }

    /// Without a `wait`, it is the period with a new jitter.
    pub(super) fn start_period(
        &mut self,
        period: Duration,
        wait: Option<Duration>,
        hint: Option<Duration>,
        now: Time,
    ) {
        let grew = !self.in_outage()
            || period > self.period()
            || hint > Some(self.schedule.longest_hint.max(self.schedule.wait));
        if self.in_outage() {
            self.epochs.end_wave();
        } else {
            self.epochs.start_outage();
        }
        self.epochs.start_period();
        self.evidence.confirm();
        let schedule = &mut self.schedule;
        schedule.draw = self.rng.f64();
        schedule.wait = wait.unwrap_or(self.policy.jittered(period, schedule.draw));
        (schedule.period, schedule.longest_hint, schedule.unproven) =
            (period, Duration::ZERO, false);
        let hinted = hint.map(|hint| self.note_hint(hint, now)).unwrap_or_default();
        let hinted = hinted.max(self.schedule.hinted_until.saturating_sub(now));
        let wait = self.schedule.wait.max(hinted);
        self.wait_until(now.saturating_add(wait));
        self.announce_backoff(wait, grew);
    }

    fn announce_backoff(&mut self, wait: Duration, grew: bool) {
        let (period, failures) = (self.period(), self.failures);
        self.events.push(Event::BackingOff { period, wait, failures, grew });
    }

    /// Returns the hint with its jitter.
    fn note_hint(&mut self, hint: Duration, now: Time) -> Duration {
        let schedule = &mut self.schedule;
        schedule.longest_hint = schedule.longest_hint.max(hint);
        schedule.hinted_until = schedule.hinted_until.max(now.saturating_add(hint));
        // The hint is newer than any probe in flight, so none of those may cut it short.
        self.epochs.start_outage();
        self.evidence.confirm();
        self.policy.jittered_hint(hint, schedule.draw)
    }

    pub(super) fn wait_until(&mut self, until: Time) {
        let until = until.max(self.schedule.hinted_until);
        self.stage = Stage::BackingOff { until };
        self.schedule.calm_since = until;
    }

    fn extend_until(&mut self, later: Time) {
        match self.stage {
            Stage::BackingOff { until } => self.wait_until(until.max(later)),
            _ => self.wait_until(later),
        }
    }

    /// Ends the backoff or the pacing that a misleading run of errors began.
    pub(super) fn call_off(&mut self, now: Time) {
        if self.in_outage() { self.recover(now) } else { self.pace(now, |pacer, _| pacer.lift()) }
    }

    pub(super) fn recover(&mut self, now: Time) {
        let probe_time = self.calm_for(now).as_secs_f64();
        self.start_afresh(now);
        // Pacing from before the backoff ends with it, so this is announced after the recovery.
        let (counts, announced) = (self.counts, self.events.len());
        self.pace(now, |pacer, now| pacer.resume(counts, probe_time, now));
        let pacing = self.events.split_off(announced);
        // A rate that is known from earlier stops takes the place of the ramp.
        let limit = if self.rate().is_some() { u32::MAX } else { 2 };
        self.stage = Stage::Ramping { limit, in_flight: 0, stalls_at: now };
        if !self.lift_ramp_if_done(now) {
            self.events.push(Event::Recovering);
        }
        self.events.splice(announced + 1..announced + 1, pacing);
    }

    /// Leaves the outage behind, with every call that is in flight.
    pub(super) fn start_afresh(&mut self, now: Time) {
        self.epochs.start_afresh();
        self.evidence.recover(now);
        self.note_success();
        self.unused_reservations = 0;
        self.schedule.hinted_until = Time::ZERO;
        self.schedule.calm_since = self.schedule.calm_since.min(now);
    }

    pub(super) fn note_success(&mut self) {
        self.failures = 0;
        self.schedule.least_next_period = Duration::ZERO;
    }

    pub(super) fn widen_ramp(&mut self, now: Time) {
        if let Stage::Ramping { limit, .. } = &mut self.stage {
            *limit += 1;
            self.lift_ramp_if_done(now);
        }
    }

    pub(super) fn lift_ramp_if_done(&mut self, now: Time) -> bool {
        let size = self.policy.slow_start;
        let done = matches!(self.stage, Stage::Ramping { limit, .. } if limit >= size);
        if done {
            self.stage = Stage::Open;
            self.events.push(Event::Recovered { period: self.period() });
            self.forget_period_if_calm(now);
            let waiters = self.waiters;
            self.pace(now, |pacer, now| pacer.release(waiters, now));
        }
        done
    }

    /// How long it is since the last error or probe, or since the backoff ended.
    pub(crate) fn calm_for(&self, now: Time) -> Duration {
        now.saturating_sub(self.schedule.calm_since)
    }

    pub(super) fn forget_period_if_calm(&mut self, now: Time) {
        let calm_for = self.calm_for(now);
        let schedule = &mut self.schedule;
        schedule.unproven &= calm_for < schedule.period.max(SILENCE);
        let calm = match self.policy.reset_after {
            Duration::ZERO => matches!(self.stage, Stage::Open),
            reset_after => calm_for >= reset_after,
        };
        if calm && !schedule.unproven {
            schedule.period = Duration::ZERO;
        }
    }
}
