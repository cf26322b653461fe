//! Tower's own middleware on either side of the layer.

use std::{
    future::{Ready, ready},
    io,
    time::Duration,
};

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use tower::{
    BoxError, Layer, Service, ServiceBuilder, ServiceExt,
    balance::p2c::Balance,
    buffer::Buffer,
    discover::ServiceList,
    filter::FilterLayer,
    limit::ConcurrencyLimit,
    load::Constant,
    load_shed::{LoadShed, error::Overloaded},
    retry::{self, Retry},
    timeout::{Timeout, error::Elapsed},
};
use tower_backoff::{BackoffLayer, Phase};

use crate::support::{Order::*, *};

#[tokio::test(start_paused = true)]
async fn a_buffer_on_either_side_survives_rejections() {
    let outside = Buffer::new(layer().layer(Dependency::default()), 4).boxed();
    let inside = layer().layer(Buffer::new(Dependency::default(), 4)).boxed();
    for mut service in [outside, inside] {
        assert!(send(&mut service, Fail).await.unwrap_err().is::<io::Error>());
        assert_eq!(rejection(send(&mut service, Succeed).await), Some(MIN));
        sleep(MIN).await;
        send(&mut service, Succeed).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn balance_steers_around_a_dead_endpoint() {
    let endpoints = [Fail, Succeed, Succeed].map(|order| {
        let service = layer().delay(FOREVER).layer(Dependency::default());
        (service.clone().map_request(move |_: Order| order), service)
    });
    let dead = endpoints[0].1.clone();
    let endpoints = endpoints.map(|(endpoint, _)| Constant::new(endpoint, 0));
    let mut balance = Balance::new(ServiceList::new(endpoints));
    for _ in 0..1000 {
        assert_eq!(rejection(send(&mut balance, Succeed).await), None);
        sleep(ms(10)).await;
    }
    let (calls, probes) = (dead.get_ref().calls() as u64, dead.gate().status().probes);
    assert!((4..=5).contains(&probes), "{probes} probes in 10 s");
    assert!(calls <= probes + 2, "{calls} calls, of which {probes} probes");
}

#[tokio::test(start_paused = true)]
async fn a_balancer_inside_is_guarded_as_a_whole() {
    let endpoints = [(); 3].map(|()| Constant::new(Dependency::default(), 0));
    let mut service = layer().layer(Balance::new(ServiceList::new(endpoints)));
    send(&mut service, Fail).await.unwrap_err();
    assert_eq!(rejection(send(&mut service, Succeed).await), Some(MIN));
    sleep(MIN).await;
    send(&mut service, Succeed).await.unwrap();
}

#[derive(Clone)]
struct Retries(u32);

impl<E> retry::Policy<Order, (), E> for Retries {
    type Future = Ready<()>;

    fn retry(&mut self, _: &mut Order, result: &mut Result<(), E>) -> Option<Ready<()>> {
        self.0 = self.0.checked_sub(1).filter(|_| result.is_err())?;
        Some(ready(()))
    }

    fn clone_request(&mut self, order: &Order) -> Option<Order> {
        Some(*order)
    }
}

#[tokio::test(start_paused = true)]
async fn retries_outside_follow_the_schedule_and_retries_inside_are_one_call() {
    for (layer, calls, waited) in [(layer(), 1, ms(0)), (layer().delay(FOREVER), 4, 7 * MIN)] {
        let (dependency, start) = (Dependency::default(), Instant::now());
        Retry::new(Retries(3), layer.layer(dependency.clone())).oneshot(Fail).await.unwrap_err();
        assert_eq!((dependency.calls(), start.elapsed()), (calls, waited));
    }
    let (layer, dependency) = (layer(), Dependency::default());
    layer.layer(Retry::new(Retries(3), dependency.clone())).oneshot(Fail).await.unwrap_err();
    assert_eq!((dependency.calls(), layer.gate().status().failures), (4, 1));
}

#[tokio::test(start_paused = true)]
async fn a_hang_counts_if_the_timeout_is_inside() {
    let layer = layer();
    let outside = Timeout::new(layer.layer(Dependency::default()), secs(1));
    assert!(outside.oneshot(Hang).await.unwrap_err().is::<Elapsed>());
    assert_eq!(layer.gate().status().phase, Phase::Healthy);

    let inside = layer.layer(Timeout::new(Dependency::default(), secs(1)));
    assert!(inside.oneshot(Hang).await.unwrap_err().is::<Elapsed>());
    assert_eq!(layer.gate().status().phase, Phase::BackingOff);
}

#[tokio::test(start_paused = true)]
async fn load_shed_sheds_waiters_outside_and_fails_calls_inside() {
    let mut outside = LoadShed::new(layer().delay(FOREVER).layer(Dependency::default()));
    send(&mut outside, Fail).await.unwrap_err();
    assert!(send(&mut outside, Succeed).await.unwrap_err().is::<Overloaded>());
    sleep(MIN).await;
    send(&mut outside, Succeed).await.unwrap();

    let dependency = Dependency::default();
    dependency.set(Readiness::Stuck);
    let mut inside = layer().layer(LoadShed::new(dependency));
    assert!(send(&mut inside, Succeed).await.unwrap_err().is::<Overloaded>());
    assert_eq!(rejection(send(&mut inside, Succeed).await), Some(MIN));
}

/// 200 callers start at once and keep their handles. The dependency is down from 100 ms to 2 s.
async fn calls_into_an_outage<S>(
    stack: impl Fn(tower::util::BoxCloneService<Order, (), io::Error>) -> S,
) -> usize
where
    S: Service<Order, Error = BoxError, Response = (), Future: Send> + Clone + Send + 'static,
{
    let start = Instant::now();
    let service = stack(
        Dependency::default()
            .map_request(move |_: Order| match (ms(100)..secs(2)).contains(&start.elapsed()) {
                true => FailAfter(ms(10)),
                false => SucceedAfter(ms(10)),
            })
            .boxed_clone(),
    );
    let callers = (0..200).map(|_| {
        let mut service = service.clone();
        tokio::spawn(async move { (send(&mut service, Succeed).await, service) })
    });
    let ended = timeout(secs(60), join_all(callers)).await.expect("a caller hangs");
    sleep(secs(2)).await;
    timeout(secs(1), service.oneshot(Succeed)).await.expect("the probe hangs").unwrap();
    let failed =
        |result: &Result<(), BoxError>| result.as_ref().is_err_and(|e| e.is::<io::Error>());
    ended.into_iter().filter(|caller| failed(&caller.as_ref().unwrap().0)).count()
}

#[tokio::test(start_paused = true)]
async fn a_queue_at_a_concurrency_limit_neither_drains_into_an_outage_nor_hangs() {
    for layer in both_modes() {
        let inside = calls_into_an_outage(|inner| layer.layer(ConcurrencyLimit::new(inner, 2)));
        assert!((2..=5).contains(&inside.await));
        let outside = calls_into_an_outage(|inner| ConcurrencyLimit::new(layer.layer(inner), 2));
        assert!((2..=5).contains(&outside.await));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stopped_handle_gives_back_its_inner_permit() {
    let mut original =
        ServiceBuilder::new().layer(layer()).concurrency_limit(1).service(Dependency::default());
    let mut clone = original.clone();
    for _ in 0..2 {
        original.ready().await.unwrap();
        original.gate().mark_fail();
        assert!(rejection(original.call(Succeed).await).is_some());
        sleep(MIN).await;
        timeout(secs(1), send(&mut clone, Succeed)).await.expect("the probe hangs").unwrap();
        std::mem::swap(&mut original, &mut clone);
    }
}

#[tokio::test(start_paused = true)]
async fn separately_wrapped_handles_do_not_strand_the_probe() {
    for layer in both_modes() {
        let limit = ConcurrencyLimit::new(Dependency::default(), 1);
        let [mut ready, mut queued, mut prober] = [(); 3].map(|()| layer.layer(limit.clone()));
        ready.ready().await.unwrap();
        assert!(poll_once(&mut queued).is_pending());
        layer.gate().mark_fail();
        _ = ready.call(Fail).await;
        _ = send(&mut queued, Fail).await;
        sleep(MAX).await;
        timeout(secs(1), send(&mut prober, Succeed)).await.expect("the probe hangs").unwrap();
    }
}

/// 200 callers who wait up to 15 s, before a dead dependency that takes one call at a time. Returns
/// the calls that reached it, and when the last caller was answered.
async fn queue_before_an_outage<S>(
    stack: impl Fn(BackoffLayer, ConcurrencyLimit<Dependency>) -> S,
) -> (usize, Duration)
where
    S: Service<Order, Error = BoxError, Response = (), Future: Send> + Clone + Send + 'static,
{
    let (dependency, start) = (Dependency::default(), Instant::now());
    let service = stack(layer().delay(secs(15)), ConcurrencyLimit::new(dependency.clone(), 1));
    join_all((0..200).map(|_| tokio::spawn(service.clone().oneshot(FailAfter(ms(10)))))).await;
    (dependency.calls(), start.elapsed())
}

#[tokio::test(start_paused = true)]
async fn only_a_buffer_of_one_inside_neither_drains_into_an_outage_nor_outlasts_max_wait() {
    let (calls, _) =
        queue_before_an_outage(|layer, inner| layer.layer(Buffer::new(inner, 1000))).await;
    assert_eq!(calls, 200);
    let (_, took) =
        queue_before_an_outage(|layer, inner| Buffer::new(layer.layer(inner), 1000)).await;
    assert!(took > secs(600), "{took:?}");
    let (calls, took) =
        queue_before_an_outage(|layer, inner| layer.layer(Buffer::new(inner, 1))).await;
    assert!(calls <= 10 && took <= secs(16), "{calls} calls in {took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_timeout_outside_does_not_cover_the_wait_but_max_wait_does() {
    for (max_wait, waited) in [(FOREVER, secs(60)), (secs(1), secs(0))] {
        let (layer, start) = (layer().delay(max_wait), Instant::now());
        layer.gate().pause(secs(60));
        _ = Timeout::new(layer.layer(Dependency::default()), secs(1)).oneshot(Succeed).await;
        assert_eq!(start.elapsed(), waited);
    }
}

#[tokio::test(start_paused = true)]
async fn a_check_of_credentials_counts_only_if_it_is_inside() {
    let refuse = || FilterLayer::new(|_: Order| Err::<Order, _>("who are you?"));
    let (outside, inside) = (layer(), layer());
    refuse().layer(outside.layer(Dependency::default())).oneshot(Succeed).await.unwrap_err();
    inside.layer(refuse().layer(Dependency::default())).oneshot(Succeed).await.unwrap_err();
    assert!(outside.gate().can_run() && !inside.gate().can_run());
}

#[tokio::test(start_paused = true)]
async fn a_health_check_behind_the_layer_is_rejected_and_then_hides_the_outage() {
    let layer = layer();
    let mut health = layer.layer(Dependency::default());
    layer.layer(Dependency::default()).oneshot(Fail).await.unwrap_err();
    assert!(rejection(send(&mut health, Succeed).await).is_some());
    sleep(MIN).await;
    send(&mut health, Succeed).await.unwrap();
    assert_eq!(layer.gate().status().phase, Phase::Healthy);
}
