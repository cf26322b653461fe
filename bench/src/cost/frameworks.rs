//! The presets with keys, inside their frameworks, beside seatbelt with the same keys.

use std::{convert::Infallible, future::ready, hint::black_box};

use axum::{
    Router,
    body::Body,
    extract::{MatchedPath, Request},
    response::{IntoResponse, Response},
    routing::get,
};
use futures_util::future::BoxFuture;
use http::{Extensions, Method, StatusCode, Uri};
use layered::{Execute, Service};
use reqwest::Url;
use reqwest_middleware::{ClientBuilder, Middleware, Next, Result};
use seatbelt::breaker::BreakerId;
use tower::{Layer, layer::util::Identity};
use tower_backoff::{BackoffLayer, Outcome, http::server_outcome};

use super::{
    harness::{Load, Runner, call, finish},
    policy,
    table::{Table, Target, peer, row},
};
use crate::peers::{self, Fault};

const TARGET: Target = Some([2.0, 4.0]);
const PATHS: [&str; 4] = ["/orders", "/customers", "/prices/latest", "/health"];
const URLS: [&str; 4] = [
    "https://api.example/orders",
    "https://prices.example/latest",
    "https://auth.example:8443/token",
    "http://search.internal/query",
];

pub fn add_axum(table: &mut Table) {
    let app = || PATHS.iter().fold(Router::new(), |app, path| app.route(path, get(async || ())));
    let routed = |app: Router| {
        Runner::new(&Load::new(0.0, 4), app.with_state::<()>(()), |app, call_of| {
            let mut request = Request::new(Body::empty());
            *request.uri_mut() = Uri::from_static(PATHS[call_of.key() as usize]);
            black_box(&call(app, request)).as_ref().is_ok_and(|answer| answer.status() == 200)
        })
    };
    let seatbelt = peers::seatbelt_judging(|result: &std::result::Result<Response, Infallible>| {
        result.as_ref().is_ok_and(|answer| server_outcome(answer.status()) == Outcome::Failure)
    });
    let seatbelt = seatbelt
        .rejected_input(|_, _| Ok(StatusCode::SERVICE_UNAVAILABLE.into_response()))
        .breaker_id(|request: &Request| {
            let path = request.extensions().get().map(MatchedPath::as_str);
            BreakerId::hashed(&(request.method(), path), "route")
        });
    // A router's layer must be `Clone`, and seatbelt's is not.
    let seatbelt = std::sync::Arc::new(seatbelt);
    let seatbelt = tower::layer::layer_fn(move |route| seatbelt.layer(route));
    let seatbelt = peer("seatbelt", routed(app().layer(seatbelt)));
    let ours = row("`axum`", TARGET, routed(app().layer(BackoffLayer::axum(policy()))));
    table.add("axum", routed(app().layer(Identity::new())), vec![seatbelt], vec![ours]);
}

/// Stands in for the network.
fn answer(request: reqwest::Request) -> BoxFuture<'static, Result<reqwest::Response>> {
    black_box(&request);
    black_box(Box::pin(ready(Ok(http::Response::new(reqwest::Body::default()).into()))))
}

fn last<'a>(
    request: reqwest::Request,
    _: &'a mut Extensions,
    _: Next<'a>,
) -> BoxFuture<'a, Result<reqwest::Response>> {
    answer(request)
}

/// Ends the chain with a service. seatbelt cannot wrap `Next`, which borrows.
struct Ending<S>(S);

#[async_trait::async_trait]
impl<S> Middleware for Ending<S>
where
    S: Service<reqwest::Request, Out = Result<reqwest::Response>> + 'static,
{
    async fn handle(
        &self,
        request: reqwest::Request,
        _: &mut Extensions,
        _: Next<'_>,
    ) -> Result<reqwest::Response> {
        self.0.execute(request).await
    }
}

pub fn add_reqwest(table: &mut Table) {
    let client = || ClientBuilder::new(reqwest::Client::new());
    let sending = |client: ClientBuilder| {
        let state = (client.build(), URLS.map(|url| Url::parse(url).unwrap()));
        Runner::new(&Load::new(0.0, 4), state, |(client, urls), call_of| {
            let request = reqwest::Request::new(Method::GET, urls[call_of.key() as usize].clone());
            black_box(&finish(client.execute(request))).is_ok()
        })
    };
    let seatbelt = peers::seatbelt_judging(|result| {
        tower_backoff::reqwest::outcome(result) != Outcome::Success
    })
    .rejected_input_error(|_, _| reqwest_middleware::Error::middleware(Fault))
    .breaker_id(|request: &reqwest::Request| {
        let url = request.url();
        BreakerId::hashed(&(url.scheme(), url.host_str(), url.port()), "origin")
    });
    let seatbelt = sending(client().with(Ending(seatbelt.layer(Execute::new(answer)))));
    let ours = sending(client().with(BackoffLayer::reqwest(policy())).with(last));
    let (bare, ours) = (sending(client().with(last)), row("`reqwest`", TARGET, ours));
    table.add("reqwest", bare, vec![peer("seatbelt", seatbelt)], vec![ours]);
}
