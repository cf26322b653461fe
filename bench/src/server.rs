//! The throughput of a real axum server on loopback, with the layer and without.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use axum::{Router, ServiceExt, extract::Request, routing::get};
use tokio::{net::TcpListener, time::Instant};
use tower::{Layer, layer::util::Identity};
use tower_backoff::{BackoffLayer, Policy};

use crate::report::{self, median};

const CONNECTIONS: usize = 32;
const ROUNDS: usize = 201;
const ROUND: Duration = Duration::from_millis(30);

pub fn run() {
    let runtime = crate::runtime(1);
    let app = || Router::new().route("/", get(async || "hello")).with_state(());
    let (by_route, whole) =
        (BackoffLayer::axum(Policy::default()), BackoffLayer::http_server(Policy::default()));
    macro_rules! serve {
        ($service:expr) => {
            runtime.block_on(async {
                let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
                let address = listener.local_addr().unwrap();
                tokio::spawn(
                    axum::serve(listener, ServiceExt::<Request>::into_make_service($service))
                        .into_future(),
                );
                address
            })
        };
    }
    let servers = [
        ("No layer", serve!(app())),
        ("`Router::layer` with a layer that does nothing", serve!(app().layer(Identity::new()))),
        ("`Router::layer` with `BackoffLayer::axum`", serve!(app().layer(by_route))),
        ("`http_server` around the router", serve!(whole.layer(app()))),
    ];
    let rounds: Vec<_> =
        (0..ROUNDS).map(|_| servers.map(|(_, address)| requests_per_second(address))).collect();
    let rows = servers.iter().enumerate().map(|(index, (title, _))| {
        let rate = median(rounds.iter().map(|round| round[index]));
        let kept = median(rounds.iter().map(|round| round[index] / round[0]));
        format!("{title} | {rate:.0} | {:.1}%", kept * 100.0)
    });
    report::table("server", "Server | Requests/s | Kept", rows);
}

/// Keeps one request in flight on each connection.
fn requests_per_second(address: SocketAddr) -> f64 {
    let send = |mut stream: &TcpStream| {
        stream.write_all(b"GET / HTTP/1.1\r\nhost: bench\r\n\r\n").unwrap()
    };
    let receive = |mut stream: &TcpStream| {
        let mut response = [0; 512];
        let length = stream.read(&mut response).unwrap();
        assert!(response[..length].ends_with(b"hello"));
    };
    let streams = [(); CONNECTIONS].map(|()| TcpStream::connect(address).unwrap());
    streams.iter().for_each(send);
    let sweep = || {
        for stream in &streams {
            receive(stream);
            send(stream);
        }
    };
    sweep();
    let (start, mut requests) = (Instant::now(), 0);
    while start.elapsed() < ROUND {
        sweep();
        requests += CONNECTIONS;
    }
    requests as f64 / start.elapsed().as_secs_f64()
}
