//! A pool for each key, under one limit.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard, ShardedLockWriteGuard};

use crate::engine::{DROP_TIMEOUT, Engine};
use crate::policy::Time;
use crate::runtime::{Alarm, Runtime};
use crate::{Builder, CancelToken, ConfigError, Diagnosis, Error, Limit, Manager};
use crate::{Pool, Pooled, Stats, Status, sync};

/// The pause between two scans for pools to forget. It doubles while no key is added.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A scan also starts once there are twice as many keys as after the last, and this many more.
const FEW_KEYS: usize = 64;

/// A pool for each key, such as a tenant or a mail account, all under one [`Limit`]. Clones are
/// handles to the same pools, and dropping the last closes them.
///
/// A key's pool is built on first use, and forgotten some time after it has become empty and
/// unused. A key reaches no log, error or metric, unless you [name](Builder::name) its pool after
/// it.
///
/// ```
/// # use ebbpool::{FnManager, KeyedPool, Limit, Pool};
/// # use std::convert::Infallible;
/// let tenants = KeyedPool::new(&Limit::new(40), |tenant: &String| {
///     let database = format!("shop_{tenant}");
///     let manager = FnManager::<_, Infallible>::new(move |_| Ok(database.clone()), |_, _| Ok(()));
///     Pool::builder(manager).max_size(8)
/// });
/// assert_eq!(*tenants.get("acme")?, "shop_acme");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct KeyedPool<K: Key, M: Manager>(Arc<Owner<K, M>>);

/// What a [`KeyedPool`] asks of its keys.
pub trait Key: Hash + Eq + Send + Sync + 'static {}

impl<K: Hash + Eq + Send + Sync + 'static> Key for K {}

type Answer<M> = Result<Pooled<M>, Error<<M as Manager>::Error>>;
/// Callers of one key share this while its pool is built, so that the map need not be locked.
type Cell<M> = Arc<OnceLock<Result<Pool<M>, ConfigError>>>;
type Configure<K, M> = dyn Fn(&K) -> Builder<M> + Send + Sync;

/// Counts the handles apart from the timer and the workers.
struct Owner<K: Key, M: Manager>(Arc<Shared<K, M>>);

struct Shared<K, M: Manager> {
    limit: Limit,
    configure: Box<Configure<K, M>>,
    runtime: &'static Runtime,
    built: Time,
    pools: ShardedLock<Pools<K, M>>,
}

struct Pools<K, M: Manager> {
    by_key: HashMap<K, Cell<M>>,
    /// Pools whose key was removed, until their connections are gone.
    removed: Vec<Cell<M>>,
    /// The summed figures of pools that have been forgotten.
    forgotten: Stats,
    closed: bool,
    pause: Duration,
    /// The number of keys at which a scan starts at once.
    scan_at_keys: usize,
}

