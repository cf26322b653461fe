use super::{START, assert_near, at, sample};
use crate::{
    cause::Reason,
    machine::{
        Counts,
        pace::{Belief, FEW_WAITERS, MARGIN, ONE_NOISY_CALLER, Pacer, SLOWEST_GUESS, TRIAL_CUT},
    },
};

/// A pacer that is told of calls in bulk, whose errors take no time.
struct Rig {
    pacer: Pacer,
    now: f64,
    waiters: usize,
    /// With each batch of calls.
    rejections: u64,
    told: bool,
}

impl Rig {
    fn new() -> Self {
        let pacer = Pacer::new(None, at(START));
        Self { pacer, now: START, waiters: 0, rejections: 1, told: false }
    }

    /// Half of 200 calls a second have failed, and the cut is on trial.
    fn cut() -> Self {
        let mut rig = Self::new();
        rig.calls(400, 200, 2.0);
        rig.calls(400, 200, 2.0).unwrap();
        rig
    }

    /// The cut has ended the errors.
    fn paced() -> Self {
        let mut rig = Self::cut();
        rig.calls(194, 0, 2.0).unwrap();
        assert!(!rig.is_on_trial());
        rig
    }

    /// The cut took 4 s and 40% of the calls, and changed nothing.
    fn flaky() -> Self {
        let mut rig = Self::cut();
        assert_eq!(rig.calls(480, 240, 4.0), None);
        rig
    }

    /// Returns the rate after them.
    fn calls(&mut self, calls: u64, errors: u64, seconds: f64) -> Option<f64> {
        self.now += seconds;
        let (now, successes, rejections) = (at(self.now), calls - errors, self.rejections);
        let new = Counts { calls, successes, rejections, ..Counts::default() };
        self.pacer.count(new, self.waiters, now);
        (0..errors).for_each(|_| self.pacer.late_error(now.stamp, self.told, now));
        self.pacer.end_round_if_over(now);
        self.pacer.rate()
    }

    /// The share that these calls add to the rate.
    fn step(&mut self, calls: u64, errors: u64, seconds: f64) -> f64 {
        let before = self.pacer.rate().unwrap();
        self.calls(calls, errors, seconds).unwrap() / before - 1.0
    }

    fn is_on_trial(&self) -> bool {
        matches!(self.pacer.belief, Belief::Testing(_))
    }

    fn seconds_until_lifted(&mut self) -> f64 {
        let since = self.now;
        self.rejections = 0;
        (0..1000).find(|_| self.calls(0, 0, 0.125).is_none()).unwrap();
        self.now - since
    }

    /// How many calls pass at once after a quiet time.
    fn burst(&mut self) -> f64 {
        self.now += 100.0;
        let mut calls = 0.0;
        while self.pacer.next_call().as_secs_f64() <= self.now && calls < 10_000.0 {
            self.pacer.admit(at(self.now));
            calls += 1.0;
        }
        calls
    }
}

#[test]
fn a_cut_comes_when_over_a_tenth_of_calls_keep_failing() {
    let (good, bad) = ((200, 18, 1.0), (200, 22, 1.0));
    let histories: [(&[_], bool); 9] = [
        (&[bad, bad], true),
        (&[good, good, good], false),
        (&[(200, 100, 1.0)], false),
        (&[bad, good, bad], false),
        // Too few calls for a trial to tell anything.
        (&[(30, 6, 1.0); 4], false),
        (&[(30, 6, 1.0); 5], true),
        // That is an outage, or too little traffic to be a load.
        (&[(200, 200, 1.0); 3], false),
        (&[(200, 100, 60.0); 2], true),
        (&[(200, 100, 61.0); 2], false),
    ];
    for (rounds, is_cut) in histories {
        let mut rig = Rig::new();
        rounds.iter().for_each(|&(calls, errors, seconds)| _ = rig.calls(calls, errors, seconds));
        assert_eq!(rig.pacer.rate().is_some(), is_cut, "{rounds:?}");
    }
}

