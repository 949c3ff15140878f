//! Draws `docs/speed.svg`. Every ratio is read from the tables of `docs/performance.md`.

mod chart;
mod page;

use std::error::Error;
use std::fs;

use chart::Line;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/performance.md");
const PLOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/speed.svg");

/// A bar's label, then the section, the row's first cells and the column that hold its ratio.
type Bar = [&'static str; 4];

#[rustfmt::skip]
const GROUPS: [(&str, &[Bar]); 4] = [
    ("The pool alone, against r2d2", &[
        ["Checkout and return, 1 thread", "Checkout and return", "1 | 16", "× r2d2"],
        ["Checkout and return, 8 threads", "Checkout and return", "8 | 16", "× r2d2"],
        ["With an empty reset on a worker, 8 threads", "Resets on a worker", "No work and an empty ping | 8", "× r2d2"],
    ]),
    ("PostgreSQL, against r2d2", &[
        ["Point query, 1 ms link", "Everyday queries", "1 ms | A point query | 4", "× r2d2"],
        ["Transaction of three, 1 ms link", "Everyday queries", "1 ms | A transaction of three queries | 4", "× r2d2"],
        ["Point query, loopback", "Everyday queries", "Loopback | A point query | 4", "× r2d2"],
        ["Point query, loopback, 512 threads", "Pool sizes and many threads", "Loopback | A point query, 10 connections | 512", "× r2d2"],
        ["A million rows, loopback", "Large results and values", "Loopback | A million rows from `query` | 1", "× r2d2"],
        ["Writing a 100 MB value, loopback", "Large results and values", "Loopback | Writing a 100 MB value | 1", "× r2d2"],
    ]),
    ("PostgreSQL, against async pools", &[
        ["deadpool: point query, 1 ms link", "With ebbpool's defaults", "1 ms | A point query | 4", "× deadpool"],
        ["deadpool with a reset: point query, 1 ms link", "With ebbpool's defaults", "1 ms | A point query | 4", "× deadpool with a reset"],
        ["deadpool: point query, loopback", "With ebbpool's defaults", "Loopback | A point query | 4", "× deadpool"],
        ["deadpool: join, loopback", "With ebbpool's defaults", "Loopback | A three-table join | 4", "× deadpool"],
        ["deadpool: join, loopback, ebbpool cached too", "With cached statements and no reset", "Loopback | A three-table join | 4", "× deadpool"],
        ["sqlx: point query, 1 ms link", "With ebbpool's defaults", "1 ms | A point query | 4", "× sqlx"],
        ["sqlx: point query, loopback", "With ebbpool's defaults", "Loopback | A point query | 4", "× sqlx"],
        ["sqlx: join, loopback", "With ebbpool's defaults", "Loopback | A three-table join | 4", "× sqlx"],
        ["sqlx: join, loopback, ebbpool cached too", "With cached statements and no reset", "Loopback | A three-table join | 4", "× sqlx"],
    ]),
    ("Other clients, against r2d2", &[
        ["IMAP STATUS, 1 ms link", "IMAP", "`STATUS` | 4", "× r2d2"],
        ["SQLite point query, 8 threads", "r2d2 managers", "8", "× r2d2"],
    ]),
];

fn plot() -> Result<String, Box<dyn Error>> {
    let page = fs::read_to_string(PAGE)?;
    let mut lines = Vec::new();
    for (heading, bars) in GROUPS {
        lines.push(Line::Heading(heading));
        for [label, section, row, column] in bars {
            lines.push(Line::Bar(label, page::figure(&page, section, row, column)?));
        }
    }
    chart::draw(&lines)
}

fn main() -> Result<(), Box<dyn Error>> {
    Ok(fs::write(PLOT, plot()?)?)
}

#[test]
fn the_committed_plot_shows_the_figures_of_the_page() {
    let is_current = fs::read_to_string(PLOT).unwrap() == plot().unwrap();
    assert!(is_current, "run `cargo run -p speed-plot`");
}
