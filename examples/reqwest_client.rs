//! A reqwest client that retries, and waits as long as a rate limiter's `Retry-After` asks.

use std::{
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use axum::{Router, http::StatusCode, response::IntoResponse};
use reqwest_middleware::ClientBuilder;
use reqwest_retry::{RetryTransientMiddleware, policies::ExponentialBackoff};
use tokio::{net::TcpListener, time::Instant};
use tower::BoxError;
use tower_backoff::{BackoffLayer, Policy};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = serve_api().await?;

    // The gate does the waiting, so the retries need none of their own.
    let retries = ExponentialBackoff::builder()
        .retry_bounds(Duration::ZERO, Duration::ZERO)
        .build_with_max_retries(3);
    let http = reqwest::Client::builder().timeout(Duration::from_secs(2)).no_proxy().build()?;
    let client = ClientBuilder::new(http)
        .with(RetryTransientMiddleware::new_with_policy(retries))
        .with(BackoffLayer::reqwest(Policy::default()).delay(Duration::from_secs(5)))
        .build();

    let start = Instant::now();
    for _ in 0..5 {
        let response = client.get(&url).send().await?;
        println!("{:.1} s: {}", start.elapsed().as_secs_f64(), response.status());
    }
    Ok(())
}

/// An API that refuses every third request.
async fn serve_api() -> Result<String, BoxError> {
    static REQUESTS: AtomicU32 = AtomicU32::new(0);
    let api = Router::new().fallback(async || match REQUESTS.fetch_add(1, Relaxed) % 3 {
        2 => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response(),
        _ => "hello".into_response(),
    });
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, api).into_future());
    Ok(url)
}
