//! What the benchmarks on real servers share.

#[path = "../../support/mod.rs"]
mod support;

pub use support::*;
