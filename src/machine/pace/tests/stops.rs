use std::time::Duration;

use super::{START, assert_near};
use crate::{
    cause::Reason,
    machine::{Counts, pace::stops::Stops},
};

const HINT: Reason = Reason::Hint(Duration::from_secs(4));
const ERRORS: Reason = Reason::Errors;

/// Calls that succeed for a while, and are then stopped.
#[derive(Default)]
struct Traffic {
    stops: Stops,
    counts: Counts,
    now: f64,
    told: bool,
    base: f64,
}

impl Traffic {
    /// It has had one stop of 4 s, which never sets a ceiling.
    fn stopped_once(reason: Reason) -> Self {
        let mut traffic = Self { now: START, ..Self::default() };
        assert_eq!(traffic.run(3, 10).stop(reason, 4), None);
        traffic
    }

    fn run(&mut self, seconds: u32, rate: u32) -> &mut Self {
        for _ in 0..seconds {
            self.now += 1.0;
            self.counts.calls += u64::from(rate);
            self.counts.successes += u64::from(rate);
            self.stops.count(rate.into(), self.now);
        }
        self
    }

    fn stop(&mut self, reason: Reason, seconds: u32) -> Option<f64> {
        self.stops.stop(reason, self.now);
        self.now += f64::from(seconds);
        self.stops.resume(self.counts, self.told, self.base, self.now)
    }

    fn ceiling_in(&self, seconds: f64) -> f64 {
        self.stops.ceiling(self.now + seconds)
    }

    fn seconds_of_ceiling(&self) -> f64 {
        (0..10_000).map(f64::from).find(|&time| self.ceiling_in(time).is_infinite()).unwrap()
    }
}

#[track_caller]
fn assert_a_little_under(ceiling: Option<f64>, rate: f64) {
    assert!((0.9 * rate..0.95 * rate).contains(&ceiling.unwrap()), "{ceiling:?} for {rate}");
}

#[test]
fn a_second_stop_sets_a_ceiling_a_little_under_the_rate_that_led_to_it() {
    for reason in [ERRORS, Reason::Unanswered] {
        assert_a_little_under(Traffic::stopped_once(reason).run(20, 50).stop(reason, 4), 50.0);
    }
    assert_a_little_under(Traffic::stopped_once(HINT).run(28, 3).stop(HINT, 4), 3.0);
}

#[test]
fn that_rate_is_the_best_over_a_stretch_as_long_as_a_stop() {
    let ceiling = |run: fn(&mut Traffic) -> &mut Traffic| {
        run(&mut Traffic::stopped_once(ERRORS)).stop(ERRORS, 4)
    };
    assert_a_little_under(ceiling(|traffic| traffic.run(8, 10).run(4, 80).run(8, 10)), 80.0);
    assert_a_little_under(ceiling(|traffic| traffic.run(8, 10).run(1, 170).run(11, 10)), 50.0);
    // Too few successes give no rate, so this stretch goes on.
    assert_a_little_under(ceiling(|traffic| traffic.run(4, 4).run(16, 0).run(1, 5)), 1.0);
}

#[test]
fn calls_that_are_still_in_flight_were_taken_too() {
    let mut traffic = Traffic::stopped_once(ERRORS);
    traffic.run(20, 50).counts.calls += 1000;
    assert_a_little_under(traffic.stop(ERRORS, 4), 100.0);
}

#[test]
fn a_ceiling_leaves_room_for_errors_that_load_does_not_cause() {
    let mut traffic = Traffic { told: true, base: 0.75, ..Traffic::stopped_once(ERRORS) };
    assert_a_little_under(traffic.run(20, 50).stop(ERRORS, 4), 200.0);
}

#[test]
fn a_short_burst_before_a_hint_is_trusted_less() {
    let ceiling = Traffic::stopped_once(HINT).run(2, 40).stop(HINT, 6).unwrap();
    assert!((15.0..25.0).contains(&ceiling), "{ceiling} is not between the average and the burst");
}

#[test]
fn a_ceiling_is_never_far_under_what_got_through_on_average() {
    let ceiling = Traffic::stopped_once(ERRORS).run(29, 30).stop(ERRORS, 1).unwrap();
    assert!((28.0..29.0).contains(&ceiling), "{ceiling} for an average of 29");
}

#[test]
fn a_ceiling_holds_for_twelve_stops_then_rises_ever_faster_and_ends() {
    let mut traffic = Traffic::stopped_once(ERRORS);
    // The run is four fifths of the time, and the hold is trusted as far.
    let ceiling = traffic.run(20, 50).stop(ERRORS, 5).unwrap();
    let hold = 12.0 * 5.0 * 0.8;
    let rise = [0.0, 1.0, 2.0, 2.9].map(|holds| traffic.ceiling_in(holds * hold) / ceiling);
    assert_near(rise[0], 1.0);
    assert!((1.05..1.15).contains(&rise[1]) && rise[2] > 2.0 && rise[3] > 10.0, "{rise:?}");
    assert_eq!(traffic.seconds_of_ceiling(), 3.0 * hold);
}

