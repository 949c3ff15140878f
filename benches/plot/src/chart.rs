//! Draws ratios as horizontal bars on a log axis, with a line at 1.

use std::error::Error;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

const FASTER: RGBColor = RGBColor(0, 114, 178);
const SLOWER: RGBColor = RGBColor(213, 94, 0);
const GRID: RGBColor = RGBColor(220, 220, 220);
const STRIPE: RGBColor = RGBColor(244, 244, 244);

const WIDTH: i32 = 860;
const X_OF_ONE: i32 = 640;
const DECADE_WIDTH: f64 = 120.0;
const LINE_HEIGHT: i32 = 22;
const MARGIN: i32 = 16;
const TICKS: [f64; 7] = [0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0];

pub enum Line {
    Heading(&'static str),
    Bar(&'static str, f64),
}

/// Returns the SVG. It has a white background, so that it can be read on a dark page too.
pub fn draw(lines: &[Line]) -> Result<String, Box<dyn Error>> {
    let y = |line: usize| MARGIN + LINE_HEIGHT / 2 + LINE_HEIGHT * line as i32;
    let x = |ratio: f64| X_OF_ONE + (ratio.log10() * DECADE_WIDTH).round() as i32;
    let font = ("sans-serif", 16).into_font();
    let style = |side| font.color(&BLACK).pos(Pos::new(side, VPos::Center));
    let bold = font.style(FontStyle::Bold);

    let mut svg = String::new();
    let height = y(lines.len() + 1) + MARGIN;
    let area = SVGBackend::with_string(&mut svg, (WIDTH as u32, height as u32)).into_drawing_area();
    area.fill(&WHITE)?;

    for y in (1..lines.len()).step_by(2).map(y) {
        let corners = [(0, y - LINE_HEIGHT / 2), (WIDTH, y + LINE_HEIGHT / 2)];
        area.draw(&Rectangle::new(corners, STRIPE.filled()))?;
    }

    let bottom = y(lines.len());
    for tick in TICKS {
        let colour = if tick == 1.0 { BLACK } else { GRID };
        let ends = [(x(tick), MARGIN), (x(tick), bottom - LINE_HEIGHT / 2)];
        area.draw(&PathElement::new(ends, colour))?;
        area.draw_text(&format!("{tick}×"), &style(HPos::Center), (x(tick), bottom))?;
    }
    for (text, colour, side, gap) in [
        ("ebbpool is slower", SLOWER, HPos::Right, -12),
        ("ebbpool is faster", FASTER, HPos::Left, 12),
    ] {
        let at = (x(1.0) + gap, bottom + LINE_HEIGHT);
        area.draw_text(text, &style(side).color(&colour), at)?;
    }

    for (place, line) in lines.iter().enumerate() {
        let y = y(place);
        match *line {
            Line::Heading(text) => {
                let style = bold.color(&BLACK).pos(style(HPos::Left).pos);
                area.draw_text(text, &style, (MARGIN, y))?;
            }
            Line::Bar(label, ratio) => {
                let (colour, side, gap) = match ratio < 1.0 {
                    true => (SLOWER, HPos::Right, -5),
                    false => (FASTER, HPos::Left, 5),
                };
                let corners = [(x(ratio.min(1.0)), y - 7), (x(ratio.max(1.0)), y + 7)];
                area.draw_text(label, &style(HPos::Left), (2 * MARGIN, y))?;
                area.draw(&Rectangle::new(corners, colour.filled()))?;
                area.draw_text(&ratio.to_string(), &style(side), (x(ratio) + gap, y))?;
            }
        }
    }
    area.present()?;
    drop(area);
    Ok(svg)
}
