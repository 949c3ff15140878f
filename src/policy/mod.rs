//! Decisions without mechanism: plain structs that are handed `now`, and have no lock, thread or
//! clock.

mod backoff;
mod decision;
mod guard;
mod load;
mod queue;
mod signals;
mod sizer;
#[cfg(test)]
pub(crate) mod tests;
mod time;
mod tuning;
mod window;

pub(crate) use backoff::Backoff;
pub use decision::Decision;
pub(crate) use load::Load;
pub use queue::Discipline;
pub(crate) use queue::OVERTAKE;
pub(crate) use signals::Usual;
pub(crate) use sizer::Sizer;
pub(crate) use time::Time;
pub(crate) use tuning::Sizing;
pub use tuning::Tuning;
