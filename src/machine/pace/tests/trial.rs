use super::{START, assert_near, sample};
use crate::machine::pace::{
    sample::{CLEAR, Sample},
    trial::{Trial, Verdict},
};

/// A first cut from 100 calls a second, which is expected to end the errors.
fn trial(before: Sample, after: Sample) -> Trial {
    Trial {
        began: START,
        before,
        after,
        sent_before: 100.0,
        expected: before.error_share(),
        is_repeat: false,
        was_open: true,
        cuts: 1,
        held_back: 0.0,
    }
}

#[test]
fn it_takes_calls_enough_for_the_expected_effect_to_be_twice_clear() {
    for (errors, errors_after) in [(50, 10), (60, 20), (40, 0), (80, 50)] {
        let (before, after) = (sample(100, errors), sample(100, errors_after));
        let calls = Trial { expected: before.beyond(after), ..trial(before, after) }.calls_needed();
        let share = before.error_share();
        let deviations = (share - after.error_share()) / (share * (1.0 - share) / calls).sqrt();
        assert!((2.0 * CLEAR..2.2 * CLEAR).contains(&deviations), "{errors}: {deviations}");
    }
}

#[test]
fn the_calls_needed_are_bounded_however_large_or_small_the_effect() {
    for errors in [0, 1, 99, 100] {
        let calls = trial(sample(100, errors), sample(0, 0)).calls_needed();
        assert!((15.0..=150.0).contains(&calls), "{errors}: {calls}");
    }
}

#[test]
fn it_is_overrun_once_over_twice_as_many_are_held_back_as_were_calling() {
    let is_overrun = |was_open, held_back, waiters| {
        Trial { was_open, held_back, ..trial(sample(100, 50), sample(0, 0)) }
            .is_overrun(waiters, START + 3.0)
    };
    assert!(!is_overrun(true, 330.0, 330));
    assert!(is_overrun(true, 700.0, 0) && is_overrun(true, 0.0, 700));
    assert!(!is_overrun(false, 700.0, 700), "callers were being held back before it");
}

#[test]
fn lost_successes_are_counted_per_second_if_there_were_enough() {
    // 80 a second before, and 60 after.
    assert_near(trial(sample(100, 20), sample(100, 25)).successes_lost(80.0), 0.25);
    assert_near(trial(sample(20, 10), sample(100, 0)).successes_lost(25.0), 0.5);
    assert_near(trial(sample(20, 11), sample(100, 0)).successes_lost(25.0), 0.0);
}

#[test]
fn a_cut_has_helped_if_errors_fall_both_far_and_clearly() {
    let helped = |before, after| matches!(trial(before, after).verdict(false), Verdict::Helped);
    assert!(helped(sample(300, 150), sample(60, 6)));
    assert!(!helped(sample(300, 150), sample(59, 6)), "too few calls");
    assert!(helped(sample(300, 270), sample(20, 0)), "few calls, but no doubt");
    assert!(!helped(sample(10, 2), sample(60, 3)), "far, but not clearly");
    assert!(!helped(sample(9000, 4500), sample(9000, 3600)), "clearly, but not far");
}

#[test]
fn a_cut_that_looks_helpful_gets_more_calls_and_then_one_more_cut() {
    let verdict = |before, calls, cuts| {
        Trial { cuts, ..trial(before, sample(calls, calls / 10)) }.verdict(false)
    };
    // The smaller the effect, the more calls it gets.
    for (before, most_calls) in [(sample(5, 2), 120), (sample(60, 11), 300)] {
        assert!(matches!(verdict(before, most_calls - 10, 1), Verdict::Open));
        assert!(matches!(verdict(before, most_calls, 1), Verdict::CutAgain));
        assert!(matches!(verdict(before, most_calls, 2), Verdict::InVain));
    }
}

#[test]
fn however_large_the_effect_a_cut_gets_twice_the_calls_that_it_takes_to_believe_it() {
    let verdict = |calls| trial(sample(2, 1), sample(calls, calls / 8)).verdict(false);
    assert!(matches!([119, 120].map(verdict), [Verdict::Open, Verdict::CutAgain]));
}

#[test]
fn a_cut_is_in_vain_if_errors_fall_only_a_little_or_by_chance() {
    for (before, after) in [
        (sample(100, 50), sample(100, 50)),
        (sample(9000, 4500), sample(9000, 3600)),
        (sample(10, 2), sample(20, 2)),
    ] {
        assert!(matches!(trial(before, after).verdict(false), Verdict::InVain), "{after:?}");
    }
}

#[test]
fn errors_that_say_they_are_about_load_get_three_cuts() {
    let verdict = |cuts| Trial { cuts, ..trial(sample(100, 50), sample(100, 50)) }.verdict(true);
    assert!(matches!(
        [1, 2, 3].map(verdict),
        [Verdict::CutAgain, Verdict::CutAgain, Verdict::InVain]
    ));
}

#[test]
fn nothing_is_decided_while_next_to_nothing_succeeds() {
    let verdict = |errors| trial(sample(100, 50), sample(500, errors)).verdict(false);
    assert!(matches!(
        [500, 499, 498].map(verdict),
        [Verdict::Open, Verdict::Open, Verdict::InVain]
    ));
}
