//! What is allocated. A program of its own, as it replaces the allocator.

mod support;

use std::{
    convert::Infallible,
    future::ready,
    pin::pin,
    task::{Context, Poll, Waker},
};

use allocation_counter::measure;
use support::*;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_backoff::{BackoffLayer, Gate, Policy};

fn now<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => panic!("the future is pending"),
    }
}

/// Allocations in 100 calls with a clone each, after a first one.
fn allocations<S: Service<u32> + Clone>(service: S) -> u64 {
    let call = || assert!(now(service.clone().oneshot(1)).is_ok());
    call();
    measure(|| (0..100).for_each(|_| call())).count_total
}

fn echo() -> impl Service<u32, Response = u32, Error = Infallible> + Clone {
    service_fn(|request| ready(Ok(request)))
}

#[test]
fn a_healthy_call_allocates_nothing() {
    for policy in [Policy::default(), strict().slow_call(secs(600))] {
        assert_eq!(allocations(BackoffLayer::with_gate(policy.clone()).layer(echo())), 0);
        assert_eq!(allocations(BackoffLayer::with_gate(policy).delay(FOREVER).layer(echo())), 0);
    }
    let gate = Gate::default();
    assert_eq!(measure(|| now(gate.run(ready(Ok::<_, ()>(())))).unwrap()).count_total, 0);
}

#[test]
fn a_rejection_through_the_hook_allocates_nothing() {
    let layer = layer().reject(|_, request| Ok(request));
    layer.gate().pause(FOREVER);
    assert_eq!(allocations(layer.layer(echo())), 0);
}

#[cfg(feature = "grpc")]
#[test]
fn the_presets_allocate_nothing() {
    use http_body_util::{BodyExt, Full};
    let ok = service_fn(|_: u32| ready(Ok::<_, Infallible>(http::Response::new(String::new()))));
    assert_eq!(allocations(BackoffLayer::http_server(strict()).layer(ok)), 0);
    assert_eq!(allocations(BackoffLayer::http_client(strict()).layer(ok)), 0);

    for layer in [BackoffLayer::grpc_server(strict()), BackoffLayer::grpc_client(strict())] {
        let trailers = [("grpc-status".parse().unwrap(), 0.into())].into_iter().collect();
        let body = Full::new(&b"message"[..]).with_trailers(ready(Some(Ok(trailers))));
        let service =
            layer.layer(service_fn(|body| ready(Ok::<_, Infallible>(http::Response::new(body)))));
        let counted = measure(|| {
            let mut body = now(service.oneshot(body)).unwrap().into_body();
            while now(body.frame()).is_some() {}
        });
        assert!(counted.count_total == 0 && layer.gate().can_run());
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_takes_under_512_bytes() {
    let service = layer().delay(FOREVER).layer(Dependency::default());
    service.gate().mark_fail();
    assert!(poll_once(&mut service.clone()).is_pending());
    let mut handles = Vec::new();
    let counted = measure(|| {
        handles = vec![service; 1000];
        assert!(handles.iter_mut().all(|handle| poll_once(handle).is_pending()));
    });
    assert!(counted.bytes_current < 512 * 1000, "{counted:?}");
}

#[cfg(feature = "keyed")]
#[test]
fn a_healthy_call_on_a_known_key_allocates_nothing() {
    assert_eq!(allocations(layer().keyed(|key: &u32| *key).layer(echo())), 0);
}

#[cfg(feature = "keyed")]
#[tokio::test(start_paused = true)]
async fn a_million_keys_that_fail_once_stay_under_20_mb() {
    let counted = measure(|| {
        let gates = tower_backoff::keyed::Gates::<String>::new(strict());
        for key in 0..1_000_000 {
            gates.get(&format!("tenant-{key}")).try_enter().unwrap().fail();
        }
        assert_eq!((gates.list().len(), gates.ungated()), (10_000, 990_000));
    });
    assert!(counted.bytes_max < 20_000_000, "{counted:?}");
    assert!(counted.bytes_current < 10_000, "dropping the table frees it: {counted:?}");
}

#[test]
fn dropped_gates_leave_nothing_behind() {
    let cycle = || Gate::default().try_enter().unwrap().fail();
    cycle();
    assert_eq!(measure(|| (0..100).for_each(|_| cycle())).bytes_current, 0);
}

#[cfg(all(feature = "keyed", feature = "http"))]
#[tokio::test(start_paused = true)]
async fn a_key_that_is_a_slice_of_a_request_does_not_keep_the_request() {
    use http::{HeaderValue, Request};
    let layer = layer().keyed(|request: &Request<()>| request.headers().get("tenant").cloned());
    let mut service = layer.layer(service_fn(|_| ready(Ok::<_, Infallible>(()))));
    let counted = measure(|| {
        for tenant in 0..10_000 {
            let mut buffer = format!("{tenant:05}").into_bytes();
            buffer.resize(100_000, 0);
            let value =
                HeaderValue::from_maybe_shared(bytes::Bytes::from(buffer).slice(..5)).unwrap();
            now(service.call(Request::builder().header("tenant", value).body(()).unwrap()))
                .unwrap();
        }
    });
    assert_eq!(layer.gates().list().len(), 10_000);
    assert!(counted.bytes_max < 20_000_000, "{counted:?}");
}
