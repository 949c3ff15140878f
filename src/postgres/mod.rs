//! Pooled connections to PostgreSQL, through the [`postgres`] crate.
//!
//! ```no_run
//! use ebbpool::Pool;
//! use ebbpool::postgres::PostgresManager;
//! use postgres::NoTls;
//!
//! let manager = PostgresManager::parse("postgres://app@localhost/shop", NoTls)?
//!     .setup("SET statement_timeout = '5s'");
//! let pool = Pool::builder(manager).max_size(16).build()?;
//!
//! let mut conn = pool.get()?;
//! let row = conn.cached().query_one("SELECT $1::int + 1", &[&41])?;
//! assert_eq!(row.get::<_, i32>(0), 42);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! After each release a worker clears the session (see [`Reset`]), so a lock can outlive
//! `drop(conn)` by a round trip. The pool needs no async runtime, but each [`postgres::Client`]
//! embeds a single-threaded tokio runtime, and panics if it is used from async code.

mod cache;
mod connection;
mod conninfo;
mod error;
mod manager;
mod reset;
mod sql;

pub use cache::Cached;
pub use connection::Connection;
pub use conninfo::{ParseError, parse_config};
pub use error::Error;
pub use manager::PostgresManager;
pub use reset::Reset;
