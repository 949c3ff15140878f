//! A seeded discrete-event model of pools, their callers and their server, on virtual time.
//!
//! Sizing, back-off and queue order are the library's own code, told only what the real pool tells
//! it. The model leaves out lifetimes, keepalives and the ping before a loan.

mod outcome;
mod pool;
pub mod random;
mod scenario;
mod server;
pub mod table;
mod world;

pub use outcome::{Outcome, Snapshot};
pub use pool::Strategy;
pub use scenario::Scenario;
pub use world::simulate;

use std::time::Duration;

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
