//! The cost of a call, beside each peer and the bare service.

mod harness;

use std::{
    future::{poll_fn, ready},
    hint::black_box,
    mem,
    task::Poll,
    time::Duration,
};

use http::{HeaderMap, Response};
use metrics_exporter_prometheus::PrometheusBuilder;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_backoff::{BackoffLayer, Gate, Policy};

use self::harness::{Load, Request, Runner, finish, measure, runner};
use crate::{
    peers::{self, Fault, Trip},
    redis_server::RedisServer,
    report,
};

const LONG: Duration = Duration::from_secs(3600);

trait Inner:
    Service<Request, Error = Fault, Response: Send, Future: Send> + Clone + Send + Sync + 'static
{
}
impl<
    S: Service<Request, Error = Fault, Response: Send, Future: Send> + Clone + Send + Sync + 'static,
> Inner for S
{
}

fn answering<T: Send + 'static>(
    response: impl Fn() -> T + Copy + Send + Sync + 'static,
) -> impl Inner<Response = T> {
    service_fn(move |request: Request| {
        ready(if request.fails() { Err(Fault) } else { Ok(response()) })
    })
}

fn pending_once() -> impl Inner {
    service_fn(|_| {
        let mut first = true;
        poll_fn(move |_| if mem::take(&mut first) { Poll::Pending } else { Poll::Ready(Ok(0_u64)) })
    })
}

fn policy() -> Policy {
    Policy::tolerant(LONG, LONG)
}

fn plain() -> BackoffLayer {
    BackoffLayer::with_gate(policy())
}

/// Rows that are measured together: their title, least ratios on one and two threads, and runner.
type Ours<'a> = Vec<(&'a str, Option<[f64; 2]>, Runner)>;

const HEALTHY: Option<[f64; 2]> = Some([2.0, 8.0]);

pub fn run() {
    let runtime = crate::runtime(1);
    let _runtime = runtime.enter();
    let mut rows = Vec::new();
    let (healthy, small) = (Load::new(0.0, 1), answering(|| 0_u64));
    let recorder = PrometheusBuilder::new().build_recorder();
    let observed = |load| {
        let typed = || plain().reject(|_, _| Err(Fault)).layer(small.clone());
        metrics::with_local_recorder(&recorder, || runner(load, typed()))
    };

    let redis = RedisServer::start(&[]);
    let linked = Gate::named("bench", policy());
    let _link = linked.link(redis::Client::open(redis.url()).unwrap());
    let with = |layer: BackoffLayer| runner(&healthy, layer.layer(small.clone()));
    let ours = vec![
        ("Healthy", HEALTHY, with(plain())),
        ("Delay mode", HEALTHY, with(plain().delay(LONG))),
        (
            "`Gate`: `try_enter`, `succeed`",
            HEALTHY,
            gate(&healthy, |gate| gate.try_enter().map(|permit| permit.succeed()).is_ok()),
        ),
        (
            "`Gate`: `run`",
            HEALTHY,
            gate(&healthy, |gate| finish(gate.run(ready(Ok::<_, Fault>(0_u64)))).is_ok()),
        ),
        ("With a subscriber and a recorder", HEALTHY, observed(&healthy)),
        (
            "With `slow_start` and `reset_after`",
            HEALTHY,
            with(BackoffLayer::with_gate(policy().slow_start(64).reset_after(LONG))),
        ),
        ("Dry run", HEALTHY, with(BackoffLayer::with_gate(policy().dry_run(true)))),
        ("Linked to a fleet", HEALTHY, with(BackoffLayer::with_gate(linked))),
        ("With `slow_call`", None, with(BackoffLayer::with_gate(policy().slow_call(LONG)))),
    ];
    compare(&mut rows, &healthy, small.clone(), ours);

    let mut cloned = healthy.clone();
    cloned.clone_per_call = true;
    compare_plain(&mut rows, "A clone per call", Some([1.5, 2.0]), &cloned, small.clone());
    compare_plain(&mut rows, "Pending once", HEALTHY, &healthy, pending_once());
    compare_plain(&mut rows, "5% errors", HEALTHY, &Load::new(0.05, 1), small.clone());
    compare_plain(
        &mut rows,
        "200-byte response",
        HEALTHY,
        &healthy,
        answering(|| black_box([7_u8; 200])),
    );

    let web = answering(|| Response::new(String::new()));
    let ours = vec![
        ("`http::Response`, plain layer", HEALTHY, runner(&healthy, plain().layer(web.clone()))),
        (
            "`http_server`",
            HEALTHY,
            runner(&healthy, BackoffLayer::http_server(policy()).layer(web.clone())),
        ),
        (
            "`http_client`",
            HEALTHY,
            runner(&healthy, BackoffLayer::http_client(policy()).layer(web.clone())),
        ),
    ];
    compare(&mut rows, &healthy, web, ours);

    let grpc = answering(|| Response::new(String::new())).map_response(|mut response| {
        *response.headers_mut() = HeaderMap::from_iter([(
            http::HeaderName::from_static("grpc-status"),
            http::HeaderValue::from_static("0"),
        )]);
        response
    });
    let ours = vec![
        (
            "`grpc_server`",
            None,
            runner(&healthy, BackoffLayer::grpc_server(policy()).layer(grpc.clone())),
        ),
        (
            "`grpc_client`",
            None,
            runner(&healthy, BackoffLayer::grpc_client(policy()).layer(grpc.clone())),
        ),
    ];
    compare(&mut rows, &healthy, grpc, ours);

    let mut rejected = healthy.clone();
    rejected.rejected = true;
    let ours = vec![
        (
            "Rejection, typed",
            Some([0.9, 2.0]),
            runner(&rejected, plain().reject(|_, _| Err(Fault)).layer(small.clone())),
        ),
        ("Rejection, boxed", Some([0.6, 1.5]), runner(&rejected, plain().layer(small.clone()))),
        ("Rejection, typed, with a recorder", None, observed(&rejected)),
    ];
    compare(&mut rows, &rejected, small.clone(), ours);

    for (title, keys) in [("10 keys", 10), ("10,000 keys", 10_000)] {
        let load = Load::new(0.0, keys);
        let seatbelt = peers::seatbelt(Trip::OnHalf, LONG)
            .breaker_id(|request: &Request| request.key().into());
        let seatbelt = Some(runner(&load, seatbelt.layer(small.clone())));
        let keyed = plain().keyed(|request: &Request| request.key()).layer(small.clone());
        let ours = vec![(title, Some([2.0, 2.0]), runner(&load, keyed))];
        add_rows(&mut rows, runner(&load, small.clone()), [None, None, seatbelt, None], ours);
    }

    let header = "Case | Bare | **Ours** | recloser | failsafe | seatbelt | tower-resilience | Ratio | Target";
    report::table("cost", header, rows);
}

