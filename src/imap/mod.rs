//! Pools sessions of the [`imap`] crate.
//!
//! ```no_run
//! use ebbpool::Pool;
//! use ebbpool::imap::{Credentials, ImapManager, Security};
//!
//! let credentials = Credentials::password("ada", std::env::var("IMAP_PASSWORD")?);
//! let manager = ImapManager::new("imap.example.org", 993, Security::Tls, credentials);
//! let pool = Pool::builder(manager).max_size(4).build()?;
//!
//! let mut session = pool.get()?;
//! println!("{} messages", session.examine("INBOX")?.exists);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The next borrower finds no mailbox selected and no responses queued. The pool never sends
//! `CLOSE` or `EXPUNGE`, so mail that is marked `\Deleted` stays until a borrower removes it.

mod capabilities;
mod connection;
mod credentials;
mod dialogue;
mod error;
mod framing;
mod handshake;
mod manager;
mod refusal;
mod socket;
mod stream;
mod tls;

/// The version of the `imap` crate that sessions come from.
pub use ::imap;
/// The version of `imap-proto` whose types, such as `NameAttribute`, appear in results.
pub use imap_proto;
/// The version of `rustls` that [`ImapManager::tls_config`] takes.
pub use rustls;

pub use connection::{Connection, Session};
pub use credentials::Credentials;
pub use error::{Error, Phase};
pub use manager::{ImapManager, Security};
pub use refusal::Refusal;
