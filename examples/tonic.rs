//! A tonic server that rejects for a second, and a client that waits as its pushback asks.

use std::time::Duration;

use tokio::time::Instant;
use tonic::transport::{Channel, Server, server::TcpIncoming};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::{BoxError, Layer};
use tower_backoff::{BackoffLayer, Policy};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?;
    let url = format!("http://{}", incoming.local_addr()?);
    let (_reporter, service) = tonic_health::server::health_reporter();
    let layer = BackoffLayer::grpc_server(Policy::default());
    layer.gate().pause(Duration::from_secs(1));
    tokio::spawn(Server::builder().layer(layer).add_service(service).serve_with_incoming(incoming));

    let layer = BackoffLayer::grpc_client(Policy::default()).delay(Duration::from_secs(5));
    let mut client = HealthClient::new(layer.layer(Channel::from_shared(url)?.connect_lazy()));

    let start = Instant::now();
    for _ in 0..2 {
        let answer = match client.check(HealthCheckRequest::default()).await {
            Ok(response) => format!("{:?}", response.get_ref().status()),
            Err(status) => format!("{:?}: {}", status.code(), status.message()),
        };
        println!("{:.1} s: {answer}", start.elapsed().as_secs_f64());
    }
    Ok(())
}
