//! A fleet in an outage, for tests that disturb Redis in the middle of it.

use tokio::time::{Instant, sleep, sleep_until};
use tower_backoff::{FleetClient, Gate, Outcome::*, Phase, Policy};

use crate::{replica::*, support::*};

pub struct Outage {
    fleet: Vec<Replica>,
    /// Its calls succeed throughout.
    healthy: Replica,
}

impl Outage {
    pub async fn start<C: Into<FleetClient>>(client: impl Fn() -> C) -> Self {
        let join = || Replica::with(client(), "db", Policy::strict(ms(100), ms(200))).connected();
        let mut healthy = join().await;
        healthy.calls(Success);
        let mut fleet = Vec::new();
        for _ in 0..6 {
            fleet.push(join().await);
        }
        fleet.iter_mut().for_each(|replica| replica.calls(Failure));
        let outage = Self { fleet, healthy };
        outage.assert_takes_turns().await;
        outage
    }

    /// Asserts that the fleet takes turns again 5 s from now, and then recovers.
    pub async fn assert_survives(mut self) {
        let start = Instant::now();
        eventually("all are linked", || self.fleet.iter().all(|one| one.link.is_connected())).await;
        println!("linked after {:?}", start.elapsed());
        sleep_until(start + secs(5)).await;
        self.assert_takes_turns().await;

        let Self { fleet, healthy } = &mut self;
        assert_eq!((healthy.status().rejections, healthy.status().backoffs), (0, 0));
        fleet.iter_mut().for_each(|replica| replica.calls(Success));
        for replica in &*fleet {
            replica.until(Phase::Healthy).await;
        }
        healthy.until_connected(true).await;
        fleet[0].try_enter().unwrap().report(RetryAfter(secs(200)));
        healthy.until(Phase::BackingOff).await;
    }

    async fn assert_takes_turns(&self) {
        let count = |of: fn(&Gate) -> u64| self.fleet.iter().map(|gate| of(gate)).sum::<u64>();
        let counts = || (count(|gate| gate.status().probes), count(|gate| gate.status().backoffs));
        sleep(ms(200)).await;
        let (before, size) = (counts(), self.fleet.len() as u64);
        eventually("ten periods pass", || counts().1 >= before.1 + 10 * size).await;
        let (probes, periods) = (counts().0 - before.0, (counts().1 - before.1) / size);
        println!("{probes} probes in {periods} periods");
        assert!(probes <= 2 * periods, "{probes} probes in {periods} periods");
    }
}
