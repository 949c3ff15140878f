//! Why a caller got no connection.

use std::any::Any;
use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use crate::config::ConfigError;
use crate::insight::{Chain, Diagnosis, Holder, LimitStatus, OneLine, Status};

/// Why a pool lent no connection. `E` is the manager's error.
///
/// Where a connect failed, [`source`](StdError::source) is the manager's error, for every caller
/// that it concerns. `{}` leaves the source out, for reporters that print it themselves. `{:#}` and
/// `{:?}` give the whole chain on one line.
///
/// ```
/// # use ebbpool::{Cause, Error, FnManager, Pool};
/// # use std::{convert::Infallible, time::Duration};
/// # let manager = FnManager::<(), Infallible>::new(|_| Ok(()), |_, _| Ok(()));
/// let pool = Pool::builder(manager).max_size(1).build()?;
/// let _the_only_one = pool.get()?;
///
/// let Err(Error::Timeout(report)) = pool.get_timeout(Duration::from_millis(5)) else {
///     unreachable!()
/// };
/// assert_eq!(report.cause(), Cause::AllLent);
/// println!("borrowed at {}", report.holders()[0].location);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[non_exhaustive]
pub enum Error<E> {
    /// No connection came by the deadline.
    Timeout(Report<E>),
    /// The caller would have queued behind too many others, or behind any in
    /// [`try_get`](crate::Pool::try_get).
    QueueFull(Report<E>),
    /// A standing queue turned the caller away. See [`Discipline`](crate::Discipline).
    Shed(Report<E>),
    /// A connect failed, and waiting would not help.
    Connect(Arc<E>),
    /// The manager panicked in a connect, or a thread would not start. Both count as transient.
    Internal(InternalError),
    /// The settings that a [`KeyedPool`](crate::KeyedPool) was given for this key are wrong.
    Config(ConfigError),
    /// The pool is closed.
    Closed,
    /// The caller's [`CancelToken`](crate::CancelToken) was cancelled.
    Cancelled,
}

impl<E> Error<E> {
    /// What the pool was doing, if the error is a timeout or a refusal.
    #[must_use]
    pub fn report(&self) -> Option<&Report<E>> {
        match self {
            Self::Timeout(report) | Self::QueueFull(report) | Self::Shed(report) => Some(report),
            _ => None,
        }
    }
}

impl<E: StdError + 'static> fmt::Display for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            _ if f.alternate() => Chain(self).fmt(f),
            Self::Timeout(report) => write!(f, "timed out after {:.1?} {report}", report.waited()),
            Self::QueueFull(report) => write!(f, "no room to wait {report}"),
            Self::Shed(report) => write!(f, "shed after {:.1?} {report}", report.waited()),
            Self::Connect(_) => f.write_str("could not connect"),
            Self::Internal(error) => OneLine(&error.to_string()).fmt(f),
            Self::Config(error) => error.fmt(f),
            Self::Closed => f.write_str("the pool is closed"),
            Self::Cancelled => f.write_str("the wait for a connection was cancelled"),
        }
    }
}

/// The message, since this is what `unwrap` and `main` print.
impl<E: StdError + 'static> fmt::Debug for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:#}")
    }
}

// By hand, because a derived `source` would be the `Arc`, which does not downcast to `E`.
impl<E: StdError + 'static> StdError for Error<E> {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self {
            Self::Connect(error) => Some(&**error),
            Self::Internal(error) => error.source(),
            _ => self.report()?.0.fault.as_ref().map(Fault::as_error),
        }
    }
}

/// A failure of something other than the server.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum InternalError {
    /// The manager panicked, with this message.
    Panic(String),
    /// The system would not start a thread.
    Spawn(Arc<io::Error>),
}

impl fmt::Display for InternalError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            _ if f.alternate() => Chain(self).fmt(f),
            Self::Panic(message) => write!(f, "the manager panicked: {message}"),
            Self::Spawn(_) => f.write_str("could not start a thread"),
        }
    }
}

impl StdError for InternalError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self {
            Self::Panic(_) => None,
            Self::Spawn(error) => Some(&**error),
        }
    }
}

impl InternalError {
    pub(crate) fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or_else(|| payload.downcast_ref::<&str>().copied());
        Self::Panic(message.unwrap_or("no message").to_owned())
    }
}

pub(crate) type SharedError = Arc<dyn StdError + Send + Sync>;

/// Why a call into the manager failed.
#[derive(Debug)]
pub(crate) enum Fault<E> {
    Driver(Arc<E>),
    Internal(InternalError),
}

