//! An API on loopback that enforces a quota, and reports it as GitHub or OpenAI does.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use axum::{Router, response::Response};
use http::StatusCode;
use tokio::{net::TcpSocket, task::JoinHandle, time::sleep};

/// So many calls are allowed in each `WINDOW`.
pub const CALLS: u32 = 500;
pub const WINDOW: Duration = Duration::from_secs(5);
pub const LATENCY: Duration = Duration::from_millis(20);
pub const TOKENS_PER_CALL: u32 = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// Fixed windows. A refusal is a 403, and the reset is in seconds since 1970.
    GitHub,
    /// A bucket that refills steadily. A refusal is a 429, and the reset is the time until it is full.
    OpenAiRequests,
    /// The same for tokens. A refusal mostly has some left, too few for a call, and so no hint.
    OpenAiTokens,
}

struct Quota {
    style: Style,
    /// In calls.
    left: f64,
    /// The window's start, or the last refill, since 1970.
    since: Duration,
    refused: u32,
}

pub struct Api {
    pub url: http::Uri,
    quota: Arc<Mutex<Quota>>,
    server: JoinHandle<std::io::Result<()>>,
}

impl Api {
    /// Returns as the first window begins, which is on a whole second.
    pub async fn start(style: Style) -> Self {
        let since = Duration::from_secs(now().as_secs() + 1);
        let quota = Arc::new(Mutex::new(Quota { style, left: CALLS.into(), since, refused: 0 }));
        let shared = Arc::clone(&quota);
        let app = Router::new().fallback(async move || {
            let response = shared.lock().unwrap().answer(now());
            if response.status() == StatusCode::OK {
                sleep(LATENCY).await;
            }
            response
        });
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}/", socket.local_addr().unwrap()).parse().unwrap();
        let server = tokio::spawn(axum::serve(socket.listen(1024).unwrap(), app).into_future());
        sleep(since.saturating_sub(now())).await;
        Self { url, quota, server }
    }

    /// Says how many calls were refused.
    pub fn stop(self) -> u32 {
        self.server.abort();
        self.quota.lock().unwrap().refused
    }
}

impl Quota {
    fn answer(&mut self, now: Duration) -> Response {
        let rate = f64::from(CALLS) / WINDOW.as_secs_f64();
        if self.style == Style::GitHub {
            while now >= self.since + WINDOW {
                (self.left, self.since) = (CALLS.into(), self.since + WINDOW);
            }
        } else {
            let refill = now.saturating_sub(self.since).as_secs_f64() * rate;
            (self.left, self.since) = ((self.left + refill).min(CALLS.into()), now);
        }
        let allowed = self.left >= 1.0;
        self.left -= f64::from(u8::from(allowed));
        self.refused += u32::from(!allowed);

        let until_full = format!("{:.3}s", (f64::from(CALLS) - self.left) / rate);
        let (refusal, suffix, left, reset) = match self.style {
            Style::GitHub => (403, "", self.left, (self.since + WINDOW).as_secs().to_string()),
            Style::OpenAiRequests => (429, "-requests", self.left, until_full),
            Style::OpenAiTokens => {
                (429, "-tokens", self.left * f64::from(TOKENS_PER_CALL), until_full)
            }
        };
        Response::builder()
            .status(if allowed { 200 } else { refusal })
            .header(format!("x-ratelimit-remaining{suffix}"), left as u32)
            .header(format!("x-ratelimit-reset{suffix}"), reset)
            .body(().into())
            .unwrap()
    }
}

fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap()
}
