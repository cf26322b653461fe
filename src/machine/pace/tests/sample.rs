use super::{assert_near, sample};

#[test]
fn a_share_of_errors_is_from_none_to_all() {
    for (calls, errors, share) in [(100, 25, 0.25), (0, 0, 0.0), (10, 12, 1.0)] {
        assert_near(sample(calls, errors).error_share(), share);
    }
}

#[test]
fn errors_beyond_a_base_are_a_share_of_the_calls_that_it_leaves() {
    for (errors, base, beyond) in [(60, 0, 0.6), (60, 20, 0.5), (60, 60, 0.0), (25, 50, -0.5)] {
        assert_near(sample(100, errors).beyond(sample(100, base)), beyond);
    }
}

#[test]
fn two_shares_are_compared_by_their_pooled_deviation() {
    // A quarter of all fail, so the deviation is √(1/4 × 3/4 × (1/300 + 1/100)), or 5%.
    let (worse, better) = (sample(300, 90), sample(100, 10));
    assert_near(worse.above(better), 4.0);
    assert_near(better.above(worse), -4.0);
    assert_near(sample(100, 0).above(sample(50, 0)), 0.0);
    assert_near(sample(100, 7).above(sample(0, 0)), 7.0);
}

#[test]
fn a_sample_that_is_cut_down_keeps_its_share() {
    for (most, calls) in [(50.0, 50.0), (500.0, 200.0)] {
        let kept = sample(200, 40).at_most(most);
        assert_near(kept.calls, calls);
        assert_near(kept.error_share(), 0.2);
    }
}
