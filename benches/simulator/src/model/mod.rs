//! A seeded discrete-event model of callers and their server, around the library's own core.

mod callers;
pub mod healthy;
mod outcome;
pub mod random;
mod scenario;
mod server;
pub mod table;
pub mod verdicts;
mod world;

pub use outcome::{Outcome, Snapshot};
pub use scenario::{Scenario, Strategy};
pub use world::simulate;

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use crate::policy::Time;

/// The instant this many seconds into a run.
fn at(seconds: f64) -> Time {
    Time((seconds * 1e9).ceil() as u64)
}

fn seconds(time: Time) -> f64 {
    time.0 as f64 / 1e9
}

fn millis(millis: f64) -> Duration {
    Duration::from_secs_f64(millis / 1e3)
}

/// A number whose logarithm is uniform.
fn between(rng: &mut Rng, range: Range<f64>) -> f64 {
    scale(rng.f64(), range)
}

/// The number that is a `share` of the way through `range`, on a logarithmic scale.
fn scale(share: f64, range: Range<f64>) -> f64 {
    range.start * (range.end / range.start).powf(share)
}

fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}
