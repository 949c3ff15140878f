//! Pools the connections of any [`r2d2::ManageConnection`].
//!
//! ```
//! # fn pool(manager: impl r2d2::ManageConnection) -> Result<(), Box<dyn std::error::Error>> {
//! use ebbpool::{Pool, r2d2::Adapter};
//!
//! let pool = Pool::builder(Adapter::new(manager)).max_size(16).build()?;
//! let conn = pool.get()?;
//! # Ok(())
//! # }
//! ```
//!
//! Such a manager cannot keep every promise of the pool's:
//!
//! - It resets nothing: what a borrower leaves on a connection reaches the next one, unless
//!   `has_broken` objects.
//! - `has_broken` runs on the thread that returns the connection, so a slow one delays that thread.
//! - Its calls take no timeout. The pool abandons one that hangs, but cannot end it.
//!
//! A database that lives inside its connection, such as SQLite's `:memory:`, needs
//! [`Adapter::single_connection`].

use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{any, fmt};

use parking_lot::Mutex;
use r2d2::{CustomizeConnection, ManageConnection, NopConnectionCustomizer};

use crate::{Builder, Failure, Manager, Pool, Release};

type Classify<E> = dyn Fn(&E) -> Failure + Send + Sync;

/// Makes a [`Manager`] of an r2d2 manager. The pool lends that manager's own connections.
pub struct Adapter<M: ManageConnection> {
    manager: M,
    customizer: Box<dyn CustomizeConnection<M::Connection, M::Error>>,
    classify: Box<Classify<M::Error>>,
    supply: Supply,
}

enum Supply {
    Many(Turnover),
    /// The lock is held while connecting, so that two attempts cannot both succeed.
    Single {
        opened: Mutex<bool>,
    },
}

impl<M: ManageConnection> Adapter<M> {
    /// Wraps `manager`.
    pub fn new(manager: M) -> Self {
        Self {
            manager,
            customizer: Box::new(NopConnectionCustomizer),
            classify: Box::new(|_| Failure::Transient),
            supply: Supply::Many(Turnover::new()),
        }
    }

    /// Sets what runs after each connect and before each close, as in r2d2. Both run on a worker.
    #[must_use]
    pub fn connection_customizer(
        mut self,
        customizer: Box<dyn CustomizeConnection<M::Connection, M::Error>>,
    ) -> Self {
        self.customizer = customizer;
        self
    }

    /// Tells a wrong password or a full server from other failed connects, which r2d2's trait
    /// cannot. Without this, all are [`Failure::Transient`].
    #[must_use]
    pub fn classify_with(
        mut self,
        classify: impl Fn(&M::Error) -> Failure + Send + Sync + 'static,
    ) -> Self {
        self.classify = Box::new(classify);
        self
    }

    /// Starts a pool of one connection that is never replaced, for an in-memory SQLite database or
    /// diesel's test transaction.
    ///
    /// The pool does not ping, retire or abandon that connection. It still closes it after a
    /// borrower's panic, a `has_broken` that says so, [`discard`](crate::Pooled::discard) or
    /// [`invalidate`](Pool::invalidate). From then on every checkout fails with
    /// [`Error::NotReplaced`]: no setting of the builder's makes it open a second one.
    pub fn single_connection(mut self) -> Builder<Self> {
        let opened = Mutex::new(false);
        self.supply = Supply::Single { opened };
        Pool::builder(self)
            .min_size(1)
            .max_size(1)
            .max_lifetime(None)
            .keepalive(None)
            .check_after(Duration::MAX)
            .check_timeout(Duration::MAX)
            .connect_timeout(Duration::MAX)
    }

    /// The r2d2 manager.
    pub fn inner(&self) -> &M {
        &self.manager
    }

    fn open(&self) -> Result<M::Connection, Error> {
        let opened = self.manager.connect().and_then(|mut conn| {
            self.customizer.on_acquire(&mut conn)?;
            Ok(conn)
        });
        opened.map_err(|error| Error::manager(&error, (self.classify)(&error)))
    }
}

