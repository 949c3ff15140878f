//! A blocking connection pool that sizes itself, with no async runtime.
#![warn(missing_docs, missing_debug_implementations, unreachable_pub)]

#[cfg(feature = "imap")]
pub mod imap;
mod manager;

pub use manager::{Failure, FnManager, Manager, Release};
