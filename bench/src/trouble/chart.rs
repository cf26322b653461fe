//! The README's chart.

use plotters::{
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};
use tower::BoxError;

use super::situations::TROUBLE;
use crate::{report, world::dependency::Second};

const FONT: &str = "sans-serif";
/// No layer, the peer and ours. Each is narrower than the one beneath it, as they often coincide.
const PENS: [(RGBColor, u32); 3] =
    [(RGBColor(190, 190, 190), 7), (RGBColor(230, 140, 0), 4), (RGBColor(0, 90, 170), 2)];
const SHADE: RGBColor = RGBColor(253, 240, 240);

pub struct Panel<'a> {
    pub title: String,
    /// In the order of the pens.
    pub lines: [&'a [Second]; 3],
}

pub fn draw(peer: &str, panels: &[Panel<'_>; 3]) -> Result<(), BoxError> {
    let path = report::doc("outage.svg");
    let root = SVGBackend::new(&path, (960, 470)).into_drawing_area();
    root.fill(&WHITE)?;
    let (legend, charts) = root.split_vertically(36);

    let text = TextStyle::from((FONT, 18)).pos(Pos::new(HPos::Left, VPos::Center));
    let names = ["no layer", &format!("{peer}, the best peer"), "tower-backoff"];
    for ((name, (colour, width)), x) in names.into_iter().zip(PENS).zip([250, 400, 730]) {
        legend.draw(&PathElement::new([(x, 18), (x + 30, 18)], colour.stroke_width(width)))?;
        legend.draw_text(name, &text, (x + 38, 18))?;
    }
    legend.draw(&Rectangle::new([(70, 8), (100, 28)], SHADE.filled()))?;
    legend.draw_text("in trouble", &text, (108, 18))?;

    let areas = charts.split_evenly((2, 3));
    for (index, area) in areas.iter().enumerate() {
        let (panel, is_top) = (&panels[index % 3], index < 3);
        let count = |second: &Second| if is_top { second.successes } else { second.failures };
        let seconds = panel.lines.iter().copied().flatten();
        let most = seconds.map(|second| second.successes.max(second.failures)).max().unwrap_or(1);
        let top = f64::from(most) * 1.05;

        let mut chart = ChartBuilder::on(area);
        if is_top {
            chart.caption(&panel.title, (FONT, 19));
        }
        let mut chart = chart
            .margin(8)
            .x_label_area_size(if is_top { 20 } else { 42 })
            .y_label_area_size(56)
            .build_cartesian_2d(0.0..60.0, 0.0..top)?;
        chart.draw_series([Rectangle::new(
            [(TROUBLE[0], 0.0), (TROUBLE[1], top)],
            SHADE.filled(),
        )])?;
        chart
            .configure_mesh()
            .disable_mesh()
            .label_style((FONT, 16))
            .x_labels(7)
            .y_labels(6)
            .x_label_formatter(&|seconds| format!("{seconds:.0}"))
            .y_label_formatter(&|calls| format!("{calls:.0}"))
            .x_desc(if is_top { "" } else { "seconds" })
            .y_desc(if is_top { "successes per second" } else { "failed calls per second" })
            .draw()?;
        for (line, (colour, width)) in panel.lines.iter().zip(PENS) {
            let points = line
                .iter()
                .zip(0..)
                .map(|(second, at)| (f64::from(at) + 0.5, count(second).into()));
            chart.draw_series(LineSeries::new(points, colour.stroke_width(width)))?;
        }
    }
    Ok(root.present()?)
}
