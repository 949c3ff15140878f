//! Choosing a pool's settings.

use std::fmt;
use std::time::Duration;

use crate::config::{self, Config, ConfigError};
use crate::engine::{DROP_TIMEOUT, Engine};
use crate::insight::{Observer, Observers};
use crate::limit::Limit;
use crate::manager::Manager;
use crate::policy::{Discipline, Tuning};
use crate::pool::Pool;

/// The settings of a [`Pool`], from [`Pool::builder`].
///
/// Setters never panic; [`build`](Self::build) names a setting that is wrong. Any time may be
/// [`Duration::MAX`].
#[must_use = "a builder does nothing until `build` is called"]
pub struct Builder<M> {
    manager: M,
    config: Config,
    observers: Vec<Box<dyn Observer>>,
    limit: Option<Limit>,
}

impl<M: Manager> Builder<M> {
    pub(crate) fn new(manager: M) -> Self {
        let builder = Self {
            manager,
            config: Config::default(),
            observers: Vec::new(),
            limit: None,
        };
        if builder.manager.holds_data() {
            // A caller who waits for a ping could be given a new connection, without the data.
            let unpinged = builder.check_after(Duration::MAX).keepalive(None);
            return unpinged.min_size(1);
        }
        builder
    }

    /// Names the pool in errors, logs, events and metrics. Default: `pool`.
    pub fn name(mut self, name: impl AsRef<str>) -> Self {
        self.config.name = name.as_ref().into();
        self
    }

    /// The size that a quiet pool falls to. Default: 2, or `max_size` if that is less.
    ///
    /// Connections open on demand, unless you call [`Pool::warm_up`].
    pub fn min_size(mut self, size: usize) -> Self {
        self.config.min_size = Some(size);
        self
    }

    /// The most connections that may be opening, open or closing at once, from 1 to 65,536.
    /// Default: 10.
    pub fn max_size(mut self, size: usize) -> Self {
        self.config.max_size = size;
        self
    }

    /// Counts the pool's connections against a limit that other pools share. `max_size` still
    /// holds, and `min_size` yields to callers of the others.
    pub fn limit(mut self, limit: &Limit) -> Self {
        self.limit = Some(limit.clone());
        self
    }

    /// How long [`Pool::get`] waits. Default: 30 s.
    pub fn acquire_timeout(mut self, timeout: Duration) -> Self {
        self.config.acquire_timeout = timeout;
        self
    }

    /// How many callers may queue beyond the room that is left to grow. One more gets
    /// [`Error::QueueFull`](crate::Error::QueueFull) at once. Default: 1,024.
    ///
    /// A server should set about the pool's size.
    pub fn max_waiters(mut self, waiters: usize) -> Self {
        self.config.max_waiters = waiters;
        self
    }

    /// The order in which waiters are served. Default: first in, first out.
    pub fn discipline(mut self, discipline: Discipline) -> Self {
        self.config.discipline = discipline;
        self
    }

    /// Whether a transient connect failure fails the waiters at once. Default: they go on waiting,
    /// unless the pool has never connected.
    pub fn fail_fast(mut self, fail_fast: bool) -> Self {
        self.config.fail_fast = fail_fast;
        self
    }

    /// How long a connect may take. Default: 10 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.config.connect_timeout = timeout;
        self
    }

    /// How long a check, a reset or a close may take. Default: 5 s.
    pub fn check_timeout(mut self, timeout: Duration) -> Self {
        self.config.check_timeout = timeout;
        self
    }

    /// A connection that was last verified longer ago is pinged before it is lent. Zero pings on
    /// every checkout. Default: 1 s.
    pub fn check_after(mut self, age: Duration) -> Self {
        self.config.check_after = age;
        self
    }

    /// How often idle connections are pinged, less up to 25% at random. Keep it under the server's
    /// idle timeout. A ping does not count as use. Default: 2 min.
    pub fn keepalive(mut self, period: Option<Duration>) -> Self {
        self.config.keepalive = period;
        self
    }

    /// The age at which a connection is closed, less up to 25% at random. A borrower is never
    /// disturbed. Default: 30 min.
    pub fn max_lifetime(mut self, lifetime: Option<Duration>) -> Self {
        self.config.max_lifetime = lifetime;
        self
    }

    /// How often a connection is lent before it is closed, less up to 25% at random.
    /// Default: no limit.
    pub fn max_uses(mut self, uses: Option<u64>) -> Self {
        self.config.max_uses = uses;
        self
    }

    /// The wait that the pool grows to stay under. Default: 20 ms.
    pub fn target_wait(mut self, wait: Duration) -> Self {
        self.config.target_wait = wait;
        self
    }

    /// How long the pool keeps the size that its last peak needed. An unused pool is at `min_size`
    /// within four times this. Default: 30 s.
    pub fn shrink_after(mut self, time: Duration) -> Self {
        self.config.shrink_after = time;
        self
    }

    /// Whether to lend fewer connections when more would only slow the server. Default: off.
    ///
    /// It finds out by trying, which costs a healthy server a little. Leave it off where borrowers
    /// take a second connection or wait for each other.
    pub fn congestion_guard(mut self, on: bool) -> Self {
        self.config.congestion_guard = on;
        self
    }

    /// The constants of the sizing rules.
    pub fn tuning(mut self, tuning: Tuning) -> Self {
        self.config.tuning = tuning;
        self
    }

    /// The most workers that this pool keeps in the manager's calls at once, those that overran
    /// their timeout aside. Default: `max_size`. Work that no caller waits for takes at most 4.
    pub fn max_workers(mut self, workers: usize) -> Self {
        self.config.max_workers = Some(workers);
        self
    }

    /// How many calls that overran their timeout do not count against `max_size`. Any more keep
    /// their slots. Default: `max_size`.
    ///
    /// The server can see `max_size + max_abandoned` connections at worst, so zero makes the bound
    /// strict.
    pub fn max_abandoned(mut self, calls: usize) -> Self {
        self.config.max_abandoned = Some(calls);
        self
    }

    /// Reports a connection that is held this long: once then, and again when it returns.
    /// Default: off.
    pub fn long_hold(mut self, threshold: Option<Duration>) -> Self {
        self.config.long_hold = threshold;
        self
    }

    /// Adds an observer of the pool's events.
    pub fn observer(mut self, observer: impl Observer) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    /// Builds the pool. This opens no connection and starts no thread.
    ///
    /// # Errors
    ///
    /// Names a setting that is wrong, and the values that it accepts.
    pub fn build(self) -> Result<Pool<M>, ConfigError> {
        self.build_with(DROP_TIMEOUT)
    }

    /// `drop_timeout` is how long the last handle waits for idle connections to close.
    pub(crate) fn build_with(mut self, drop_timeout: Duration) -> Result<Pool<M>, ConfigError> {
        self.config.check()?;
        if let Some(limit) = &self.limit {
            config::check_limit(limit.status().max_size)?;
        }
        self.config.holds_data = self.manager.holds_data();
        if self.config.holds_data {
            // Any of these could close the last connection, and the data with it.
            let min_size = self.config.sizing().min.max(1);
            self = self.min_size(min_size).max_lifetime(None).max_uses(None);
        }
        let observers = Observers::new(self.observers);
        let engine = Engine::new(self.manager, self.config, observers, self.limit);
        Ok(Pool::new(engine, drop_timeout))
    }
}

impl<M> fmt::Debug for Builder<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Builder").field(&self.config).finish()
    }
}
