//! An axum server on which one route backs off while its database is down, and the others serve.

use axum::{Router, http::StatusCode, routing::get};
use tokio::net::TcpListener;
use tower::BoxError;
use tower_backoff::{BackoffLayer, Policy};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let app = Router::new()
        .route("/orders/{id}", get(async || (StatusCode::BAD_GATEWAY, "the database is down")))
        .route("/health", get(async || "alive"))
        .layer(BackoffLayer::axum(Policy::default()));

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app).into_future());

    let client = reqwest::Client::builder().no_proxy().build()?;
    // A few errors are no outage. The eleventh in a row is.
    for path in (1..=13).map(|id| format!("/orders/{id}")).chain(["/health".into()]) {
        let response = client.get(format!("http://{address}{path}")).send().await?;
        let retry_after = response.headers().get("retry-after");
        println!("{path}: {}, Retry-After: {retry_after:?}", response.status());
    }
    Ok(())
}
