//! The handle through which a program borrows connections.

use std::fmt;
use std::panic::{Location, RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::builder::Builder;
use crate::cancel::CancelToken;
use crate::config::{self, ConfigError};
use crate::engine::{Engine, Terms};
use crate::error::Error;
use crate::insight::{Diagnosis, Holder, Stats, Status};
use crate::manager::Manager;
use crate::pooled::Pooled;
use crate::sync;

/// A pool of connections. Clones are handles to the same pool.
///
/// Dropping the last handle closes the pool. That waits at most 250 ms, and not for lent
/// connections, which work until they are returned.
///
/// A pool does not survive `fork`. A child can build its own, but must not use or drop its parent's.
///
/// ```
/// # use ebbpool::{FnManager, Pool};
/// # use std::{convert::Infallible, thread};
/// # let manager = FnManager::<u32, Infallible>::new(|_| Ok(0), |_, _| Ok(()));
/// let pool = Pool::builder(manager).max_size(4).build()?;
/// let handle = pool.clone();
/// let job = thread::spawn(move || handle.get().map(|mut conn| *conn += 1));
/// job.join().unwrap()?;
/// assert_eq!(pool.stats().counts.checkouts, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Pool<M: Manager>(Arc<Owner<M>>);

/// Counts the handles apart from the workers and connections that also keep the engine alive.
struct Owner<M: Manager> {
    engine: Arc<Engine<M>>,
    drop_timeout: Duration,
}

impl<M: Manager> Drop for Owner<M> {
    fn drop(&mut self) {
        self.engine.close_idle(self.drop_timeout);
    }
}

impl<M: Manager> Pool<M> {
    /// Starts building a pool of `manager`'s connections.
    pub fn builder(manager: M) -> Builder<M> {
        Builder::new(manager)
    }

    pub(crate) fn new(engine: Arc<Engine<M>>, drop_timeout: Duration) -> Self {
        Self(Arc::new(Owner {
            engine,
            drop_timeout,
        }))
    }

    /// Borrows a connection, waiting up to [`acquire_timeout`](Builder::acquire_timeout).
    ///
    /// # Errors
    ///
    /// See [`Error`]. A caller's timeout cancels no connect or ping.
    #[inline]
    #[track_caller]
    pub fn get(&self) -> Result<Pooled<M>, Error<M::Error>> {
        self.borrow(|| self.terms(self.engine().config.acquire_timeout))
    }

    /// Borrows a connection, waiting up to `timeout`.
    ///
    /// Zero never waits, but a miss starts a connect or a ping for the next caller.
    /// [`Duration::MAX`] waits for ever.
    ///
    /// # Errors
    ///
    /// As for [`get`](Self::get).
    #[inline]
    #[track_caller]
    pub fn get_timeout(&self, timeout: Duration) -> Result<Pooled<M>, Error<M::Error>> {
        self.borrow(|| self.terms(timeout))
    }

    /// Borrows a connection, waiting until `deadline`. One in the past acts as a zero timeout.
    ///
    /// # Errors
    ///
    /// As for [`get`](Self::get).
    #[inline]
    #[track_caller]
    pub fn get_deadline(&self, deadline: Instant) -> Result<Pooled<M>, Error<M::Error>> {
        self.borrow(|| self.terms(sync::time_until(deadline)))
    }

    /// Borrows a connection, waiting up to `timeout` or until another thread cancels `token`.
    ///
    /// # Errors
    ///
    /// [`Error::Cancelled`], also if the token was cancelled before; or as for [`get`](Self::get).
    #[track_caller]
    pub fn get_cancellable(
        &self,
        timeout: Duration,
        token: &CancelToken,
    ) -> Result<Pooled<M>, Error<M::Error>> {
        if token.is_cancelled() {
            return Err(self.engine().refuse_cancelled());
        }
        self.borrow(|| Terms {
            cancel: Some(token),
            ..self.terms(timeout)
        })
    }

    /// Borrows a connection without queueing behind other borrowers. It does wait for a connect or
    /// a ping, as [`get`](Self::get) does.
    ///
    /// # Errors
    ///
    /// [`Error::QueueFull`] at once if all are lent and the pool cannot grow; or as for `get`.
    #[inline]
    #[track_caller]
    pub fn try_get(&self) -> Result<Pooled<M>, Error<M::Error>> {
        self.borrow(|| Terms {
            max_waiters: 0,
            ..self.terms(self.engine().config.acquire_timeout)
        })
    }

    /// Opens `min_size` connections now, retrying transient failures. From then on the pool keeps
    /// that many open, even if this call fails.
    ///
    /// # Errors
    ///
    /// [`Error::Connect`] after a permanent failure, [`Error::Timeout`] with the cause, or
    /// [`Error::Closed`].
    pub fn warm_up(&self, timeout: Duration) -> Result<(), Error<M::Error>> {
        self.engine().warm_up(timeout)
    }

    /// Sets `min_size` and `max_size`. Surplus connections close: the idle ones now, and others
    /// as they return. A pool that [holds data](Manager::holds_data) keeps a `min_size` of at
    /// least 1.
    ///
    /// # Errors
    ///
    /// The range is one that [`Builder::build`] would refuse. Nothing changes.
    pub fn resize(&self, min: usize, max: usize) -> Result<(), ConfigError> {
        config::check_sizes(min, max)?;
        let engine = self.engine();
        engine.resize(min.max(engine.config.holds_data.into()), max);
        Ok(())
    }

    /// Makes sure that no connection that exists or is opening now is lent again, and ends any
    /// back-off. Call it after a failover or a change of credentials. Borrowers are not disturbed.
    pub fn invalidate(&self) {
        self.engine().invalidate();
    }

    /// Fails all waiters and later callers, closes idle connections, and waits up to `timeout` for
    /// the others to return and close.
    ///
    /// Returns what remains: [`size`](Status::size) is zero if all are closed. The rest close as
    /// they return.
    pub fn close(&self, timeout: Duration) -> Status {
        self.engine().close(timeout)
    }

    /// The pool's gauges.
    #[must_use]
    pub fn status(&self) -> Status {
        self.engine().status()
    }

    /// Distributions and counts since the pool was built. Subtract two for an interval.
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.engine().stats()
    }

    /// A verdict on the last 5 to 10 seconds, with its evidence and what to do.
    #[must_use]
    pub fn diagnose(&self) -> Diagnosis {
        self.engine().diagnose()
    }

    /// Who holds the lent connections, the longest first.
    #[must_use]
    pub fn holders(&self) -> Vec<Holder> {
        self.engine().holders()
    }

    /// The [name](Builder::name) of the pool.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.engine().config.name
    }

    /// The manager that the pool was built with.
    #[must_use]
    pub fn manager(&self) -> &M {
        &self.engine().manager
    }

    #[inline]
    #[track_caller]
    fn borrow<'a>(&self, terms: impl FnOnce() -> Terms<'a>) -> Result<Pooled<M>, Error<M::Error>> {
        let entry = self.engine().get(Location::caller(), terms)?;
        Ok(Pooled::new(entry))
    }

    fn terms(&self, timeout: Duration) -> Terms<'static> {
        Terms {
            timeout,
            max_waiters: self.engine().config.max_waiters,
            cancel: None,
        }
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine<M>> {
        &self.0.engine
    }
}

impl<M: Manager> Clone for Pool<M> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

// No user code runs under the pool's lock, and a connection that meets a panic is closed.
impl<M: Manager> UnwindSafe for Pool<M> {}
impl<M: Manager> RefUnwindSafe for Pool<M> {}

impl<M: Manager> fmt::Debug for Pool<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("name", &self.name())
            .field("status", &self.status())
            .finish_non_exhaustive()
    }
}
