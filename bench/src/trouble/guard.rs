//! A guard in front of the simulated dependency, and how a caller waits for a peer.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::sleep;
use tower::{Service, ServiceExt};
use tower_backoff::{Gate, Policy};

use crate::{
    peers::Fault,
    world::{
        Guarded, Situation,
        dependency::{Backend, Request},
    },
};

type Wrap = dyn Fn(&Situation, Backend, u64) -> Guarded + Send + Sync;

#[derive(Clone)]
pub struct Guard {
    pub name: &'static str,
    pub setting: String,
    /// Takes a seed.
    pub wrap: Arc<Wrap>,
}

impl Guard {
    pub fn none() -> Self {
        Self::peer("No layer", String::new(), |inner, _| inner)
    }

    pub fn ours() -> Self {
        let wrap = |situation: &Situation, backend, seed| {
            situation.behind(Gate::new(Policy::default().seed(seed)), backend)
        };
        Self { name: "tower-backoff", setting: String::new(), wrap: Arc::new(wrap) }
    }

    /// `layer` is told whether the callers wait. Those who do, and are turned away all the same, ask
    /// again after 50 to 150 ms.
    pub fn peer<S>(
        name: &'static str,
        setting: String,
        layer: impl Fn(Dependency, bool) -> S + Send + Sync + 'static,
    ) -> Self
    where
        S: Service<Call, Future: Send> + Clone + Send + Sync + 'static,
    {
        let wrap = move |situation: &Situation, backend, _| -> Guarded {
            let waits = situation.callers.wait();
            let service = layer(Dependency(backend), waits);
            Arc::new(move |request| {
                let (service, call) = (service.clone(), Call { request, sent: Arc::default() });
                async move {
                    loop {
                        service.clone().oneshot(call.clone()).map(drop).await;
                        if !waits || call.sent.load(Relaxed) {
                            return;
                        }
                        sleep(Duration::from_millis(fastrand::u64(50..150))).await;
                    }
                }
                .boxed()
            })
        };
        Self { name, setting, wrap: Arc::new(wrap) }
    }
}

#[derive(Clone)]
pub struct Call {
    request: Request,
    sent: Arc<AtomicBool>,
}

/// The dependency as the peers want it: a failed call is an error.
#[derive(Clone)]
pub struct Dependency(Backend);

impl Service<Call> for Dependency {
    type Response = ();
    type Error = Fault;
    type Future = BoxFuture<'static, Result<(), Fault>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: Call) -> Self::Future {
        let answer = self.0.call(call.request);
        async move {
            call.sent.store(true, Relaxed);
            let Ok(response) = answer.await;
            if response.status().is_success() { Ok(()) } else { Err(Fault) }
        }
        .boxed()
    }
}