impl<K: Key, M: Manager> KeyedPool<K, M> {
    /// `configure` gives the settings of a key's pool. It runs on the first caller of that key,
    /// while others of the same key wait, so slow work belongs in the manager's `connect`.
    pub fn new(
        limit: &Limit,
        configure: impl Fn(&K) -> Builder<M> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Owner(Arc::new(Shared {
            limit: limit.clone(),
            configure: Box::new(configure),
            runtime: Runtime::current(),
            built: sync::now(),
            pools: ShardedLock::new(Pools {
                by_key: HashMap::new(),
                removed: Vec::new(),
                forgotten: Stats::default(),
                closed: false,
                pause: SHORTEST_PAUSE,
                scan_at_keys: FEW_KEYS,
            }),
        }))))
    }

    /// As [`Pool::get`].
    ///
    /// # Errors
    ///
    /// Also [`Error::Config`], if the key's settings are wrong.
    #[track_caller]
    pub fn get<Q>(&self, key: &Q) -> Answer<M>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        pool_in(&self.cell(key)?)?.get()
    }

    /// As [`Pool::get_timeout`].
    ///
    /// # Errors
    ///
    /// As for [`get`](Self::get).
    #[track_caller]
    pub fn get_timeout<Q>(&self, key: &Q, timeout: Duration) -> Answer<M>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        pool_in(&self.cell(key)?)?.get_timeout(timeout)
    }

    /// As [`Pool::get_deadline`].
    ///
    /// # Errors
    ///
    /// As for [`get`](Self::get).
    #[track_caller]
    pub fn get_deadline<Q>(&self, key: &Q, deadline: Instant) -> Answer<M>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        pool_in(&self.cell(key)?)?.get_deadline(deadline)
    }

    /// As [`Pool::get_cancellable`].
    ///
    /// # Errors
    ///
    /// As for [`get`](Self::get).
    #[track_caller]
    pub fn get_cancellable<Q>(&self, key: &Q, timeout: Duration, token: &CancelToken) -> Answer<M>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        pool_in(&self.cell(key)?)?.get_cancellable(timeout, token)
    }

    /// As [`Pool::try_get`].
    ///
    /// # Errors
    ///
    /// As for [`get`](Self::get).
    #[track_caller]
    pub fn try_get<Q>(&self, key: &Q) -> Answer<M>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        pool_in(&self.cell(key)?)?.try_get()
    }

    /// As [`Pool::invalidate`], if the key has a pool.
    pub fn invalidate<Q>(&self, key: &Q)
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.existing(key).inspect(Pool::invalidate);
    }

    /// Closes the key's pool without waiting, which fails its waiters. The next caller gets a new
    /// one, with settings made afresh.
    pub fn remove<Q>(&self, key: &Q)
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let mut pools = self.shared().write();
        let cell = pools.by_key.remove(key);
        pools.removed.extend(cell.clone());
        drop(pools);
        if let Some(pool) = cell.as_ref().and_then(built) {
            pool.close(Duration::ZERO);
        }
    }

    /// The diagnosis of the key's pool, if it has one.
    #[must_use]
    pub fn diagnose<Q>(&self, key: &Q) -> Option<Diagnosis>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.existing(key).map(|pool| pool.diagnose())
    }

    /// As [`Pool::close`], for all pools side by side. Returns the sum of what remains.
    pub fn close(&self, timeout: Duration) -> Status {
        self.shared()
            .close(timeout, |engine, left| _ = engine.close(left));
        self.stats().status
    }

    /// The sum of all pools' figures, with those that have been forgotten. `max_size` is the
    /// limit's, and the oldest wait and the two averages are the highest of any pool.
    #[must_use]
    pub fn stats(&self) -> Stats {
        let shared = self.shared();
        let (mut total, pools) = {
            let pools = shared.read();
            (pools.forgotten.clone(), pools.all())
        };
        for stats in pools.iter().map(Pool::stats) {
            total.add_history(&stats);
            total.add_gauges(&stats);
        }
        let max_size = shared.limit.status().max_size;
        (total.status.max_size, total.status.ceiling) = (max_size, max_size);
        total.elapsed = sync::now() - shared.built;
        total
    }

    /// How many keys have a pool now.
    #[must_use]
    pub fn pools(&self) -> usize {
        self.shared().read().by_key.len()
    }

    /// The key's cell, with its pool built. While a caller has it, the pool is not forgotten.
    #[inline]
    fn cell<Q>(&self, key: &Q) -> Result<Cell<M>, Error<M::Error>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let known = self.shared().read().in_service(key).cloned();
        match known.filter(|cell| cell.get().is_some()) {
            Some(cell) => Ok(cell),
            None => self.shared().add(key),
        }
    }

    fn existing<Q>(&self, key: &Q) -> Option<Pool<M>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        built(self.shared().read().by_key.get(key)?).cloned()
    }

    fn shared(&self) -> &Arc<Shared<K, M>> {
        &self.0.0
    }
}

fn built<M: Manager>(cell: &Cell<M>) -> Option<&Pool<M>> {
    cell.get()?.as_ref().ok()
}

fn pool_in<M: Manager>(cell: &Cell<M>) -> Result<&Pool<M>, Error<M::Error>> {
    let built = cell.get().expect("`cell` builds it").as_ref();
    built.map_err(|error| Error::Config(error.clone()))
}

impl<K, M: Manager> Pools<K, M> {
    #[inline]
    fn in_service<Q>(&self, key: &Q) -> Option<&Cell<M>>
    where
        K: Key + Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.by_key.get(key).filter(|_| !self.closed)
    }

    fn all(&self) -> Vec<Pool<M>> {
        let cells = self.by_key.values().chain(&self.removed);
        cells.filter_map(built).cloned().collect()
    }
}

