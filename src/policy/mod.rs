//! Decisions without mechanism: plain structs that are handed `now`, and have no lock, thread or
//! clock.

mod backoff;
mod queue;
mod time;

pub(crate) use backoff::Backoff;
pub use queue::Discipline;
pub(crate) use time::Time;
