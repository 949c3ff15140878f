//! What a run measured.

use std::ops::Range;

use super::{Scenario, Strategy, simulate};
use crate::insight::{Status, Verdict};

/// The figures of one run over its scored span, or their means over several.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// The percentage of requests that ended within their deadline.
    pub goodput: f64,
    /// How many such requests there were each second.
    pub throughput: f64,
    /// How many requests got through, on time or not.
    pub served: f64,
    /// How many calls of `get` failed.
    pub turned_away: f64,
    /// The mean number of open connections in a pool.
    pub open: f64,
    pub open_at_end: f64,
    pub connects: f64,
    /// How many found the server full.
    pub refused_connects: f64,
    /// In milliseconds. A caller who gave up counts with the time that they had waited.
    pub p99_wait: f64,
    /// The longest wait in a quiet pool, in milliseconds.
    pub worst_quiet_wait: f64,
    /// The first pool at even steps through the whole run. Empty in a mean.
    pub trace: Vec<Snapshot>,
}

#[derive(Clone, Copy, Debug)]
pub struct Snapshot {
    pub seconds: f64,
    pub status: Status,
    /// If the scenario is probed.
    pub verdict: Option<Verdict>,
    /// How many of its requests have ended within their deadline so far.
    pub good: usize,
}

impl Outcome {
    pub fn mean(scenario: &Scenario, strategy: Strategy, seeds: Range<u64>) -> Self {
        let runs: Vec<_> = seeds
            .map(|seed| simulate(scenario, strategy, seed))
            .collect();
        let mean = |of: fn(&Self) -> f64| runs.iter().map(of).sum::<f64>() / runs.len() as f64;
        Self {
            goodput: mean(|run| run.goodput),
            throughput: mean(|run| run.throughput),
            served: mean(|run| run.served),
            turned_away: mean(|run| run.turned_away),
            open: mean(|run| run.open),
            open_at_end: mean(|run| run.open_at_end),
            connects: mean(|run| run.connects),
            p99_wait: mean(|run| run.p99_wait),
            refused_connects: mean(|run| run.refused_connects),
            worst_quiet_wait: mean(|run| run.worst_quiet_wait),
            trace: Vec::new(),
        }
    }
}