#[test]
fn a_hold_is_two_minutes_at_most() {
    let mut traffic = Traffic::stopped_once(HINT);
    traffic.run(20, 4).stop(Reason::Hint(Duration::from_secs(300)), 300).unwrap();
    assert_eq!(traffic.seconds_of_ceiling(), 3.0 * 120.0);
}

#[test]
fn a_stop_is_not_longer_because_nobody_called_after_its_hint() {
    let after = |seconds| {
        let mut traffic = Traffic::stopped_once(HINT);
        traffic.run(20, 4).stop(HINT, seconds)
    };
    assert!(after(17) > after(18));
    assert_eq!(after(18), after(60));
    assert_eq!(after(3600), None, "the ceiling has run out meanwhile");
}

#[test]
fn a_stop_of_another_kind_or_long_after_the_last_sets_no_ceiling() {
    assert_eq!(Traffic::stopped_once(HINT).run(20, 4).stop(ERRORS, 4), None);
    assert_eq!(Traffic::stopped_once(ERRORS).run(20, 4).stop(HINT, 4), None);
    assert_eq!(Traffic::stopped_once(ERRORS).run(30, 50).stop(ERRORS, 4), None);
    for (beyond_the_ceiling, is_related) in [(29, true), (30, false)] {
        let mut traffic = Traffic::stopped_once(ERRORS);
        traffic.run(20, 50).stop(ERRORS, 5).unwrap();
        let seconds = traffic.seconds_of_ceiling() as u32 + beyond_the_ceiling;
        assert_eq!(traffic.run(seconds, 50).stop(ERRORS, 4).is_some(), is_related);
    }
}

#[test]
fn a_stop_that_load_is_unlikely_to_have_caused_sets_no_ceiling() {
    for (reason, told, base, rate, seconds, sets_one) in [
        (ERRORS, false, 0.19, 2, 11, true),
        (Reason::Marked, false, 0.0, 50, 4, false),
        (Reason::Broken, false, 0.0, 50, 4, false),
        // The dependency is flaky, or took too few calls, unless its errors say otherwise.
        (ERRORS, false, 0.2, 50, 4, false),
        (ERRORS, false, 0.0, 1, 4, false),
        (ERRORS, true, 0.5, 1, 4, true),
        // The outage is far longer.
        (ERRORS, true, 0.0, 50, 12, false),
        // The quota allowed a long burst.
        (HINT, true, 0.0, 9, 4, true),
        (HINT, true, 0.0, 10, 4, false),
    ] {
        let mut traffic = Traffic { told, base, ..Traffic::stopped_once(reason) };
        let ceiling = traffic.run(10, rate).stop(reason, seconds);
        assert_eq!(ceiling.is_some(), sets_one, "{reason:?}, {told}, {base}, {rate}, {seconds}");
    }
}

#[test]
fn a_third_stop_sets_a_ceiling_however_many_calls_were_taken() {
    for (reason, rate) in [(ERRORS, 1), (HINT, 50)] {
        let mut traffic = Traffic::stopped_once(reason);
        let ceilings = [(); 2].map(|()| traffic.run(10, rate).stop(reason, 4).is_some());
        assert_eq!(ceilings, [false, true], "{reason:?}");
    }
}

#[test]
fn if_the_next_stop_comes_no_later_for_a_ceiling_ever_more_stops_set_none() {
    let mut traffic = Traffic::stopped_once(ERRORS);
    let with_ceiling = (0..20).filter(|_| traffic.run(10, 50).stop(ERRORS, 4).is_some());
    assert_eq!(Vec::from_iter(with_ceiling), [0, 5, 18]);
}

#[test]
fn a_ceiling_is_kept_up_if_it_put_the_stop_off_or_the_run_was_too_short_to_tell() {
    for (first, stopped, second, is_kept) in [
        (10, 4, 11, false),
        (10, 4, 12, true),
        (20, 8, 23, false),
        (10, 4, 4, true),
        // The ceiling had begun to rise.
        (20, 2, 15, false),
        (20, 2, 16, true),
    ] {
        let mut traffic = Traffic::stopped_once(ERRORS);
        traffic.run(first, 50).stop(ERRORS, stopped).unwrap();
        let ceiling = traffic.run(second, 50).stop(ERRORS, stopped);
        assert_eq!(ceiling.is_some(), is_kept, "after {first} s and {second} s");
    }
}

#[test]
fn after_hints_a_ceiling_is_given_up_far_below_what_got_through_without_one() {
    for (rate, is_kept) in [(45, true), (43, false)] {
        let mut traffic = Traffic::stopped_once(HINT);
        assert_eq!(traffic.run(10, 100).stop(HINT, 4), None);
        // 57 calls a second, the stop included.
        traffic.run(10, 80).stop(HINT, 4).unwrap();
        traffic.run(10, 200).stop(HINT, 4).unwrap();
        assert_eq!(traffic.run(10, rate).stop(HINT, 4).is_some(), is_kept, "{rate}");
    }
}

#[test]
fn what_was_in_vain_is_forgotten_after_an_unrelated_stop() {
    let mut traffic = Traffic::stopped_once(ERRORS);
    let stops = [10, 10, 100, 10].map(|seconds| traffic.run(seconds, 50).stop(ERRORS, 4).is_some());
    assert_eq!(stops, [true, false, false, true]);
}
