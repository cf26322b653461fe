//! `Policy` from a config file, and `Status` for a dashboard.

use std::{fmt, time::Duration};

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
/// [`Policy::default`]. Durations are text with a unit, such as "250ms", "1m 30s" or "1.5s".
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

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Policy, M::Error> {
        let (mut policy, mut seen) = (Policy::default(), Vec::new());
        while let Some(key) = map.next_key::<String>()? {
            let known = FIELDS.iter().find(|&&field| field == key);
            let field = *known.ok_or_else(|| de::Error::unknown_field(&key, FIELDS))?;
            if seen.contains(&field) {
                return Err(de::Error::duplicate_field(field));
            }
            seen.push(field);
            read_field(&mut policy, field, &mut map).map_err(|error| {
                de::Error::custom(format_args!("`{field}`: {}", error.to_string().trim_end()))
            })?;
        }
        policy.validate().map_err(de::Error::custom)
    }
}

fn read_field<'de, M: MapAccess<'de>>(
    policy: &mut Policy,
    field: &str,
    map: &mut M,
) -> Result<(), M::Error> {
    let mut duration = || map.next_value().map(|Written(duration)| duration);
    match field {
        "min" => policy.min = duration()?,
        "max" => policy.max = duration()?,
        "probe_timeout" => policy.probe_timeout = duration()?,
        "hint_limit" => policy.hint_limit = duration()?,
        "reset_after" => policy.reset_after = duration()?,
        "slow_call" => policy.slow_call = duration()?,
        "factor" => policy.factor = map.next_value()?,
        "jitter" => policy.jitter = map.next_value()?,
        "passes" => policy.passes = map.next_value()?,
        "seed" => policy.seed = map.next_value()?,
        "max_waiters" => policy.max_waiters = map.next_value()?,
        "max_keys" => policy.max_keys = map.next_value()?,
        "slow_start" => policy.slow_start = map.next_value()?,
        "dry_run" => policy.dry_run = map.next_value()?,
        _ => unreachable!("`{field}` is in FIELDS"),
    }
    Ok(())
}

/// A duration as people write it.
struct Written(Duration);

impl<'de> Deserialize<'de> for Written {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(WrittenVisitor)
    }
}

struct WrittenVisitor;

impl Visitor<'_> for WrittenVisitor {
    type Value = Written;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a duration with a unit, such as "250ms" or "1m 30s""#)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Written, E> {
        // Lowered, or "5M" would be five months.
        let parsed = humantime::parse_duration(text.to_lowercase().trim()).ok();
        let has_unit = text.contains(char::is_alphabetic);
        let invalid = || E::invalid_value(de::Unexpected::Str(text), &self);
        parsed.filter(|_| has_unit).map(Written).ok_or_else(invalid)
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
        let Self { phase, time_left, period, failures, backoffs, probes, rejections, waiters } =
            self;
        let time_left = (*time_left != Duration::MAX).then_some(time_left.as_secs_f64());
        let mut status = serializer.serialize_struct("Status", 8)?;
        status.serialize_field("phase", phase)?;
        status.serialize_field("time_left_seconds", &time_left)?;
        status.serialize_field("period_seconds", &period.as_secs_f64())?;
        status.serialize_field("failures", failures)?;
        status.serialize_field("backoffs", backoffs)?;
        status.serialize_field("probes", probes)?;
        status.serialize_field("rejections", rejections)?;
        status.serialize_field("waiters", waiters)?;
        status.end()
    }
}
