//! `Policy` from a config file, and `Status` for a dashboard.

use std::{fmt, str::FromStr, time::Duration};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, MapAccess, Visitor},
    ser::SerializeStruct,
};

use crate::{Phase, Policy, Status};

const FIELDS: &[&str] = &[
    "min",
    "max",
    "factor",
    "jitter",
    "passes",
    "pace",
    "detect_hangs",
    "probe_timeout",
    "hint_limit",
    "seed",
    "max_waiters",
    "max_keys",
    "slow_start",
    "reset_after",
    "slow_call",
    "dry_run",
];

/// Reads the fields `min` and `max`, and one named after each setter. A missing field is as in
/// [`Policy::default`], and so is an empty one. Durations are text with a unit, such as "250ms",
/// "1m 30s" or "1.5s". Any value may be text, as it is in the environment.
///
/// ```
/// # use std::time::Duration;
/// # use tower_backoff::Policy;
/// let policy: Policy = toml::from_str(r#"max = "1m 30s""#)?;
/// assert_eq!(policy, Policy::tolerant(Duration::from_millis(100), Duration::from_secs(90)));
/// # Ok::<(), toml::de::Error>(())
/// ```
impl<'de> Deserialize<'de> for Policy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_struct("Policy", FIELDS, PolicyVisitor)
    }
}

/// Written out, as the errors of a derived one don't name the field in every format.
struct PolicyVisitor;

impl<'de> Visitor<'de> for PolicyVisitor {
    type Value = Policy;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of backoff settings")
    }

    /// A YAML section with nothing in it.
    fn visit_unit<E: de::Error>(self) -> Result<Policy, E> {
        Ok(Policy::default())
    }

    fn visit_none<E: de::Error>(self) -> Result<Policy, E> {
        self.visit_unit()
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Policy, M::Error> {
        let (mut policy, mut seen, mut has_max) = (Policy::default(), Vec::new(), false);
        while let Some(key) = map.next_key::<String>()? {
            let known = FIELDS.iter().find(|field| letters(field) == letters(&key));
            let field = *known.ok_or_else(|| de::Error::unknown_field(&key, FIELDS))?;
            if seen.contains(&field) {
                return Err(de::Error::duplicate_field(field));
            }
            seen.push(field);
            map.next_value()
                .map_err(|error| error.to_string())
                .and_then(|Text(text)| {
                    has_max |= field == "max" && !text.trim().is_empty();
                    set(&mut policy, field, text.trim())
                })
                .map_err(|fault| {
                    de::Error::custom(format_args!("`{field}`: {}", fault.trim_end()))
                })?;
        }
        if !has_max {
            policy.max = policy.max.max(policy.min);
        }
        policy.validate().map_err(de::Error::custom)
    }
}

/// What `slow_start`, `slow-start`, `slowStart` and `SLOW_START` have in common.
fn letters(name: &str) -> String {
    name.replace(['_', '-'], "").to_lowercase()
}

fn set(policy: &mut Policy, field: &str, text: &str) -> Result<(), String> {
    let off = is_one_of(text, &["off", "false", "no", "none", "disabled"]);
    match field {
        _ if text.is_empty() => {}
        "slow_call" | "slow_start" | "reset_after" | "seed" if off => {}
        "jitter" if off => policy.jitter = 0.0,
        "hint_limit" if off => {
            return Err(format!(
                "{text:?} could mean no hints or no limit: write 0 to ignore hints, or a duration"
            ));
        }
        "min" => policy.min = duration(text)?,
        "max" => policy.max = duration(text)?,
        "probe_timeout" => policy.probe_timeout = Some(duration(text)?),
        "hint_limit" => policy.hint_limit = duration(text)?,
        "reset_after" => policy.reset_after = duration(text)?,
        "slow_call" => policy.slow_call = duration(text)?,
        "factor" => policy.factor = number(text, "a number such as 1.5")?,
        "jitter" => policy.jitter = number(text, "a number such as 0.2")?,
        "passes" => policy.passes = count(text)?,
        "seed" => policy.seed = Some(count(text)?),
        "max_waiters" => policy.max_waiters = count(text)?,
        "max_keys" => policy.max_keys = count(text)?,
        "slow_start" => policy.slow_start = count(text)?,
        "pace" => policy.pace = switch(text)?,
        "detect_hangs" => policy.detect_hangs = switch(text)?,
        "dry_run" => policy.dry_run = switch(text)?,
        _ => unreachable!("`{field}` is in FIELDS"),
    }
    Ok(())
}

