//! How a pool explains itself: statistics, a diagnosis, events and the log.

mod diagnosis;
mod histogram;
mod logger;
mod meter;
mod observer;
mod sampler;
mod stats;

pub(crate) use diagnosis::Scene;
pub use diagnosis::{Diagnosis, Verdict};
pub use histogram::Histogram;
pub(crate) use logger::{Chain, OneLine};
pub(crate) use meter::Meter;
pub(crate) use observer::{Audience, Outbox};
pub use observer::{Call, CloseReason, Holder, Observer};
pub(crate) use sampler::HoldSampler;
pub use stats::{Counts, Stats, Status};
