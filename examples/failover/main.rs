//! A tonic client with three endpoints. It steers around a dead one, and fails within each call's
//! deadline when all are down.

mod stack;

use std::{collections::BTreeMap, time::Duration};

use tokio::{sync::oneshot, time::Instant};
use tonic::{
    Code, Request,
    transport::{Endpoint, Server, server::TcpIncoming},
};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::BoxError;
use tower_backoff::{Gate, Policy};

const DEADLINE: Duration = Duration::from_millis(500);

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // The first error takes an endpoint out, as the others can take its calls.
    let policy = Policy::strict(Duration::from_secs(2), Duration::from_secs(30));
    let (mut endpoints, mut servers) = (Vec::new(), Vec::new());
    for name in ["a", "b", "c"] {
        let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?.with_nodelay(Some(true));
        let endpoint = Endpoint::from_shared(format!("http://{}", incoming.local_addr()?))?;
        endpoints.push((endpoint, Gate::named(name, policy.clone().slow_call(DEADLINE * 4 / 5))));

        let (stop, stopped) = oneshot::channel::<()>();
        let server = Server::builder()
            .add_service(tonic_health::server::health_reporter().1)
            .serve_with_incoming_shutdown(incoming, async { _ = stopped.await });
        servers.push((stop, tokio::spawn(server)));
    }
    let mut client = HealthClient::new(stack::failover(endpoints));

    for (up, calls) in [(3, 100), (2, 100), (0, 4)] {
        for (stop, server) in servers.drain(up..) {
            drop(stop);
            server.await??;
        }
        let (mut codes, mut slowest) = (BTreeMap::<_, u32>::new(), Duration::ZERO);
        for _ in 0..calls {
            let (mut request, start) =
                (Request::new(HealthCheckRequest::default()), Instant::now());
            request.set_timeout(DEADLINE);
            let code =
                client.check(request).await.map_or_else(|status| status.code(), |_| Code::Ok);
            *codes.entry(format!("{code:?}")).or_default() += 1;
            slowest = slowest.max(start.elapsed());
        }
        println!("{up} endpoints up: {codes:?}; the slowest call took {slowest:.0?}");
    }
    Ok(())
}
