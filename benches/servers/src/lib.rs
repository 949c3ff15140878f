//! What the benchmarks on real servers share.

pub mod shop;
#[path = "../../support/mod.rs"]
mod support;
#[path = "../../support/table.rs"]
mod table;

pub use support::*;
pub use table::*;
