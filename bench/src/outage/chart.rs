//! The README's chart.

use plotters::prelude::*;
use tower::BoxError;

use super::traffic::{Answer, Sent};
use crate::report;

const FONT: &str = "sans-serif";
const COLOURS: [RGBColor; 7] = [
    RGBColor(110, 110, 110),
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
];

pub struct Line<'a> {
    pub name: &'a str,
    /// A run of the 10 s outage.
    pub outage: &'a [Sent],
    /// Seconds to recover from the blip.
    pub blip: f64,
}

pub fn draw(lines: &[Line<'_>]) -> Result<(), BoxError> {
    let path = report::doc("outage.svg");
    let root = SVGBackend::new(&path, (900, 380)).into_drawing_area();
    root.fill(&WHITE)?;
    let (left, right) = root.split_horizontally(500);

    let mut outage = ChartBuilder::on(&left)
        .caption("Calls that reach a dead dependency (log scale)", (FONT, 20))
        .margin(12)
        .x_label_area_size(42)
        .y_label_area_size(50)
        .build_cartesian_2d(
            0.0..10.0,
            (30.0..12_000.0)
                .log_scale()
                .with_key_points(vec![50.0, 100.0, 500.0, 1000.0, 5000.0, 10_000.0]),
        )?;
    outage
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .label_style((FONT, 15))
        .x_label_formatter(&|seconds| format!("{seconds:.0}"))
        .y_label_formatter(&|calls| format!("{calls:.0}"))
        .x_desc("seconds into an outage at 1000 calls/s")
        .draw()?;

    let rows = lines.len() as f64;
    let mut blip = ChartBuilder::on(&right)
        .caption("Time to recover from a 150 ms blip", (FONT, 20))
        .margin(12)
        .x_label_area_size(42)
        .build_cartesian_2d(0.0..2.05, 0.0..rows)?;
    blip.configure_mesh()
        .disable_mesh()
        .label_style((FONT, 15))
        .x_labels(5)
        .x_desc("seconds")
        .draw()?;

    for ((line, colour), row) in lines.iter().zip(COLOURS).zip(0..) {
        let hits = line.outage.iter().filter(|sent| sent.reached && sent.answer == Answer::Fails);
        let times: Vec<_> = hits.map(|sent| sent.at).collect();
        let total = |at: f64| (at, times.partition_point(|&time| time <= at).max(30) as f64);
        let width = if line.name.starts_with("tower-backoff") { 4 } else { 2 };
        let points = (0..=250).map(|step| total(f64::from(step) / 25.0));
        outage.draw_series(LineSeries::new(points, colour.stroke_width(width)))?;

        let top = rows - f64::from(row);
        let (name, calls, millis) = (line.name, times.len(), line.blip * 1e3);
        let label = format!("{name} ({calls} calls): back in {millis:.0} ms");
        blip.draw_series([Text::new(label, (0.0, top - 0.1), (FONT, 15))])?;
        blip.draw_series([Rectangle::new(
            [(0.0, top - 0.45), (line.blip.max(0.015), top - 0.8)],
            colour.filled(),
        )])?;
    }
    Ok(root.present()?)
}