#[test]
fn a_cut_goes_to_what_succeeded_and_deep_enough_to_show() {
    for (calls, errors, rate) in [
        (400, 300, MARGIN * 50.0),
        (400, 60, TRIAL_CUT * 200.0),
        (400, 396, SLOWEST_GUESS * MARGIN),
        (400, 395, MARGIN * 2.5),
    ] {
        let mut rig = Rig::new();
        rig.calls(calls, errors, 2.0);
        assert_near(rig.calls(calls, errors, 2.0).unwrap(), rate);
    }
}

#[test]
fn earlier_successes_make_up_for_a_round_that_has_too_few() {
    // Five of the 20 successes before, which took a quarter of their 2 s.
    let mut rig = Rig::new();
    rig.calls(400, 380, 2.0);
    assert_near(rig.calls(400, 395, 2.0).unwrap(), MARGIN * 10.0 / 2.5);

    let mut rig = Rig { pacer: Pacer::new(Some(100.0), at(START)), ..Rig::new() };
    rig.calls(200, 200, 0.125);
    assert_near(rig.calls(200, 200, 0.125).unwrap(), MARGIN * 5.0 / (0.05 + 0.25));
}

#[test]
fn the_rate_rises_by_3_percent_at_first_and_ever_faster_until_it_doubles() {
    let mut rig = Rig::paced();
    let steps = [(); 12].map(|()| rig.step(100, 0, 1.0));
    assert_near(steps[0], 0.03);
    steps.windows(2).for_each(|pair| assert_near(pair[1], (1.5 * pair[0]).min(1.0)));
    assert_near(steps[11], 1.0);
}

#[test]
fn the_deeper_the_cut_the_sooner_it_is_made_up_for() {
    let first_step = |errors| {
        let mut rig = Rig::new();
        rig.calls(1000, errors, 1.0);
        rig.calls(1000, errors, 1.0);
        rig.calls(150, 0, 1.0);
        rig.step(150, 0, 1.0)
    };
    let steps = [200, 700, 900].map(first_step);
    assert!(steps[0] < steps[1] && steps[1] < steps[2] && steps[2] < 0.3, "{steps:?}");
}

#[test]
fn a_few_errors_slow_the_rise_and_it_needs_someone_held_back() {
    for (calls, errors, rejections, step) in
        [(200, 4, 1, 0.6), (200, 6, 1, 0.2), (30, 1, 1, 0.2), (29, 0, 1, 0.0), (200, 0, 0, 0.0)]
    {
        let mut rig = Rig::paced();
        rig.calls(100, 0, 1.0);
        rig.rejections = 0;
        rig.calls(100, 0, 0.5);
        (rig.pacer.step, rig.rejections) = (0.4, rejections);
        assert_near(rig.step(calls, errors, 0.5), step);
    }
}

#[test]
fn a_handful_of_clean_calls_is_a_round_if_the_rate_is_doubling_or_very_slow() {
    for (step, errors, seconds, is_round) in [
        (0.5, 0, 1.0, true),
        (0.5, 1, 1.0, false),
        (0.4, 0, 10.0, false),
        (0.4, 0, 11.0, true),
        (0.4, 1, 11.0, false),
    ] {
        let mut rig = Rig::paced();
        rig.pacer.step = step;
        assert_eq!(rig.step(5, errors, seconds) > 0.0, is_round, "{step}, {errors}, {seconds}");
    }
}

#[test]
fn errors_that_return_at_a_higher_rate_bring_a_cut_without_a_trial() {
    // Under a tenth is enough now that load is known to be the cause.
    for (errors, rate) in [(16, MARGIN * 0.9 * 200.0), (100, MARGIN * 100.0)] {
        let mut rig = Rig::paced();
        (0..2).for_each(|_| _ = rig.calls(100, 0, 1.0));
        rig.calls(200, errors, 1.0);
        assert_near(rig.calls(200, errors, 1.0).unwrap(), rate);
        assert!(!rig.is_on_trial());
    }
}

