//! One replica: steady calls to the dependency, through a gate that may be linked.

use std::{io, net::SocketAddr, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::interval,
};
use tower::{BoxError, ServiceBuilder};
use tower_backoff::{BackoffLayer, Gate, Policy};

pub async fn run(id: u8, dependency: SocketAddr, redis: Option<&String>) -> Result<(), BoxError> {
    let gate = Gate::named(
        "payments",
        Policy::tolerant(Duration::from_millis(100), Duration::from_secs(1)),
    );
    let _link = match redis {
        Some(url) => Some(gate.link(redis::Client::open(url.as_str())?)),
        None => None,
    };

    let service = ServiceBuilder::new()
        .layer(BackoffLayer::with_gate(&gate))
        .service_fn(move |id| call(dependency, id));
    tokio::spawn(async move {
        let mut ticks = interval(Duration::from_millis(10));
        loop {
            ticks.tick().await;
            tokio::spawn(service.clone().oneshot(id));
        }
    });

    tokio::io::stdin().read_to_end(&mut Vec::new()).await?;
    let status = gate.status();
    // Its last probe succeeded.
    println!("{} {}", status.probes.saturating_sub(1), status.backoffs);
    Ok(())
}

/// The dependency answers with a byte, or hangs up if it is down.
async fn call(dependency: SocketAddr, id: u8) -> io::Result<u8> {
    let mut stream = TcpStream::connect(dependency).await?;
    stream.write_u8(id).await?;
    stream.read_u8().await
}
