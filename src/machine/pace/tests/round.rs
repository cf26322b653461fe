use super::{START, assert_near, at};
use crate::machine::{
    Counts,
    pace::round::{Round, SHORTEST},
};

fn round(calls: u64, successes: u64, stray_errors: u64) -> Round {
    let mut round = Round::default().next(at(START));
    round.count(Counts { calls, successes, stray_errors, ..Counts::default() });
    round
}

#[test]
fn it_counts_calls_that_are_not_ignored_until_it_closes() {
    let mut round = round(30, 20, 3);
    let more = Counts { calls: 40, ignored: 10, stray_errors: 2, ..Counts::default() };
    round.count(more);
    assert!(round.is_over(60.0, at(START + 4.0)));
    round.count(more);
    assert_eq!((round.sample.calls, round.sample.errors), (60.0, 5.0));
    assert_eq!((round.length(), round.sent()), (4.0, 15.0));
}

#[test]
fn it_counts_the_errors_of_its_own_calls_and_no_others() {
    for (admitted, errors) in [(-1.0, 0.0), (0.0, 1.0), (1.0, 1.0), (2.0, 0.0), (3.0, 0.0)] {
        let mut round = round(30, 0, 0);
        round.is_over(30.0, at(START + 2.0));
        round.error(at(START + admitted).stamp, false, START + 3.0);
        assert_eq!(round.sample.errors, errors, "admitted at {admitted}");
    }
}

#[test]
fn it_needs_calls_and_time_but_less_time_in_a_flood_of_errors() {
    for (calls, errors, length, is_over) in [
        (199, 0, 100.0, false),
        (200, 0, 1.1, true),
        (200, 99, 0.9, false),
        (200, 100, 0.11, true),
        (200, 100, 0.09, false),
    ] {
        let now = at(START + length * SHORTEST);
        let found = round(calls, 0, errors).is_over(200.0, now);
        assert_eq!(found, is_over, "{calls} calls, {errors} errors, {length} of the shortest");
    }
}

#[test]
fn it_waits_a_little_longer_than_errors_take() {
    let mut round = round(30, 0, 0);
    let mut fail = |after| {
        round.error(at(START + 1.0).stamp, false, START + 1.0 + after);
        round.lag
    };
    assert!((2.0..8.0).contains(&fail(16.0)), "one error is only part of the measure");
    (0..50).for_each(|_| _ = fail(8.0));
    assert_near(round.lag, 8.0);
    let closed = START + 20.0;
    let is_over = [0.0, 8.0, 9.4, 10.0].map(|wait| round.is_over(30.0, at(closed + wait)));
    assert_eq!(is_over, [false, false, false, true]);
}

#[test]
fn the_error_of_an_older_call_can_only_lengthen_the_wait() {
    let lag_after = |time| {
        let mut round = round(0, 0, 0);
        round.lag = 2.0;
        round.error(at(START - 100.0).stamp, false, START + time);
        round.lag
    };
    assert_eq!(lag_after(1.0), 2.0);
    assert!((2.1..4.0).contains(&lag_after(4.0)));
}

#[test]
fn the_next_round_keeps_what_is_known_of_errors() {
    let mut round = round(30, 0, 0);
    round.error(at(START).stamp, true, START + 1.0);
    let next = round.next(at(START + 2.0));
    assert_eq!((next.told, next.lag, next.sample.calls), (true, round.lag, 0.0));
}

#[test]
fn successes_of_a_better_time_stand_in_only_where_nearly_all_calls_fail() {
    for (errors, successes, taken) in
        [(50, 500, 50.0), (89, 500, 11.0), (90, 500, 500.0), (96, 13, 4.0), (96, 14, 14.0)]
    {
        assert_eq!(round(100, successes, errors).taken(), taken, "{errors} errors");
    }
}
