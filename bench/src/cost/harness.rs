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

use crate::report::median;

const ROUNDS: usize = 21;
const ROUND_NANOS: f64 = 15e6;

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
    pub fn drive(&self, calls: usize, mut call: impl FnMut(Request) -> bool) {
        let (requests, rejected) = (&*self.requests, self.rejected);
        let mut surprises = 0;
        for index in 0..calls {
            let request = requests[index & (requests.len() - 1)];
            surprises += usize::from(call(black_box(request)) == (request.fails() || rejected));
        }
        assert_eq!(surprises, 0, "the guard is in the wrong state");
    }
}

/// Makes that many calls.
pub type Runner = Box<dyn Fn(usize) + Sync>;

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
fn call<S: Service<Request>>(service: &mut S, request: Request) -> bool {
    loop {
        if let Poll::Ready(ready) = service.poll_ready(&mut Context::from_waker(Waker::noop())) {
            break assert!(ready.is_ok());
        }
    }
    let result = finish(service.call(request));
    black_box(&result).is_ok()
}

pub fn runner<S: Service<Request> + Clone + Sync + 'static>(load: &Load, mut service: S) -> Runner {
    for _ in 0..200 {
        call(&mut service, Request::new(load.rejected, 0));
    }
    let load = load.clone();
    Box::new(move |calls| {
        if load.clone_per_call {
            load.drive(calls, |request| call(&mut black_box(&service).clone(), request));
        } else {
            let mut service = service.clone();
            load.drive(calls, |request| call(black_box(&mut service), request));
        }
    })
}

/// Nanoseconds per call on each thread, for each runner.
pub fn measure(runners: &[Runner], threads: usize) -> Vec<f64> {
    let calls: Vec<_> = runners
        .iter()
        .map(|runner| {
            time(runner, threads, 20_000);
            (ROUND_NANOS / time(runner, threads, 20_000)) as usize
        })
        .collect();
    let rounds: Vec<Vec<_>> = (0..ROUNDS)
        .map(|_| {
            runners
                .iter()
                .zip(&calls)
                .map(|(runner, &calls)| time(runner, threads, calls))
                .collect()
        })
        .collect();
    (0..runners.len()).map(|index| median(rounds.iter().map(|round| round[index]))).collect()
}

fn time(runner: &Runner, threads: usize, calls: usize) -> f64 {
    let (runtime, started) = (Handle::current(), AtomicUsize::new(0));
    let work = || {
        let _runtime = runtime.enter();
        // Warms the caches, which the previous runner has filled.
        runner(calls / 2);
        // Spinning, so that the threads really run side by side.
        started.fetch_add(1, SeqCst);
        while started.load(SeqCst) < threads {}
        let start = Instant::now();
        runner(calls);
        start.elapsed().as_nanos() as f64
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).sum::<f64>()
            / (threads * calls) as f64
    })
}
