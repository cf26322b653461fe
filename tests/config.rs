//! `Policy` from config files, and `Status` as JSON.

mod support;

use serde_json::json;
use support::*;
use tower_backoff::{Gate, Policy};

/// One flat table, read as TOML, JSON and YAML. Values are written as in JSON.
fn read(fields: &[(&str, &str)]) -> [Result<Policy, String>; 3] {
    let lines = |format: fn(&str, &str) -> String, separator| {
        fields.iter().map(|(name, value)| format(name, value)).collect::<Vec<_>>().join(separator)
    };
    let toml = lines(|name, value| format!("{name} = {value}"), "\r\n");
    let json = format!("{{{}}}", lines(|name, value| format!("\"{name}\": {value}"), ","));
    let yaml = lines(|name, value| format!("{name}: {}", value.trim_matches('"')), "\n");
    [
        toml::from_str(&toml).map_err(|error| error.message().to_owned()),
        serde_json::from_str(&json).map_err(|error| error.to_string()),
        serde_yaml_ng::from_str(&yaml).map_err(|error| error.to_string()),
    ]
}

#[test]
fn every_field_is_read() {
    let expected = Policy::strict(ms(250), secs(90))
        .factor(3.0)
        .jitter(0.5)
        .passes(4)
        .probe_timeout(ms(1500))
        .hint_limit(secs(0))
        .seed(7)
        .max_waiters(8)
        .max_keys(9)
        .slow_start(64)
        .reset_after(secs(600))
        .slow_call(secs(2))
        .dry_run(true);
    let policies = read(&[
        ("min", r#""250ms""#),
        ("max", r#""1m 30s""#),
        ("factor", "3"),
        ("jitter", "0.5"),
        ("passes", "4"),
        ("probe_timeout", r#""1.5s""#),
        ("hint_limit", r#""0s""#),
        ("seed", "7"),
        ("max_waiters", "8"),
        ("max_keys", "9"),
        ("slow_start", "64"),
        ("reset_after", r#""10m""#),
        ("slow_call", r#""2s""#),
        ("dry_run", "true"),
    ]);
    assert_eq!(policies, [(); 3].map(|()| Ok(expected.clone())));
}

#[test]
fn missing_fields_take_their_defaults() {
    assert_eq!(read(&[]), [(); 3].map(|()| Ok(Policy::default())));
}

#[test]
fn durations_as_people_write_them() {
    for text in
        ["5m", "5M", "5 min", "5 Minutes", " 300s ", "4m60s", "4.5m 30s", "300000ms", "5\u{a0}min"]
    {
        let expected = Ok(Policy::tolerant(ms(100), secs(300)));
        assert_eq!(
            read(&[("max", &format!("\"{text}\""))]),
            [(); 3].map(|()| expected.clone()),
            "{text}"
        );
    }
}

#[test]
fn an_error_names_the_field() {
    for (field, value, cause) in [
        ("maximum", r#""1s""#, "unknown field"),
        ("max", "10", "with a unit"),
        ("max", "1.5", "with a unit"),
        ("max", r#""10""#, "with a unit"),
        ("hint_limit", "0", "with a unit"),
        ("max", r#""soon""#, "soon"),
        ("max", r#""-5s""#, "-5s"),
        ("max", r#""1,5s""#, "1,5s"),
        ("max", r#""1m 30""#, "1m 30"),
        ("max", r#""99999999999999999999999s""#, "999"),
        ("min", r#""0ms""#, "greater than zero"),
        ("min", r#""1m""#, "must not exceed `max` (10s)"),
        ("factor", "0.5", "at least 1"),
        ("jitter", "20", "between 0 and 1"),
        ("jitter", r#""20%""#, "20%"),
        ("passes", "-1", "-1"),
        ("dry_run", r#""perhaps""#, "perhaps"),
    ] {
        for error in read(&[(field, value)]).map(Result::unwrap_err) {
            assert!(error.contains(&format!("`{field}`")) && error.contains(cause), "{error}");
        }
    }
    assert!(read(&[("passes", "1"), ("passes", "2")]).iter().all(Result::is_err));
    assert!(toml::from_str::<Policy>("factor = nan").unwrap_err().message().contains("`factor`"));
    assert!(serde_json::from_str::<Policy>("7").unwrap_err().to_string().contains("a table"));
}

#[tokio::test(start_paused = true)]
async fn a_status_serializes() {
    let gate = Gate::new(strict());
    gate.mark_fail();
    gate.try_enter().unwrap_err();
    assert_eq!(
        json!(gate.status()),
        json!({
            "phase": "backing_off", "time_left_seconds": 0.25, "period_seconds": 0.25,
            "failures": 1, "backoffs": 1, "probes": 0, "rejections": 1, "waiters": 0,
        })
    );
    gate.pause(FOREVER);
    assert!(json!(gate.status())["time_left_seconds"].is_null());
}
