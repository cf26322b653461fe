//! The pacer and its parts, on given counts. The simulation shows how they do together.

mod pacer;
mod round;
mod sample;
mod stops;
mod trial;

use super::{Moment, Sample};
use crate::machine::{Time, epochs::Epochs};

/// When each test begins. Not zero, so that a time can't pass for a length of time.
const START: f64 = 1000.0;

fn at(time: f64) -> Moment {
    let mut epochs = Epochs::new();
    epochs.tick(Time::from_secs_f64(time));
    Moment { time, stamp: epochs.stamp() }
}

fn sample(calls: u32, errors: u32) -> Sample {
    Sample { calls: calls.into(), errors: errors.into() }
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() <= 1e-3 * expected.abs(), "{found} is not {expected}");
}
