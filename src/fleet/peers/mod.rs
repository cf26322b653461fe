//! Sharing a backoff with other gates: what a machine tells them, and what it makes of what it
//! hears. How the news travels is not its concern.

#[cfg(test)]
mod tests;

use std::{mem, sync::Mutex, time::Duration};

use tokio::sync::Notify;

use crate::{
    Event, Gate, Phase,
    gate::Plugin,
    machine::{Control, Machine, Time},
    sync::lock,
};

/// A hint is news only if it ends this much later than the one that is known.
pub(super) const HINT_SLACK: Duration = Duration::from_millis(50);
/// The least time that a peer's probe gets to answer, where the probe timeout allows.
const SHORTEST_TURN: Duration = Duration::from_secs(1);

/// The plugin of a linked gate.
#[derive(Default)]
pub(super) struct Linked {
    /// Never held while the gate's lock is taken.
    peers: Mutex<Peers>,
    /// Told when the machine has changed in a way that its link should see.
    pub(super) news: Notify,
}

impl Plugin for Linked {
    fn changed(&self, machine: &mut Machine, now: Time) {
        if lock(&self.peers).watch(machine, now) {
            self.news.notify_one();
        }
    }

    fn controlled(&self, control: &Control) {
        if matches!(control, Control::Reset) {
            lock(&self.peers).note_reset();
            self.news.notify_one();
        }
    }
}

impl Gate {
    pub(super) fn linked(&self) -> &Linked {
        self.plug_in(Linked::default)
    }

    /// Lets the link change the machine. What it changes is no news to send back.
    pub(super) fn with_peers<T>(
        &self,
        change: impl FnOnce(&mut Peers, &mut Machine, Time) -> T,
    ) -> T {
        let linked = self.linked();
        self.update(|machine, now| lock(&linked.peers).steer(machine, now, change))
    }
}

#[derive(Debug, Default)]
pub(super) struct Peers {
    /// How long a due probe waits for its turn before it goes anyway. `None` while alone.
    grace: Option<Duration>,
    turn: Turn,
    /// A peer has the turn until then.
    taken_until: Time,
    /// When the last hint that this gate got itself ends.
    own_hint: Time,
    news: Option<News>,
    /// After a reset, until the link has seen it: when this gate's own hint would have ended.
    reset: Option<Time>,
    concerns_link: bool,
    /// How many callers had been held back when this period began.
    held_back_before: u64,
    seen: Seen,
}

/// The machine as it was last seen.
#[derive(Debug, Default)]
struct Seen {
    due: Option<Time>,
    probing: bool,
    hinted_until: Time,
    /// How many events of the current change have been looked at.
    events: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Turn {
    #[default]
    Wanted,
    /// Nobody here is asking to call. Whoever comes may probe, unless a peer does first.
    Open,
    /// The next caller probes, however late it comes. Else rare callers would never get to.
    Kept,
}

/// How this gate's latest probe ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum News {
    Failed { period: Duration, wait: Duration },
    Succeeded,
    Abandoned,
}

/// What a link needs to know of its gate.
#[derive(Clone, Copy, Debug)]
pub(super) struct Outlook {
    /// When the next probe is due, during an outage.
    pub(super) due: Option<Time>,
    /// Whether a probe has gone out and has not been answered.
    pub(super) is_probing: bool,
    pub(super) turn: Turn,
    pub(super) taken_until: Time,
    pub(super) own_hint: Time,
    pub(super) period: Duration,
    /// How long this gate leaves a turn to a peer.
    pub(super) lease: Duration,
    /// How long this gate may sit on a turn without probing.
    pub(super) reservation: Duration,
    /// Whether a caller has been held back in this period, so that a turn is likely to be used.
    pub(super) is_wanted: bool,
}

impl Peers {
    /// Ends a change: notes its news, and holds the next probe until its turn. Returns whether the
    /// link should look at the gate again.
    fn watch(&mut self, machine: &mut Machine, now: Time) -> bool {
        self.note_news(machine, now);
        self.seen.events = 0;
        let grace = self.grace.filter(|_| self.turn == Turn::Wanted);
        let held = grace.zip(machine.probe_due());
        let until = held.map(|(grace, due)| due.max(self.taken_until).saturating_add(grace));
        machine.hold_probe_until(until.unwrap_or_default());
        mem::take(&mut self.concerns_link)
    }

    fn steer<T>(
        &mut self,
        machine: &mut Machine,
        now: Time,
        change: impl FnOnce(&mut Self, &mut Machine, Time) -> T,
    ) -> T {
        self.note_news(machine, now);
        let result = change(self, machine, now);
        self.seen = Seen::of(machine);
        result
    }

