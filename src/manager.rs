//! What the pool needs to know about a kind of connection.

use std::fmt;
use std::time::Duration;

/// Opens, checks and closes the connections of a [`Pool`](crate::Pool).
///
/// [`looks_alive`](Self::looks_alive) and [`on_release`](Self::on_release) run on the borrower's
/// thread. Connects, checks, resets and closes run on a worker and may block. A call should end
/// within its `timeout`, which can be as large as [`Duration::MAX`]. The pool abandons one that
/// does not, and survives one that panics. No method runs under the pool's lock.
///
/// ```
/// use std::io::{self, Read, Write};
/// use std::net::{SocketAddr, TcpStream};
/// use std::time::Duration;
///
/// struct Echo(SocketAddr);
///
/// impl ebbpool::Manager for Echo {
///     type Connection = TcpStream;
///     type Error = io::Error;
///
///     fn connect(&self, timeout: Duration) -> io::Result<TcpStream> {
///         TcpStream::connect_timeout(&self.0, timeout)
///     }
///
///     fn check(&self, stream: &mut TcpStream, timeout: Duration) -> io::Result<()> {
///         stream.set_read_timeout(Some(timeout))?;
///         stream.write_all(b"?")?;
///         stream.read_exact(&mut [0])
///     }
/// }
/// ```
pub trait Manager: Send + Sync + 'static {
    /// What the pool lends.
    type Connection: Send + 'static;
    /// Why a call failed. It reaches callers and the log, so it must hold no secret.
    type Error: std::error::Error + Send + Sync + 'static;

    /// Opens a connection.
    ///
    /// # Errors
    ///
    /// [`classify`](Self::classify) decides what the pool does about an error.
    fn connect(&self, timeout: Duration) -> Result<Self::Connection, Self::Error>;

    /// Pings an idle connection.
    ///
    /// # Errors
    ///
    /// After an error the pool closes this connection and, unless the error
    /// [`is_isolated`](Self::is_isolated), checks all others.
    fn check(&self, conn: &mut Self::Connection, timeout: Duration) -> Result<(), Self::Error>;

    /// Clears what a borrower left behind, and proves the connection alive. The default is
    /// [`check`](Self::check).
    ///
    /// # Errors
    ///
    /// After an error the pool closes this connection and, unless the error
    /// [`is_isolated`](Self::is_isolated), checks all others.
    fn reset(&self, conn: &mut Self::Connection, timeout: Duration) -> Result<(), Self::Error> {
        self.check(conn, timeout)
    }

    /// Closes a connection, healthy or not. The default drops it.
    fn close(&self, conn: Self::Connection, timeout: Duration) {
        let _ = timeout;
        drop(conn);
    }

    /// Says what kind of failure an error from [`connect`](Self::connect) is. The default is
    /// [`Failure::Transient`].
    fn classify(&self, error: &Self::Error) -> Failure {
        let _ = error;
        Failure::Transient
    }

    /// Whether an error from [`check`](Self::check) or [`reset`](Self::reset) concerns that
    /// connection alone, so that the others need no check. The default is `false`.
    fn is_isolated(&self, error: &Self::Error) -> bool {
        let _ = error;
        false
    }

    /// Takes a quick look at a connection that is about to be lent, such as whether the server has
    /// closed its socket. The default is `true`.
    ///
    /// After `false` the pool closes the connection and checks all others, and the caller waits for
    /// another until its original deadline. A connection that comes straight from a connect, a
    /// check or a reset is lent without this look.
    ///
    /// This runs on the borrowing thread, and must not block. `reset_timeout` is for a manager that
    /// begins a reset in [`on_release`](Self::on_release): the borrower's first call should wait no
    /// longer for that reset to end.
    fn looks_alive(&self, conn: &mut Self::Connection, reset_timeout: Duration) -> bool {
        let _ = (conn, reset_timeout);
        true
    }

    /// Says where a returned connection goes. The default is [`Release::Reset`].
    ///
    /// This runs on the releasing thread, and must not block.
    fn on_release(&self, conn: &mut Self::Connection) -> Release {
        let _ = conn;
        Release::Reset
    }

    /// Whether data may live in the connections, as with an in-memory database. The default is
    /// `false`.
    ///
    /// If so, the pool closes none for its age, its uses or a shared limit, and shrinks to no fewer
    /// than one. By default it also pings none, and opens a second only for a second borrower.
    ///
    /// After a borrower's panic, [`on_release`](Self::on_release) decides whether the connection
    /// stays.
    fn holds_data(&self) -> bool {
        false
    }
}

/// Where a returned connection goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Release {
    /// To a worker, for [`Manager::reset`].
    Reset,
    /// Straight to the idle queue. This does not count as verifying it.
    Reuse,
    /// As [`Reuse`](Self::Reuse), but if it then stays idle, a worker calls [`Manager::reset`]
    /// within about a second. The next borrower may get it first.
    ResetIfIdle,
    /// It is healthy, but must not be lent again: the pool closes it and leaves the others alone.
    Retire,
    /// It is dead: the pool closes it and checks all others.
    Broken,
}

/// What a failed connect says about the next one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Failure {
    /// It may work in a moment, as after a refused or dropped connection.
    Transient,
    /// It will fail until someone acts, as after a wrong password.
    Permanent,
    /// The server is at its connection limit.
    ServerFull,
}

/// A [`Manager`] made of two closures: one connects, and one pings.
///
/// The ping runs on a worker after each release, and before a connection that has been idle for
/// long is lent. The [crate's first example](crate) uses one.
pub struct FnManager<C, E> {
    connect: Box<Connect<C, E>>,
    check: Box<Check<C, E>>,
}

type Connect<C, E> = dyn Fn(Duration) -> Result<C, E> + Send + Sync;
type Check<C, E> = dyn Fn(&mut C, Duration) -> Result<(), E> + Send + Sync;

impl<C, E> FnManager<C, E> {
    /// Takes [`Manager::connect`] and [`Manager::check`] as closures.
    pub fn new(
        connect: impl Fn(Duration) -> Result<C, E> + Send + Sync + 'static,
        check: impl Fn(&mut C, Duration) -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        Self {
            connect: Box::new(connect),
            check: Box::new(check),
        }
    }
}

impl<C, E> Manager for FnManager<C, E>
where
    C: Send + 'static,
    E: std::error::Error + Send + Sync + 'static,
{
    type Connection = C;
    type Error = E;

    fn connect(&self, timeout: Duration) -> Result<C, E> {
        (self.connect)(timeout)
    }

    fn check(&self, conn: &mut C, timeout: Duration) -> Result<(), E> {
        (self.check)(conn, timeout)
    }
}

impl<C, E> fmt::Debug for FnManager<C, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FnManager").finish_non_exhaustive()
    }
}
