//! A TCP server that can be switched off, and that notes when it first serves each replica.

use std::{collections::HashMap, io, net::SocketAddr, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    time::{Instant, timeout},
};
use tower::BoxError;

/// Since it last came up; `None` while it is down.
type FirstServed = Option<HashMap<u8, Instant>>;

pub struct Dependency {
    pub address: SocketAddr,
    served: watch::Sender<FirstServed>,
}

impl Dependency {
    pub async fn start() -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let served = watch::Sender::new(Some(HashMap::new()));
        let dependency = Self { address: listener.local_addr()?, served: served.clone() };
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(answer(stream, served.clone()));
            }
        });
        Ok(dependency)
    }

    pub fn set_up(&self, up: bool) {
        self.served.send_replace(up.then(HashMap::new));
    }

    /// Waits until every replica has been served. Returns the time from the first to the last.
    pub async fn until_serving(&self, replicas: u8) -> Result<Duration, BoxError> {
        let mut served = self.served.subscribe();
        let all =
            served.wait_for(|served| served.iter().flatten().count() == usize::from(replicas));
        let served = timeout(Duration::from_secs(10), all).await??;
        let times = || served.iter().flat_map(HashMap::values);
        Ok(*times().max().ok_or("no replica")? - *times().min().ok_or("no replica")?)
    }
}

async fn answer(mut stream: TcpStream, served: watch::Sender<FirstServed>) -> io::Result<()> {
    let replica = stream.read_u8().await?;
    let up = served.send_if_modified(|served| {
        served.as_mut().map(|served| served.entry(replica).or_insert_with(Instant::now)).is_some()
    });
    if up { stream.write_u8(1).await } else { Ok(()) }
}
