//! An axum server whose routes back off while their database is down.

use axum::{Router, http::StatusCode, routing::get};
use tokio::net::TcpListener;
use tower::BoxError;
use tower_backoff::{BackoffLayer, Policy};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let app = Router::new()
        .route("/orders", get(async || (StatusCode::BAD_GATEWAY, "the database is down")))
        .layer(BackoffLayer::http_server(Policy::default()))
        // Added after the layer, so it stays outside.
        .route("/health", get(async || "alive"));

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app).into_future());

    // A few errors are no outage. The eleventh in a row is.
    for path in ["orders"; 13].into_iter().chain(["health"]) {
        let response = reqwest::get(format!("http://{address}/{path}")).await?;
        let retry_after = response.headers().get("retry-after");
        println!("/{path}: {}, Retry-After: {retry_after:?}", response.status());
    }
    Ok(())
}
