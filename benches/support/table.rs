//! Results in the form of the tables in `docs/performance.md`.

use std::fmt;

use crate::support::Rounds;

/// A Markdown table. It displays as nothing until it has a row.
pub struct Table {
    header: &'static str,
    rows: Vec<String>,
}

impl Table {
    /// In the header and in a row, ` | ` stands between cells.
    pub fn new(header: &'static str) -> Self {
        let rows = Vec::new();
        Self { header, rows }
    }

    pub fn push(&mut self, row: String) {
        self.rows.push(row);
    }

    /// Adds `label`, the time of the contender `ours`, and its ratio to each of `peers`.
    pub fn push_result(&mut self, label: &str, rounds: &Rounds, ours: usize, peers: &[usize]) {
        let ratios = Vec::from_iter(peers.iter().map(|&peer| ratio(rounds, ours, peer)));
        let (time, ratios) = (rounds.time(ours), ratios.join(" | "));
        self.push(format!("{label} | {time} | {ratios}"));
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rows.is_empty() {
            return Ok(());
        }
        let rule = "---|".repeat(self.header.split('|').count());
        writeln!(f, "\n| {} |\n|{rule}", self.header)?;
        self.rows
            .iter()
            .try_for_each(|row| writeln!(f, "| {row} |"))
    }
}

/// The cell for a median ratio, which is bold for a loss.
pub fn ratio(rounds: &Rounds, ours: usize, peer: usize) -> String {
    match rounds.ratios(ours, peer) {
        [_, ratio @ ..0.995, _] => format!("**{ratio:.2}**"),
        [_, ratio @ ..10.0, _] => format!("{ratio:.2}"),
        [_, ratio, _] => format!("{ratio:.0}"),
    }
}