#[test]
fn errors_that_return_near_the_same_rate_get_a_trial_and_pacing_outlasts_it() {
    let mut rig = Rig::paced();
    rig.calls(100, 0, 1.0);
    (0..2).for_each(|_| _ = rig.calls(100, 50, 1.0));
    assert!(rig.is_on_trial() && !rig.pacer.watches_rejections());
    assert_near(rig.calls(96, 48, 2.0).unwrap(), 100.0);
    assert_near(rig.pacer.usual_error_share(), 0.5);
}

#[test]
fn errors_that_say_they_are_about_load_get_three_cuts_and_then_the_rate_doubles() {
    for (errors, kept) in [(20, 0.8), (70, 0.65), (140, 0.5)] {
        let mut rig = Rig { told: true, ..Rig::new() };
        (0..2).for_each(|_| _ = rig.calls(200, errors + 1, 0.5));
        for (seconds, share) in [(1.0, kept), (2.0, kept), (4.0, 2.0)] {
            assert_near(rig.calls(200, errors, seconds).unwrap(), share * 200.0 / seconds);
        }
    }
}

#[test]
fn after_a_cut_in_vain_only_errors_beyond_the_usual_share_bring_another() {
    let mut rig = Rig::flaky();
    assert_near(rig.pacer.usual_error_share(), 0.5);
    (0..3).for_each(|_| assert_eq!(rig.calls(400, 200, 2.0), None));
    // Half of 100 calls a second would succeed.
    rig.calls(400, 300, 2.0);
    assert_near(rig.calls(400, 300, 2.0).unwrap(), MARGIN * 100.0);
    assert_near(rig.pacer.usual_error_share(), 0.75);
}

#[test]
fn errors_beyond_the_usual_share_must_be_more_than_chance() {
    // Against 52%, a round of 200 is bad from 62% on, and three are clearly so from 63% on.
    for (errors, is_bad, is_cut) in [(122, false, false), (124, true, false), (126, true, true)] {
        let mut rig = Rig::flaky();
        rig.pacer.base = sample(1000, 520);
        (0..2).for_each(|_| assert_eq!(rig.calls(200, errors, 1.0), None));
        assert_eq!(rig.pacer.bad.calls > 0.0, is_bad, "{errors} errors");
        assert_eq!(rig.calls(200, errors, 1.0).is_some(), is_cut, "{errors} errors");
    }
}

#[test]
fn a_cut_takes_ten_errors() {
    for (errors, is_cut) in [(4, false), (5, true)] {
        let mut rig = Rig::new();
        rig.pacer.bad = sample(200, 5);
        assert_eq!(rig.calls(30, errors, 1.0).is_some(), is_cut);
    }
}

#[test]
fn a_trial_expects_no_more_than_its_cut_can_do_and_waits_for_the_calls_to_show_it() {
    // Nearly all fail, but the rate is only halved.
    let mut rig = Rig::new();
    (0..2).for_each(|_| _ = rig.calls(97, 94, 5.0));
    let Belief::Testing(trial) = rig.pacer.belief else { panic!("no cut") };
    assert_near(trial.expected, 0.5);
    rig.calls(trial.calls_needed() as u64 - 1, 0, 1.0);
    assert!(rig.is_on_trial());
    rig.calls(1, 0, 1.0);
    assert!(!rig.is_on_trial());
}

#[test]
fn each_cut_is_judged_by_its_own_calls() {
    let mut rig = Rig { told: true, ..Rig::cut() };
    rig.calls(2000, 1000, 20.0);
    assert!(rig.is_on_trial());
    rig.calls(100, 0, 2.0);
    assert!(matches!(rig.pacer.belief, Belief::Load { .. }));
    assert_near(rig.pacer.rate().unwrap(), 50.0);
}