fn gate(load: &Load, call: impl Fn(&Gate) -> bool + Sync + 'static) -> Runner {
    let (gate, load) = (Gate::new(policy()), load.clone());
    Box::new(move |calls| load.drive(calls, |_| call(black_box(&gate))))
}

fn compare_plain(
    rows: &mut Vec<String>,
    title: &str,
    target: Option<[f64; 2]>,
    load: &Load,
    inner: impl Inner,
) {
    compare(rows, load, inner.clone(), vec![(title, target, runner(load, plain().layer(inner)))]);
}

fn compare<S: Inner>(rows: &mut Vec<String>, load: &Load, inner: S, ours: Ours<'_>) {
    // Backing off on the first error is the cheapest setting, but stray errors must not trip it.
    let (trip, errors) =
        if load.has_errors() { (Trip::OnHalf, 20) } else { (Trip::OnFirstError, 1) };
    let peers = [
        runner(load, peers::recloser(inner.clone(), trip, LONG, LONG)),
        runner(load, peers::failsafe_consecutive(inner.clone(), errors, LONG, LONG)),
        runner(load, peers::seatbelt(trip, LONG).layer(inner.clone())),
        runner(load, peers::resilience(inner.clone(), trip, LONG)),
    ];
    let mut unguarded = load.clone();
    unguarded.rejected = false;
    add_rows(rows, runner(&unguarded, inner), peers.map(Some), ours);
}

fn add_rows(rows: &mut Vec<String>, bare: Runner, peers: [Option<Runner>; 4], ours: Ours<'_>) {
    let present = peers.each_ref().map(Option::is_some);
    let (titles, own): (Vec<_>, Vec<_>) =
        ours.into_iter().map(|(title, target, runner)| ((title, target), runner)).unzip();
    let runners: Vec<_> =
        own.into_iter().chain([bare]).chain(peers.into_iter().flatten()).collect();
    let nanos = [1, 2].map(|threads| measure(&runners, threads));
    let cell = |index: usize| format!("{:.1} / {:.1}", nanos[0][index], nanos[1][index]);

    let bare = titles.len();
    let mut next_peer = bare + 1..;
    let peer_cells =
        present.map(|present| if present { cell(next_peer.next().unwrap()) } else { "-".into() });
    for (index, (title, target)) in titles.into_iter().enumerate() {
        let [one, two] = nanos
            .each_ref()
            .map(|nanos| nanos[bare + 1..].iter().copied().fold(f64::MAX, f64::min) / nanos[index]);
        let target = target.map_or("-".into(), |[least_one, least_two]| {
            let mark = |ratio, least| {
                if ratio < least { format!("**{least} missed**") } else { format!("{least}") }
            };
            format!("{} / {}", mark(one, least_one), mark(two, least_two))
        });
        rows.push(format!(
            "{title} | {} | **{}** | {} | {one:.2} / {two:.1} | {target}",
            cell(bare),
            cell(index),
            peer_cells.join(" | ")
        ));
    }
}
