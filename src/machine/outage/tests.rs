use std::time::Duration;

use super::{Evidence, SILENCE};
use crate::machine::{Counts, Flag, Role, Ticket, Time, epochs::Epochs};

const MS: Duration = Duration::from_millis(1);

/// The evidence of a gate that has just recovered, and its clock.
struct Watch {
    evidence: Evidence,
    epochs: Epochs,
    now: Time,
}

impl Watch {
    fn new() -> Self {
        let (mut evidence, now) = (Evidence::default(), Time::from_secs(1000));
        evidence.recover(now);
        Self { evidence, epochs: Epochs::new(), now }
    }

    /// It has seen a thousand successes, each after `gap` and so many errors.
    fn used_to(errors: u32, gap: Duration) -> Self {
        let mut watch = Self::new();
        for _ in 0..1000 {
            watch.fail(errors).wait(gap).count(Counts { successes: 1, ..Counts::default() });
        }
        watch
    }

    fn wait(&mut self, time: Duration) -> &mut Self {
        self.now += time;
        self
    }

    fn count(&mut self, new: Counts) -> &mut Self {
        self.evidence.count(new, self.now);
        self
    }

    fn ticket(&self) -> Ticket {
        self.epochs.ticket(Role::Ordinary)
    }

    fn fail_call(&mut self, ticket: Ticket, in_flight: u64) -> &mut Self {
        self.epochs.tick(self.now);
        self.evidence.fail_call(ticket, in_flight, self.epochs.stamp(), self.now);
        self
    }

    fn fail(&mut self, calls: u32) -> &mut Self {
        (0..calls).for_each(|_| _ = self.fail_call(self.ticket(), 0));
        self
    }

    fn break_connections(&mut self, count: u32) -> &mut Self {
        (0..count).for_each(|_| _ = self.fail_call(self.ticket().with(Flag::Established), 0));
        self
    }

    fn is_dead(&self) -> bool {
        self.evidence.is_dead(10, 0.0, self.now)
    }
}

#[test]
fn a_run_must_have_a_chance_of_about_one_in_a_million() {
    for errors in [1, 3, 9] {
        let mut watch = Watch::used_to(errors, Duration::ZERO);
        let run = (1..1000).find(|_| watch.fail(1).is_dead()).unwrap();
        let chance = (f64::from(errors) / f64::from(errors + 1)).powi(run);
        assert!((2e-7..2e-6).contains(&chance), "{run} in a row have a chance of {chance}");
    }
}

#[test]
fn a_share_that_is_known_from_elsewhere_explains_a_run_too() {
    let mut watch = Watch::new();
    assert!(watch.fail(11).is_dead());
    assert!(!watch.evidence.is_dead(10, 0.5, watch.now));
}

#[test]
fn a_run_must_cover_three_quarters_of_the_calls_that_could_have_failed() {
    for (calls, ignored, given_up, is_dead) in
        [(16, 0, 0, true), (17, 0, 0, false), (20, 4, 0, true), (20, 3, 0, false), (20, 0, 4, true)]
    {
        let mut watch = Watch::new();
        watch.count(Counts { calls: 50, ..Counts::default() }).fail(12);
        watch.count(Counts { calls: 5, ..Counts::default() });
        watch.count(Counts { calls: calls - 5, ignored, ..Counts::default() });
        (0..given_up).for_each(|_| watch.evidence.give_up(Duration::ZERO));
        assert_eq!(watch.is_dead(), is_dead, "{calls}, {ignored}, {given_up}");
    }
}

#[test]
fn before_the_first_success_half_of_the_calls_in_flight_must_fail_too() {
    let begun = || {
        let mut watch = Watch::new();
        let early = watch.ticket();
        let more = Counts { calls: 20, ..Counts::default() };
        assert!(!watch.fail_call(early, 8).count(more).fail(20).is_dead());
        (watch, early)
    };
    let (mut watch, early) = begun();
    assert_eq!([(); 4].map(|()| watch.fail_call(early, 0).is_dead()), [false, false, false, true]);
    // They are not waited for beyond 5 s, nor in a flood of errors.
    let (mut watch, _) = begun();
    assert!(!watch.wait(5 * SILENCE - MS).is_dead() && watch.wait(MS).is_dead());
    assert!(begun().0.fail(10_000).is_dead());
}

