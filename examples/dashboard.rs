//! An admin route for the gates of a router: status as JSON, pause, reset, and Prometheus metrics.
//!
//! `cargo run --example dashboard --features axum,metrics,serde -- 127.0.0.1:3000` serves until it is
//! stopped. Without an address it exercises itself and exits.

use std::{collections::BTreeMap, env, time::Duration};

use axum::{
    Json, Router,
    extract::State,
    http::{Method, StatusCode},
    routing::{get, post},
};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::TcpListener;
use tower::BoxError;
use tower_backoff::{BackoffLayer, Gate, Policy, Status, axum::Route, keyed::Gates};

type Routes = State<Gates<Route>>;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let prometheus = PrometheusBuilder::new().install_recorder()?;
    let policy: Policy = toml::from_str("min = '5s'\nmax = '1m 30s'\npasses = 0")?;
    let layer = BackoffLayer::axum(Gate::named("orders", policy));

    let admin = Router::new()
        .route("/status", get(status))
        .route("/pause", post(async |routes: Routes| routes.parent().pause(Duration::MAX)))
        .route("/reset", post(async |routes: Routes| routes.parent().reset()))
        .route("/metrics", get(async move || prometheus.render()))
        .with_state(layer.gates().clone());
    let app = Router::new()
        .route("/works", get(async || "fine"))
        .route("/fails", get(async || StatusCode::BAD_GATEWAY))
        .layer(layer)
        // Outside the layer, so that it answers during a pause. Put your own access check on it:
        // a status has the cause of a backoff, which is not for strangers.
        .nest("/admin", admin);

    let address = env::args().nth(1);
    let listener = TcpListener::bind(address.as_deref().unwrap_or("127.0.0.1:0")).await?;
    let url = format!("http://{}", listener.local_addr()?);
    println!("serving on {url}");
    let server = tokio::spawn(axum::serve(listener, app).into_future());
    if address.is_some() { Ok(server.await??) } else { exercise(&url).await }
}

async fn status(routes: Routes) -> Json<BTreeMap<String, Status>> {
    Json(routes.list().into_iter().map(|(route, status)| (route.to_string(), status)).collect())
}

async fn exercise(url: &str) -> Result<(), BoxError> {
    let client = reqwest::Client::builder().no_proxy().build()?;
    for (method, path) in [
        (Method::GET, "/fails"),
        (Method::GET, "/fails"),
        (Method::GET, "/works"),
        (Method::GET, "/admin/status"),
        (Method::POST, "/admin/pause"),
        (Method::GET, "/admin/status"),
        (Method::POST, "/admin/reset"),
        (Method::GET, "/works"),
        (Method::GET, "/admin/metrics"),
    ] {
        let response = client.request(method.clone(), format!("{url}{path}")).send().await?;
        println!("{method} {path}: {}", response.status());
        response.text().await?.lines().for_each(|line| println!("    {line}"));
    }
    Ok(())
}
