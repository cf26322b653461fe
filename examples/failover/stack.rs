//! A tonic transport that spreads calls over endpoints, and holds each call to its deadline.

use std::time::Duration;

use axum::http::{Request, Response};
use futures_util::TryFutureExt;
use tokio::time::{Instant, timeout_at};
use tonic::{Status, body::Body, transport::Endpoint};
use tower::{
    Layer, ServiceBuilder, ServiceExt,
    balance::p2c::Balance,
    discover::ServiceList,
    load::{CompleteOnResponse, PendingRequests},
    service_fn,
    util::BoxCloneSyncService,
};
use tower_backoff::{BackoffLayer, Gate, grpc::ResponseBody};

/// For a call that sets none with `Request::set_timeout`.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

/// Its error is no `BoxError`, with which rustc can't prove the calls of a tonic client `Send`.
pub type Transport = BoxCloneSyncService<Request<Body>, Response<ResponseBody<Body>>, Status>;

#[derive(Clone, Copy)]
struct Deadline(Instant);

pub fn failover(endpoints: impl IntoIterator<Item = (Endpoint, Gate)>) -> Transport {
    let endpoints = endpoints.into_iter().map(|(endpoint, gate)| {
        // An endpoint that waits is not ready, so the balancer passes it by. One that rejected
        // would look like the fastest of all.
        let layer = BackoffLayer::grpc_client(gate).delay(Duration::MAX);
        PendingRequests::new(layer.layer(endpoint.connect_lazy()), CompleteOnResponse::default())
    });
    let balancer = ServiceBuilder::new()
        // Calls queue here while no endpoint is ready. It drops those whose callers have left.
        .buffer(1024)
        // An endpoint may become ready just as a deadline passes, before the caller has noticed.
        .filter(|request: Request<Body>| match request.extensions().get() {
            Some(&Deadline(deadline)) if Instant::now() >= deadline => Err(expired()),
            _ => Ok(request),
        })
        .service(Balance::new(ServiceList::new(endpoints.collect::<Vec<_>>())));

    // tonic's clock for a call starts only once a channel has it, and Tower's `Timeout` doesn't
    // cover the wait for readiness. This covers all of it.
    Transport::new(service_fn(move |mut request: Request<Body>| {
        let deadline = Instant::now() + grpc_timeout(&request).unwrap_or(DEFAULT_TIMEOUT);
        request.extensions_mut().insert(Deadline(deadline));
        let call = balancer.clone().oneshot(request).map_err(Status::from_error);
        timeout_at(deadline, call).unwrap_or_else(|_| Err(expired()))
    }))
}

fn expired() -> Status {
    Status::deadline_exceeded("no endpoint answered in time")
}

/// Reads what `Request::set_timeout` wrote: up to eight digits, and a unit.
fn grpc_timeout(request: &Request<Body>) -> Option<Duration> {
    let text = request.headers().get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at(text.len().checked_sub(1)?);
    let unit = match unit {
        "n" => Duration::from_nanos(1),
        "u" => Duration::from_micros(1),
        "m" => Duration::from_millis(1),
        "S" => Duration::from_secs(1),
        "M" => Duration::from_secs(60),
        "H" => Duration::from_secs(3600),
        _ => return None,
    };
    Some(unit * count.parse().ok()?)
}
