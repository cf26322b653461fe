//! Sharing a backoff with other gates: what this machine tells them, and what it makes of what it
//! hears. How the news travels is not its concern.

#![cfg_attr(not(feature = "redis"), allow(dead_code, reason = "only a fleet has peers"))]

#[cfg(test)]
mod tests;

use std::{mem, time::Duration};

use super::{Machine, Time, Wake};

/// A hint is news only if it ends this much later than the one that is known.
pub(crate) const HINT_SLACK: Duration = Duration::from_millis(50);
/// The least time that a peer's probe gets to answer, where the probe timeout allows.
const SHORTEST_TURN: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Peers {
    /// How long a due probe waits for its turn before it goes anyway. `None` while alone.
    grace: Option<Duration>,
    turn: Turn,
    /// A peer has the turn until then.
    taken_until: Time,
    /// The period that peers have reached. A success here shows that it is their own trouble.
    pub(super) rumour: Duration,
    /// When the last hint that this gate got itself ends.
    own_hint: Time,
    hint_is_new: bool,
    pub(super) news: Option<News>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Turn {
    #[default]
    Wanted,
    /// Nobody here is asking to call. Whoever comes may probe, unless a peer does first.
    Open,
    /// The next caller probes, however late it comes. Else rare callers would never get to.
    Kept,
}

/// How this gate's latest probe ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum News {
    Failed { period: Duration, wait: Duration },
    Succeeded,
    Abandoned,
}

/// What a link needs to know of its gate.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outlook {
    /// When the next probe is due, during an outage.
    pub(crate) due: Option<Time>,
    pub(crate) turn: Turn,
    pub(crate) taken_until: Time,
    pub(crate) own_hint: Time,
    pub(crate) period: Duration,
    /// How long this gate leaves a turn to a peer.
    pub(crate) lease: Duration,
    /// How long this gate may sit on a turn without probing.
    pub(crate) reservation: Duration,
}

impl Peers {
    /// When a probe that is due at `due` goes ahead without its turn, if it needs one.
    pub(super) fn held_until(&self, due: Time) -> Option<Time> {
        let grace = self.grace.filter(|_| self.turn == Turn::Wanted)?;
        Some(due.max(self.taken_until).saturating_add(grace))
    }

    pub(super) fn note_own_hint(&mut self, ends: Time) {
        self.own_hint = self.own_hint.max(ends);
        self.hint_is_new = true;
    }

    pub(super) fn spend_turn(&mut self) {
        self.turn = Turn::Wanted;
    }
}

impl Machine {
    pub(crate) fn set_grace(&mut self, grace: Option<Duration>) {
        if mem::replace(&mut self.peers.grace, grace) != grace {
            // What happened while alone is old by now.
            self.peers.news = None;
            self.wake = Wake::All;
        }
    }

    /// Whether a link should look at the gate again.
    pub(crate) fn concerns_peers(&self) -> bool {
        let news = !self.events.is_empty() || self.peers.hint_is_new;
        // Also while alone: a link must hear that the one it replaces has left.
        self.wake == Wake::All || news && self.peers.grace.is_some()
    }

    pub(crate) fn take_news(&mut self) -> Option<News> {
        self.peers.news.take()
    }

    pub(crate) fn outlook(&mut self) -> Outlook {
        self.peers.hint_is_new = false;
        Outlook {
            due: self.probe_due().filter(|_| self.paused_until.is_none()),
            turn: self.peers.turn,
            taken_until: self.peers.taken_until,
            own_hint: self.peers.own_hint.min(self.hinted_until),
            period: self.period,
            lease: self.lease(),
            reservation: self.policy.min.min(SHORTEST_TURN),
        }
    }

    pub(crate) fn grant_turn(&mut self, turn: Turn) {
        if self.in_outage() {
            self.peers.turn = turn;
            self.wake = Wake::All;
        }
    }

    /// A peer has had the turn for `age`, or with `None`, nobody has it.
    pub(crate) fn peer_has_turn(&mut self, age: Option<Duration>, now: Time) {
        let left = age.map_or(Duration::ZERO, |age| self.lease().saturating_sub(age));
        // Never into the past, which would use up the grace.
        if !left.is_zero() || self.peers.taken_until > now {
            self.peers.taken_until = now.saturating_add(left);
        }
        if !left.is_zero() && self.peers.turn == Turn::Open {
            self.peers.spend_turn();
        }
    }

    /// Peers have reached `period`. This gate takes it up if its own probe fails too.
    pub(crate) fn peers_reached(&mut self, period: Duration) {
        self.peers.rumour = period;
    }

    /// A peer's failed probe stands in for this gate's own. But the period grows no faster than
    /// it would alone, so a peer that has been failing for hours can't lengthen a blip.
    pub(crate) fn peer_failed(&mut self, period: Duration, wait: Duration, now: Time, draw: f64) {
        // A peer with shorter periods than this gate can have would always be due first.
        let can_follow = period >= self.policy.min;
        if !self.in_outage() {
            self.peers_reached(period);
        } else if can_follow && !self.probe_in_flight(now) && self.peers.turn != Turn::Kept {
            let own = self.grown_period();
            let (period, wait) = if own < period {
                (own, self.policy.jittered(own, draw))
            } else {
                (period, wait.clamp(self.policy.min, self.policy.max))
            };
            self.start_period(period, wait, None, now);
        }
    }

    /// Probes at once, unless a hint holds.
    pub(crate) fn peer_succeeded(&mut self, now: Time) {
        self.peers.rumour = Duration::ZERO;
        if self.in_outage() {
            self.wait_until(now);
            self.grant_turn(Turn::Kept);
        }
    }

    pub(crate) fn peer_hinted(&mut self, hint: Duration, now: Time, draw: f64) {
        let known = self.hinted_until.saturating_sub(now).saturating_add(HINT_SLACK);
        if let Some(hint) = self.policy.accepted_hint(hint).filter(|&hint| hint > known) {
            self.peers.spend_turn();
            self.obey(hint, now, draw);
        }
    }

    fn lease(&self) -> Duration {
        self.period.max(SHORTEST_TURN).min(self.policy.patience(self.period))
    }
}