impl<E: StdError + 'static> Fault<E> {
    pub(crate) fn as_error(&self) -> &(dyn StdError + 'static) {
        match self {
            Self::Driver(error) => &**error,
            Self::Internal(error) => error,
        }
    }

    pub(crate) fn driver_error(&self) -> Option<&E> {
        self.as_error().downcast_ref()
    }

    pub(crate) fn into_shared(self) -> SharedError
    where
        E: Send + Sync,
    {
        match self {
            Self::Driver(error) => error,
            Self::Internal(error) => Arc::new(error),
        }
    }
}

impl<E> Clone for Fault<E> {
    fn clone(&self) -> Self {
        match self {
            Self::Driver(error) => Self::Driver(Arc::clone(error)),
            Self::Internal(error) => Self::Internal(error.clone()),
        }
    }
}

impl<E> From<Fault<E>> for Error<E> {
    fn from(fault: Fault<E>) -> Self {
        match fault {
            Fault::Driver(error) => Self::Connect(error),
            Fault::Internal(error) => Self::Internal(error),
        }
    }
}

/// What kept a caller from a connection at the moment it gave up or was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// Every connection was lent.
    AllLent,
    /// As many were lent as the congestion guard allows.
    Throttled,
    /// Connects were failing. The error's `source` is the last failure.
    ConnectsFailing,
    /// Connects had neither succeeded nor failed.
    #[non_exhaustive]
    Connecting {
        /// How long the oldest had run.
        oldest: Duration,
    },
    /// Every open connection was lent, and the pool had yet to grow.
    Growing,
    /// The connections that were not lent were being checked, reset or closed.
    Checking,
    /// The slots that were not lent were held by calls that overran their timeout.
    Stuck,
    /// The [`Limit`](crate::Limit) that the pool shares had no slot for it.
    SharedLimit,
}

/// What a pool was doing when it turned a caller away.
#[derive(Debug)]
pub struct Report<E>(Box<Details<E>>);

#[derive(Debug)]
pub(crate) struct Details<E> {
    pub(crate) pool: Arc<str>,
    pub(crate) waited: Duration,
    pub(crate) cause: Cause,
    pub(crate) status: Status,
    pub(crate) limit: Option<LimitStatus>,
    pub(crate) holders: Vec<Holder>,
    pub(crate) diagnosis: Diagnosis,
    pub(crate) fault: Option<Fault<E>>,
}

impl<E> Report<E> {
    pub(crate) fn new(details: Details<E>) -> Self {
        Self(Box::new(details))
    }

    /// How long the caller waited.
    #[must_use]
    pub fn waited(&self) -> Duration {
        self.0.waited
    }

    /// What stood in the way at that moment.
    #[must_use]
    pub fn cause(&self) -> Cause {
        self.0.cause
    }

    /// The pool's gauges. `waiting` leaves this caller out.
    #[must_use]
    pub fn status(&self) -> Status {
        self.0.status
    }

    /// The shared limit and the pools that held it, if that was the [cause](Cause::SharedLimit).
    #[must_use]
    pub fn limit(&self) -> Option<&LimitStatus> {
        self.0.limit.as_ref()
    }

    /// The three longest holders, the longest first.
    #[must_use]
    pub fn holders(&self) -> &[Holder] {
        &self.0.holders
    }

    /// The verdict on the last few seconds.
    #[must_use]
    pub fn diagnosis(&self) -> &Diagnosis {
        &self.0.diagnosis
    }
}

impl<E: StdError + 'static> fmt::Display for Report<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { pool, status, .. } = &*self.0;
        write!(f, "in {pool:?}: ")?;
        match self.cause() {
            Cause::AllLent => f.write_str("all lent"),
            Cause::Throttled => write!(f, "the congestion guard lends {}", status.ceiling),
            Cause::ConnectsFailing => f.write_str("connects failing"),
            Cause::Growing => f.write_str("the pool had yet to grow"),
            Cause::Connecting { oldest } if oldest < Duration::from_millis(10) => {
                write!(f, "connecting for {oldest:.1?}")
            }
            Cause::Connecting { oldest } => write!(f, "connects hanging for {oldest:.1?}"),
            Cause::Checking => f.write_str("connections being checked or closed"),
            Cause::Stuck => f.write_str("slots stuck in calls that overran their timeout"),
            Cause::SharedLimit => f.write_str("the shared limit is reached"),
        }?;
        if let Some(limit) = self.limit() {
            write!(f, ": {limit}")?;
        }
        write!(f, " ({status})")?;
        for (rank, holder) in self.holders().iter().enumerate() {
            write!(f, "{}{holder}", if rank == 0 { "; held " } else { ", " })?;
        }
        write!(f, "; {}", self.diagnosis())?;
        match &self.0.fault {
            Some(fault) if f.alternate() => write!(f, ": {}", Chain(fault.as_error())),
            _ => Ok(()),
        }
    }
}
