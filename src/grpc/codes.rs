//! What each way for a call to end says about the server, and the code that stands for it.

use std::time::Duration;

use http::{HeaderMap, StatusCode};
use tonic::{Code, Status, TimeoutExpired};

use super::{Side, hints};
use crate::{
    Outcome,
    http::{
        blame::{Blame, DynError, find, is_timeout},
        client_outcome,
    },
};

impl Side {
    pub(super) fn judge_code(self, code: Code, hint: impl FnOnce() -> Option<Duration>) -> Outcome {
        use Code::{DataLoss, DeadlineExceeded, Internal, Unavailable, Unknown};
        let is_failure =
            matches!(code, Unknown | DeadlineExceeded | Internal | Unavailable | DataLoss);
        match (self, code) {
            (_, Code::Ok) => Outcome::Success,
            (Self::Server, _) if is_failure => Outcome::Failure,
            (Self::Server, _) => Outcome::Ignore,
            (Self::Client, _) if is_failure => hint().map_or(Outcome::Failure, Outcome::RetryAfter),
            (Self::Client, Code::ResourceExhausted) => {
                hint().map_or(Outcome::Overloaded, Outcome::RetryAfter)
            }
            // tonic's servers answer so when a deadline passes, be it theirs or the caller's.
            (Self::Client, Code::Cancelled) => Outcome::GaveUp,
            (Self::Client, _) => Outcome::Success,
        }
    }

    /// An answer that is not gRPC, from a proxy or an HTTP middleware. It never shows that the
    /// server works. The codes are those of gRPC's mapping from HTTP.
    pub(super) fn judge_http(self, status: StatusCode, headers: &HeaderMap) -> (Code, Outcome) {
        let code = match status.as_u16() {
            400 => Code::Internal,
            401 => Code::Unauthenticated,
            403 => Code::PermissionDenied,
            404 => Code::Unimplemented,
            429 | 502..=504 => Code::Unavailable,
            _ => Code::Unknown,
        };
        let outcome = match (self, client_outcome(status, headers), status.as_u16()) {
            (Self::Server, _, 408) => Outcome::Failure,
            (Self::Server, ..) => Outcome::Ignore,
            // This caller's credentials, method or size.
            (Self::Client, Outcome::Success, 401 | 403 | 404 | 413 | 431) => Outcome::Ignore,
            (Self::Client, Outcome::Success, _) => Outcome::Failure,
            (Self::Client, outcome, _) => outcome,
        };
        (code, outcome)
    }

    /// An error of the service or of the response's body; `None` if its type is unknown.
    pub(super) fn judge_error(self, error: Option<&DynError>) -> (Code, Outcome) {
        let Some(error) = error else { return (Code::Unknown, Outcome::Failure) };
        // A client's status that tonic made of a broken connection says less than its source.
        let is_transport = || find::<hyper::Error>(error).is_some();
        if let Some(status) =
            find::<Status>(error).filter(|_| self == Self::Server || !is_transport())
        {
            return (status.code(), self.judge_local_status(status));
        }
        let reset = find::<h2::Error>(error).and_then(h2::Error::reason);
        if reset == Some(h2::Reason::CANCEL) || find::<TimeoutExpired>(error).is_some() {
            return (Code::Cancelled, Outcome::GaveUp);
        }
        match (self, Blame::of(error)) {
            (_, Blame::RequestBody) | (Self::Client, Blame::Request) => {
                (Code::InvalidArgument, Outcome::Ignore)
            }
            _ if is_timeout(error) => (Code::DeadlineExceeded, Outcome::Failure),
            (Self::Client, _) if reset == Some(h2::Reason::ENHANCE_YOUR_CALM) => {
                (Code::ResourceExhausted, Outcome::Overloaded)
            }
            (Self::Client, _) => (Code::Unavailable, Outcome::Failure),
            (Self::Server, _) => (Code::Unknown, Outcome::Failure),
        }
    }

    /// A status that middleware returned as an error, so that no server need have seen the call.
    fn judge_local_status(self, status: &Status) -> Outcome {
        match self.judge_code(status.code(), || hints::wait_of(status)) {
            Outcome::Success => Outcome::Ignore,
            outcome => outcome,
        }
    }
}
