//! An axum service in front of a dependency that dies and returns under steady traffic, run once
//! with the layer and once without.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{Router, extract::State, http::StatusCode, routing::get};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::{JoinHandle, JoinSet},
    time::interval,
};
use tower::BoxError;
use tower_backoff::{BackoffLayer, Gate, Policy};

const ROW: Duration = Duration::from_millis(500);
const CALLS_PER_ROW: u32 = 100;
const ROWS: u32 = 16;
const DIES_AT_ROW: u32 = 2;
const RETURNS_AT_ROW: u32 = 10;

struct Dependency {
    address: SocketAddr,
    calls: AtomicU32,
    calls_while_dead: AtomicU32,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    println!("200 calls/s; the dependency is dead from 1 s to 5 s\n");
    let policy = Policy::tolerant(Duration::from_millis(100), Duration::from_secs(2));
    let with_layer = run(Some(Gate::new(policy))).await?;
    println!("\nthe same again, without the layer ...");
    let without_layer = run(None).await?;
    println!(
        "\ncalls that hit the dead dependency: {with_layer} with the layer, {without_layer} without"
    );
    Ok(())
}

async fn run(gate: Option<Gate>) -> Result<u32, BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let dependency = Arc::new(Dependency {
        address: listener.local_addr()?,
        calls: AtomicU32::new(0),
        calls_while_dead: AtomicU32::new(0),
    });
    let mut dependency_task = start_dependency(listener);

    let mut app = Router::new().route("/", get(handler)).with_state(Arc::clone(&dependency));
    if let Some(gate) = &gate {
        app = app.layer(BackoffLayer::http_server(gate));
        println!(" time  dependency  offered  served  rejected  reached it  phase");
    }
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());

    let client = reqwest::Client::builder().no_proxy().build()?;
    let mut ticks = interval(ROW / CALLS_PER_ROW);
    for row in 0..ROWS {
        match row {
            DIES_AT_ROW => dependency_task.abort(),
            RETURNS_AT_ROW => {
                dependency_task = start_dependency(TcpListener::bind(dependency.address).await?)
            }
            _ => {}
        }
        let mut calls = JoinSet::new();
        for _ in 0..CALLS_PER_ROW {
            ticks.tick().await;
            calls.spawn(client.get(&url).send());
        }
        let responses = calls.join_all().await.into_iter().collect::<Result<Vec<_>, _>>()?;
        let count =
            |status| responses.iter().filter(|response| response.status() == status).count();
        if let Some(gate) = &gate {
            println!(
                "{:3.1} s  {:10}  {:7}  {:6}  {:8}  {:10}  {}",
                (ROW * (row + 1)).as_secs_f64(),
                if dependency_task.is_finished() { "dead" } else { "up" },
                responses.len(),
                count(StatusCode::OK),
                count(StatusCode::SERVICE_UNAVAILABLE),
                dependency.calls.swap(0, Relaxed),
                gate.status().phase,
            );
        }
    }
    Ok(dependency.calls_while_dead.load(Relaxed))
}

/// A TCP server that greets each connection. Aborting it closes its port.
fn start_dependency(listener: TcpListener) -> JoinHandle<()> {
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            _ = stream.write_all(b"hello").await;
        }
    })
}

async fn handler(State(dependency): State<Arc<Dependency>>) -> Result<String, StatusCode> {
    dependency.calls.fetch_add(1, Relaxed);
    greeting(dependency.address).await.map_err(|_| {
        dependency.calls_while_dead.fetch_add(1, Relaxed);
        StatusCode::BAD_GATEWAY
    })
}

async fn greeting(address: SocketAddr) -> io::Result<String> {
    let mut greeting = String::new();
    TcpStream::connect(address).await?.read_to_string(&mut greeting).await?;
    Ok(greeting)
}
