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
//! A SQLite connection may hold an in-memory database, so SQLite has rules of its own: see
//! [`Adapter::in_memory`].

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{any, fmt, thread};

use parking_lot::Mutex;
use r2d2::{CustomizeConnection, ManageConnection, NopConnectionCustomizer};

use crate::insight::Chain;
use crate::{Builder, Failure, Manager, Pool, Release};

type Classify<E> = dyn Fn(&E) -> Failure + Send + Sync;

/// Makes a [`Manager`] of an r2d2 manager. The pool lends that manager's own connections.
pub struct Adapter<M: ManageConnection> {
    manager: M,
    customizer: Box<dyn CustomizeConnection<M::Connection, M::Error>>,
    classify: Box<Classify<M::Error>>,
    storage: Storage,
    supply: Supply,
    /// Whether `on_release` has rejected a connection since the last close. A panic shows only on
    /// the borrower's thread, so the worker that closes the connection cannot ask again.
    has_rejected: AtomicBool,
    /// Keeps a shared in-memory database open from a rejected connection's close to the next
    /// connect. It is never lent.
    placeholder: Mutex<Option<M::Connection>>,
}

/// Where the database lives.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Storage {
    /// On a server or in a file.
    External,
    /// In a file or in memory. This is SQLite, and r2d2's trait does not say which.
    Unknown,
    Memory,
}

impl Storage {
    /// Goes by the type's name, since depending on a driver would tie users to one version of it.
    fn of<Connection>() -> Self {
        let name = any::type_name::<Connection>().to_ascii_lowercase();
        match name.contains("sqlite") {
            true => Self::Unknown,
            false => Self::External,
        }
    }
}

enum Supply {
    Many,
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
            storage: Storage::of::<M::Connection>(),
            supply: Supply::Many,
            has_rejected: AtomicBool::new(false),
            placeholder: Mutex::new(None),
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

    /// Says whether the database lives in memory, which r2d2's trait cannot tell.
    ///
    /// | | `max_lifetime`, `max_uses` | Shrinks to | After a borrower's panic |
    /// |---|---|---|---|
    /// | `false`, and the default for all but SQLite | apply | `min_size` | closed |
    /// | The default for a connection type with `sqlite` in its path | do not apply | at least 1 | closed |
    /// | `true` | do not apply | at least 1 | kept, unless `has_broken` objects |
    ///
    /// The trait has no way to roll back, so only a close ends a transaction that was begun with a
    /// plain `BEGIN`. A file and a shared cache outlive that close. A private `:memory:` database
    /// does not, so declare it with `true`.
    #[must_use]
    pub fn in_memory(mut self, in_memory: bool) -> Self {
        self.storage = match in_memory {
            true => Storage::Memory,
            false => Storage::External,
        };
        self
    }

    /// Starts a pool of one connection that is never replaced, for SQLite's `:memory:` or diesel's
    /// test transaction.
    ///
    /// The pool treats that connection as [`in_memory`](Self::in_memory), and never abandons it.
    /// If it is lost all the same, as to `has_broken`, [`discard`](crate::Pooled::discard) or
    /// [`invalidate`](Pool::invalidate), every later checkout fails with [`Error::NotReplaced`]: no
    /// setting of the builder's makes the pool open a second one.
    pub fn single_connection(mut self) -> Builder<Self> {
        let opened = Mutex::new(false);
        self.supply = Supply::Single { opened };
        Pool::builder(self.in_memory(true))
            .max_size(1)
            .check_timeout(Duration::MAX)
            .connect_timeout(Duration::MAX)
    }

    /// The r2d2 manager.
    pub fn inner(&self) -> &M {
        &self.manager
    }

    /// Precedes the close of a rejected connection, which may be the database's last.
    fn hold_database_open(&self) {
        if let Ok(placeholder) = self.manager.connect() {
            *self.placeholder.lock() = Some(placeholder);
        }
        if self.storage == Storage::Unknown {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| {
                log::warn!(
                    target: "ebbpool",
                    "closed a SQLite connection that met a panic or was left broken. A file or a \
                     shared cache is unaffected, but a private `:memory:` database is lost: see \
                     `Adapter::in_memory`"
                );
            });
        }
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
            Supply::Many => self.open().inspect(|_| *self.placeholder.lock() = None),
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
        let will_be_replaced = matches!(self.supply, Supply::Many);
        if self.holds_data() && will_be_replaced && self.has_rejected.swap(false, Relaxed) {
            self.hold_database_open();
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
        let release = if self.manager.has_broken(conn) {
            Release::Broken
        } else if thread::panicking() && self.storage != Storage::Memory {
            // The borrower may have left a transaction open, which only a close can end.
            Release::Retire
        } else {
            return Release::Reuse;
        };
        self.has_rejected.store(true, Relaxed);
        release
    }

    fn holds_data(&self) -> bool {
        self.storage != Storage::External
    }
}

/// Shows only the manager's type, since its own `Debug` may show a password.
impl<M: ManageConnection> fmt::Debug for Adapter<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Adapter<{}>", any::type_name::<M>())
    }
}

/// Why an [`Adapter`] has no connection to offer. `{:#}` prints its sources too.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// The r2d2 manager or its customizer failed.
    Manager(ErrorText),
    /// The one connection of [`Adapter::single_connection`] is gone.
    NotReplaced,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Manager(text) => text.fmt(f),
            Self::NotReplaced => f.write_str(
                "the pool's single connection is never replaced, and is gone: a borrower panicked, \
                 left it broken, discarded or detached it, or the pool was invalidated",
            ),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Manager(text) => text.source(),
            Self::NotReplaced => None,
        }
    }
}

impl Error {
    fn manager(error: &dyn std::error::Error, failure: Failure) -> Self {
        let wrap = |source: Option<ErrorText>, message| ErrorText {
            message,
            source: source.map(Box::new),
            failure,
        };
        let innermost_first = Chain(error).messages().into_iter().rev();
        let text = innermost_first.fold(None, |source, message| Some(wrap(source, message)));
        Self::Manager(text.expect("a chain starts with the error itself"))
    }
}

/// The message of an error that may not be `Send`, with one such copy for each of its sources.
///
/// A source that the message already quotes is left out.
#[derive(Clone, Debug)]
pub struct ErrorText {
    message: String,
    source: Option<Box<ErrorText>>,
    failure: Failure,
}

impl fmt::Display for ErrorText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.alternate() {
            return Chain(self).fmt(f);
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for ErrorText {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}
