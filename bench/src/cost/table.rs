//! Measures groups of rows that share their work and their peers, and lays them out.

use super::harness::{Runner, measure};
use crate::report::{self, median};

/// Smaller differences from the bare service are noise, and count as this many nanoseconds.
const RESOLUTION: f64 = 0.5;

/// The least ratios on one thread and on two.
pub type Target = Option<[f64; 2]>;

pub struct Row {
    pub title: &'static str,
    pub target: Target,
    pub runner: Runner,
}

pub fn row(title: &'static str, target: Target, runner: Runner) -> Row {
    Row { title, target, runner }
}

pub struct Peer {
    pub name: &'static str,
    pub runner: Runner,
    /// Replaces the row's target against this peer.
    pub target: Target,
}

pub fn peer(name: &'static str, runner: Runner) -> Peer {
    Peer { name, runner, target: None }
}

#[derive(Default)]
pub struct Table {
    /// Only rows whose title holds one of these are measured, unless there are none.
    picked: Vec<String>,
    rows: Vec<String>,
    peers: Vec<String>,
}

impl Table {
    pub fn new(picked: &[String]) -> Self {
        Self { picked: picked.iter().map(|word| word.to_lowercase()).collect(), ..Self::default() }
    }

    pub fn add(&mut self, work: &str, bare: Runner, peers: Vec<Peer>, mut ours: Vec<Row>) {
        ours.retain(|row| {
            let title = row.title.to_lowercase();
            self.picked.is_empty() || self.picked.iter().any(|word| title.contains(word))
        });
        if ours.is_empty() {
            return;
        }
        let own = ours.iter().map(|row| &row.runner);
        let runners: Vec<_> =
            [&bare].into_iter().chain(peers.iter().map(|peer| &peer.runner)).chain(own).collect();
        let rounds = [1, 2].map(|threads| measure(&runners, threads));
        let added = |index: usize| {
            let over_bare = |round: &Vec<f64>| round[index] - round[0];
            rounds.each_ref().map(|rounds| median(rounds.iter().map(over_bare)).max(RESOLUTION))
        };
        let bare = rounds.each_ref().map(|rounds| median(rounds.iter().map(|round| round[0])));
        let theirs: Vec<_> = peers.iter().zip((1..).map(added)).collect();
        let cells: Vec<_> =
            theirs.iter().map(|(peer, nanos)| format!("{} {}", peer.name, pair(*nanos))).collect();
        self.peers.push(format!("{work} | {} | {}", pair(bare), cells.join("; ")));

        for (row, nanos) in ours.iter().zip((1 + peers.len()..).map(added)) {
            let fastest = [0, 1].map(|threads| {
                let shared = theirs.iter().filter(|(peer, _)| peer.target.is_none());
                let times = shared.map(|(peer, nanos)| (peer.name, nanos[threads]));
                times.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap()
            });
            self.rows.push(line(row.title, nanos, fastest, row.target));
            for (peer, theirs) in theirs.iter().filter(|(peer, _)| peer.target.is_some()) {
                let theirs = theirs.map(|nanos| (peer.name, nanos));
                self.rows.push(line(row.title, nanos, theirs, peer.target));
            }
        }
    }

    pub fn finish(self) {
        assert!(!self.rows.is_empty(), "no row's title holds any of {:?}", self.picked);
        let tables = [
            ("cost", "Case | **Ours adds** | Peer | It adds | Ratio | Target", self.rows),
            ("cost-peers", "Work | Bare service | Each peer adds", self.peers),
        ];
        for (name, header, rows) in tables {
            if self.picked.is_empty() {
                report::table(name, header, rows);
            } else {
                report::print(header, rows);
            }
        }
    }
}

fn pair([one, two]: [f64; 2]) -> String {
    format!("{one:.1} / {two:.1}")
}

fn line(title: &str, ours: [f64; 2], peer: [(&str, f64); 2], target: Target) -> String {
    let [one, two] = [0, 1].map(|threads| peer[threads].1 / ours[threads]);
    let mark = |ratio, least| {
        if ratio < least { format!("**{least} missed**") } else { format!("{least}") }
    };
    let target = target.map_or("-".into(), |[a, b]| format!("{} / {}", mark(one, a), mark(two, b)));
    let mut names = peer.map(|(name, _)| name).to_vec();
    names.dedup();
    let (names, theirs) = (names.join(" / "), pair(peer.map(|(_, nanos)| nanos)));
    format!("{title} | **{}** | {names} | {theirs} | {one:.2} / {two:.2} | {target}", pair(ours))
}
