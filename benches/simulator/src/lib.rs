//! The library's own source, and a model of the world that runs its core on virtual time.
//!
//! The core is private to the library, so this package includes the source.

// The library's unit tests and doctests run in its own package.
#![cfg(not(any(test, doctest)))]
#![expect(dead_code, reason = "`KeyedPool` is left out")]

#[path = "../../../src/builder.rs"]
mod builder;
#[path = "../../../src/cancel.rs"]
mod cancel;
#[path = "../../../src/config.rs"]
mod config;
#[path = "../../../src/core/mod.rs"]
mod core;
#[path = "../../../src/engine/mod.rs"]
mod engine;
#[path = "../../../src/error.rs"]
mod error;
#[path = "../../../src/insight/mod.rs"]
mod insight;
#[path = "../../../src/limit.rs"]
mod limit;
#[path = "../../../src/manager.rs"]
mod manager;
#[path = "../../../src/policy/mod.rs"]
mod policy;
#[path = "../../../src/pool.rs"]
mod pool;
#[path = "../../../src/pooled.rs"]
mod pooled;
#[path = "../../../src/runtime/mod.rs"]
mod runtime;
#[path = "../../../src/sync.rs"]
mod sync;
#[path = "../../../src/virtual_pool.rs"]
mod virtual_pool;

pub mod model;

pub use {builder::*, cancel::*, config::*, error::*, insight::*};
pub use {limit::*, manager::*, policy::*, pool::*, pooled::*};