#[test]
fn a_first_cut_that_helps_disproves_the_usual_share() {
    let mut rig = Rig::flaky();
    (0..2).for_each(|_| _ = rig.calls(400, 300, 2.0));
    rig.calls(200, 50, 2.0).unwrap();
    assert_eq!((rig.is_on_trial(), rig.pacer.usual_error_share()), (false, 0.0));
}

#[test]
fn the_more_errors_are_usual_the_more_calls_a_round_takes() {
    for (calls, is_round) in [(104, false), (105, true)] {
        let mut rig = Rig::flaky();
        rig.calls(calls, calls / 2, 20.0);
        assert_eq!(rig.pacer.round.sample.calls == 0.0, is_round);
    }
}

#[test]
fn the_usual_share_is_refined_until_it_rests_on_a_thousand_calls() {
    let mut rig = Rig::flaky();
    rig.pacer.base = sample(600, 300);
    for _ in 0..2 {
        rig.calls(400, 216, 2.0);
        assert_near(rig.pacer.usual_error_share(), 0.516);
    }
}

#[test]
fn under_a_pace_only_clean_rounds_refine_the_usual_share() {
    for (errors, calls) in [(102, 800.0), (109, 600.0)] {
        let mut rig = Rig::paced();
        (rig.pacer.base, rig.pacer.doubt_at) = (sample(600, 300), f64::MAX);
        rig.calls(200, errors, 1.0);
        assert_eq!(rig.pacer.base.calls, calls, "{errors} errors");
    }
}

#[test]
fn the_usual_share_is_dropped_when_far_fewer_fail_or_errors_say_they_are_about_load() {
    for (errors, is_dropped) in [(150, false), (130, true)] {
        let mut rig = Rig::flaky();
        rig.calls(400, errors, 2.0);
        assert_eq!(rig.pacer.base.calls == 0.0, is_dropped, "{errors} errors");
    }
    let mut rig = Rig { told: true, ..Rig::flaky() };
    rig.calls(400, 300, 2.0);
    assert_near(rig.calls(400, 300, 2.0).unwrap(), MARGIN * 50.0);
}

#[test]
fn the_usual_share_is_doubted_after_a_hundred_times_what_the_cut_cost() {
    // In time, the cut cost 40% of 4 s. In calls, 40% of the half of 50 that would have succeeded.
    for (calls, seconds, is_doubted) in
        [(1100, 170.0, true), (1100, 150.0, false), (900, 170.0, false)]
    {
        let mut rig = Rig { rejections: 50, ..Rig::cut() };
        assert_eq!(rig.calls(480, 240, 4.0), None);
        rig.calls(calls, calls / 2, seconds);
        assert_eq!(rig.pacer.usual_error_share() == 0.0, is_doubted, "{calls} in {seconds} s");
    }
}

#[test]
fn a_share_on_trial_is_usual_only_if_calls_were_succeeding() {
    for (errors, share) in [([99, 99], 0.99), ([99, 100], 0.0)] {
        let mut rig = Rig::new();
        errors.into_iter().for_each(|errors| _ = rig.calls(100, errors, 1.0));
        assert!(rig.is_on_trial() && rig.pacer.watches_rejections());
        assert_near(rig.pacer.usual_error_share(), share);
    }
}

#[test]
fn a_cut_is_undone_if_it_only_holds_one_noisy_caller_back_at_a_cost_to_the_others() {
    for (waiters, successes, is_undone) in [
        (1, 170, true),
        (ONE_NOISY_CALLER, 170, true),
        (ONE_NOISY_CALLER + 1, 170, false),
        (0, 170, false),
        (1, 190, false),
    ] {
        let mut rig = Rig { waiters, ..Rig::cut() };
        assert_eq!(rig.calls(successes, 0, 2.0).is_none(), is_undone, "{waiters}, {successes}");
    }
}

