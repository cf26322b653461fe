//! What gRPC's headers and trailers say about the server.

use std::{num::IntErrorKind::PosOverflow, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};

use super::{Grpc, Side};
use crate::{Outcome, http::retry_after};

pub(super) const STATUS: HeaderName = HeaderName::from_static("grpc-status");
pub(super) const PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");

const OK: i32 = 0;
const CANCELLED: i32 = 1;
const UNKNOWN: i32 = 2;
const DEADLINE_EXCEEDED: i32 = 4;
const RESOURCE_EXHAUSTED: i32 = 8;
const INTERNAL: i32 = 13;
const UNAVAILABLE: i32 = 14;
const DATA_LOSS: i32 = 15;
const LAST_CODE: i32 = 16;

impl Grpc {
    /// The outcome, unless it is still to come in the trailers.
    #[inline]
    pub(super) fn head_outcome<B>(self, response: &Response<B>) -> Option<Outcome> {
        let (status, headers) = (response.status(), response.headers());
        self.status_outcome(headers).or_else(|| match self.side {
            _ if status == StatusCode::OK => None,
            // A proxy or an HTTP middleware has answered.
            Side::Server => Some(Outcome::Ignore),
            Side::Client if status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error() => {
                Some(Outcome::failure(retry_after(headers)))
            }
            Side::Client => Some(Outcome::Success),
        })
    }

    /// The outcome of a body that has ended, with or without trailers.
    pub(super) fn end_outcome(self, trailers: Option<&HeaderMap>) -> Outcome {
        trailers.and_then(|trailers| self.status_outcome(trailers)).unwrap_or(match self.side {
            // gRPC-Web, for one, carries its status inside the body.
            Side::Server => Outcome::Success,
            Side::Client => Outcome::Failure,
        })
    }

    fn status_outcome(self, headers: &HeaderMap) -> Option<Outcome> {
        // gRPC reads a status that it doesn't know as UNKNOWN.
        let code = number(headers.get(STATUS)?)
            .and_then(|code| i32::try_from(code).ok())
            .filter(|&code| code <= LAST_CODE)
            .unwrap_or(UNKNOWN);
        let usual = match (code, self.side) {
            (OK, _) => Outcome::Success,
            (UNKNOWN | DEADLINE_EXCEEDED | INTERNAL | UNAVAILABLE | DATA_LOSS, side) => {
                Outcome::failure(pushback(headers).filter(|_| side == Side::Client))
            }
            (_, Side::Server) | (CANCELLED, Side::Client) => Outcome::Ignore,
            (RESOURCE_EXHAUSTED, Side::Client) => {
                pushback(headers).map_or(Outcome::Success, Outcome::RetryAfter)
            }
            (_, Side::Client) => Outcome::Success,
        };
        Some(self.adjust.map_or(usual, |adjust| adjust(code, usual)))
    }
}

fn pushback(headers: &HeaderMap) -> Option<Duration> {
    headers.get_all(PUSHBACK).iter().filter_map(number).max().map(Duration::from_millis)
}

/// Saturates.
fn number(value: &HeaderValue) -> Option<u64> {
    let text = value.to_str().ok()?.trim();
    match text.parse::<u64>() {
        // `parse` stops at the overflow, without looking at the rest.
        Err(error) if *error.kind() == PosOverflow => {
            text.bytes().all(|byte| byte.is_ascii_digit()).then_some(u64::MAX)
        }
        parsed => parsed.ok(),
    }
}
