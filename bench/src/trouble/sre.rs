//! The client-side throttle of Google's SRE book: send about `k` times what is accepted.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::Instant;
use tower::{Service, ServiceExt, service_fn};

use super::guard::{Call, Dependency};
use crate::peers::Fault;

#[derive(Default)]
struct History {
    /// When each request ended, the throttled ones too, and whether it was accepted.
    requests: VecDeque<(Instant, bool)>,
    accepts: f64,
}

impl History {
    fn share_to_drop(&mut self, k: f64, window: Duration) -> f64 {
        while let Some((_, accepted)) = self.requests.pop_front_if(|(at, _)| at.elapsed() > window)
        {
            self.accepts -= f64::from(accepted);
        }
        let requests = self.requests.len() as f64;
        (requests - k * self.accepts) / (requests + 1.0)
    }

    fn add(&mut self, accepted: bool) {
        self.requests.push_back((Instant::now(), accepted));
        self.accepts += f64::from(accepted);
    }
}

pub fn throttle(
    inner: Dependency,
    k: f64,
    window: Duration,
) -> impl Service<Call, Future: Send> + Clone + Send + Sync {
    let history = Arc::new(Mutex::new(History::default()));
    service_fn(move |call| {
        let (history, inner) = (history.clone(), inner.clone());
        async move {
            let is_sent = fastrand::f64() >= history.lock().unwrap().share_to_drop(k, window);
            let result = if is_sent { inner.oneshot(call).await } else { Err(Fault) };
            history.lock().unwrap().add(result.is_ok());
            result
        }
    })
}
