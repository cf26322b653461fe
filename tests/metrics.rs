//! What a real Prometheus exporter shows.

mod support;

use metrics_exporter_prometheus::PrometheusBuilder;
use metrics_util::MetricKindMask;
use support::*;
use tower_backoff::{Gate, Policy, keyed::Gates};

/// Starts recording on this thread; the closure gives the sorted samples that are not zero.
fn record() -> impl Fn() -> Vec<String> {
    let recorder = Box::leak(Box::new(PrometheusBuilder::new().build_recorder()));
    let (handle, guard) = (recorder.handle(), metrics::set_default_local_recorder(recorder));
    move || {
        let _recording = &guard;
        let text = handle.render();
        let samples = text.lines().filter_map(|line| line.strip_prefix("tower_backoff_"));
        let mut samples: Vec<_> =
            samples.filter(|line| !line.ends_with(" 0")).map(str::to_owned).collect();
        samples.sort();
        samples
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_shows_in_every_series() {
    let samples = record();
    let gate = Gate::named("a\"b\n", strict());
    assert_eq!(samples(), [r#"phase{gate="a\"b\n",phase="healthy"} 1"#]);

    gate.mark_fail();
    gate.enter().await.fail();
    assert!((0..3).all(|_| gate.try_enter().is_err()));
    let mut waiting = tokio_test::task::spawn(gate.enter());
    assert!(waiting.poll().is_pending());
    assert_eq!(
        samples(),
        [
            r#"backoffs_total{gate="a\"b\n"} 2"#,
            r#"period_seconds{gate="a\"b\n"} 0.5"#,
            r#"phase{gate="a\"b\n",phase="backing_off"} 1"#,
            r#"probes_total{gate="a\"b\n"} 1"#,
            r#"rejections_total{gate="a\"b\n"} 3"#,
            r#"waiters{gate="a\"b\n"} 1"#,
        ]
    );
    drop(waiting);
    gate.mark_success();
    assert_eq!(samples().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn keys_add_up_under_their_parents_name() {
    let samples = record();
    let gates = Gates::new(Gate::named("hosts", strict().max_keys(5)));
    for key in 0..6 {
        gates.get(&key).mark_fail();
    }
    gates.get(&0).try_enter().unwrap_err();
    assert_eq!(
        samples(),
        [
            r#"backoffs_total{gate="hosts"} 5"#,
            r#"phase{gate="hosts",phase="healthy"} 1"#,
            r#"rejections_total{gate="hosts"} 1"#,
            r#"ungated_total{gate="hosts"} 1"#,
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn pacing_shows_with_its_rate() {
    let samples = record();
    let gate = Gate::named("api", Policy::default().seed(1));
    let _overload = Overload::start(&gate, 20, 100.0);
    tokio::time::sleep(secs(30)).await;
    let rate = format!(r#"rate{{gate="api"}} {}"#, gate.status().rate.unwrap());
    assert!(
        samples().contains(&rate)
            && samples().contains(&r#"phase{gate="api",phase="pacing"} 1"#.into())
    );
}

#[test]
fn a_counter_that_the_exporter_has_dropped_as_idle_returns() {
    let builder = PrometheusBuilder::new().idle_timeout(MetricKindMask::ALL, Some(ms(1)));
    let recorder = builder.build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let shows = || recorder.handle().render().contains(r#"rejections_total{gate="db"} 1"#);
    let gate = Gate::named("db", strict());
    gate.pause(FOREVER);
    for _ in 0..2 {
        gate.try_enter().unwrap_err();
        assert!(shows());
        while shows() {
            std::thread::sleep(ms(2));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_rate_follows_each_change() {
    let samples = record();
    let gate = Gate::named("a", Policy::default().seed(1));
    let mut rates = Vec::new();
    for call in 0..2000 {
        let permit = gate.try_enter();
        let shown = samples();
        if let Some(rate) = gate.status().rate {
            assert!(shown.contains(&format!(r#"rate{{gate="a"}} {rate}"#)), "{rate}: {shown:?}");
            rates.push(rate);
        }
        if let Ok(permit) = permit {
            if rates.is_empty() && call % 2 == 0 { permit.fail() } else { permit.succeed() }
        }
        tokio::time::sleep(ms(2)).await;
    }
    rates.dedup();
    assert!(rates.len() > 2, "{rates:?}");
}
