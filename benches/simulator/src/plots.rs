//! The plots of the sizing page.

use std::error::Error;
use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;

use simulator::model::{Snapshot, Strategy, simulate, table};

const OURS: RGBColor = RGBColor(0, 114, 178);
const ACCENT: RGBColor = RGBColor(213, 94, 0);
const GREY: RGBColor = RGBColor(140, 140, 140);

type Line<'a> = (&'a str, RGBColor, Vec<(f64, f64)>);

pub fn draw(seed: u64) -> Result<(), Box<dyn Error>> {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");

    let path = docs.join("sizing-day.svg");
    let page = SVGBackend::new(&path, (760, 240)).into_drawing_area();
    let day = table::scenario("day");
    let trace = simulate(&day, Strategy::Unguarded, seed).trace;
    let ours: Vec<_> = trace.into_iter().step_by(3).collect();
    let lines = [
        ("open", OURS, levels(&ours, |at| at.status.open)),
        ("lent", GREY, levels(&ours, |at| at.status.in_use)),
    ];
    panel(&page, "connections", lines)?;
    page.present()?;

    let path = docs.join("sizing-contend.svg");
    let page = SVGBackend::new(&path, (760, 440)).into_drawing_area();
    let contend = table::scenario("contend");
    let [ours, fixed] = [Strategy::Guarded, Strategy::Fixed(contend.max)]
        .map(|strategy| simulate(&contend, strategy, seed).trace);
    let (top, bottom) = page.split_vertically(220);
    let lines = [
        ("ebbpool", OURS, goodput(&ours)),
        ("fixed at 100", ACCENT, goodput(&fixed)),
    ];
    panel(&top, "on time, per second", lines)?;
    let lines = [
        ("open", OURS, levels(&ours, |at| at.status.open)),
        ("ceiling", BLACK, levels(&ours, |at| at.status.ceiling)),
    ];
    panel(&bottom, "ebbpool's connections", lines)?;
    Ok(page.present()?)
}

fn levels(trace: &[Snapshot], level: fn(&Snapshot) -> usize) -> Vec<(f64, f64)> {
    let point = |at: &Snapshot| (at.seconds, level(at) as f64);
    trace.iter().map(point).collect()
}

fn goodput(trace: &[Snapshot]) -> Vec<(f64, f64)> {
    let rate = |span: &[Snapshot]| {
        let (from, to) = (span[0], span[span.len() - 1]);
        let good = (to.good - from.good) as f64;
        (to.seconds, good / (to.seconds - from.seconds))
    };
    trace.windows(7).step_by(6).map(rate).collect()
}

fn panel<const N: usize>(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    unit: &str,
    lines: [Line<'_>; N],
) -> Result<(), Box<dyn Error>> {
    let points = lines.iter().flat_map(|(_, _, points)| points);
    let (width, height) = points.fold((0.0, 0.0), |(w, h), (x, y)| (x.max(w), y.max(h)));
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(area)
        .margin(10)
        .x_label_area_size(36)
        .y_label_area_size(48)
        .build_cartesian_2d(0.0..width, 0.0..height * 1.05)?;
    let whole = |value: &f64| format!("{value:.0}");
    (chart.configure_mesh().disable_mesh())
        .label_style(("sans-serif", 15))
        .y_labels(6)
        .x_label_formatter(&whole)
        .y_label_formatter(&whole)
        .x_desc("seconds")
        .y_desc(unit)
        .draw()?;
    for (name, colour, points) in lines {
        let key = move |(x, y)| PathElement::new([(x, y), (x + 18, y)], colour.stroke_width(2));
        let series = chart.draw_series(LineSeries::new(points, colour))?;
        series.label(name).legend(key);
    }
    (chart.configure_series_labels())
        .position(SeriesLabelPosition::MiddleLeft)
        .label_font(("sans-serif", 15))
        .draw()?;
    Ok(())
}
