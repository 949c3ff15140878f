//! Draws a run as three charts over one time axis.

use std::error::Error;
use std::path::Path;

use ebbpool::Stats;
use plotters::prelude::*;

type Figure = fn(&Stats) -> f64;

const CHARTS: [(&str, RGBColor, Figure); 3] = [
    ("requests/s", RGBColor(90, 90, 90), crate::throughput),
    ("connections", RGBColor(0, 114, 178), |step| {
        step.status.open as f64
    }),
    ("p99 wait, ms", RGBColor(213, 94, 0), |step| {
        step.wait.p99().as_secs_f64() * 1e3
    }),
];

pub fn draw(path: &Path, steps: &[Stats]) -> Result<(), Box<dyn Error>> {
    let canvas = SVGBackend::new(path, (720, 380)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let times: Vec<f64> = (steps.iter())
        .scan(0.0, |time, step| {
            *time += step.elapsed.as_secs_f64();
            Some(*time)
        })
        .collect();
    let end = times.last().copied().unwrap_or(1.0);

    for (area, (title, colour, figure)) in canvas.split_evenly((3, 1)).iter().zip(CHARTS) {
        let top = steps.iter().map(figure).fold(1.0, f64::max) * 1.15;
        let mut chart = ChartBuilder::on(area)
            .margin(6)
            .x_label_area_size(20)
            .y_label_area_size(60)
            .build_cartesian_2d(0.0..end, 0.0..top)?;
        (chart.configure_mesh().disable_mesh())
            .label_style(("sans-serif", 15))
            .x_label_formatter(&|seconds| format!("{seconds} s"))
            .y_label_formatter(&|value| format!("{value:.0}"))
            .y_labels(4)
            .y_desc(title)
            .draw()?;
        let points = times.iter().copied().zip(steps.iter().map(figure));
        chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?;
    }
    Ok(canvas.present()?)
}
