//! How long a gRPC status asks the client to wait.

use std::{num::IntErrorKind::PosOverflow, time::Duration};

use base64::{
    Engine,
    alphabet::STANDARD,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use http::{HeaderMap, HeaderName, HeaderValue};
use prost::Message;
use tonic::Status;
use tonic_types::{RetryInfo, pb};

pub(super) static PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");
static DETAILS: HeaderName = HeaderName::from_static("grpc-status-details-bin");

/// gRPC's peers may or may not pad.
pub(super) const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// The longer of the pushback and the `RetryInfo` in headers or trailers, unless it is zero.
pub(super) fn wait(headers: &HeaderMap) -> Option<Duration> {
    // `Status::from_header_map` would panic on details that are not base64.
    let details = headers.get(&DETAILS).and_then(|details| BASE64.decode(details).ok());
    longest(headers, &details.unwrap_or_default())
}

/// The same for a status that has not been written as headers.
pub(super) fn wait_of(status: &Status) -> Option<Duration> {
    longest(status.metadata().as_ref(), status.details())
}

fn longest(headers: &HeaderMap, details: &[u8]) -> Option<Duration> {
    let pushback = headers.get_all(&PUSHBACK).iter().filter_map(number).max();
    pushback.map(Duration::from_millis).max(retry_info(details)).filter(|wait| !wait.is_zero())
}

fn retry_info(details: &[u8]) -> Option<Duration> {
    let details = pb::Status::decode(details).ok()?.details;
    let info = details.iter().find(|detail| detail.type_url == RetryInfo::TYPE_URL)?;
    let delay = pb::RetryInfo::decode(&*info.value).ok()?.retry_delay?;
    // The library's own conversion overflows on the most negative delay.
    let nanos = Duration::from_nanos(delay.nanos.try_into().ok()?);
    Some(Duration::from_secs(delay.seconds.try_into().ok()?) + nanos)
}

/// Saturates.
pub(super) fn number(value: &HeaderValue) -> Option<u64> {
    let text = value.to_str().ok()?.trim();
    match text.parse::<u64>() {
        // `parse` stops at the overflow, without looking at the rest.
        Err(error) if *error.kind() == PosOverflow => {
            text.bytes().all(|byte| byte.is_ascii_digit()).then_some(u64::MAX)
        }
        parsed => parsed.ok(),
    }
}
