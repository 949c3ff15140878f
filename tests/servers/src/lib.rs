//! Throw-away servers on loopback, for tests and benchmarks. Linux only.
//!
//! Each server has a folder and a port of its own, and goes away with its value. It also goes away
//! when the process ends in any other way, so it may live in a `static`. Whatever goes wrong here
//! is a panic.
//!
//! ```
//! use server_tests::{Options, Postgres, Server, eventually};
//!
//! let server = Postgres::with(Options::new().tls().setting("work_mem", "8MB"));
//! let client = server.config().connect(server.tls())?;
//! assert_eq!(server.connections(), 1);
//! drop(client);
//! eventually("the backend exits", || server.connections() == 0);
//! # Ok::<(), postgres::Error>(())
//! ```

pub mod faults;

mod certificates;
mod cluster;
mod console;
mod daemon;
mod dovecot;
mod example;
mod folder;
mod pgbouncer;
mod poll;
mod port;
mod postgresql;
mod process;
mod proxy;
mod redis;
mod server;

pub use certificates::Certificates;
pub use cluster::Cluster;
pub use dovecot::Dovecot;
pub use example::example;
pub use pgbouncer::PgBouncer;
pub use poll::{PATIENCE, eventually, wait_for};
pub use port::Port;
pub use postgresql::{DATABASE, Postgres};
pub use process::{Frozen, Process};
pub use proxy::Proxy;
pub use redis::Redis;
pub use server::{HOST, Options, PASSWORD, Server, USER};
