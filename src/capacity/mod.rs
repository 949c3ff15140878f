//! Arithmetic for choosing a pool's limits.
//!
//! The sizer finds a good size below `max_size`. Only you know what `max_size` the server can
//! afford once every process has a pool. State that in a [`Budget`], and check it in a test:
//!
//! ```
//! use ebbpool::capacity::{Budget, PoolPlan, Scenario};
//!
//! let ceilings = Budget::new(240)
//!     .reserve("administration", 20)
//!     .reserve("migrations", 40)
//!     .pool(PoolPlan::new("web", 10).max_abandoned(5))
//!     .scenario(Scenario::new("rolling deployment").processes("web", 12))
//!     .ceilings()?;
//! assert_eq!(ceilings["web"], 15);
//! # Ok::<(), ebbpool::capacity::Error>(())
//! ```
//!
//! The functions estimate the demand and the other limits. Their rates are per second.

mod budget;
mod error;
mod formulas;
mod plan;

pub use budget::Budget;
pub use error::Error;
pub use formulas::{
    busy_connections, cpu_use, jobs_in_service, longest_wait, queue_bound, share, workers_for_cpu,
};
pub use plan::{PoolPlan, Scenario};
