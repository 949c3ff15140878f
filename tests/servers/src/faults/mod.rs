//! Faults put to a pool under load, for the tests and the benchmark alike.
//!
//! A [`Rig`] holds a server and a proxy, and gives orders to a *client*: a process with nothing in
//! it but the pool and its borrowers, so that its threads, descriptors and memory can be counted.
//! The client reports every job, and an [`Outcome`] sums them up.

mod census;
mod client;
mod fault;
mod journal;
mod outcome;
mod protocol;
mod remote;
mod rig;
mod target;
mod usage;

use std::time::Duration;

pub use client::run_client;
pub use fault::{FEW, Fault};
pub use outcome::{Audit, Outcome};
pub use protocol::{Contender, Job, JobResult, Moment};
pub use rig::Rig;
pub use target::ServerKind;
pub use usage::Usage;

/// The pool's `max_size`.
pub const MAX_SIZE: usize = 4;
/// How long a `get` may wait.
pub const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(1);
/// ebbpool's `check_timeout`. Its default would only make every case longer.
pub const CHECK_TIMEOUT: Duration = Duration::from_secs(1);
/// The limit on a connect, where the pool or its manager has one.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// How soon service should resume once the server is back.
pub const PROMPTLY: Duration = Duration::from_millis(500);
/// The largest `max_size` of a pool that is resized at random.
pub const LARGEST_SIZE: usize = 8;

/// More threads than connections, so that some wait.
const BORROWERS: u64 = 6;
