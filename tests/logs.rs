//! What reaches the log.

mod support;

use support::*;
use tokio::time::sleep;
use tower_backoff::{Gate, Permit};

#[tokio::test(start_paused = true)]
async fn one_line_per_change_and_none_per_call() {
    let log = Log::capture();
    let gate = Gate::named("config\nfile", tower_backoff::Policy::strict(MIN, 2 * MIN));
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
