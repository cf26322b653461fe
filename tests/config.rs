//! `Policy` from config files, and `Status` as JSON.

mod support;

use config::{Config, Environment, File, FileFormat};
use figment::{
    Figment, Jail,
    providers::{Env, Format, Toml, Yaml},
};
use serde::Deserialize;
use serde_json::json;
use support::*;
use tower_backoff::{Gate, Policy};

#[derive(Debug, Deserialize)]
struct Settings {
    backoff: Policy,
}

fn policy(settings: Result<Settings, impl ToString>) -> Result<Policy, String> {
    settings.map(|settings| settings.backoff).map_err(|error| error.to_string())
}

fn with_config(source: impl config::Source + Send + Sync + 'static) -> Result<Policy, String> {
    policy(Config::builder().add_source(source).build().and_then(Config::try_deserialize))
}

const WAYS: usize = 7;

/// A section `backoff`, read from TOML, JSON and YAML, directly and through two loaders. Values
/// are written as in JSON.
fn read(fields: &[(&str, &str)]) -> [Result<Policy, String>; WAYS] {
    let lines = |format: fn(&str, &str) -> String, separator| {
        fields.iter().map(|(name, value)| format(name, value)).collect::<Vec<_>>().join(separator)
    };
    let toml = format!("[backoff]\n{}", lines(|name, value| format!("{name} = {value}"), "\r\n"));
    let json = lines(|name, value| format!("\"{name}\": {value}"), ",");
    let yaml = lines(|name, value| format!("  {name}: {}", value.trim_matches('"')), "\n");
    let yaml = format!("backoff:\n{yaml}");
    [
        policy(toml::from_str(&toml).map_err(|error| error.message().to_owned())),
        policy(serde_json::from_str(&format!(r#"{{"backoff": {{{json}}}}}"#))),
        policy(serde_yaml_ng::from_str(&yaml)),
        with_config(File::from_str(&toml, FileFormat::Toml)),
        with_config(File::from_str(&yaml, FileFormat::Yaml)),
        policy(Figment::from(Toml::string(&toml)).extract()),
        policy(Figment::from(Yaml::string(&yaml)).extract()),
    ]
}

#[track_caller]
fn assert_reads(fields: &[(&str, &str)], expected: Policy) {
    assert_eq!(read(fields), [(); WAYS].map(|()| Ok(expected.clone())), "{fields:?}");
}

#[test]
fn every_field_is_read() {
    let expected = Policy::strict(ms(250), secs(90))
        .factor(3.0)
        .jitter(0.5)
        .passes(4)
        .pace(false)
        .detect_hangs(false)
        .probe_timeout(ms(1500))
        .hint_limit(secs(0))
        .seed(7)
        .max_waiters(8)
        .max_keys(9)
        .slow_start(64)
        .reset_after(secs(600))
        .slow_call(secs(2))
        .dry_run(true);
    let fields = [
        ("min", r#""250ms""#),
        ("max", r#""1m 30s""#),
        ("factor", "3"),
        ("jitter", "0.5"),
        ("passes", "4"),
        ("pace", "false"),
        ("detect_hangs", r#""off""#),
        ("probe_timeout", r#""1.5s""#),
        ("hint_limit", r#""0s""#),
        ("seed", "7"),
        ("max_waiters", "8"),
        ("max_keys", "9"),
        ("slow_start", "64"),
        ("reset_after", r#""10m""#),
        ("slow_call", r#""2s""#),
        ("dry_run", "true"),
    ];
    assert_reads(&fields, expected);
}

#[test]
fn an_empty_section_or_value_takes_the_defaults() {
    assert_reads(&[], Policy::default());
    assert_reads(&[("max", r#""""#), ("passes", r#""""#)], Policy::default());
}

#[test]
fn durations_as_people_write_them() {
    for text in
        ["5m", "5M", "5 min", "5 Minutes", " 300s ", "4m60s", "4.5m 30s", "300000ms", "5\u{a0}min"]
    {
        assert_reads(&[("max", &format!("\"{text}\""))], Policy::tolerant(ms(100), secs(300)));
    }
    for text in
        ["500 milliseconds", "500 Millisecs", "500msecs", "500 millis", "500000 microseconds"]
    {
        assert_reads(
            &[("slow_call", &format!("\"{text}\""))],
            Policy::default().slow_call(ms(500)),
        );
    }
}

#[test]
fn zero_needs_no_unit_and_off_turns_a_setting_off() {
    for zero in ["0", "0.0", r#""0""#] {
        assert_reads(&[("hint_limit", zero)], Policy::default().hint_limit(secs(0)));
    }
    for off in [r#""off""#, r#""OFF""#, r#""none""#, r#""disabled""#, "false"] {
        let fields = ["slow_call", "slow_start", "reset_after", "seed", "jitter"];
        assert_reads(&fields.map(|field| (field, off)), Policy::default().jitter(0.0));
    }
}

#[test]
fn names_and_values_in_other_styles() {
    let expected = Policy::default().slow_start(64).max_keys(20_000).factor(1.5).dry_run(true);
    let fields = [
        ("slow-start", "64.0"),
        ("maxKeys", r#""20_000""#),
        ("FACTOR", r#""1.5""#),
        ("dry_run", r#""yes""#),
    ];
    assert_reads(&fields, expected);
}

#[test]
#[allow(clippy::result_large_err, reason = "the error is figment's")]
fn the_environment_overrides_a_file() {
    Jail::expect_with(|jail| {
        jail.create_file("app.toml", "[backoff]\nmax = '30s'\nslow_call = '2s'\nslow_start = 8")?;
        for (name, value) in [
            ("MIN", "500 milliseconds"),
            ("SLOW_CALL", "off"),
            ("HINT_LIMIT", "0"),
            ("PASSES", "3"),
            ("FACTOR", "1.5"),
            ("DRY_RUN", "1"),
            ("SEED", ""),
        ] {
            jail.set_env(format!("APP_BACKOFF__{name}"), value);
        }
        let expected = Policy::tolerant(ms(500), secs(30)).slow_start(8).hint_limit(secs(0));
        let expected = Ok(expected.passes(3).factor(1.5).dry_run(true));

        let figment =
            Figment::from(Toml::file("app.toml")).merge(Env::prefixed("APP_").split("__"));
        assert_eq!(policy(figment.extract()), expected);
        for try_parsing in [false, true] {
            let environment = Environment::with_prefix("APP").prefix_separator("_").separator("__");
            let config = Config::builder()
                .add_source(File::with_name("app.toml"))
                .add_source(environment.try_parsing(try_parsing));
            assert_eq!(policy(config.build().and_then(Config::try_deserialize)), expected);
        }
        Ok(())
    });
}

#[test]
fn a_flattened_policy_leaves_other_fields_alone() {
    #[derive(Deserialize)]
    struct Upstream {
        #[serde(flatten)]
        policy: Policy,
    }
    let upstream: Upstream = toml::from_str("url = 'http://db'\npasses = 3").unwrap();
    assert_eq!(upstream.policy, Policy::default().passes(3));
}

#[test]
fn an_error_names_the_field() {
    for (field, value, cause) in [
        ("maximum", r#""1s""#, "unknown field"),
        ("max", "10", "with a unit"),
        ("max", "1.5", "with a unit"),
        ("max", r#""10""#, "with a unit"),
        ("hint_limit", r#""off""#, "no hints or no limit"),
        ("max", r#""off""#, "with a unit"),
        ("max", "[1]", "a single value"),
        ("passes", "1.5", "a whole number"),
        ("max_keys", r#""10,000""#, "10,000"),
        ("max", r#""soon""#, "soon"),
        ("max", r#""-5s""#, "-5s"),
        ("max", r#""1,5s""#, "1,5s"),
        ("max", r#""1m 30""#, "1m 30"),
        ("max", r#""99999999999999999999999s""#, "999"),
        ("min", r#""0ms""#, "greater than zero"),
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
    assert!(read(&[("max_keys", "1"), ("max-keys", "2")]).iter().all(Result::is_err));
    assert!(serde_json::from_str::<Policy>(r#"{"passes": 1, "passes": 2}"#).is_err());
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
            "rate": null, "cause": "marked as failed",
            "failures": 1, "backoffs": 1, "probes": 0, "rejections": 1, "waiters": 0,
        })
    );
    gate.pause(FOREVER);
    assert!(json!(gate.status())["time_left_seconds"].is_null());
}

#[test]
fn a_long_min_raises_max_unless_that_is_given() {
    let min = ("min", r#""5s""#);
    assert!(read(&[min]).iter().all(|read| *read == Ok(Policy::tolerant(secs(5), secs(5)))));
    for error in read(&[min, ("max", r#""2s""#)]).map(Result::unwrap_err) {
        assert!(error.contains("`min` (5s) must not exceed `max` (2s)"), "{error}");
    }
}
