//! The library's own source, compiled against loom, and the means to write models of it.
//!
//! Only `sync` and `runtime` differ from the library's. The models are in `tests/models`.

// The library's unit tests and doctests would use loom's types outside a model.
#![cfg(not(any(test, doctest)))]
#![expect(dead_code, reason = "`KeyedPool` is left out")]

#[path = "../../src/builder.rs"]
mod builder;
#[path = "../../src/cancel.rs"]
mod cancel;
#[path = "../../src/config.rs"]
mod config;
#[path = "../../src/core/mod.rs"]
mod core;
#[path = "../../src/engine/mod.rs"]
mod engine;
#[path = "../../src/error.rs"]
mod error;
#[path = "../../src/insight/mod.rs"]
mod insight;
#[path = "../../src/limit.rs"]
mod limit;
#[path = "../../src/manager.rs"]
mod manager;
#[path = "../../src/policy/mod.rs"]
mod policy;
#[path = "../../src/pool.rs"]
mod pool;
#[path = "../../src/pooled.rs"]
mod pooled;

pub mod model;
pub mod runtime;
mod sync;

pub use {builder::*, cancel::*, config::*, error::*, insight::*};
pub use {limit::*, manager::*, policy::*, pool::*, pooled::*};