/// A gate that is used to successes, after the first 21 errors of a wave of 100 and so many calls.
fn in_a_wave(gap: Duration, calls: u64) -> Watch {
    let mut watch = Watch::used_to(0, gap);
    let early = watch.ticket();
    watch.fail_call(early, 100).count(Counts { calls, ..Counts::default() });
    (0..20).for_each(|_| _ = watch.fail_call(early, 0));
    watch
}

#[test]
fn a_wave_is_waited_for_while_few_calls_follow_it() {
    assert!(in_a_wave(Duration::ZERO, 11).is_dead());
    assert!(!in_a_wave(Duration::ZERO, 10).is_dead());
    let mut watch = in_a_wave(Duration::ZERO, 0);
    assert!(!watch.fail(53).is_dead() && watch.fail(1).is_dead());
}

#[test]
fn a_wave_is_waited_for_once_another_has_misled() {
    let mut watch = Watch::used_to(0, Duration::ZERO);
    watch.evidence.allow_disproof();
    let new = |calls, successes| Counts { calls, successes, ..Counts::default() };
    let disproved = [new(0, 9), new(5, 5), new(0, 1), new(0, 20)];
    assert_eq!(
        disproved.map(|new| watch.evidence.is_disproved_by(new)),
        [false, false, true, false]
    );
    watch.evidence.recover(watch.now);
    let ticket = watch.ticket();
    watch.count(new(1, 1)).fail_call(ticket, 60).count(new(40, 0));
    assert!(!watch.fail(73).is_dead() && watch.fail(1).is_dead());
}

#[test]
fn a_flood_is_many_errors_of_one_wave_while_calls_keep_coming() {
    let is_flood = |watch: &Watch| watch.evidence.is_flood(10, 0.0, watch.now);
    let watch = in_a_wave(10 * MS, 20);
    assert!(is_flood(&watch) && !watch.is_dead());
    assert!(!watch.evidence.is_flood(10, 0.9, watch.now));
    assert!(!is_flood(in_a_wave(10 * MS, 0).wait(5 * SILENCE)));
    let mut alone = Watch::used_to(0, 10 * MS);
    assert!(!is_flood(alone.fail(100).count(Counts { calls: 100, ..Counts::default() })));
}

#[test]
fn no_success_must_have_come_for_as_long_as_ten_usually_take() {
    for (gap, run, silence) in
        [(200, 99, 2000), (60_000, 99, 5000), (60_000, 100, 1000), (20, 100, 200)]
    {
        let mut watch = Watch::used_to(0, gap * MS);
        assert!(!watch.fail(run).wait((silence - 1) * MS).is_dead(), "{gap} ms, {run} errors");
        assert!(watch.wait(2 * MS).is_dead(), "{gap} ms, {run} errors");
    }
    assert!(Watch::used_to(0, 60_000 * MS).fail(10_000).is_dead());
}

#[test]
fn the_averages_are_over_about_a_hundred_successes_also_if_they_come_at_once() {
    let rate_after = |batches: u32, successes: u32| {
        let mut watch = Watch::used_to(0, 100 * MS);
        let batch = Counts { successes: successes.into(), ..Counts::default() };
        (0..batches).for_each(|_| _ = watch.wait(successes * MS).count(batch));
        watch.evidence.success_rate().unwrap()
    };
    assert!((25.0..30.0).contains(&rate_after(100, 1)), "a third of the old gap is left");
    assert!((rate_after(100, 1) - rate_after(2, 50)).abs() < 0.01);
    assert!(rate_after(1, 1000) > 990.0);
}

