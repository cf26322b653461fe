//! Twenty consumers that each keep a connection open, and reconnect through one gate.
//!
//! The server drops them all once, and they are back after one period. Then it drops each
//! connection as soon as it is made, and the waits grow.

use std::{io, net::SocketAddr, time::Duration};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    time::{Instant, sleep, timeout},
};
use tower_backoff::{Gate, Permit, Policy};

const CONSUMERS: usize = 20;

async fn consumer(gate: Gate, address: SocketAddr) {
    loop {
        let mut permit = gate.enter().await;
        let error = consume(address, &mut permit).await.unwrap_err();
        permit.fail_with(&error);
    }
}

async fn consume(address: SocketAddr, permit: &mut Permit) -> io::Result<()> {
    let stream = timeout(Duration::from_secs(2), TcpStream::connect(address)).await??;
    let mut lines = BufReader::new(stream).lines();
    while let Some(_message) = lines.next_line().await? {
        // The first message shows that the server serves, so the others may follow.
        permit.established();
    }
    Err(io::Error::other("the server closed the connection"))
}

#[tokio::main]
async fn main() -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let gate = Gate::new(Policy::strict(Duration::from_millis(200), Duration::from_secs(30)));
    for _ in 0..CONSUMERS {
        tokio::spawn(consumer(gate.clone(), listener.local_addr()?));
    }

    for round in ["connected", "dropped once, and back"] {
        let (start, mut connections) = (Instant::now(), Vec::new());
        while connections.len() < CONSUMERS {
            let (mut connection, _) = listener.accept().await?;
            connection.write_all(b"hello\n").await?;
            connections.push(connection);
        }
        println!("{round}: all {CONSUMERS} after {:.1} s", start.elapsed().as_secs_f64());
        sleep(Duration::from_millis(1200)).await;
    }

    for _ in 0..4 {
        let start = Instant::now();
        drop(listener.accept().await?);
        println!("accepted and dropped after {:.1} s", start.elapsed().as_secs_f64());
    }
    println!("cause: {}", gate.status().cause.unwrap_or_default());
    Ok(())
}
