//! What the test programs share: short durations, and a dependency that does as it is told.

#![allow(dead_code, reason = "each test program uses a part")]

use std::{
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::{Context, Poll, Waker},
    time::Duration,
};

use futures_util::future::{BoxFuture, join_all};
use tokio::time::{Instant, sleep};
use tower::{BoxError, Service, ServiceExt};
use tower_backoff::{BackoffLayer, Event, Gate, Policy, Rejected};

mod overload;

#[allow(unused_imports, reason = "each test program uses a part")]
pub use self::overload::{Overload, Quota};

pub const MIN: Duration = ms(250);
pub const MAX: Duration = secs(4);
pub const FOREVER: Duration = Duration::MAX;

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn strict() -> Policy {
    Policy::strict(MIN, MAX)
}

pub fn tolerant() -> Policy {
    Policy::tolerant(MIN, MAX).jitter(0.0)
}

pub fn layer() -> BackoffLayer {
    BackoffLayer::new(MIN, MAX)
}

pub fn both_modes() -> [BackoffLayer; 2] {
    [layer(), layer().delay(FOREVER)]
}

/// A gate whose first period is over, so that the next caller probes.
pub async fn due(policy: Policy) -> Gate {
    let gate = Gate::new(policy);
    gate.mark_fail();
    sleep(gate.status().time_left).await;
    gate
}

pub fn record_events(gate: &Gate) -> Arc<Mutex<Vec<Event>>> {
    let events = Arc::new(Mutex::new(Vec::new()));
    let sink = Arc::clone(&events);
    gate.on_event(move |_, event| sink.lock().unwrap().push(event));
    events
}

/// Lets every task run until it waits. The paused clock moves by 1 ms.
pub async fn settle() {
    sleep(ms(1)).await;
}

/// Waits on the real clock for something that another thread or process does.
pub async fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + secs(20);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        sleep(ms(2)).await;
    }
}

pub fn poll_once<S: Service<Order>>(service: &mut S) -> Poll<Result<(), S::Error>> {
    service.poll_ready(&mut Context::from_waker(Waker::noop()))
}

pub async fn send<S: Service<Order>>(
    service: &mut S,
    order: Order,
) -> Result<S::Response, S::Error> {
    service.ready().await?.call(order).await
}

pub fn rejection<T>(result: Result<T, BoxError>) -> Option<Duration> {
    Rejected::find(&*result.err()?).map(|rejected| rejected.retry_after())
}

/// What the dependency is to do with a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Succeed,
    Fail,
    SucceedAfter(Duration),
    FailAfter(Duration),
    Hang,
    Panic,
    PanicInCall,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Readiness {
    #[default]
    Ready,
    Stuck,
    Broken,
}

#[derive(Clone, Debug, Default)]
pub struct Dependency {
    calls: Arc<AtomicUsize>,
    polls: Arc<AtomicUsize>,
    readiness: Arc<Mutex<Readiness>>,
}

impl Dependency {
    pub fn calls(&self) -> usize {
        self.calls.load(SeqCst)
    }

    pub fn polls(&self) -> usize {
        self.polls.load(SeqCst)
    }

    pub fn set(&self, readiness: Readiness) {
        *self.readiness.lock().unwrap() = readiness;
    }
}

impl Service<Order> for Dependency {
    type Response = ();
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<()>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.polls.fetch_add(1, SeqCst);
        match *self.readiness.lock().unwrap() {
            Readiness::Ready => Poll::Ready(Ok(())),
            Readiness::Stuck => Poll::Pending,
            Readiness::Broken => Poll::Ready(Err(io::Error::other("not ready"))),
        }
    }

    fn call(&mut self, order: Order) -> Self::Future {
        self.calls.fetch_add(1, SeqCst);
        if order == Order::PanicInCall {
            panic_quietly();
        }
        Box::pin(async move {
            if let Order::SucceedAfter(latency) | Order::FailAfter(latency) = order {
                sleep(latency).await;
            }
            match order {
                Order::Succeed | Order::SucceedAfter(_) => Ok(()),
                Order::Fail | Order::FailAfter(_) => Err(io::Error::other("down")),
                Order::Hang => std::future::pending().await,
                Order::Panic | Order::PanicInCall => panic_quietly(),
            }
        })
    }
}

/// Unwinds without running the panic hook.
pub fn panic_quietly() -> ! {
    std::panic::resume_unwind(Box::new("ordered to panic"))
}

/// This thread's log, at the level INFO and above.
pub struct Log {
    file: tempfile::NamedTempFile,
    _subscriber: tracing::subscriber::DefaultGuard,
}

impl Log {
    pub fn capture() -> Self {
        // Else a test thread without a subscriber can make `tracing` turn a line off for all.
        _ = tracing_subscriber::fmt().with_writer(io::sink).try_init();
        let file = tempfile::NamedTempFile::new().unwrap();
        let subscriber = tracing_subscriber::fmt()
            .with_ansi(false)
            .without_time()
            .with_writer(file.reopen().unwrap())
            .finish();
        Self { file, _subscriber: tracing::subscriber::set_default(subscriber) }
    }

    pub fn lines(&self) -> Vec<String> {
        let text = std::fs::read_to_string(&self.file).unwrap();
        text.lines().map(|line| line.trim().to_owned()).collect()
    }
}

/// How long so many callers take, all at once, on a dependency that answers in 10 ms.
pub async fn drain(gate: &Gate, callers: usize) -> Duration {
    let call = async |_| {
        let permit = gate.enter().await;
        sleep(ms(10)).await;
        permit.succeed();
    };
    let start = Instant::now();
    join_all((0..callers).map(call)).await;
    start.elapsed()
}
