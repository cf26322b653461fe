//! hyper's client, against a server that is in trouble.

use std::time::Duration;

use axum::{
    Router,
    http::{Request, StatusCode},
};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::net::TcpListener;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};
use tower_backoff::{BackoffLayer, Policy};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let failing = Router::new().fallback(async || StatusCode::BAD_GATEWAY);
    tokio::spawn(axum::serve(listener, failing).into_future());

    let mut client = ServiceBuilder::new()
        .layer(BackoffLayer::http_client(Policy::default()))
        .timeout(Duration::from_secs(2)) // inside the layer, so that a hang counts
        .service(Client::builder(TokioExecutor::new()).build_http());

    // The eleventh error in a row starts the backoff.
    for _ in 0..20 {
        match client.ready().await?.call(Request::get(&url).body(String::new())?).await {
            Ok(response) => println!("sent: {}", response.status()),
            Err(error) => println!("not sent: {error}"),
        }
        tokio::time::sleep(Duration::from_millis(40)).await;
    }
    Ok(())
}
