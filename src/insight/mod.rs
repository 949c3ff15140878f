//! How a pool explains itself: statistics, a diagnosis, events and the log.

mod diagnosis;
mod events;
mod histogram;
mod logger;
mod meter;
mod observer;
mod stats;
mod text;

pub use diagnosis::{Diagnosis, Verdict};
pub(crate) use diagnosis::{Holders, Snapshot};
pub(crate) use events::{Event, Observers, Outbox};
pub use histogram::Histogram;
pub(crate) use meter::Meter;
pub use observer::{Call, CloseReason, Holder, Observer};
pub use stats::{Counts, LimitStatus, Stats, Status};
pub(crate) use text::{Chain, OneLine};