fn is_one_of(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

fn switch(text: &str) -> Result<bool, String> {
    let on = is_one_of(text, &["true", "yes", "on", "1"]);
    let known = on || is_one_of(text, &["false", "no", "off", "0"]);
    known.then_some(on).ok_or_else(|| format!("expected true or false, not {text:?}"))
}

fn number<T: FromStr>(text: &str, expected: &str) -> Result<T, String> {
    text.replace('_', "").parse().map_err(|_| format!("expected {expected}, not {text:?}"))
}

fn count<T: FromStr>(text: &str) -> Result<T, String> {
    number(text, &format!("a whole number from 0 that fits in {} bits", 8 * size_of::<T>()))
}

fn duration(text: &str) -> Result<Duration, String> {
    // Zero is the same in every unit.
    if text.parse() == Ok(0.0) {
        return Ok(Duration::ZERO);
    }
    // Lowered, or "5M" would be five months.
    let mut short = text.to_lowercase();
    // `humantime` knows the units below a second only by their short names.
    for (prefix, unit) in [("milli", "ms"), ("micro", "us"), ("nano", "ns"), ("m", "ms")] {
        for seconds in ["seconds", "second", "secs", "sec"] {
            short = short.replace(&format!("{prefix}{seconds}"), unit);
        }
    }
    humantime::parse_duration(&short).map_err(|_| {
        format!(r#"expected a duration with a unit, such as "250ms" or "1m 30s", not {text:?}"#)
    })
}

/// Any single value, as text. Formats and loaders disagree on the type of `0`, `"4"` or `off`, so
/// the field decides. Null is empty.
struct Text(String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextVisitor).map(Text)
    }
}

struct TextVisitor;

impl<'de> Visitor<'de> for TextVisitor {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a single value")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<String, E> {
        Ok(text.to_owned())
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<String, E> {
        Ok(value.to_string())
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<String, E> {
        Ok(value.to_string())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<String, E> {
        Ok(value.to_string())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<String, E> {
        Ok(value.to_string())
    }

    fn visit_unit<E: de::Error>(self) -> Result<String, E> {
        Ok(String::new())
    }

    fn visit_none<E: de::Error>(self) -> Result<String, E> {
        self.visit_unit()
    }

    fn visit_some<D: Deserializer<'de>>(self, value: D) -> Result<String, D::Error> {
        value.deserialize_any(self)
    }
}

/// Writes the name in snake case, as `Display` does.
impl Serialize for Phase {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// Writes the durations as `time_left_seconds` and `period_seconds`. The first is null in an
/// endless pause.
impl Serialize for Status {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self {
            phase,
            time_left,
            period,
            rate,
            cause,
            failures,
            backoffs,
            probes,
            rejections,
            waiters,
        } = self;
        let time_left = (*time_left != Duration::MAX).then_some(time_left.as_secs_f64());
        let mut status = serializer.serialize_struct("Status", 10)?;
        status.serialize_field("phase", phase)?;
        status.serialize_field("time_left_seconds", &time_left)?;
        status.serialize_field("period_seconds", &period.as_secs_f64())?;
        status.serialize_field("rate", rate)?;
        status.serialize_field("cause", cause)?;
        status.serialize_field("failures", failures)?;
        status.serialize_field("backoffs", backoffs)?;
        status.serialize_field("probes", probes)?;
        status.serialize_field("rejections", rejections)?;
        status.serialize_field("waiters", waiters)?;
        status.end()
    }
}