#[test]
fn errors_are_rare_below_a_tenth_and_once_something_has_succeeded() {
    assert!(!Watch::new().evidence.errors_are_rare());
    for (stray_errors, are_rare) in [(90, true), (110, false)] {
        let mut watch = Watch::new();
        watch.count(Counts { successes: 1000 - stray_errors, stray_errors, ..Counts::default() });
        assert_eq!(watch.evidence.errors_are_rare(), are_rare);
    }
}

#[test]
fn a_share_from_few_calls_counts_as_if_one_more_had_succeeded() {
    let share = Watch::new()
        .fail(1)
        .count(Counts { successes: 1, ..Counts::default() })
        .evidence
        .error_share();
    assert!((0.33..0.34).contains(&share), "{share}");
}

#[test]
fn stray_errors_that_no_success_has_followed_begin_the_run() {
    let mut watch = Watch::new();
    watch.count(Counts { successes: 99, stray_errors: 5, failing_threads: 2, ..Counts::default() });
    assert!((0.02..0.04).contains(&watch.evidence.error_share()));
    watch.count(Counts { stray_errors: 3, ..Counts::default() });
    assert!(!watch.fail(5).is_dead() && watch.fail(1).is_dead());
}

#[test]
fn making_a_broken_connection_again_does_not_end_the_run() {
    for (successes, is_dead) in [([2, 4], true), ([2, 5], false)] {
        let mut watch = Watch::new();
        watch.break_connections(6);
        successes
            .map(|successes| Counts { successes, ..Counts::default() })
            .into_iter()
            .for_each(|new| _ = watch.count(new));
        assert_eq!(watch.fail(5).is_dead(), is_dead);
    }
}

#[test]
fn a_connection_that_breaks_after_a_quiet_second_begins_a_new_run() {
    assert!(Watch::new().fail(10).wait(SILENCE - MS).break_connections(1).is_dead());
    assert!(!Watch::new().fail(10).wait(SILENCE).break_connections(1).is_dead());
    assert!(Watch::new().fail(10).wait(SILENCE).fail(1).is_dead());
}

#[test]
fn a_recovery_forgets_the_run_and_its_time_and_keeps_what_was_usual() {
    let mut watch = Watch::used_to(1, 100 * MS);
    let usual = (watch.evidence.error_share(), watch.evidence.success_rate());
    assert!(watch.fail(50).wait(60 * SILENCE).is_dead());
    watch.evidence.recover(watch.now);
    assert_eq!((watch.evidence.error_share(), watch.evidence.success_rate()), usual);
    assert!(!watch.fail(50).is_dead(), "ten successes take a second");
}

#[test]
fn a_hang_takes_more_than_passes_callers_who_give_up_and_a_second_of_waiting() {
    let none = Counts::default();
    for (gave_up, was_waiting, time, new, is_hung) in [
        (11, true, SILENCE, none, true),
        (10, true, SILENCE, none, false),
        (11, false, SILENCE, none, false),
        (11, true, SILENCE - MS, none, false),
        (11, true, SILENCE, Counts { successes: 1, ..none }, false),
        (11, true, SILENCE, Counts { ignored: 1, ..none }, false),
        (11, true, SILENCE, Counts { stray_errors: 1, ..none }, false),
    ] {
        let Watch { mut evidence, now, .. } = Watch::new();
        (0..gave_up).for_each(|_| evidence.give_up(now));
        evidence.watch_for_answers(new, was_waiting, now + time);
        assert_eq!(evidence.is_hung(10), is_hung, "{gave_up}, {was_waiting}, {time:?}, {new:?}");
    }
}

#[test]
fn the_silence_is_timed_from_the_first_who_gives_up_and_watched_from_the_second() {
    let Watch { mut evidence, now, .. } = Watch::new();
    evidence.watch_for_answers(Counts::default(), true, now + 60 * SILENCE);
    for suspects_hang in [false, true, true] {
        evidence.give_up(now);
        assert_eq!((evidence.suspects_hang(), evidence.is_hung(1)), (suspects_hang, false));
    }
}
