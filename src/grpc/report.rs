//! Finding out how a call ended, and telling the gate. Every decision passes the `codes` hook.

use http::{HeaderMap, HeaderValue, StatusCode, header::CONTENT_TYPE};
use tonic::Code;

use super::{Grpc, Side, hints::number, web::Scanner};
use crate::{
    Outcome, Permit,
    http::{blame::report_any, report_status},
};

pub(super) const STATUS: &str = "grpc-status";

/// gRPC sends few headers, so comparing their names is quicker than hashing ours.
#[inline(always)]
fn status_of(headers: &HeaderMap) -> Option<&HeaderValue> {
    headers.iter().find(|(name, _)| name.as_str() == STATUS).map(|(_, code)| code)
}

impl Grpc {
    /// Gives the permit back if the outcome is still to come in the body.
    #[inline(always)]
    pub(super) fn report_head(
        &self,
        permit: Permit,
        status: StatusCode,
        headers: &HeaderMap,
    ) -> Option<Permit> {
        match status_of(headers) {
            Some(code) => self.report_code(permit, code, headers),
            None if status == StatusCode::OK => return permit.stop_timing(),
            None => self.report_http(permit, status, headers),
        }
        None
    }

    /// Gives the permit back if the body is gRPC, with a scanner if it is gRPC-Web.
    #[inline(always)]
    pub(super) fn begin_body(
        &self,
        permit: Permit,
        headers: &HeaderMap,
    ) -> Option<(Permit, Option<Box<Scanner>>)> {
        match headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes) {
            // tonic takes a response without a type for gRPC.
            None | Some(b"application/grpc") => Some((permit, None)),
            Some(content_type) => self.begin_other_body(permit, content_type),
        }
    }

    #[cold]
    fn begin_other_body(
        &self,
        permit: Permit,
        content_type: &[u8],
    ) -> Option<(Permit, Option<Box<Scanner>>)> {
        let starts_with = |prefix: &[u8]| {
            content_type.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
        };
        if starts_with(b"application/grpc") {
            let is_text = starts_with(b"application/grpc-web-text");
            let web = starts_with(b"application/grpc-web").then(|| Box::new(Scanner::new(is_text)));
            return Some((permit, web));
        }
        let outcome = self.adjusted(self.side.judge_http(StatusCode::OK, &HeaderMap::new()));
        permit.report_with(outcome, &"HTTP 200 that is not gRPC");
        None
    }

    /// Reports a body that has ended, with or without trailers.
    #[inline(always)]
    pub(super) fn report_end(&self, permit: Permit, trailers: Option<&HeaderMap>) {
        match trailers.and_then(|trailers| Some((status_of(trailers)?, trailers))) {
            Some((code, trailers)) => self.report_code(permit, code, trailers),
            None => self.report_missing_status(permit),
        }
    }

    #[inline(always)]
    pub(super) fn report_ok(&self, permit: Permit) {
        match self.adjust {
            None => permit.succeed(),
            Some(_) => self.report_judged(permit, Code::Ok, Outcome::Success),
        }
    }

    #[cold]
    pub(super) fn report_error<E: 'static>(&self, permit: Permit, error: &E) {
        report_any(permit, error, |error| self.adjusted(self.side.judge_error(error)));
    }

    #[inline(always)]
    fn report_code(&self, permit: Permit, code: &HeaderValue, headers: &HeaderMap) {
        match code.as_bytes() {
            b"0" => self.report_ok(permit),
            _ => self.report_other_code(permit, code, headers),
        }
    }

    #[cold]
    fn report_other_code(&self, permit: Permit, code: &HeaderValue, headers: &HeaderMap) {
        // gRPC reads a status that it doesn't know as UNKNOWN.
        let code = number(code).and_then(|code| i32::try_from(code).ok());
        let code = code.map_or(Code::Unknown, Code::from);
        self.report_judged(
            permit,
            code,
            self.side.judge_code(code, || super::hints::wait(headers)),
        );
    }

    #[cold]
    fn report_judged(&self, permit: Permit, code: Code, usual: Outcome) {
        permit.report_with(self.adjusted((code, usual)), &format_args!("gRPC {}", code as i32));
    }

    #[cold]
    fn report_http(&self, permit: Permit, status: StatusCode, headers: &HeaderMap) {
        report_status(permit, self.adjusted(self.side.judge_http(status, headers)), status);
    }

    #[cold]
    fn report_missing_status(&self, permit: Permit) {
        let judged = match self.side {
            // Something inside the layer may carry the status in a way of its own.
            Side::Server => (Code::Ok, Outcome::Success),
            Side::Client => (Code::Unknown, Outcome::Failure),
        };
        permit.report_with(self.adjusted(judged), &"gRPC response without a status");
    }

    fn adjusted(&self, (code, usual): (Code, Outcome)) -> Outcome {
        self.adjust.as_ref().map_or(usual, |adjust| adjust(code as i32, usual))
    }
}
