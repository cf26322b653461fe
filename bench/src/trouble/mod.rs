//! Dead, overloaded and flaky dependencies behind each guard. The peers read the system's clock, so
//! all of it plays in real time, side by side.

mod chart;
mod grid;
mod guard;
mod situations;
mod sre;

use std::{fs, sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use self::guard::Guard;
use crate::{
    report::{self, median},
    world::{Score, Situation, dependency::Second},
};

const PEERS: [&str; 7] = [
    "recloser",
    "failsafe",
    "seatbelt",
    "tower-resilience breaker",
    "tower-resilience adaptive",
    "throttle-net",
    "SRE throttle",
];
const SEARCH_SEED: u64 = 100;
const SEEDS: [u64; 3] = [101, 102, 103];
/// The time between the starts of two runs, which keeps the machine from falling behind.
const STAGGER: Duration = Duration::from_millis(1500);

/// What reached the dependency in one situation.
struct Played {
    score: Score,
    seconds: Vec<Second>,
}

/// Tries every setting of every peer.
pub fn settings() {
    let grid = grid::all();
    let played = play([Guard::none()].iter().chain(&grid).map(|guard| (guard, SEARCH_SEED)));
    let scores: Vec<Vec<_>> =
        played.iter().map(|run| run.iter().map(|played| played.score).collect()).collect();
    let mut ranked: Vec<_> =
        grid.iter().zip(&scores[1..]).map(|(guard, own)| (guard, merit(own, &scores[0]))).collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    for (guard, merit) in &ranked {
        println!("{merit:5.1}  {}: {}", guard.name, guard.setting);
    }
    let rows = PEERS.map(|name| {
        let tried: Vec<_> = ranked.iter().filter(|(guard, _)| guard.name == name).collect();
        let ((best, most), (_, least)) = (tried[0], tried[tried.len() - 1]);
        format!("{name} | {} | {least:.0} to {most:.0} | {}", tried.len(), best.setting)
    });
    report::table("settings", "Peer | Settings tried | Their merit | The best", rows);
}

/// Plays ours beside each peer in the setting that `settings` has published as its best.
pub fn compare() {
    let grid = grid::all();
    let page = fs::read_to_string(report::doc("performance.md")).unwrap();
    let (_, table) = page.split_once("<!-- settings -->").expect("the table of settings");
    let peers = PEERS.map(|name| {
        let row = table.lines().find(|row| row.starts_with(&format!("| {name} |"))).unwrap();
        let setting = row.trim_end_matches(" |").rsplit("| ").next().unwrap();
        let is_chosen = |guard: &&Guard| guard.name == name && guard.setting == setting;
        grid.iter().find(is_chosen).expect("a setting of the grid").clone()
    });
    let guards: Vec<_> = [Guard::none(), Guard::ours()].into_iter().chain(peers).collect();
    let played = play(guards.iter().flat_map(|guard| SEEDS.map(|seed| (guard, seed))));
    let (situations, runs) = (situations::all(), played.chunks(SEEDS.len()).collect::<Vec<_>>());
    let middle = |runs: &[Vec<Played>], index: usize| Score {
        served: median(runs.iter().map(|run| run[index].score.served)),
        failed: median(runs.iter().map(|run| run[index].score.failed)),
    };
    let scores: Vec<Vec<_>> = runs
        .iter()
        .map(|runs| (0..situations.len()).map(|index| middle(runs, index)).collect())
        .collect();
    let merits: Vec<_> = scores.iter().map(|own| merit(own, &scores[0])).collect();

    let rows = situations.iter().enumerate().map(|(index, (kind, situation))| {
        let merit = |own: &[Score]| merit(&own[index..=index], &scores[0][index..=index]);
        let cells = scores.iter().map(|own| {
            let cell = report::score(own[index]);
            // Turning good calls away is no win, however many errors it saves.
            let serves_as_many = own[index].served >= scores[1][index].served - 1.0;
            let wins = serves_as_many && merit(own) > merit(&scores[1]) + 1.0;
            if wins { format!("**{cell}**") } else { cell }
        });
        format!("{kind}: {} | {}", situation.name, cells.collect::<Vec<_>>().join(" | "))
    });
    let last: Vec<_> = merits.iter().map(|merit| format!("{merit:.0}")).collect();
    let names: Vec<_> = guards.iter().map(|guard| guard.name).collect();
    let header = format!("Situation | {}", names.join(" | "));
    report::table("comparison", &header, rows.chain([format!("Merit | {}", last.join(" | "))]));

    let best_peer = (2..guards.len()).max_by(|&a, &b| merits[a].total_cmp(&merits[b])).unwrap();
    let panels = situations::KINDS.map(|kind| {
        let index = situations.iter().position(|(of, _)| *of == kind).unwrap();
        let lines = [0, best_peer, 1].map(|guard| &runs[guard][0][index].seconds[..]);
        chart::Panel { title: format!("{kind}: {}", situations[index].1.name), lines }
    });
    chart::draw(names[best_peer], &panels).unwrap();
}

/// One figure to rank by: the mean of the successes, less half of the failed calls as a percentage
/// of those without a layer.
fn merit(own: &[Score], unguarded: &[Score]) -> f64 {
    let each =
        own.iter().zip(unguarded).map(|(own, none)| own.served - 50.0 * own.failed / none.failed);
    each.sum::<f64>() / own.len() as f64
}

/// For each guard and seed, what happened in each situation.
fn play<'a>(runs: impl Iterator<Item = (&'a Guard, u64)>) -> Vec<Vec<Played>> {
    let situations: Vec<_> = situations::all().into_iter().map(|(_, one)| Arc::new(one)).collect();
    let runs = runs.zip(0..).map(async |((guard, seed), index)| {
        sleep(STAGGER * index).await;
        let start = |one: &Arc<Situation>| tokio::spawn(play_one(one.clone(), guard.clone(), seed));
        join_all(situations.iter().map(start)).await.into_iter().map(Result::unwrap).collect()
    });
    crate::runtime(2).block_on(async {
        let mut delays = Vec::new();
        let played = tokio::select! {
            played = join_all(runs) => played,
            () = watch_timers(&mut delays) => unreachable!(),
        };
        delays.sort();
        let late = |share: usize| delays[(delays.len() - 1) * share / 100];
        println!("Timers were late by {:.0?} (median), {:.0?} (99%).", late(50), late(99));
        played
    })
}

async fn play_one(situation: Arc<Situation>, guard: Guard, seed: u64) -> Played {
    let seconds =
        situation.play(seed, |backend, seed| (guard.wrap)(&situation, backend, seed)).await;
    Played { score: situation.score(&seconds), seconds }
}

/// Shows whether the machine keeps up.
async fn watch_timers(delays: &mut Vec<Duration>) {
    let tick = Duration::from_millis(20);
    loop {
        let start = Instant::now();
        tokio::spawn(sleep(tick)).await.unwrap();
        delays.push(start.elapsed() - tick);
    }
}
