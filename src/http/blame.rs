//! Whose fault an error is. Errors are told apart by their types, never by their text.

use std::{
    any::{Any, type_name},
    error::Error,
    io, iter,
    sync::Arc,
};

use hyper_util::client::legacy;
use tower::BoxError;

use crate::{Outcome, Permit, cause::Chain};

pub(crate) type DynError = dyn Error + 'static;

/// Sources may run in a circle.
const MAX_SOURCES: usize = 32;

/// Who made a call fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    /// The dependency, the way to it, or nobody that we can name.
    Dependency,
    /// The request could not be sent as it was written.
    Request,
    /// The request's body failed, as when a proxy's own client hangs up.
    RequestBody,
}

impl Blame {
    /// The outermost error that tells decides: what lies under a failed request body, for one,
    /// is about some other connection.
    pub(crate) fn of(error: &DynError) -> Self {
        sources(error).find_map(Self::told_by).unwrap_or(Self::Dependency)
    }

    fn told_by(error: &DynError) -> Option<Self> {
        if let Some(error) = error.downcast_ref::<legacy::Error>() {
            // It refuses a relative URI, a version or a method without a source.
            return error.source().is_none().then_some(Self::Request);
        }
        if let Some(error) = error.downcast_ref::<hyper::Error>() {
            return error.is_user().then_some(Self::RequestBody);
        }
        if let Some(error) = error.downcast_ref::<h2::Error>() {
            return Some(match error.reason() {
                // Over HTTP/2, hyper resets the stream of a failed body and drops the body's error.
                Some(_) if error.is_reset() && !error.is_remote() && !error.is_library() => {
                    Self::RequestBody
                }
                None if !error.is_io() => Self::Request,
                _ => Self::Dependency,
            });
        }
        #[cfg(feature = "reqwest")]
        if let Some(error) = error.downcast_ref::<reqwest::Error>() {
            return (error.is_builder() || error.is_redirect()).then_some(Self::Request);
        }
        (error.is::<http::Error>() || error.is::<http::uri::InvalidUri>()).then_some(Self::Request)
    }
}

/// Whether a handler's error may come from reading the request's body. hyper gives the same error
/// for a response's body, but the clients built on it wrap what else can go wrong.
pub(super) fn may_be_broken_upload(error: &DynError) -> bool {
    let is_broken = |source: &DynError| source.is::<io::Error>() || source.is::<h2::Error>();
    !sources(error).any(is_from_a_client)
        && find::<hyper::Error>(error)
            .is_some_and(|error| !error.is_user() && error.source().is_some_and(is_broken))
}

fn is_from_a_client(error: &DynError) -> bool {
    #[cfg(feature = "reqwest")]
    if error.is::<reqwest::Error>() {
        return true;
    }
    #[cfg(feature = "grpc")]
    if error.is::<tonic::transport::Error>() {
        return true;
    }
    error.is::<legacy::Error>()
}

pub(crate) fn is_timeout(error: &DynError) -> bool {
    sources(error).any(|error| {
        #[cfg(feature = "reqwest")]
        if error.downcast_ref().is_some_and(reqwest::Error::is_timeout) {
            return true;
        }
        #[cfg(feature = "grpc")]
        if error.is::<tonic::TimeoutExpired>() {
            return true;
        }
        error.is::<tower::timeout::error::Elapsed>()
            || error.is::<tokio::time::error::Elapsed>()
            || error.downcast_ref().is_some_and(hyper::Error::is_timeout)
            || error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::TimedOut)
    })
}

/// The outermost `T` among an error and its sources.
pub(crate) fn find<T: Error + 'static>(error: &DynError) -> Option<&T> {
    sources(error).find_map(|error| error.downcast_ref())
}

fn sources(error: &DynError) -> impl Iterator<Item = &DynError> {
    iter::successors(Some(error), |&error| next_source(error)).take(MAX_SOURCES)
}

/// For these wrappers, `source` skips the error that they wrap.
fn next_source(error: &DynError) -> Option<&DynError> {
    #[cfg(feature = "reqwest")]
    match error.downcast_ref() {
        Some(reqwest_middleware::Error::Reqwest(error)) => return Some(error),
        Some(reqwest_middleware::Error::Middleware(error)) => return Some(&**error),
        None => {}
    }
    match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as &DynError),
        None => error.source(),
    }
}

/// Reports a service's error as `judge` says. It gets `None` for an error of a type that we don't
/// know: the presets take any type, so they can't demand that it be an `Error`.
#[cold]
pub(crate) fn report_any<E: 'static>(
    permit: Permit,
    error: &E,
    judge: impl FnOnce(Option<&DynError>) -> Outcome,
) {
    match as_error(error) {
        Some(error) => permit.report_with(judge(Some(error)), &Chain(error)),
        None => {
            permit.report_with(judge(None), &format_args!("error of type {}", type_name::<E>()))
        }
    }
}

fn as_error(any: &dyn Any) -> Option<&DynError> {
    fn plain<T: Error + 'static>(any: &dyn Any) -> Option<&DynError> {
        any.downcast_ref::<T>().map(|error| error as _)
    }
    let known: &[fn(&dyn Any) -> Option<&DynError>] = &[
        |any| any.downcast_ref::<BoxError>().map(|error| &**error as _),
        |any| any.downcast_ref::<Box<dyn Error>>().map(|error| &**error),
        |any| any.downcast_ref::<Arc<dyn Error + Send + Sync>>().map(|error| &**error as _),
        plain::<legacy::Error>,
        plain::<hyper::Error>,
        plain::<h2::Error>,
        plain::<http::Error>,
        plain::<io::Error>,
        #[cfg(feature = "grpc")]
        plain::<tonic::Status>,
        #[cfg(feature = "grpc")]
        plain::<tonic::transport::Error>,
        #[cfg(feature = "reqwest")]
        plain::<reqwest::Error>,
    ];
    known.iter().find_map(|downcast| downcast(any))
}