impl<K: Key, M: Manager> Shared<K, M> {
    // A key's `Hash` or `Eq` that panics leaves the map usable.
    fn read(&self) -> ShardedLockReadGuard<'_, Pools<K, M>> {
        self.pools.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> ShardedLockWriteGuard<'_, Pools<K, M>> {
        self.pools.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Finds or makes the key's cell, and builds its pool unless another caller does.
    #[cold]
    fn add<Q>(self: &Arc<Self>, key: &Q) -> Result<Cell<M>, Error<M::Error>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let mut pools = self.write();
        if pools.closed {
            return Err(Error::Closed);
        }
        let cell = Arc::clone(pools.by_key.entry(key.to_owned()).or_default());
        let is_crowded = pools.by_key.len() >= pools.scan_at_keys;
        pools.pause = SHORTEST_PAUSE;
        drop(pools);
        self.scan_after(if is_crowded {
            Duration::ZERO
        } else {
            SHORTEST_PAUSE
        });

        cell.get_or_init(|| {
            // The map's copy of the key cannot be used without holding its lock.
            let builder = (self.configure)(&key.to_owned()).limit(&self.limit);
            // Dropping this pool need not wait, since the keyed pool waits for all together.
            builder.build_with(Duration::ZERO)
        });
        // A `close` or a `remove` meanwhile could not see this pool.
        let is_current = (self.read().in_service(key)).is_some_and(|now| Arc::ptr_eq(now, &cell));
        if !is_current {
            pool_in(&cell)?.close(Duration::ZERO);
        }
        Ok(cell)
    }

    fn scan_after(self: &Arc<Self>, pause: Duration) {
        // If the timer does not start, it keeps the alarm until it does.
        let _ = (self.runtime).set_alarm(Arc::<Self>::downgrade(self), sync::now() + pause);
    }

    /// Runs on a worker, since it drops managers.
    fn forget_unused(self: &Arc<Self>) {
        let mut guard = self.write();
        let (pools, mut unused) = (&mut *guard, Vec::new());
        let mut keep = |cell: &Cell<M>| {
            // Under the write lock nobody can get hold of a cell that only the map has.
            let is_unused = Arc::strong_count(cell) == 1
                && built(cell).is_none_or(|pool| pool.engine().is_disposable());
            unused.extend(is_unused.then(|| Arc::clone(cell)));
            !is_unused
        };
        pools.by_key.retain(|_, cell| keep(cell));
        pools.removed.retain(keep);
        for pool in unused.iter().filter_map(built) {
            pools.forgotten.add_history(&pool.stats());
        }
        pools.scan_at_keys = 2 * pools.by_key.len() + FEW_KEYS;
        pools.by_key.shrink_to(pools.scan_at_keys);
        let next = LONGEST_PAUSE.min(2 * pools.pause);
        let pause = mem::replace(&mut pools.pause, next);
        let any_left = pools.by_key.len() + pools.removed.len() > 0;
        drop(guard);
        if any_left {
            self.scan_after(pause);
        }
    }

    /// Closes every pool, and then lets `wait` wait for each with the time that is left.
    fn close(&self, timeout: Duration, wait: fn(&Arc<Engine<M>>, Duration)) {
        let deadline = sync::now() + timeout;
        let mut guard = self.write();
        guard.closed = true;
        let pools = guard.all();
        drop(guard);
        for until in [Time::ZERO, deadline] {
            for pool in &pools {
                wait(pool.engine(), until - sync::now());
            }
        }
    }
}

impl<K: Key, M: Manager> Alarm for Shared<K, M> {
    fn ring(self: Arc<Self>) {
        let _ = self.runtime.submit(vec![Box::new(move || {
            self.forget_unused();
            Box::new(|| ())
        })]);
    }
}

impl<K: Key, M: Manager> Drop for Owner<K, M> {
    fn drop(&mut self) {
        self.0.close(DROP_TIMEOUT, Engine::close_idle);
        let alarm: Weak<Shared<K, M>> = Arc::downgrade(&self.0);
        self.0.runtime.cancel_alarm(alarm);
    }
}

impl<K: Key, M: Manager> Clone for KeyedPool<K, M> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

// As for `Pool`. A panic in `configure` leaves its key without a pool.
impl<K: Key, M: Manager> UnwindSafe for KeyedPool<K, M> {}
impl<K: Key, M: Manager> RefUnwindSafe for KeyedPool<K, M> {}

/// Leaves the keys out: they may be secrets.
impl<K: Key, M: Manager> fmt::Debug for KeyedPool<K, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedPool")
            .field("pools", &self.pools())
            .field("limit", &self.shared().limit)
            .finish_non_exhaustive()
    }
}
