//! Tower's contract, and the two hooks.

use std::{cell::Cell, future::ready, io, panic::AssertUnwindSafe, sync::Arc, task::Poll};

use futures_util::FutureExt;

use tokio::time::sleep;
use tower::{BoxError, Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_backoff::{
    Backoff, BackoffLayer, Classify, Gate, Outcome, Permit, Phase, Reject, Rejected,
};

use crate::support::{Order::*, *};

#[tokio::test(start_paused = true)]
async fn every_service_of_a_layer_shares_its_gate() {
    let layer = layer();
    layer.layer(Dependency::default()).oneshot(Fail).await.unwrap_err();
    assert_eq!(
        rejection(layer.clone().layer(Dependency::default()).oneshot(Succeed).await),
        Some(MIN)
    );
    assert_eq!(layer.gate().status().rejections, 1);
}

#[tokio::test(start_paused = true)]
async fn a_clone_copies_no_reservation() {
    let mut service = BackoffLayer::with_gate(due(strict()).await).layer(Dependency::default());
    service.ready().await.unwrap();
    assert!(rejection(service.clone().oneshot(Succeed).await).is_some());
    service.call(Succeed).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_stuck_inner_service_does_not_block_a_rejection() {
    let mut service = layer().layer(Dependency::default());
    service.gate().mark_fail();
    service.get_ref().set(Readiness::Stuck);
    assert_eq!(rejection(send(&mut service, Succeed).await), Some(MIN));
    assert_eq!(service.into_inner().polls(), 0);
}

#[tokio::test(start_paused = true)]
async fn call_checks_the_gate_again() {
    let mut service = layer().layer(Dependency::default());
    service.ready().await.unwrap();
    service.gate().mark_fail();
    assert_eq!(rejection(service.call(Succeed).await), Some(MIN));
    assert_eq!(service.get_mut().calls(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_readiness_from_before_an_outage_is_current_after_it() {
    let mut service = layer().layer(Dependency::default());
    service.ready().await.unwrap();
    service.gate().mark_fail();
    service.gate().mark_success();
    service.call(Fail).await.unwrap_err();
    assert_eq!(service.gate().status().phase, Phase::BackingOff);
}

#[tokio::test(start_paused = true)]
async fn call_without_poll_ready_does_not_panic() {
    for layer in both_modes() {
        let mut service = layer.layer(Dependency::default());
        assert_eq!(rejection(service.call(Fail).await), None);
        assert_eq!(rejection(service.call(Succeed).await), Some(MIN));
        sleep(MIN).await;
        service.call(Succeed).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn repeated_polls_reach_the_inner_service_and_reserve_once() {
    for gate in [Gate::new(strict()), due(strict()).await] {
        let mut service = BackoffLayer::with_gate(gate).layer(Dependency::default());
        assert!((0..3).all(|_| poll_once(&mut service).is_ready()));
        assert_eq!(service.get_ref().polls(), 3);
        service.call(Succeed).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_stays_ready_and_gives_way_to_a_call_if_it_can() {
    for (readiness, calls) in [(Readiness::Stuck, 0), (Readiness::Ready, 1)] {
        let mut service = layer().layer(Dependency::default());
        service.gate().mark_fail();
        assert!(poll_once(&mut service).is_ready());
        sleep(MIN).await;
        service.get_ref().set(readiness);
        assert!(poll_once(&mut service).is_ready());
        assert_eq!(service.call(Succeed).await.is_ok(), calls == 1);
        assert_eq!(service.get_ref().calls(), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_at_a_stuck_inner_service_holds_no_reservation() {
    let mut service = BackoffLayer::with_gate(due(strict()).await).layer(Dependency::default());
    for readiness in [Readiness::Stuck, Readiness::Ready, Readiness::Stuck] {
        service.get_ref().set(readiness);
        assert_eq!(poll_once(&mut service).is_pending(), service.gate().can_run());
    }
    assert!(service.gate().can_run());
}

#[tokio::test(start_paused = true)]
async fn an_inner_readiness_error_is_passed_on_and_counts() {
    let dependency = Dependency::default();
    dependency.set(Readiness::Broken);
    let mut service = layer().layer(dependency.clone());
    for period in [MIN, 2 * MIN, 4 * MIN] {
        let Poll::Ready(Err(error)) = poll_once(&mut service) else { panic!("no error") };
        assert!(error.is::<io::Error>());
        assert_eq!(service.gate().status().period, period);
        assert!(matches!(poll_once(&mut service), Poll::Ready(Ok(()))));
        sleep(period).await;
    }

    let mut lenient = layer().classify(|_| Outcome::Ignore).layer(dependency);
    assert!(lenient.ready().await.is_err());
    assert!(lenient.gate().can_run());
}

#[tokio::test(start_paused = true)]
async fn the_hooks_need_no_annotations_and_keep_the_error_type() {
    #[derive(Debug, PartialEq)]
    enum Fault {
        NotFound,
        Busy(Rejected),
    }
    let service = ServiceBuilder::new()
        .layer(
            layer()
                .classify(|result| match result {
                    Ok(429) => Outcome::RetryAfter(secs(9)),
                    Ok(_) => Outcome::Success,
                    Err(Fault::NotFound) => Outcome::Ignore,
                    Err(_) => Outcome::Failure,
                })
                .reject(|rejected, request| match request {
                    1 => Ok(203),
                    _ => Err(Fault::Busy(rejected)),
                }),
        )
        .service_fn(
            async |status: u16| if status == 404 { Err(Fault::NotFound) } else { Ok(status) },
        );

    assert_eq!(service.clone().oneshot(404).await, Err(Fault::NotFound));
    assert_eq!(service.clone().oneshot(429).await, Ok(429));
    assert_eq!(service.clone().oneshot(1).await, Ok(203));
    let Err(Fault::Busy(rejected)) = service.oneshot(200).await else { panic!("not rejected") };
    assert_eq!(rejected.retry_after(), secs(9));
}

#[tokio::test(start_paused = true)]
async fn the_inner_service_need_not_be_clone_send_or_static() {
    struct Unique<'a>(&'a Cell<u32>);
    let count = Cell::new(0);
    let unique = Unique(&count);
    let mut service = layer().layer(service_fn(move |step: u32| {
        let unique = &unique;
        ready(Ok::<_, BoxError>(unique.0.replace(step)))
    }));
    service.ready().await.unwrap().call(5).await.unwrap();
    assert_eq!(count.get(), 5);
}

#[test]
fn the_future_is_small_and_unpin() {
    fn overhead<S: Service<Order, Error: Into<BoxError>, Future: Unpin>>(_: S) -> usize {
        fn size_of_unpin<T: Unpin>() -> usize {
            size_of::<T>()
        }
        size_of_unpin::<<Backoff<S> as Service<Order>>::Future>() - size_of::<S::Future>()
    }
    assert!(overhead(Dependency::default()) <= 32);
    assert!(overhead(service_fn(|_| ready(Ok::<u8, io::Error>(0)))) <= 32);
    assert!(overhead(service_fn(|_| std::future::pending::<io::Result<[u8; 200]>>())) <= 32);
}

#[tokio::test(start_paused = true)]
async fn public_types_are_send_sync_and_debug() {
    fn debug(value: &(impl std::fmt::Debug + Send + Sync)) -> String {
        format!("{value:?}")
    }
    let layer = BackoffLayer::with_gate(Gate::named("db", strict()));
    let mut service = layer.layer(service_fn(|()| ready(Ok::<_, io::Error>(()))));
    let permit: Permit = layer.gate().try_enter().unwrap();
    assert!([debug(&layer), debug(&service)].iter().all(|text| text.contains("db")));
    assert!(debug(&service.call(())).contains("ResponseFuture"));
    assert!(debug(&permit).contains("probe: false"));
    permit.fail();
    assert_eq!(
        debug(&layer.gate().try_enter().unwrap_err()),
        r#"Rejected { gate: "db", retry_after: 250ms }"#
    );
    assert_eq!(
        layer.gate().try_enter().unwrap_err().to_string(),
        "db is backing off; retry after 250ms"
    );
    assert_eq!(layer.gate().status().phase.to_string(), "backing_off");
}

#[test]
fn a_result_reaches_its_own_gate_or_none() {
    // More gates than are listed for the fastest path, each made in the place of a dropped one.
    let gates = (0..1500).map(|_| {
        let orphan = Gate::new(strict()).try_enter().unwrap();
        let gate = Gate::new(tolerant());
        orphan.fail();
        gate
    });
    for gate in gates.collect::<Vec<_>>() {
        gate.try_enter().unwrap().succeed();
        gate.try_enter().unwrap().fail();
        assert_eq!((gate.status().phase, gate.status().failures), (Phase::Healthy, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn oneshot_is_send_around_box_errors() {
    let hooks = layer().classify(|_: &Result<(), BoxError>| Outcome::Failure).reject(|_, _| Ok(()));
    let timed = ServiceBuilder::new().timeout(secs(1)).service(Dependency::default());
    let (hooked, boxed) = (hooks.layer(timed.clone()), layer().layer(timed.clone().boxed()));
    #[cfg(feature = "keyed")]
    let keyed = hooks.keyed(|_| 0).layer(timed);
    let calls = tokio::spawn(async move {
        #[cfg(feature = "keyed")]
        keyed.oneshot(Succeed).await?;
        boxed.oneshot(Succeed).await?;
        hooked.oneshot(Succeed).await
    });
    calls.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_decided_at_call() {
    for recovered in [true, false] {
        let service = layer().layer(Dependency::default());
        service.gate().mark_fail();
        let mut workers = vec![service; 32];
        assert!(workers.iter_mut().all(|worker| poll_once(worker).is_ready()));
        sleep(secs(3600)).await;
        if recovered {
            workers[0].gate().mark_success();
        }
        for worker in &mut workers {
            worker.call(Succeed).await.unwrap();
        }
        assert_eq!(workers[0].get_ref().polls(), 32, "each call had a ready inner service");
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_refusal_stands_if_the_inner_service_is_not_ready() {
    for (readiness, phase) in
        [(Readiness::Stuck, Phase::Healthy), (Readiness::Broken, Phase::BackingOff)]
    {
        let mut service = layer().layer(Dependency::default());
        service.gate().mark_fail();
        service.ready().await.unwrap();
        service.gate().mark_success();
        service.get_ref().set(readiness);
        assert!(rejection(service.call(Succeed).await).is_some());
        assert_eq!((service.get_ref().calls(), service.gate().status().phase), (0, phase));
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_a_failure_and_reaches_the_caller() {
    for order in [Panic, PanicInCall] {
        let service = Backoff::new(Dependency::default(), strict());
        let call = AssertUnwindSafe(service.clone().oneshot(order)).catch_unwind();
        assert!(call.await.is_err());
        let status = service.gate().status();
        assert_eq!(
            (status.phase, status.cause.unwrap()),
            (Phase::BackingOff, "the call panicked".into())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_callers_own_panic_is_no_failure() {
    let mut service = layer().layer(Dependency::default());
    let caller = async {
        let _in_flight = service.ready().await.unwrap().call(Hang);
        panic_quietly()
    };
    assert!(AssertUnwindSafe(caller).catch_unwind().await.is_err());
    assert_eq!(service.gate().status().phase, Phase::Healthy);
}

#[tokio::test(start_paused = true)]
async fn a_hook_may_be_a_named_type_or_a_closure_that_captures() {
    #[derive(Clone)]
    struct Above(u16);

    impl<E> Classify<u16, E> for Above {
        type Response = u16;

        fn classify(&self, result: &Result<u16, E>, permit: Permit) -> Option<Permit> {
            if result.as_ref().is_ok_and(|&code| code <= self.0) {
                permit.succeed()
            } else {
                permit.fail()
            }
            None
        }

        fn wrap(&self, response: u16, _: Option<Permit>) -> u16 {
            response
        }
    }

    impl<Request, E> Reject<Request, u16, E> for Above {
        type Answer = Result<u16, E>;

        fn reject(&self, _: Rejected, _: Request) -> Self::Answer {
            Ok(self.0)
        }
    }

    let (echo, limit) = (service_fn(async |code: u16| Ok::<_, io::Error>(code)), Arc::new(499));
    let named: Backoff<_, Above> =
        layer().classify_with(Above(499)).reject_with(Above(499)).layer(echo);
    let capturing = layer()
        .classify(|result| {
            if *result.as_ref().unwrap() <= *limit { Outcome::Success } else { Outcome::Failure }
        })
        .reject(|_, _| Ok(*limit))
        .layer(echo);
    for (request, response) in [(200, 200), (500, 500), (200, 499)] {
        assert_eq!(named.clone().oneshot(request).await.unwrap(), response);
        assert_eq!(capturing.clone().oneshot(request).await.unwrap(), response);
    }
}

#[tokio::test(start_paused = true)]
async fn the_failure_of_the_only_handle_is_heard() {
    let layer = layer();
    let (events, service) = (record_events(layer.gate()), layer.layer(Dependency::default()));
    drop(layer);
    service.oneshot(FailAfter(ms(10))).await.unwrap_err();
    assert_eq!(events.lock().unwrap().len(), 1);
    assert_eq!(Arc::strong_count(&events), 1, "and then the gate is freed");
}
