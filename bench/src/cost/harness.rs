//! Times ready + call + poll, in interleaved rounds.

use std::{
    hint::black_box,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::{Context, Poll, Waker},
    thread,
};

use tokio::{runtime::Handle, time::Instant};
use tower::Service;

const ROUNDS: usize = 31;
const ROUND_NANOS: f64 = 4e6;

/// What a call asks of the inner service. One word, so that passing it costs next to nothing.
#[derive(Clone, Copy)]
pub struct Request(u64);

impl Request {
    fn new(fails: bool, key: u32) -> Self {
        Self(u64::from(key) << 1 | u64::from(fails))
    }

    pub fn fails(self) -> bool {
        self.0 & 1 == 1
    }

    pub fn key(self) -> u64 {
        self.0 >> 1
    }
}

#[derive(Clone)]
pub struct Load {
    /// Sent round and round. The length is a power of two.
    requests: Arc<[Request]>,
    pub clone_per_call: bool,
    /// Whether the guard is made to back off first.
    pub rejected: bool,
}

impl Load {
    pub fn new(error_rate: f64, keys: u32) -> Self {
        let mut rng = fastrand::Rng::with_seed(1);
        let length = (keys as usize * 4).next_power_of_two().max(4096);
        let requests = (0..length).map(|_| Request::new(rng.f64() < error_rate, rng.u32(0..keys)));
        Self { requests: requests.collect(), clone_per_call: false, rejected: false }
    }

    pub fn has_errors(&self) -> bool {
        self.requests.iter().any(|request| request.fails())
    }

    /// Makes `calls` calls, and checks that the right ones failed.
    #[inline(always)]
    fn drive(&self, calls: usize, mut call: impl FnMut(Request) -> bool) {
        let (requests, rejected) = (&*self.requests, self.rejected);
        let mut surprises = 0;
        for index in 0..calls {
            let request = requests[index & (requests.len() - 1)];
            surprises += usize::from(call(black_box(request)) == (request.fails() || rejected));
        }
        assert_eq!(surprises, 0, "the guard is in the wrong state");
    }
}

pub struct Runner {
    /// Makes that many calls.
    run: Box<dyn Fn(usize) + Sync>,
    /// Runs before each round, off the clock.
    prepare: Box<dyn Fn() + Sync>,
}

impl Runner {
    /// Each thread calls with its own clone of `state`. `call` returns whether it succeeded.
    pub fn new<S: Clone + Sync + 'static>(
        load: &Load,
        mut state: S,
        call: impl Fn(&mut S, Request) -> bool + Sync + 'static,
    ) -> Self {
        for _ in 0..200 {
            call(&mut state, Request::new(load.rejected, 0));
        }
        let load = load.clone();
        let run = move |calls| {
            if load.clone_per_call {
                load.drive(calls, |request| call(&mut black_box(&state).clone(), request));
            } else {
                let mut state = state.clone();
                load.drive(calls, |request| call(black_box(&mut state), request));
            }
        };
        Self { run: Box::new(run), prepare: Box::new(|| {}) }
    }

    pub fn prepared_by(self, prepare: impl Fn() + Sync + 'static) -> Self {
        Self { prepare: Box::new(prepare), ..self }
    }
}

#[inline(always)]
pub fn finish<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => return output,
            // As an executor would, this keeps the future in memory between polls.
            Poll::Pending => _ = black_box(&mut future),
        }
    }
}

#[inline(always)]
pub fn call<S: Service<R>, R>(service: &mut S, request: R) -> Result<S::Response, S::Error> {
    loop {
        if let Poll::Ready(ready) = service.poll_ready(&mut Context::from_waker(Waker::noop())) {
            break assert!(ready.is_ok());
        }
    }
    finish(service.call(request))
}

pub fn runner<S: Service<Request> + Clone + Sync + 'static>(load: &Load, service: S) -> Runner {
    Runner::new(
        load,
        service,
        #[inline(always)]
        |service, request| black_box(&call(service, request)).is_ok(),
    )
}

/// Reads a response to its end, and says whether it succeeded.
pub type Read<T> = fn(T) -> bool;

pub fn reading<S>(load: &Load, service: S, read: Read<S::Response>) -> Runner
where
    S: Service<Request> + Clone + Sync + 'static,
{
    let read = black_box(read);
    Runner::new(load, service, move |service, request| call(service, request).is_ok_and(read))
}

/// For each round, each runner's nanoseconds per call on each thread.
pub fn measure(runners: &[&Runner], threads: usize) -> Vec<Vec<f64>> {
    let calls: Vec<_> = runners
        .iter()
        .map(|runner| {
            time(runner, threads, 20_000);
            (ROUND_NANOS / time(runner, threads, 20_000)).max(2000.0) as usize
        })
        .collect();
    let round =
        |_| runners.iter().zip(&calls).map(|(runner, &n)| time(runner, threads, n)).collect();
    (0..ROUNDS).map(round).collect()
}

fn time(runner: &Runner, threads: usize, calls: usize) -> f64 {
    (runner.prepare)();
    let (runtime, started) = (Handle::current(), AtomicUsize::new(0));
    let work = || {
        let _runtime = runtime.enter();
        // Where a call's allocations lie changes its time, so each round moves them.
        let block = |_| vec![1_u8; fastrand::usize(1..512)];
        let _ballast: Vec<_> = black_box((0..fastrand::usize(..200)).map(block).collect());
        // Warms the caches, which the previous runner has filled.
        (runner.run)(calls / 2);
        // Spinning, so that the threads really run side by side.
        started.fetch_add(1, SeqCst);
        while started.load(SeqCst) < threads {}
        let start = Instant::now();
        (runner.run)(calls);
        start.elapsed().as_nanos() as f64
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).sum::<f64>()
            / (threads * calls) as f64
    })
}
