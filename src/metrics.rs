//! Exports a pool's [`stats`](Pool::stats) through the [`metrics`] crate.
//!
//! ```
//! # fn serve(pool: ebbpool::Pool<impl ebbpool::Manager>) {
//! let publisher = ebbpool::metrics::Publisher::new(&pool);
//! // Before each scrape, or on a timer:
//! publisher.publish();
//! # }
//! ```
//!
//! Names that start with `db.client.connection` are OpenTelemetry's. The rest start with `ebbpool`.
//! A checkout does no work for any of them.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::{fmt, mem};

use metrics::{Label, Unit};
use parking_lot::Mutex;

use crate::engine::Engine;
use crate::{CloseReason, Counts, Histogram, Manager, Pool, Stats, Status, Verdict};

/// The most values that one `publish` records in a histogram. Recorders take them one at a time.
const MAX_SAMPLES: u64 = 2_000_000;

static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    pools: BTreeMap::new(),
    labels: BTreeMap::new(),
    numbers: BTreeMap::new(),
    until_sweep: 0,
});

/// A pool's address, and the name under which it is published.
type Key = (usize, String);

/// Every pool that has had a publisher. An entry outlives the publishers, as the recorder's
/// counters do.
struct Registry {
    pools: BTreeMap<Key, Arc<Registration>>,
    /// Who got each label last.
    labels: BTreeMap<Arc<str>, Key>,
    /// For each name, the number up to which its labels have been found taken since the last sweep.
    numbers: BTreeMap<String, usize>,
    /// How many more registrations come before the next sweep.
    until_sweep: usize,
}

/// One pool under one name. All its publishers share this.
struct Registration {
    /// This also keeps the pool's address from being reused, so the address identifies the pool.
    pool: Weak<dyn AnyPool>,
    /// The name, made unique: two pools with one label would overwrite each other's gauges.
    label: Arc<str>,
    last_published: Mutex<Stats>,
}

/// A pool, whatever its manager.
trait AnyPool: Send + Sync {
    fn is_closed(&self) -> bool;
}

impl<M: Manager> AnyPool for Engine<M> {
    fn is_closed(&self) -> bool {
        self.closed.load()
    }
}

impl Registry {
    /// Finds the pool's registration under `name`, or makes one with a free label.
    fn register(&mut self, pool: Weak<dyn AnyPool>, name: &str) -> Arc<Registration> {
        let key = (pool.as_ptr().addr(), name.to_owned());
        let last_published = match self.pools.get(&key) {
            Some(known) if self.labels.get(&known.label) == Some(&key) => return Arc::clone(known),
            // The pool is closed, and another has taken its label.
            Some(known) => known.last_published.lock().clone(),
            None => Stats::default(),
        };
        self.sweep_if_due();
        let label = self.free_label(name);
        self.labels.insert(Arc::clone(&label), key.clone());
        let new = Arc::new(Registration {
            pool,
            label,
            last_published: Mutex::new(last_published),
        });
        self.pools.insert(key, Arc::clone(&new));
        new
    }

    fn free_label(&mut self, name: &str) -> Arc<str> {
        let owner = |label: &str| self.pools.get(self.labels.get(label)?);
        let number = self.numbers.entry(name.to_owned()).or_insert(1);
        let mut label = name.to_owned();
        while owner(&label).is_some_and(Registration::needs_label) {
            *number += 1;
            label = format!("{name}-{number}");
        }
        label.into()
    }

    /// Forgets the pools that are gone. A large registry does so rarely, which keeps the mean cost
    /// of a registration low.
    fn sweep_if_due(&mut self) {
        self.until_sweep = self.until_sweep.checked_sub(1).unwrap_or_else(|| {
            self.pools.retain(|_, known| known.pool.strong_count() > 0);
            self.labels.retain(|_, key| self.pools.contains_key(key));
            self.numbers.clear();
            self.pools.len() / 32
        });
    }
}

impl Registration {
    /// Whether it has a publisher, or its pool is open and so may get another.
    fn needs_label(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1 || self.pool.upgrade().is_some_and(|pool| !pool.is_closed())
    }
}

/// Sends one pool's figures to the current recorder whenever it is asked to.
///
/// It holds a handle to the pool, and so keeps it open. Publishers of one pool under one name
/// carry on from each other, so no event is counted twice.
pub struct Publisher<M: Manager> {
    pool: Pool<M>,
    registration: Arc<Registration>,
}

impl<M: Manager> Publisher<M> {
    /// Labels the figures with the pool's [name](crate::Builder::name). If another open pool has
    /// that label, this one adds `-2`, `-3` and so on.
    #[must_use]
    pub fn new(pool: &Pool<M>) -> Self {
        Self::named(pool, pool.name())
    }

    /// The same, with `name` in place of the pool's.
    #[must_use]
    pub fn named(pool: &Pool<M>, name: &str) -> Self {
        let engine = Arc::downgrade(pool.engine());
        Self {
            pool: pool.clone(),
            registration: REGISTRY.lock().register(engine, name),
        }
    }

    /// Sets the gauges, and adds what has happened since the last call to counters and histograms.
    ///
    /// Counters are exact. So is a histogram's count, up to two million values a call. Beyond that
    /// it gets a sample with the same distribution.
    pub fn publish(&self) {
        // Held throughout, so that an older snapshot cannot overwrite a newer one's gauges.
        let mut last_published = self.registration.last_published.lock();
        let earlier = mem::replace(&mut *last_published, self.pool.stats());
        let interval = &*last_published - &earlier;

        let label = Arc::clone(&self.registration.label);
        let pool_name = Label::new("db.client.connection.pool.name", label);
        let series = Series(vec![pool_name]);
        series.sizes(&interval.status);
        series.counts(&interval.counts);
        series.times(&interval);
        series.load(&interval);
        series.verdict(self.pool.diagnose().verdict());
    }
}

