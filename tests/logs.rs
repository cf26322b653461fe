//! What reaches the log.

mod support;

use support::*;
use tokio::time::sleep;
use tower_backoff::{Gate, Outcome, Permit, Policy};

#[tokio::test(start_paused = true)]
async fn one_line_per_change_and_none_per_call() {
    let log = Log::capture();
    let gate = Gate::named("config\nfile", Policy::strict(MIN, 2 * MIN));
    let wave: Vec<_> = (0..50).map(|_| gate.try_enter().unwrap()).collect();
    wave.into_iter().for_each(Permit::fail);
    for _ in 0..5 {
        assert!((0..100).all(|_| gate.try_enter().is_err()));
        gate.enter().await.fail();
    }
    gate.enter().await.succeed();
    gate.enter().await.succeed();
    gate.pause(FOREVER);
    gate.resume();
    gate.pause(secs(1));
    sleep(secs(1)).await;
    gate.set_policy(strict().dry_run(true));
    gate.reset();

    assert_eq!(
        log.lines(),
        [
            r#"WARN tower_backoff: backing off gate="config\nfile" period=250ms wait=250ms failures=1 cause="a call failed""#,
            r#"WARN tower_backoff: backing off gate="config\nfile" period=500ms wait=500ms failures=51 cause="a call failed""#,
            r#"INFO tower_backoff: recovered gate="config\nfile" period=500ms lasted=2.75s rejected=500"#,
            r#"INFO tower_backoff: paused gate="config\nfile""#,
            r#"INFO tower_backoff: resumed gate="config\nfile""#,
            r#"INFO tower_backoff: paused gate="config\nfile" duration=1s"#,
            r#"INFO tower_backoff: resumed gate="config\nfile" dry_run=true"#,
            r#"INFO tower_backoff: policy replaced gate="config\nfile" dry_run=true"#,
            r#"INFO tower_backoff: reset gate="config\nfile" dry_run=true"#,
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_minute_of_overload_is_a_few_lines_with_the_rate() {
    let log = Log::capture();
    let gate = Gate::named("api", Policy::default().seed(1));
    let overload = Overload::start(&gate, 20, 100.0);
    sleep(secs(2)).await;
    let at_first = log.lines().len();
    sleep(secs(58)).await;
    drop(overload);
    sleep(secs(60)).await;
    gate.status();
    let lines = log.lines();
    assert!(at_first <= 6 && lines.len() == at_first + 1, "{lines:#?}");
    assert!(
        lines.iter().any(|line| line.starts_with(r#"WARN tower_backoff: pacing gate="api" rate="#))
    );
    assert!(
        lines.last().unwrap().starts_with(r#"INFO tower_backoff: pacing ended gate="api" rate="#)
    );
}

#[tokio::test(start_paused = true)]
async fn a_minute_of_hints_under_a_pace_is_a_few_lines_too() {
    let log = Log::capture();
    let gate = Gate::new(Policy::default().seed(1));
    let overload = Overload::start(&gate, 20, 100.0);
    overload.refuse_with(Outcome::RetryAfter(secs(1)));
    sleep(secs(60)).await;
    let first_minute = log.lines().len();
    sleep(secs(600)).await;
    assert!(first_minute <= 6 && log.lines().len() == first_minute, "{:#?}", log.lines());
}

#[tokio::test(start_paused = true)]
async fn an_outage_under_a_pace_is_logged() {
    let gate = Gate::named("api", Policy::default().seed(1));
    let overload = Overload::start(&gate, 20, 100.0);
    sleep(secs(30)).await;
    let log = Log::capture();
    overload.set_rate(0.0);
    sleep(secs(30)).await;
    overload.set_rate(100.0);
    sleep(secs(5)).await;
    let lines = log.lines();
    assert!(
        lines[0].contains("backing off") && lines.iter().any(|line| line.contains("recovered")),
        "{lines:#?}"
    );
}

#[cfg(feature = "keyed")]
#[tokio::test(start_paused = true)]
async fn thousands_of_failing_keys_write_a_few_lines_a_second_with_a_count() {
    let log = Log::capture();
    let gates = tower_backoff::keyed::Gates::new(Gate::named("hosts", strict()));
    for _ in 0..3 {
        (0..5000).for_each(|key| gates.get(&key).mark_fail());
        sleep(secs(1)).await;
    }
    let lines = log.lines();
    assert!(lines.len() == 15 && lines[5].ends_with("skipped=4995"), "{lines:#?}");
}