    fn note_news(&mut self, machine: &Machine, now: Time) {
        let before = mem::replace(&mut self.seen, Seen::of(machine));
        let events = &machine.events[before.events..];
        let has = |is: fn(&Event) -> bool| events.iter().any(is);
        let backed_off = has(|event| matches!(event, Event::BackingOff { .. }));
        let news = if backed_off {
            // A health check can report far more often than probes are due, and would keep peers
            // from ever probing.
            let was_probe = before.probing || before.due.is_some_and(|due| due <= now);
            was_probe.then(|| News::Failed { period: machine.period(), wait: machine.wait() })
        } else if self.seen.due.is_none() {
            (before.due.is_some() && !has(|event| *event == Event::Reset))
                .then_some(News::Succeeded)
        } else {
            (before.probing && !self.seen.probing).then_some(News::Abandoned)
        };
        self.news =
            if news == Some(News::Abandoned) { self.news.or(news) } else { news.or(self.news) };
        if backed_off || has(|event| *event == Event::Probing) {
            self.turn = Turn::Wanted;
        }
        let hinted = self.seen.hinted_until > before.hinted_until;
        if hinted {
            self.own_hint = self.seen.hinted_until;
        }
        self.concerns_link |=
            self.grace.is_some() && (news.is_some() || hinted || !events.is_empty());
    }

    pub(super) fn set_grace(&mut self, grace: Option<Duration>) {
        if mem::replace(&mut self.grace, grace) != grace {
            // What happened while alone is old by now.
            self.news = None;
            // A link must hear that the one it replaces has left.
            self.concerns_link = true;
        }
    }

    fn note_reset(&mut self) {
        self.reset = self.reset.max(Some(mem::take(&mut self.own_hint)));
        // A key that is reset with its parent has no event, so that looked like a success.
        self.news = None;
    }

    pub(super) fn take_reset(&mut self) -> Option<Time> {
        self.reset.take()
    }

    pub(super) fn take_news(&mut self) -> Option<News> {
        self.news.take()
    }

    pub(super) fn forget_demand(&mut self, machine: &Machine) {
        self.held_back_before = held_back(machine);
    }

    pub(super) fn outlook(&self, machine: &Machine) -> Outlook {
        Outlook {
            due: machine.probe_due().filter(|_| machine.phase() != Phase::Paused),
            is_probing: machine.awaits_probe(Time::ZERO),
            turn: self.turn,
            taken_until: self.taken_until,
            own_hint: self.own_hint.min(machine.hinted_until()),
            period: machine.period(),
            lease: lease(machine),
            reservation: machine.policy().min.min(SHORTEST_TURN),
            is_wanted: held_back(machine) > self.held_back_before || machine.has_waiters(),
        }
    }

    pub(super) fn grant_turn(&mut self, machine: &Machine, turn: Turn) {
        if machine.probe_due().is_some() {
            self.turn = turn;
        }
    }

    /// A peer has had the turn for `age`, or with `None`, nobody has it.
    pub(super) fn peer_has_turn(&mut self, machine: &Machine, age: Option<Duration>, now: Time) {
        let left = age.map_or(Duration::ZERO, |age| lease(machine).saturating_sub(age));
        // Never into the past, which would use up the grace.
        if !left.is_zero() || self.taken_until > now {
            self.taken_until = now.saturating_add(left);
        }
        if !left.is_zero() && self.turn == Turn::Open {
            self.turn = Turn::Wanted;
        }
    }

    /// A peer's failed probe stands in for this gate's own. But the period grows no faster than
    /// it would alone, so a peer that has been failing for hours can't lengthen a blip.
    pub(super) fn peer_failed(
        &mut self,
        machine: &mut Machine,
        period: Duration,
        wait: Duration,
        now: Time,
    ) {
        // A peer with shorter periods than this gate can have would always be due first.
        let can_follow = period >= machine.policy().min;
        if machine.probe_due().is_none() {
            // This gate takes it up if its own probe fails too.
            machine.set_least_next_period(period);
        } else if can_follow && !machine.awaits_probe(now) && self.turn != Turn::Kept {
            machine.follow(period, wait, now);
            self.turn = Turn::Wanted;
        }
    }

    /// Probes at once, unless a hint holds.
    pub(super) fn peer_succeeded(&mut self, machine: &mut Machine, now: Time) {
        machine.set_least_next_period(Duration::ZERO);
        machine.probe_now(now);
        self.grant_turn(machine, Turn::Kept);
    }

    pub(super) fn peer_hinted(&mut self, machine: &mut Machine, hint: Duration, now: Time) {
        let known = machine.hinted_until().saturating_sub(now).saturating_add(HINT_SLACK);
        if machine.policy().accepted_hint(hint) > Some(known) {
            self.turn = Turn::Wanted;
            machine.obey(hint, now);
        }
    }
}

impl Seen {
    fn of(machine: &Machine) -> Self {
        Self {
            due: machine.probe_due(),
            probing: machine.awaits_probe(Time::ZERO),
            hinted_until: machine.hinted_until(),
            events: machine.events.len(),
        }
    }
}

fn held_back(machine: &Machine) -> u64 {
    machine.counts().rejections + machine.counts().refused_checks
}

fn lease(machine: &Machine) -> Duration {
    machine.period().max(SHORTEST_TURN).min(machine.policy().answer_timeout(machine.period()))
}