#[test]
fn many_waiters_leave_a_cut_in_vain_at_the_rate_from_before_it() {
    for (waiters, rate) in [(FEW_WAITERS, None), (FEW_WAITERS + 1, Some(200.0))] {
        assert_eq!(Rig { waiters, ..Rig::cut() }.calls(480, 240, 4.0), rate);
    }
}

#[test]
fn a_cut_is_undone_if_far_more_are_held_back_than_were_calling_or_waiting() {
    for (waiters, rejections, is_undone) in [(0, 200, false), (0, 300, true), (300, 200, false)] {
        let mut rig = Rig { waiters, rejections, ..Rig::new() };
        (0..2).for_each(|_| _ = rig.calls(400, 200, 2.0));
        (0..2).for_each(|_| _ = rig.calls(0, 0, 0.5));
        assert_eq!(!rig.is_on_trial(), is_undone, "{waiters}, {rejections}");
    }
}

#[test]
fn pacing_ends_once_nobody_has_been_held_back_for_twenty_turns() {
    // A second at least, and a minute at most.
    for (rate, seconds) in [(4.0, 5.0), (100.0, 1.0), (0.2, 60.0)] {
        let mut rig = Rig::new();
        rig.pacer.start_at(rate, 0.0, at(START));
        assert_eq!(rig.seconds_until_lifted(), seconds + 0.125);
    }
    // Calls may come in bursts as far apart as the rounds were, and a trial gets ten times the turns.
    assert_eq!(Rig::paced().seconds_until_lifted(), 2.25);
    assert_eq!(Rig::cut().seconds_until_lifted(), 4.125);
    assert!(Rig { waiters: 1, rejections: 0, ..Rig::paced() }.calls(0, 0, 100.0).is_some());
}

#[test]
fn a_quarter_of_a_seconds_calls_may_come_at_once_and_a_few_at_any_rate() {
    for (rate, made_up_for) in [(1024.0, 256.0), (0.5, 3.0)] {
        let mut rig = Rig::new();
        rig.pacer.start_at(rate, 0.0, at(START));
        assert_eq!(rig.burst(), 1.0 + made_up_for);
    }
}

#[test]
fn a_pause_is_no_part_of_a_round_and_leaves_no_turns_to_make_up_for() {
    let mut rig = Rig::new();
    rig.calls(400, 200, 2.0);
    rig.now += 30.0;
    rig.pacer.end_pause(at(rig.now));
    assert_near(rig.calls(400, 200, 2.0).unwrap(), MARGIN * 100.0);
    rig.pacer.end_pause(at(rig.now + 30.0));
    assert_near(rig.pacer.next_call().as_secs_f64(), rig.now + 30.0);
}

#[test]
fn over_32_waiters_leave_a_backoff_32_to_a_round_and_take_a_second_at_least() {
    for (waiters, lag, rate) in
        [(32, 0.0, None), (33, 0.0, Some(33.0)), (1000, 0.0, Some(320.0)), (1000, 0.4, Some(64.0))]
    {
        let mut pacer = Rig::new().pacer;
        pacer.round.lag = lag;
        pacer.release(waiters, at(START));
        assert_eq!(pacer.rate(), rate);
    }
    let mut rig = Rig::paced();
    rig.pacer.release(1000, at(rig.now));
    assert_near(rig.pacer.rate().unwrap(), MARGIN * 100.0);
}

#[test]
fn a_usual_share_explains_a_stop_only_if_it_rests_on_many_calls() {
    for (base, is_paced) in [(sample(300, 150), false), (sample(290, 145), true)] {
        let mut pacer = Rig::new().pacer;
        for stop in [1, 2] {
            let began = at(START + 10.0 * stop as f64);
            pacer.base = base;
            pacer.stop(Reason::Errors, began);
            let counts = Counts { successes: 500 * stop, ..Counts::default() };
            pacer.resume(counts, 1.0, at(began.time + 1.0));
        }
        assert_eq!(pacer.rate().is_some(), is_paced);
    }
}
