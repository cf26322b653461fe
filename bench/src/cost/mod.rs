//! The cost that a guard adds to a call, beside each peer.

mod breakers;
mod frameworks;
mod grpc;
mod harness;
mod paced;
mod table;

use std::{
    future::{poll_fn, ready},
    hint::black_box,
    mem,
    task::Poll,
    time::Duration,
};

use http::Response;
use metrics_exporter_prometheus::PrometheusBuilder;
use tower::{Layer, Service, service_fn};
use tower_backoff::{
    BackoffLayer, Gate, Outcome, Policy,
    http::{client_outcome, server_outcome},
};

use self::{
    breakers::breakers,
    harness::{Load, Request, Runner, call, finish, runner},
    table::{Row, Table, Target, peer, row},
};
use crate::{
    peers::{self, Fault},
    redis_server::RedisServer,
};

const LONG: Duration = Duration::from_secs(3600);
const HEALTHY: Target = Some([3.0, 10.0]);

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

fn small() -> impl Inner<Response = u64> {
    answering(|| 0)
}

fn pending_once() -> impl Inner {
    service_fn(|_| {
        let mut first = true;
        poll_fn(move |_| if mem::take(&mut first) { Poll::Pending } else { Poll::Ready(Ok(0_u64)) })
    })
}

/// The default, with periods that outlast the benchmark.
fn policy() -> Policy {
    Policy::tolerant(LONG, LONG)
}

fn plain() -> BackoffLayer {
    BackoffLayer::with_gate(policy())
}

fn healthy() -> Load {
    Load::new(0.0, 1)
}

pub fn run() {
    let runtime = crate::runtime(1);
    let _runtime = runtime.enter();
    let mut table = Table::new(&crate::row_names());
    plain_calls(&mut table);
    other_loads(&mut table);
    http(&mut table);
    grpc::add(&mut table);
    frameworks::add_axum(&mut table);
    frameworks::add_reqwest(&mut table);
    keys(&mut table);
    paced::add(&mut table);
    rejections(&mut table);
    table.finish();
}

fn against_breakers(table: &mut Table, work: &str, load: &Load, inner: impl Inner, ours: Vec<Row>) {
    let mut unguarded = load.clone();
    unguarded.rejected = false;
    table.add(
        work,
        runner(&unguarded, inner.clone()),
        breakers(load, inner, |_| false, None),
        ours,
    );
}

fn with_recorder(load: &Load) -> Runner {
    let typed = || plain().reject(|_, _| Err(Fault)).layer(small());
    metrics::with_local_recorder(&PrometheusBuilder::new().build_recorder(), || {
        runner(load, typed())
    })
}

fn plain_calls(table: &mut Table) {
    let redis = RedisServer::start(&[]);
    let linked = Gate::named("bench", policy());
    let _link = linked.link(redis::Client::open(redis.url()).unwrap());

    let load = healthy();
    let with = |gate: Gate| runner(&load, BackoffLayer::with_gate(gate).layer(small()));
    let gate = || (Gate::new(policy()), small());
    let permit = Runner::new(&load, gate(), |(gate, service), request| {
        let Ok(permit) = gate.try_enter() else { return false };
        let result = call(service, request);
        permit.report(outcome(&result));
        black_box(&result).is_ok()
    });
    let run = Runner::new(&load, gate(), |(gate, service), request| {
        black_box(&finish(gate.run(service.call(request)))).is_ok()
    });
    let run_within = Runner::new(&load, gate(), |(gate, service), request| {
        let run = gate.run(service.call(request)).classify(outcome).max_wait(LONG);
        matches!(black_box(&finish(run)), Ok(Ok(_)))
    });
    let ramped = policy().slow_start(64).reset_after(LONG);
    let ours = vec![
        row("Plain, healthy", HEALTHY, with(policy().into())),
        row("Delay mode", HEALTHY, runner(&load, plain().delay(LONG).layer(small()))),
        row("`try_enter`, the call, `report`", HEALTHY, permit),
        row("`gate.run`", HEALTHY, run),
        row("`gate.run` with `classify` and `max_wait`", HEALTHY, run_within),
        row("With a subscriber and a recorder", HEALTHY, with_recorder(&load)),
        row("With `slow_start` and `reset_after`", HEALTHY, with(ramped.into())),
        row("Dry run", HEALTHY, with(policy().dry_run(true).into())),
        row("Linked to a fleet", HEALTHY, with(linked)),
        row("With `slow_call`", Some([1.0, 4.0]), with(policy().slow_call(LONG).into())),
    ];
    against_breakers(table, "A plain call", &load, small(), ours);
}

#[inline]
fn outcome(result: &Result<u64, Fault>) -> Outcome {
    if result.is_ok() { Outcome::Success } else { Outcome::Failure }
}

fn other_loads(table: &mut Table) {
    fn add(table: &mut Table, title: &'static str, target: Target, load: Load, inner: impl Inner) {
        let ours = row(title, target, runner(&load, plain().layer(inner.clone())));
        against_breakers(table, title, &load, inner, vec![ours]);
    }
    let mut cloned = healthy();
    cloned.clone_per_call = true;
    add(table, "A clone per call", Some([2.5, 8.0]), cloned, small());
    add(table, "Pending once", HEALTHY, healthy(), pending_once());
    add(table, "5% errors", Some([3.0, 8.0]), Load::new(0.05, 1), small());
    let large = answering(|| black_box([7_u8; 200]));
    add(table, "A 200-byte response", Some([2.0, 8.0]), healthy(), large);
}

fn http(table: &mut Table) {
    let (load, target) = (healthy(), Some([3.0, 8.0]));
    let web = answering(|| black_box(Response::new(String::new())));

    let title = "`http_server`";
    let ours = runner(&load, BackoffLayer::http_server(policy()).layer(web.clone()));
    let peers = breakers(
        &load,
        web.clone(),
        |response| server_outcome(response.status()) == Outcome::Failure,
        None,
    );
    table.add(title, runner(&load, web.clone()), peers, vec![row(title, target, ours)]);

    let title = "`http_client`";
    let ours = runner(&load, BackoffLayer::http_client(policy()).layer(web.clone()));
    let peers = breakers(
        &load,
        web.clone(),
        |response| client_outcome(response.status(), response.headers()) != Outcome::Success,
        None,
    );
    table.add(title, runner(&load, web), peers, vec![row(title, target, ours)]);
}

fn keys(table: &mut Table) {
    for (title, keys) in [("10 keys", 10), ("10,000 keys", 10_000)] {
        let load = Load::new(0.0, keys);
        let seatbelt =
            peers::seatbelt(|_| false).breaker_id(|request: &Request| request.key().into());
        let seatbelt = peer("seatbelt", runner(&load, seatbelt.layer(small())));
        let keyed = plain().keyed(|request: &Request| request.key()).layer(small());
        let ours = row(title, Some([2.0, 4.0]), runner(&load, keyed));
        table.add(title, runner(&load, small()), vec![seatbelt], vec![ours]);
    }
}

fn rejections(table: &mut Table) {
    let (mut load, target) = (healthy(), Some([1.0, 2.0]));
    load.rejected = true;
    let typed = plain().reject(|_, _| Err(Fault));
    let ours = vec![
        row("A rejection, typed", target, runner(&load, typed.layer(small()))),
        row("A rejection, boxed", target, runner(&load, plain().layer(small()))),
        row("A rejection, typed, with a recorder", None, with_recorder(&load)),
    ];
    against_breakers(table, "A rejection", &load, small(), ours);
}
