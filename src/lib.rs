//! A blocking connection pool that sizes itself, with no async runtime.
//!
//! ```
//! use ebbpool::{FnManager, Pool};
//! use std::net::{TcpListener, TcpStream};
//!
//! # let server = TcpListener::bind("127.0.0.1:0")?;
//! # let address = server.local_addr()?;
//! let manager = FnManager::new(
//!     move |timeout| TcpStream::connect_timeout(&address, timeout),
//!     |stream, _timeout| stream.peer_addr().map(drop),
//! );
//! let pool = Pool::builder(manager).max_size(16).build()?;
//!
//! let conn = pool.get()?;
//! assert_eq!(conn.peer_addr()?, address);
//! drop(conn); // Returns at once. A worker pings the connection before it is lent again.
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! - A [`Manager`] opens, checks and resets connections, and only workers wait for that. So
//!   [`Pool::get`] keeps its deadline, and dropping a [`Pooled`] never blocks, whatever the server
//!   does.
//! - The pool grows while callers wait, shrinks when connections stand idle, and can lend fewer
//!   when more would only slow the server. [`Builder`] has the limits, and [`capacity`] helps to choose
//!   them.
//! - Pools can share a [`Limit`], and a [`KeyedPool`] keeps one for each tenant or account.
//! - An [`Error`] says what the pool was doing. [`Pool::diagnose`], [`Pool::stats`] and an
//!   [`Observer`] say more.
//!
//! # Features
//!
//! All are off by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `postgres` | A manager for the `postgres` crate, which embeds tokio in each client |
//! | `postgres-tls` | `postgres`, and connecting as `psql` does: TLS by rustls, `PG*` variables, `.pgpass` |
//! | `imap` | A manager for the `imap` crate, with rustls |
//! | `r2d2` | An adapter for any r2d2 manager |
//! | `diesel` | diesel's connection traits for [`Pooled`], and `r2d2` |
//! | `metrics` | Export through the `metrics` crate |
//! | `serde` | `Settings` from a file, and `Serialize` for [`Status`], [`Stats`] and [`Diagnosis`] |
#![warn(missing_docs, missing_debug_implementations, unreachable_pub)]

mod builder;
mod cancel;
mod config;
mod core;
mod engine;
mod error;
mod insight;
mod keyed;
mod limit;
mod manager;
mod policy;
mod pool;
mod pooled;
mod runtime;
#[cfg(feature = "serde")]
mod serde;
mod sync;
#[cfg(any(feature = "imap", feature = "postgres-tls"))]
mod tls;
#[cfg(test)]
mod virtual_pool;

pub mod capacity;
#[cfg(feature = "diesel")]
pub mod diesel;
#[cfg(feature = "imap")]
pub mod imap;
#[cfg(feature = "metrics")]
pub mod metrics;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "r2d2")]
pub mod r2d2;

pub use builder::Builder;
pub use cancel::CancelToken;
pub use config::ConfigError;
pub use error::{Cause, Error, InternalError, Report};
pub use insight::{
    Call, CloseReason, Counts, Diagnosis, Histogram, Holder, LimitStatus, Observer, Stats, Status,
    Verdict,
};
pub use keyed::{Key, KeyedPool};
pub use limit::Limit;
pub use manager::{Failure, FnManager, Manager, Release};
pub use policy::{Decision, Discipline, Tuning};
pub use pool::Pool;
pub use pooled::Pooled;

#[cfg(feature = "serde")]
pub use self::serde::Settings;

/// Runs the manual's code as doctests.
#[cfg(doctest)]
#[cfg_attr(feature = "postgres-tls", doc = include_str!("../README.md"))]
#[cfg_attr(feature = "postgres", doc = include_str!("../docs/postgres.md"))]
#[cfg_attr(feature = "postgres-tls", doc = include_str!("../docs/postgres-connecting.md"))]
#[cfg_attr(feature = "postgres-tls", doc = include_str!("../docs/failover.md"))]
#[cfg_attr(feature = "postgres", doc = include_str!("../docs/tenants.md"))]
#[cfg_attr(feature = "imap", doc = include_str!("../docs/imap.md"))]
#[cfg_attr(feature = "r2d2", doc = include_str!("../docs/from-r2d2.md"))]
#[cfg_attr(feature = "metrics", doc = include_str!("../docs/metrics.md"))]
#[cfg_attr(feature = "serde", doc = include_str!("../docs/settings.md"))]
#[doc = include_str!("../docs/behaviour.md")]
#[doc = include_str!("../docs/operating.md")]
#[doc = include_str!("../docs/sizing.md")]
struct Manual;
