//! The pool's behaviour through its public API, against a scripted manager.
//!
//! A comment such as "r2d2 #116" names the report in another pool's tracker that a test stems from.

mod fake;
mod journal;
mod rig;

mod cancellation;
mod closing;
mod diagnosis;
mod errors;
mod failed_connects;
mod guard;
mod holders;
mod keyed;
mod lending;
mod liveness;
mod observers;
mod panics;
mod process;
mod queueing;
mod release;
mod resizing;
mod retirement;
mod settings;
mod shared_limit;
mod sizing;
mod stats;
mod stress;
mod stuck_calls;
mod warm_up;
mod workers;

/// What nearly every module uses.
mod prelude {
    pub use std::thread;
    pub use std::time::{Duration, Instant};

    pub use ebbpool::{Cause, CloseReason, Error, Failure, Pool, Pooled, Release, Verdict};

    pub use crate::fake::Step::*;
    pub use crate::fake::*;
    pub use crate::journal::*;
    pub use crate::rig::*;
}
