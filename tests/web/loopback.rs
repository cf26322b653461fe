//! Real servers that can be stopped and restarted.

use std::{convert::Infallible, net::SocketAddr};

use axum::{
    Router,
    extract::Path,
    http::{Request, Response, StatusCode},
    routing::get,
};
use hyper::body::{Body, Incoming};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpSocket},
    task::{JoinHandle, JoinSet},
};
use tower::{BoxError, Service};
use tower_backoff::{Gate, Policy};

use crate::support::*;

/// A backoff that outlasts any test, so that no result depends on speed.
pub fn lasting() -> Gate {
    Gate::new(Policy::strict(secs(600), secs(600)))
}

/// A backoff that a test can wait out.
pub fn brief() -> Gate {
    Gate::new(Policy::strict(ms(20), ms(40)))
}

/// A port that stays ours, and refuses connections while nothing listens on it.
pub struct Port {
    pub address: SocketAddr,
    _claim: TcpSocket,
}

impl Port {
    pub fn new() -> Self {
        let claim = bind(([127, 0, 0, 1], 0).into());
        Self { address: claim.local_addr().unwrap(), _claim: claim }
    }

    pub fn url(&self, path: impl std::fmt::Display) -> String {
        format!("http://{}/{path}", self.address)
    }

    pub fn listen(&self) -> TcpListener {
        bind(self.address).listen(128).unwrap()
    }

    pub fn serve_axum(&self, app: Router) {
        tokio::spawn(axum::serve(self.listen(), app).into_future());
    }

    /// Serves HTTP/1 and HTTP/2 with plain hyper. Aborting the task cuts every connection.
    pub fn serve<S, B>(&self, service: S) -> JoinHandle<Infallible>
    where
        S: Service<Request<Incoming>, Response = Response<B>, Future: Send>
            + Clone
            + Send
            + 'static,
        S::Error: Into<BoxError>,
        B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        let listener = self.listen();
        tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let stream = TokioIo::new(listener.accept().await.unwrap().0);
                let service = TowerToHyperService::new(service.clone());
                connections.spawn(async move {
                    _ = auto::Builder::new(TokioExecutor::new())
                        .serve_connection(stream, service)
                        .await;
                });
            }
        })
    }
}

fn bind(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseport(true).unwrap();
    socket.bind(address).unwrap();
    socket
}

pub async fn stop<T>(server: JoinHandle<T>) {
    server.abort();
    _ = server.await;
}

pub async fn echo_status(Path(status): Path<u16>) -> StatusCode {
    StatusCode::from_u16(status).unwrap()
}

/// `/503` answers 503, and so on; `/hang` never answers.
pub fn app() -> Router {
    Router::new()
        .route("/{status}", get(echo_status))
        .route("/hang", get(std::future::pending::<()>))
}

pub fn client() -> Client<HttpConnector, String> {
    Client::builder(TokioExecutor::new()).build_http()
}

pub fn request(url: String) -> Request<String> {
    Request::get(url).body(String::new()).unwrap()
}

/// One request on a connection of its own.
pub async fn fetch(url: String) -> Response<Incoming> {
    client().request(request(url)).await.unwrap()
}
