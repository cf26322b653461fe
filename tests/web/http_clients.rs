//! The layer on hyper's and reqwest's clients, and on their connectors.

use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use tower::{Layer, ServiceBuilder, timeout::error::Elapsed};
use tower_backoff::{BackoffLayer, Outcome, Phase, Policy, Rejected, http::client_outcome};

use crate::{loopback::*, support::*};

#[tokio::test]
async fn refused_connections_start_a_backoff() {
    let (port, client) = (Port::new(), BackoffLayer::http_client(lasting()).layer(client()));
    let error = client.clone().oneshot(request(port.url(200))).await.unwrap_err();
    assert!(error.downcast::<hyper_util::client::legacy::Error>().unwrap().is_connect());
    assert!(rejection(client.oneshot(request(port.url(200))).await).is_some());
}

#[tokio::test]
async fn a_client_finds_its_restarted_server() {
    for max_wait in [secs(0), FOREVER] {
        let (gate, port) = (brief(), Port::new());
        let client = BackoffLayer::http_client(&gate).delay(max_wait).layer(client());
        let get = || client.clone().oneshot(request(port.url(200)));
        let server = port.serve(app());
        get().await.unwrap();
        stop(server).await;
        while gate.status().probes < 2 {
            _ = get().await;
            tokio::time::sleep(ms(1)).await;
        }
        port.serve(app());
        while get().await.is_err() {
            tokio::time::sleep(ms(1)).await;
        }
        assert_eq!(gate.status().phase, Phase::Healthy);
        assert!(max_wait.is_zero() || gate.status().rejections == 0);
    }
}

#[tokio::test]
async fn a_hang_counts_with_a_timeout_inside() {
    let port = Port::new();
    port.serve(app());
    let client = ServiceBuilder::new()
        .layer(BackoffLayer::http_client(lasting()))
        .timeout(ms(50))
        .service(client());
    assert!(client.clone().oneshot(request(port.url("hang"))).await.unwrap_err().is::<Elapsed>());
    assert!(rejection(client.oneshot(request(port.url(200))).await).is_some());
}

/// A server that rejects for the next 200 s.
fn resting_server() -> Port {
    let (layer, port) =
        (BackoffLayer::http_server(Policy::strict(secs(200), secs(200))), Port::new());
    layer.gate().mark_fail();
    port.serve(app().layer(layer));
    port
}

#[tokio::test]
async fn our_client_follows_our_servers_backoff() {
    let (port, client) = (resting_server(), BackoffLayer::http_client(brief()).layer(client()));
    assert_eq!(client.clone().oneshot(request(port.url(200))).await.unwrap().status(), 503);
    let left = rejection(client.oneshot(request(port.url(200))).await).unwrap();
    assert!((secs(100)..=secs(200)).contains(&left));
}

#[tokio::test]
async fn reqwest_obeys_statuses_and_retry_after() {
    let port = resting_server();
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let client = BackoffLayer::with_gate(brief())
        .classify(|result: &reqwest::Result<reqwest::Response>| match result {
            Ok(response) => client_outcome(response.status(), response.headers()),
            Err(_) => Outcome::Failure,
        })
        .layer(http.clone());
    let get = || client.clone().oneshot(http.get(port.url(200)).build().unwrap());
    assert_eq!(get().await.unwrap().status(), 503);
    assert!(rejection(get().await).unwrap() > secs(100));
}

#[tokio::test]
async fn the_layer_fits_reqwests_connector() {
    let (gate, port) = (lasting(), Port::new());
    let builder = reqwest::Client::builder().no_proxy();
    let client = builder.connector_layer(BackoffLayer::with_gate(&gate)).build().unwrap();
    assert!(Rejected::find(&client.get(port.url(200)).send().await.unwrap_err()).is_none());
    port.serve(app());
    assert!(Rejected::find(&client.get(port.url(200)).send().await.unwrap_err()).is_some());
    gate.mark_success();
    assert_eq!(client.get(port.url(200)).send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn the_layer_fits_hypers_connector() {
    let (gate, port) = (lasting(), Port::new());
    let connector = BackoffLayer::with_gate(&gate).layer(HttpConnector::new());
    let client = Client::builder(TokioExecutor::new()).build(connector);
    assert!(Rejected::find(&client.request(request(port.url(200))).await.unwrap_err()).is_none());
    port.serve(app());
    assert!(Rejected::find(&client.request(request(port.url(200))).await.unwrap_err()).is_some());
    gate.mark_success();
    assert_eq!(client.request(request(port.url(200))).await.unwrap().status(), 200);
}
