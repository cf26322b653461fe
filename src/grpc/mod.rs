//! Presets for gRPC servers and clients, such as tonic's.
//!
//! [`grpc_server`] and [`grpc_client`] read the status from the headers, the trailers or the end of
//! a gRPC-Web body, while the body streams through. A stream's first message is a success, so an
//! endless stream cannot hold the gate; a later error still counts. The manual's `docs/presets.md`
//! has what each preset counts, and the hints that the client reads.
//!
//! Both reject with an UNAVAILABLE response that carries a pushback. It is a response because
//! tonic turns errors that it doesn't know into UNKNOWN.
//!
//! [`grpc_server`]: BackoffLayer::grpc_server
//! [`grpc_client`]: BackoffLayer::grpc_client

mod body;
mod codes;
mod hints;
mod report;
mod web;

use std::{fmt, sync::Arc};

use http::{HeaderValue, Response, header::CONTENT_TYPE};
use http_body::Body;

pub use self::body::ResponseBody;
use self::{body::Call, hints::PUSHBACK, report::STATUS};
use crate::{BackoffLayer, Classify, Gate, Outcome, Permit, Reject, Rejected};

/// The hooks of [`BackoffLayer::grpc_server`] and [`BackoffLayer::grpc_client`].
#[derive(Clone)]
pub struct Grpc {
    side: Side,
    adjust: Option<Arc<Adjust>>,
}

/// Boxed, so that the pointer which each call carries is a thin one.
type Adjust = Box<dyn Fn(i32, Outcome) -> Outcome + Send + Sync>;

impl Grpc {
    #[track_caller]
    fn layer(side: Side, gate: Gate) -> BackoffLayer<Self> {
        let preset = Self { side, adjust: None };
        BackoffLayer::with_gate(gate).classify_with(preset.clone()).reject_with(preset)
    }
}

impl fmt::Debug for Grpc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grpc").field("side", &self.side).finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Side {
    Server,
    Client,
}

impl BackoffLayer<Grpc> {
    /// Guards a gRPC server, or one of its services.
    ///
    /// ```
    /// use tonic::{service::LayerExt, transport::Server};
    /// use tower_backoff::{BackoffLayer, Policy};
    ///
    /// # let (_, service) = tonic_health::server::health_reporter();
    /// let layer = BackoffLayer::grpc_server(Policy::default());
    /// let one_service = Server::builder().add_service(layer.named_layer(service.clone()));
    /// let all_services = Server::builder().layer(layer).add_service(service);
    /// ```
    #[track_caller]
    pub fn grpc_server(gate: impl Into<Gate>) -> Self {
        Grpc::layer(Side::Server, gate.into())
    }

    /// Guards a gRPC client, and obeys the server's pushback and `RetryInfo`.
    ///
    /// ```
    /// use tonic::transport::Channel;
    /// use tonic_health::pb::health_client::HealthClient;
    /// use tower::Layer;
    /// use tower_backoff::{Backoff, BackoffLayer, Policy, grpc::Grpc};
    ///
    /// fn client(channel: Channel) -> HealthClient<Backoff<Channel, Grpc>> {
    ///     HealthClient::new(BackoffLayer::grpc_client(Policy::default()).layer(channel))
    /// }
    /// ```
    #[track_caller]
    pub fn grpc_client(gate: impl Into<Gate>) -> Self {
        Grpc::layer(Side::Client, gate.into())
    }
}

impl<R> BackoffLayer<Grpc, R> {
    /// Changes what counts. `adjust` gets each call's code and the preset's outcome for it.
    ///
    /// A call that ends without a status, such as a refused connection or a proxy's 502, gets the
    /// code that `docs/presets.md` lists. A stream's first message is no end, and has no code.
    ///
    /// Use this instead of [`classify`](Self::classify), whose closure cannot see trailers.
    ///
    /// ```
    /// use tonic::Code;
    /// use tower_backoff::{BackoffLayer, Outcome, Policy};
    ///
    /// let layer = BackoffLayer::grpc_client(Policy::default()).codes(|code, usual| {
    ///     if Code::from(code) == Code::Internal { Outcome::Ignore } else { usual }
    /// });
    /// ```
    pub fn codes(
        mut self,
        adjust: impl Fn(i32, Outcome) -> Outcome + Send + Sync + 'static,
    ) -> Self {
        self.classifier_mut().adjust = Some(Arc::new(Box::new(adjust)));
        self
    }
}

impl<B: Body, E: 'static> Classify<Response<B>, E> for Grpc {
    type Response = Response<ResponseBody<B>>;

    #[inline(always)]
    fn classify(&self, result: &Result<Response<B>, E>, permit: Permit) -> Option<Permit> {
        match result {
            Ok(response) => self.report_head(permit, response.status(), response.headers()),
            Err(error) => {
                self.report_error(permit, error);
                None
            }
        }
    }

    #[inline(always)]
    fn wrap(&self, response: Response<B>, permit: Option<Permit>) -> Self::Response {
        let call = permit.and_then(|permit| Call::begin(self, permit, &response));
        response.map(|body| ResponseBody::new(body, call))
    }
}

impl<Request, B: Default, E> Reject<Request, Response<B>, E> for Grpc {
    type Answer = Result<Response<B>, E>;

    fn reject(&self, rejected: Rejected, _: Request) -> Self::Answer {
        Ok(unavailable(rejected))
    }
}

/// The trailers-only UNAVAILABLE that a rejected caller gets, to build on in
/// [`reject`](BackoffLayer::reject).
pub fn unavailable<B: Default>(rejected: Rejected) -> Response<B> {
    // Other gRPC libraries read the pushback as 32 bits.
    let pushback = i32::try_from(rejected.millis()).unwrap_or(i32::MAX);
    let mut response = Response::default();
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert(STATUS, HeaderValue::from_static("14"));
    headers.insert("grpc-message", HeaderValue::from_static("backing off"));
    headers.insert(&PUSHBACK, pushback.into());
    response
}
