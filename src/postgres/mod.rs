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
//! let row = conn.query_one("SELECT $1::int + 1", &[&41])?;
//! assert_eq!(row.get::<_, i32>(0), 42);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Each release clears the session (see [`Reset`]), and no borrower waits for that. The pool needs
//! no async runtime, but each [`postgres::Client`] embeds a single-threaded tokio runtime, and
//! panics if it is used from async code.

mod cache;
mod call;
mod cancel;
mod connect;
mod connection;
mod conninfo;
mod endpoint;
mod error;
mod fast_path;
mod generic_client;
mod guard;
mod hosts;
#[cfg(feature = "postgres-tls")]
mod libpq;
mod manager;
mod reset;
mod session;
mod session_attrs;
mod sql;
mod startup;
mod transaction;
mod transport;
mod wire;

pub use cache::Cached;
pub use call::ToStatement;
pub use cancel::CancelToken;
pub use connection::Connection;
pub use conninfo::{ParseError, parse_config};
pub use error::Error;
pub use generic_client::GenericClient;
#[cfg(feature = "postgres-tls")]
pub use libpq::Tls;
pub use manager::PostgresManager;
pub use reset::Reset;
pub use session_attrs::SessionAttrs;
pub use transaction::{Transaction, TransactionBuilder};
