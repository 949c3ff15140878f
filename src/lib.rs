//! A blocking connection pool that sizes itself, with no async runtime.
#![warn(missing_docs, missing_debug_implementations, unreachable_pub)]

mod builder;
mod cancel;
mod config;
mod engine;
mod error;
mod insight;
mod manager;
mod policy;
mod pool;
mod pooled;
#[cfg(feature = "postgres")]
pub mod postgres;
mod runtime;
mod sync;

#[cfg(feature = "imap")]
pub mod imap;
#[cfg(feature = "metrics")]
pub mod metrics;
#[cfg(feature = "r2d2")]
pub mod r2d2;

pub use builder::Builder;
pub use cancel::CancelToken;
pub use config::ConfigError;
pub use error::{Cause, Error, InternalError, Report};
pub use insight::{
    Call, CloseReason, Counts, Diagnosis, Histogram, Holder, Observer, Stats, Status, Verdict,
};
pub use manager::{Failure, FnManager, Manager, Release};
pub use policy::{Decision, Discipline, Tuning};
pub use pool::Pool;
pub use pooled::Pooled;
