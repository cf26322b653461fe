//! Presets for gRPC servers and clients, such as tonic's.
//!
//! | Preset | Failure | Ignored | Hints |
//! |---|---|---|---|
//! | [`grpc_server`] | codes 2, 4, 13, 14 and 15; `Err` | other codes but 0 | no |
//! | [`grpc_client`] | the same; 8 with a pushback; HTTP 429 or 5xx without a status; a broken stream | code 1 | `grpc-retry-pushback-ms` |
//!
//! Anything else is a success. The status is read from the headers or the trailers, while the body
//! streams through. A probe proves recovery with its first message, so an endless stream cannot
//! hold the gate; a later error still counts.
//!
//! Both reject with an UNAVAILABLE response that carries a pushback. It is a response because
//! tonic turns errors that it doesn't know into UNKNOWN.
//!
//! [`grpc_server`]: BackoffLayer::grpc_server
//! [`grpc_client`]: BackoffLayer::grpc_client

mod body;
mod status;

use http::{HeaderValue, Response, header::CONTENT_TYPE};
use http_body::Body;

pub use self::body::ResponseBody;
use self::status::{PUSHBACK, STATUS};
use crate::{BackoffLayer, Classify, Gate, Outcome, Permit, Reject, Rejected};

/// The hooks of [`BackoffLayer::grpc_server`] and [`BackoffLayer::grpc_client`].
#[derive(Clone, Copy, Debug)]
pub struct Grpc {
    side: Side,
    adjust: Option<fn(i32, Outcome) -> Outcome>,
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
    pub fn grpc_server(gate: impl Into<Gate>) -> Self {
        let grpc = Grpc { side: Side::Server, adjust: None };
        BackoffLayer::with_gate(gate).classify_with(grpc).reject_with(grpc)
    }

    /// Guards a gRPC client, and obeys the server's pushback.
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
    pub fn grpc_client(gate: impl Into<Gate>) -> Self {
        let grpc = Grpc { side: Side::Client, adjust: None };
        BackoffLayer::with_gate(gate).classify_with(grpc).reject_with(grpc)
    }
}

impl<R> BackoffLayer<Grpc, R> {
    /// Changes which status codes count. `adjust` gets each code and the preset's outcome for it.
    ///
    /// Use this instead of [`classify`](Self::classify), whose closure cannot see trailers.
    ///
    /// ```
    /// use tonic::Code;
    /// use tower_backoff::{BackoffLayer, Outcome, Policy};
    ///
    /// let layer = BackoffLayer::grpc_client(Policy::default()).codes(|code, usual| {
    ///     if Code::from(code) == Code::ResourceExhausted { Outcome::Failure } else { usual }
    /// });
    /// ```
    pub fn codes(mut self, adjust: fn(i32, Outcome) -> Outcome) -> Self {
        self.classifier_mut().adjust = Some(adjust);
        self
    }
}

impl<B: Body, E> Classify<Response<B>, E> for Grpc {
    type Response = Response<ResponseBody<B>>;

    #[inline]
    fn classify(&self, result: &Result<Response<B>, E>, permit: Permit) -> Option<Permit> {
        match result.as_ref().map_or(Some(Outcome::Failure), |ok| self.head_outcome(ok)) {
            Some(outcome) => {
                permit.report(outcome);
                None
            }
            None => permit.stop_timing(),
        }
    }

    #[inline]
    fn wrap(&self, response: Response<B>, permit: Option<Permit>) -> Self::Response {
        response.map(|body| ResponseBody::new(body, *self, permit))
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
    headers.insert(PUSHBACK, pushback.into());
    response
}
