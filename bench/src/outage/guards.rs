//! The contenders, each with its settings.

use std::time::Duration;

use tower::{Layer, Service, ServiceExt, util::BoxCloneSyncService};
use tower_backoff::{BackoffLayer, Policy};

use super::traffic::{Call, Dependency};
use crate::peers::{self, Trip};

pub const MIN: Duration = Duration::from_millis(100);
const MAX: Duration = Duration::from_secs(2);

pub type Guarded = BoxCloneSyncService<Call, (), ()>;

#[derive(Clone, Copy)]
pub struct Guard {
    pub name: &'static str,
    pub wrap: fn(Dependency) -> Guarded,
}

fn boxed<S>(service: S) -> Guarded
where
    S: Service<Call, Response = (), Future: Send> + Clone + Send + Sync + 'static,
{
    Guarded::new(service.map_err(drop))
}

fn ours(inner: Dependency, policy: Policy, max_wait: Duration) -> Guarded {
    boxed(BackoffLayer::with_gate(policy).delay(max_wait).layer(inner))
}

const NONE: Guard = Guard { name: "No layer", wrap: boxed };

/// Peers that back off on the first error.
pub const QUICK: [Guard; 9] = [
    NONE,
    Guard {
        name: "tower-backoff, tolerant",
        wrap: |inner| ours(inner, Policy::tolerant(MIN, MAX), Duration::ZERO),
    },
    Guard {
        name: "tower-backoff, strict",
        wrap: |inner| ours(inner, Policy::strict(MIN, MAX), Duration::ZERO),
    },
    Guard {
        name: "recloser",
        wrap: |inner| boxed(peers::recloser(inner, Trip::OnFirstError, MIN, MAX)),
    },
    Guard {
        name: "failsafe",
        wrap: |inner| boxed(peers::failsafe_consecutive(inner, 1, MIN, MAX)),
    },
    Guard {
        name: "seatbelt, 100 ms",
        wrap: |inner| boxed(peers::seatbelt(Trip::OnFirstError, MIN).layer(inner)),
    },
    Guard {
        name: "seatbelt, 2 s",
        wrap: |inner| boxed(peers::seatbelt(Trip::OnFirstError, MAX).layer(inner)),
    },
    Guard {
        name: "tower-resilience, 100 ms",
        wrap: |inner| boxed(peers::resilience(inner, Trip::OnFirstError, MIN)),
    },
    Guard {
        name: "tower-resilience, 2 s",
        wrap: |inner| boxed(peers::resilience(inner, Trip::OnFirstError, MAX)),
    },
];

/// Peers that ride out stray errors.
pub const TOLERANT: [Guard; 8] = [
    NONE,
    Guard {
        name: "tower-backoff, default",
        wrap: |inner| ours(inner, Policy::default(), Duration::ZERO),
    },
    Guard { name: "recloser", wrap: |inner| boxed(peers::recloser(inner, Trip::OnHalf, MIN, MAX)) },
    Guard { name: "failsafe", wrap: |inner| boxed(peers::failsafe_on_half(inner, MIN, MAX)) },
    Guard {
        name: "seatbelt, 100 ms",
        wrap: |inner| boxed(peers::seatbelt(Trip::OnHalf, MIN).layer(inner)),
    },
    Guard {
        name: "seatbelt, 2 s",
        wrap: |inner| boxed(peers::seatbelt(Trip::OnHalf, MAX).layer(inner)),
    },
    Guard {
        name: "tower-resilience, 100 ms",
        wrap: |inner| boxed(peers::resilience(inner, Trip::OnHalf, MIN)),
    },
    Guard {
        name: "tower-resilience, 2 s",
        wrap: |inner| boxed(peers::resilience(inner, Trip::OnHalf, MAX)),
    },
];

/// Ours in delay mode, for a backlog.
pub const WAITING: [Guard; 3] = [
    Guard {
        name: "tower-backoff, delay",
        wrap: |inner| ours(inner, Policy::tolerant(MIN, MAX), Duration::MAX),
    },
    Guard {
        name: "tower-backoff, delay, `slow_start(1000)`",
        wrap: |inner| ours(inner, Policy::tolerant(MIN, MAX).slow_start(1000), Duration::MAX),
    },
    Guard {
        name: "tower-backoff, delay, `slow_start(10_000)`",
        wrap: |inner| ours(inner, Policy::tolerant(MIN, MAX).slow_start(10_000), Duration::MAX),
    },
];
