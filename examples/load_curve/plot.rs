//! Draws throughput and latency against pool size.

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::Result;
use crate::curve::{Curve, Point, millis};

const INK: RGBColor = RGBColor(0, 90, 160);
const GUIDE: RGBColor = RGBColor(200, 80, 0);
const FONT: (&str, u32) = ("sans-serif", 16);

struct Panel<'a> {
    title: &'a str,
    line: fn(&Point) -> f64,
    dots: fn(&Point) -> Vec<f64>,
    /// A level to compare with, and its name.
    guide: (f64, &'a str),
}

pub fn svg(curve: &Curve) -> Result<String> {
    let throughput = Panel {
        title: "Requests served a second",
        line: |point| point.throughput,
        dots: |point| point.repeats.clone(),
        guide: (curve.rate, "offered"),
    };
    let latency = Panel {
        title: "Latency of served requests, p99 in ms",
        line: |point| point.latency,
        dots: |point| vec![point.latency],
        guide: (millis(curve.goal), "goal"),
    };

    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (960, 380)).into_drawing_area();
        page.fill(&WHITE)?;
        let (left, right) = page.split_horizontally(480);
        throughput.draw(&left, &curve.points)?;
        latency.draw(&right, &curve.points)?;
        page.present()?;
    }
    Ok(svg)
}

impl Panel<'_> {
    /// Sizes are spaced evenly, since they tend to double.
    fn draw(&self, area: &DrawingArea<SVGBackend<'_>, Shift>, points: &[Point]) -> Result<()> {
        let placed = || (0..).map(SegmentValue::CenterOf).zip(points);
        let is_measured = |(_, y): &(_, f64)| y.is_finite();
        let dots =
            placed().flat_map(|(x, p)| (self.dots)(p).into_iter().map(move |y| (x.clone(), y)));
        let line = placed().map(|(x, point)| (x, (self.line)(point)));
        let (level, name) = self.guide;
        let top = 1.15 * dots.clone().map(|(_, y)| y).fold(level, f64::max);

        let mut chart = ChartBuilder::on(area)
            .caption(self.title, ("sans-serif", 20))
            .margin(16)
            .x_label_area_size(44)
            .y_label_area_size(56)
            .build_cartesian_2d((0..points.len().max(2) - 1).into_segmented(), 0.0..top)?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .light_line_style(TRANSPARENT)
            .label_style(FONT)
            .x_desc("pool size")
            .x_labels(points.len() + 1)
            .x_label_formatter(&|x| match *x {
                SegmentValue::CenterOf(place) if place < points.len() => {
                    points[place].size.to_string()
                }
                _ => String::new(),
            })
            .y_label_formatter(&|y| format!("{}", (y * 100.0).round() / 100.0))
            .draw()?;

        let ends = [SegmentValue::Exact(0), SegmentValue::Last];
        chart.draw_series(LineSeries::new(ends.map(|x| (x, level)), GUIDE))?;
        let label = Text::new(name.to_owned(), (6, -16), FONT.into_font().color(&GUIDE));
        chart.draw_series([EmptyElement::at((SegmentValue::Exact(0), level)) + label])?;
        chart.draw_series(LineSeries::new(
            line.filter(is_measured),
            INK.stroke_width(2),
        ))?;
        chart.draw_series(
            dots.filter(is_measured)
                .map(|at| Circle::new(at, 3, INK.filled())),
        )?;
        Ok(())
    }
}