impl<M: ManageConnection> Manager for Adapter<M> {
    type Connection = M::Connection;
    type Error = Error;

    fn connect(&self, _timeout: Duration) -> Result<M::Connection, Error> {
        match &self.supply {
            Supply::Many(turnover) => self.open().inspect(|_| turnover.on_open::<M::Connection>()),
            Supply::Single { opened } => {
                let mut opened = opened.lock();
                if *opened {
                    return Err(Error::NotReplaced);
                }
                self.open().inspect(|_| *opened = true)
            }
        }
    }

    fn check(&self, conn: &mut M::Connection, _timeout: Duration) -> Result<(), Error> {
        let checked = self.manager.is_valid(conn);
        checked.map_err(|error| Error::manager(&error, Failure::Transient))
    }

    fn close(&self, conn: M::Connection, _timeout: Duration) {
        if let Supply::Many(turnover) = &self.supply {
            turnover.closed.fetch_add(1, Relaxed);
        }
        self.customizer.on_release(conn);
    }

    fn classify(&self, error: &Error) -> Failure {
        match error {
            Error::Manager(text) => text.failure,
            Error::NotReplaced => Failure::Permanent,
        }
    }

    fn on_release(&self, conn: &mut M::Connection) -> Release {
        if self.manager.has_broken(conn) {
            Release::Broken
        } else {
            Release::Reuse
        }
    }
}

/// Shows only the manager's type, since its own `Debug` may show a password.
impl<M: ManageConnection> fmt::Debug for Adapter<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Adapter<{}>", any::type_name::<M>())
    }
}

/// Notices when a pool starts again from no connections, which no in-memory database survives.
///
/// r2d2's trait does not say where a database lives, so this can only warn.
struct Turnover {
    opened: AtomicUsize,
    closed: AtomicUsize,
    warning: Once,
}

impl Turnover {
    fn new() -> Self {
        Self {
            opened: AtomicUsize::new(0),
            closed: AtomicUsize::new(0),
            warning: Once::new(),
        }
    }

    fn on_open<C>(&self) {
        let earlier = self.opened.fetch_add(1, Relaxed);
        let all_replaced = earlier > 0 && self.closed.load(Relaxed) >= earlier;
        if all_replaced && any::type_name::<C>().to_lowercase().contains("sqlite") {
            self.warning.call_once(|| {
                log::warn!(
                    "a pool replaced its last SQLite connection. A file is unaffected, but a \
                     `:memory:` database is now empty: use `Adapter::single_connection` for one"
                );
            });
        }
    }
}

/// Why an [`Adapter`] has no connection to offer.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The r2d2 manager or its customizer failed.
    #[error(transparent)]
    Manager(ErrorText),
    /// The one connection of [`Adapter::single_connection`] is gone.
    #[error(
        "the pool's single connection is never replaced, and is gone: a borrower panicked, left \
         it broken, discarded or detached it, or the pool was invalidated"
    )]
    NotReplaced,
}

impl Error {
    fn manager(error: &dyn std::error::Error, failure: Failure) -> Self {
        Self::Manager(ErrorText::new(error, failure))
    }
}

/// The message of an error that may not be `Send`, with one such copy for each of its sources.
#[derive(Clone, Debug)]
pub struct ErrorText {
    message: String,
    source: Option<Box<ErrorText>>,
    failure: Failure,
}

impl ErrorText {
    fn new(error: &dyn std::error::Error, failure: Failure) -> Self {
        #[expect(deprecated, reason = "older drivers implement only `cause`")]
        let source = error.source().or_else(|| error.cause());
        Self {
            message: error.to_string(),
            source: source.map(|source| Box::new(Self::new(source, failure))),
            failure,
        }
    }
}

impl fmt::Display for ErrorText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ErrorText {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}
