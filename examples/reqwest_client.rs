//! reqwest's client, waiting as long as a rate limiter's `Retry-After` asks.

use std::time::Duration;

use axum::{Router, http::StatusCode};
use tokio::{net::TcpListener, time::Instant};
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_backoff::{BackoffLayer, Outcome, Policy, http::client_outcome};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let limiter =
        Router::new().fallback(async || (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]));
    tokio::spawn(axum::serve(listener, limiter).into_future());

    let http = reqwest::Client::builder().timeout(Duration::from_secs(2)).build()?;
    let mut client = BackoffLayer::with_gate(Policy::default())
        .classify(|result: &reqwest::Result<reqwest::Response>| match result {
            Ok(response) => client_outcome(response.status(), response.headers()),
            Err(_) => Outcome::Failure,
        })
        .delay(Duration::from_secs(5))
        .layer(http.clone());

    let start = Instant::now();
    for _ in 0..3 {
        let response = client.ready().await?.call(http.get(&url).build()?).await?;
        println!("{:.1} s: {}", start.elapsed().as_secs_f64(), response.status());
    }
    Ok(())
}
