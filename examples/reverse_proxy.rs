//! A reverse proxy with a gate for each upstream. Only an upstream's own trouble closes its gate.

use std::{net::SocketAddr, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::Request,
    http::{StatusCode, Uri},
    response::Response,
    routing::{any, get},
};
use hyper::body::Incoming;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::net::TcpListener;
use tower::{BoxError, ServiceBuilder};
use tower_backoff::{
    BackoffLayer, Gate, Outcome, Policy,
    http::{client_outcome, error_outcome, error_response},
};

/// Forwards every request to `upstream`. A real proxy also drops the hop-by-hop headers.
pub fn proxy(upstream: SocketAddr, gate: Gate) -> Router {
    let client = ServiceBuilder::new()
        .layer(BackoffLayer::http_client(gate).classify(outcome))
        .timeout(Duration::from_secs(30))
        .service(Client::builder(TokioExecutor::new()).build_http());
    Router::new().fallback(any(async move |mut request: Request| {
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let uri = Uri::builder().scheme("http").authority(upstream.to_string());
        *request.uri_mut() = uri.path_and_query(path).build().map_err(error_response)?;
        client.oneshot(request).await.map_err(error_response::<Body>)
    }))
}

fn outcome(result: &Result<Response<Incoming>, BoxError>) -> Outcome {
    match result {
        // Each user has a quota of their own, so a 429 says only that the upstream works.
        Ok(response) if response.status().is_client_error() => Outcome::Success,
        Ok(response) => client_outcome(response.status(), response.headers()),
        // This ignores a cancelled upload.
        Err(error) => error_outcome(&**error),
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let over_quota = async || (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "60")]);
    let users = serve(Router::new().route("/greedy", get(over_quota)).fallback("hello")).await?;
    let down = async || (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "60")]);
    let orders = serve(Router::new().fallback(down)).await?;

    let gates = ["users", "orders"].map(|name| Gate::named(name, Policy::default()));
    let app = Router::new()
        .nest_service("/users", proxy(users, gates[0].clone()))
        .nest_service("/orders", proxy(orders, gates[1].clone()));
    let address = serve(app).await?;

    for path in ["users/greedy", "users/modest", "orders/1", "orders/2", "users/modest"] {
        let status = reqwest::get(format!("http://{address}/{path}")).await?.status();
        let [users, orders] = gates.each_ref().map(|gate| gate.status().phase);
        println!("/{path}: {status} (users: {users:?}, orders: {orders:?})");
    }
    Ok(())
}

async fn serve(app: Router) -> std::io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(address)
}
