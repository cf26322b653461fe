//! What each guard does in an outage.

mod backlog;
mod chart;
mod guards;
mod traffic;

use self::{
    guards::{QUICK, TOLERANT, WAITING},
    traffic::{
        Answer::{self, *},
        Script, Sent,
    },
};
use crate::report::{self, median};

pub fn run() {
    crate::runtime(2).block_on(async {
        outages().await;
        stray_errors().await;
        let mut rows = Vec::new();
        for guard in WAITING.into_iter().chain([0, 1, 3, 4, 5, 6, 7, 8].map(|index| QUICK[index])) {
            rows.push(backlog::row(guard).await);
        }
        report::table("backlog", "Guard | Callers that failed | All done after", rows);
    });
}

fn fails_if(condition: bool) -> Answer {
    if condition { Fails } else { Works }
}

async fn outages() {
    let long = traffic::run(&QUICK, 13.0, |at, _| fails_if(at < 10.0)).await;
    let blip = traffic::run(&QUICK, 3.0, |at, _| fails_if(at < 0.15)).await;
    let hung = traffic::run(&QUICK, 8.0, |at, _| {
        if (0.1..3.0).contains(&at) { Hangs } else { fails_if(at < 0.1) }
    })
    .await;

    let cells = |runs: &[Vec<Sent>]| {
        let recovery = match over(runs, recovery) {
            f64::INFINITY => "stuck".into(),
            seconds => format!("{:.0} ms", seconds * 1e3),
        };
        format!("{} | {recovery}", over(runs, hits_after_backoff))
    };
    let rows = QUICK.iter().enumerate().map(|(index, guard)| {
        format!(
            "{} | {}",
            guard.name,
            [&long, &blip, &hung].map(|runs| cells(&runs[index])).join(" | ")
        )
    });
    let header = "Guard | 10 s outage: calls | Recovery | 150 ms blip: calls | Recovery | Hung probe: calls | Recovery";
    report::table("outages", header, rows);

    let lines = [0, 1, 3, 4, 5, 8].map(|index| chart::Line {
        name: QUICK[index].name,
        outage: &long[index][0],
        blip: over(&blip[index], recovery),
    });
    chart::draw(&lines).unwrap();
}

async fn stray_errors() {
    let scripts: [Script; 4] = [
        |_, chance| fails_if(chance < 0.01),
        |_, chance| fails_if(chance < 0.1),
        |_, chance| fails_if(chance < 0.25),
        |_, chance| fails_if(chance < 0.7),
    ];
    let mut rows = TOLERANT.map(|guard| guard.name.to_owned());
    for script in scripts {
        for (row, runs) in rows.iter_mut().zip(traffic::run(&TOLERANT, 10.0, script).await) {
            let calls = || runs.iter().flatten();
            let passed =
                calls().filter(|sent| sent.reached).count() as f64 / calls().count() as f64;
            *row += &format!(" | {:.1}%", passed * 100.0);
        }
    }
    report::table("errors", "Guard | 1% errors | 10% | 25% | 70% (brown-out)", rows);
}

fn over(runs: &[Vec<Sent>], figure: fn(&[Sent]) -> f64) -> f64 {
    median(runs.iter().map(|run| figure(run)))
}

/// Calls that reach the dead dependency once the guard has turned one away, if it ever does.
fn hits_after_backoff(run: &[Sent]) -> f64 {
    let first_rejection = run.iter().position(|sent| !sent.reached).unwrap_or(0);
    run[first_rejection..].iter().filter(|sent| sent.reached && sent.answer != Works).count() as f64
}

/// From the dependency's return to the last call that is turned away.
fn recovery(run: &[Sent]) -> f64 {
    let back = run.iter().rfind(|sent| sent.answer != Works).unwrap().at;
    match run.iter().rposition(|sent| !sent.reached) {
        Some(last) if last + 1 == run.len() => f64::INFINITY,
        Some(last) => (run[last].at - back).max(0.0),
        None => 0.0,
    }
}
