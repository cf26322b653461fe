//! The gRPC presets under tonic, with the generated code of its health service.

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tonic::{
    Code, Request, Response, Status,
    service::LayerExt,
    transport::{Channel, Server, server::TcpIncoming},
};
use tonic_health::pb::{
    HealthCheckRequest, HealthCheckResponse,
    health_client::HealthClient,
    health_server::{Health, HealthServer},
};
use tower::Layer;
use tower_backoff::{BackoffLayer, Gate, Phase, Policy, grpc::Grpc};

use crate::{loopback::*, support::*};

/// Answers with the code that the request names. A stream sends a message first.
pub struct Scripted;

pub fn ask(script: impl ToString) -> HealthCheckRequest {
    HealthCheckRequest { service: script.to_string() }
}

async fn perform(script: String) -> Result<HealthCheckResponse, Status> {
    match script.parse::<i32>() {
        Ok(0) => Ok(HealthCheckResponse::default()),
        Ok(code) => Err(Status::new(code.into(), "as asked")),
        Err(_) => std::future::pending().await,
    }
}

#[tonic::async_trait]
impl Health for Scripted {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        perform(request.into_inner().service).await.map(Response::new)
    }

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        Ok(Response::new(
            stream::iter(["0".into(), request.into_inner().service]).then(perform).boxed(),
        ))
    }
}

fn serve(layer: BackoffLayer<Grpc>) -> Port {
    let port = Port::new();
    let router = Server::builder().layer(layer).add_service(HealthServer::new(Scripted));
    tokio::spawn(router.serve_with_incoming(TcpIncoming::from(port.listen())));
    port
}

pub fn serve_bare() -> Port {
    let port = Port::new();
    port.serve(HealthServer::new(Scripted));
    port
}

pub fn channel(port: &Port) -> Channel {
    Channel::from_shared(port.url("")).unwrap().connect_lazy()
}

pub fn assert_rejected(status: Status) {
    assert_eq!((status.code(), status.message()), (Code::Unavailable, "backing off"));
    assert!(status.metadata().contains_key("grpc-retry-pushback-ms"));
}

#[tokio::test]
async fn a_server_or_a_single_service_rejects_with_unavailable() {
    let single = Port::new();
    let service = BackoffLayer::grpc_server(lasting()).named_layer(HealthServer::new(Scripted));
    let router = Server::builder().add_service(service);
    tokio::spawn(router.serve_with_incoming(TcpIncoming::from(single.listen())));

    for port in [serve(BackoffLayer::grpc_server(lasting())), single] {
        let mut client = HealthClient::new(channel(&port));
        for code in [3, 5].repeat(10) {
            assert_eq!(client.check(ask(code)).await.unwrap_err().code(), code.into());
        }
        client.check(ask(0)).await.unwrap();
        assert_eq!(client.check(ask(13)).await.unwrap_err().code(), Code::Internal);
        assert_rejected(client.check(ask(0)).await.unwrap_err());
        assert_rejected(client.watch(ask(0)).await.unwrap_err());
    }
}

#[tokio::test]
async fn a_client_rejects_also_with_an_interceptor() {
    let port = serve_bare();
    let guarded = BackoffLayer::grpc_client(lasting()).layer(channel(&port));
    let mut client = HealthClient::with_interceptor(guarded, Ok);
    client.check(ask(0)).await.unwrap();
    assert_eq!(client.check(ask(14)).await.unwrap_err().message(), "as asked");
    assert_rejected(client.check(ask(0)).await.unwrap_err());
}

/// A client and a server, of which the first and then the second is behind a gate.
fn each_side(
    gate: fn() -> Gate,
    max_wait: std::time::Duration,
) -> [(Gate, HealthClient<tower_backoff::Backoff<Channel, Grpc>>); 2] {
    [true, false].map(|on_client| {
        let (gate, idle) = (gate(), Gate::new(Policy::default().dry_run(true)));
        let (client, server) = if on_client { (&gate, &idle) } else { (&idle, &gate) };
        let port = serve(BackoffLayer::grpc_server(server).delay(max_wait));
        let channel = BackoffLayer::grpc_client(client).delay(max_wait).layer(channel(&port));
        (gate, HealthClient::new(channel))
    })
}

#[tokio::test]
async fn an_error_in_the_trailers_after_a_message_counts() {
    for (gate, mut client) in each_side(lasting, secs(0)) {
        let mut stream = client.watch(ask(14)).await.unwrap().into_inner();
        assert!(stream.message().await.unwrap().is_some());
        assert_eq!(stream.message().await.unwrap_err().message(), "as asked");
        assert_eq!(gate.status().phase, Phase::BackingOff);
    }
}

#[tokio::test]
async fn a_delayed_endless_stream_is_a_good_probe() {
    for (gate, mut client) in each_side(brief, FOREVER) {
        client.check(ask(14)).await.unwrap_err();
        let mut endless = client.watch(ask("hang")).await.unwrap().into_inner();
        assert!(endless.message().await.unwrap().is_some());
        assert_eq!((gate.status().phase, gate.status().probes), (Phase::Healthy, 1));
        drop(endless);
        client.check(ask(0)).await.unwrap();
        assert_eq!((gate.status().backoffs, gate.status().rejections), (1, 0));
    }
}

#[tokio::test]
async fn a_client_waits_out_a_restart() {
    let (gate, port) = (brief(), Port::new());
    let mut client =
        HealthClient::new(BackoffLayer::grpc_client(&gate).delay(FOREVER).layer(channel(&port)));
    let server = port.serve(HealthServer::new(Scripted));
    let mut stream = client.watch(ask("hang")).await.unwrap().into_inner();
    stream.message().await.unwrap();
    stop(server).await;
    stream.message().await.unwrap_err();
    assert_eq!(gate.status().phase, Phase::BackingOff, "a broken stream counts");
    client.check(ask(0)).await.unwrap_err();

    port.serve(HealthServer::new(Scripted));
    while client.check(ask(0)).await.is_err() {}
    assert_eq!((gate.status().phase, gate.status().rejections), (Phase::Healthy, 0));
}

#[tokio::test]
async fn our_client_follows_our_servers_backoff() {
    let (server, gate) = (Gate::new(Policy::strict(secs(200), secs(200))), brief());
    server.mark_fail();
    let port = serve(BackoffLayer::grpc_server(&server));
    let mut client = HealthClient::new(BackoffLayer::grpc_client(&gate).layer(channel(&port)));
    assert_rejected(client.check(ask(0)).await.unwrap_err());
    assert_rejected(client.check(ask(0)).await.unwrap_err());
    assert!(gate.status().time_left > secs(100));
    assert_eq!((server.status().rejections, gate.status().rejections), (1, 1));
}

#[tokio::test]
async fn slow_call_sees_a_hang_that_tonics_timeout_ends() {
    let gate = Gate::new(lasting().policy().slow_call(ms(1)));
    let port = Port::new();
    let mut server = Server::builder().timeout(ms(200)).layer(BackoffLayer::grpc_server(&gate));
    let router = server.add_service(HealthServer::new(Scripted));
    tokio::spawn(router.serve_with_incoming(TcpIncoming::from(port.listen())));
    HealthClient::new(channel(&port)).check(ask("hang")).await.unwrap_err();
    eventually("the hang counts", || gate.status().phase == Phase::BackingOff).await;
}