impl<M: Manager> fmt::Debug for Publisher<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher")
            .field("name", &self.registration.label)
            .finish_non_exhaustive()
    }
}

/// The metrics that carry these labels.
struct Series(Vec<Label>);

impl Series {
    #[rustfmt::skip]
    fn sizes(&self, status: &Status) {
        for (state, count) in [("idle", status.idle), ("used", status.in_use)] {
            let series = self.with("db.client.connection.state", state);
            series.level("db.client.connection.count", "Connections idle or lent", count);
        }
        for (state, count) in [
            ("opening", status.opening),
            ("checking", status.checking),
            ("closing", status.closing),
            ("stuck", status.stuck),
            ("abandoned", status.abandoned),
        ] {
            self.with("state", state).level("ebbpool.calls", "Calls into the manager", count);
        }
        self.level("db.client.connection.limit", "The limit on the pool's size", status.max_size);
        self.level("db.client.connection.max", "Deprecated: use the limit", status.max_size);
        self.level("db.client.connection.idle.max", "The most that can be idle", status.max_size);
        self.level("db.client.connection.idle.min", "The size when quiet", status.min_size);
        self.level("db.client.connection.pending_requests", "Callers waiting", status.waiting);
        self.level("ebbpool.target", "The size that the pool aims for", status.target);
        self.level("ebbpool.ceiling", "The most that the congestion guard lends", status.ceiling);
    }

    #[rustfmt::skip]
    fn counts(&self, counts: &Counts) {
        self.count("db.client.connection.timeouts", "Callers who timed out", counts.timeouts);
        self.count("ebbpool.checkouts", "Connections lent", counts.checkouts);
        self.count("ebbpool.refusals", "Callers who found the queue full", counts.refusals);
        self.count("ebbpool.shed", "Callers shed from a standing queue", counts.shed);
        self.count("ebbpool.cancellations", "Waits that were cancelled", counts.cancellations);
        self.count("ebbpool.connects", "Connects that succeeded", counts.connects);
        self.count("ebbpool.connect_failures", "Connects that failed", counts.connect_failures);
        self.count("ebbpool.abandoned", "Calls that overran their timeout", counts.abandoned);
        for &reason in CloseReason::ALL {
            let series = self.with("reason", reason);
            series.count("ebbpool.closes", "Connections that left the pool", counts.closes(reason));
        }
    }

    #[rustfmt::skip]
    fn times(&self, stats: &Stats) {
        self.histogram("db.client.connection.wait_time", "Waits for a connection", &stats.wait);
        self.histogram("db.client.connection.use_time", "How long loans lasted", &stats.hold);
        self.histogram("db.client.connection.create_time", "Connect times", &stats.connect);
        self.histogram("ebbpool.check_time", "Check and reset times", &stats.check);
        for (name, help, time) in [
            ("ebbpool.longest_wait", "The longest wait since last published", stats.wait.max()),
            ("ebbpool.longest_hold", "The longest loan since last published", stats.hold.max()),
            ("ebbpool.oldest_wait", "The age of the oldest caller waiting", stats.oldest_wait),
        ] {
            self.gauge(name, help, Unit::Seconds, time.as_secs_f64());
        }
    }

    #[rustfmt::skip]
    fn load(&self, stats: &Stats) {
        for (name, help, share) in [
            ("ebbpool.occupancy", "The share lent since last published", stats.occupancy()),
            ("ebbpool.pressure", "The average of waits that grows the pool", stats.pressure),
            ("ebbpool.idleness", "The average idle share that shrinks the pool", stats.idleness),
        ] {
            self.gauge(name, help, Unit::Count, share);
        }
    }

    /// Sets every verdict, so that the one that held before falls to 0.
    fn verdict(&self, current: Verdict) {
        for &verdict in Verdict::ALL {
            let series = self.with("verdict", verdict);
            let holds = usize::from(verdict == current);
            series.level("ebbpool.verdict", "1 for the diagnosis that holds", holds);
        }
    }

    fn with(&self, key: &'static str, value: impl fmt::Display) -> Self {
        Self([&self.0[..], &[Label::new(key, value.to_string())]].concat())
    }

    fn level(&self, name: &'static str, help: &'static str, value: usize) {
        self.gauge(name, help, Unit::Count, value as f64);
    }

    fn gauge(&self, name: &'static str, help: &'static str, unit: Unit, value: f64) {
        metrics::describe_gauge!(name, unit, help);
        metrics::gauge!(name, self.0.iter()).set(value);
    }

    fn count(&self, name: &'static str, help: &'static str, added: u64) {
        metrics::describe_counter!(name, Unit::Count, help);
        metrics::counter!(name, self.0.iter()).increment(added);
    }

    fn histogram(&self, name: &'static str, help: &'static str, times: &Histogram) {
        metrics::describe_histogram!(name, Unit::Seconds, help);
        let histogram = metrics::histogram!(name, self.0.iter());
        let share = (MAX_SAMPLES as f64 / times.count() as f64).min(1.0);
        // Rounding the running total keeps many small buckets from all rounding to nothing.
        let (mut seen, mut recorded) = (0, 0);
        for (time, count) in times.buckets() {
            seen += count;
            let due = (seen as f64 * share).round() as usize;
            histogram.record_many(time, due - recorded);
            recorded = due;
        }
    }
}
