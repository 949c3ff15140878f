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

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Instant;
use std::{fmt, ptr};

use metrics::{Label, Unit};
use parking_lot::Mutex;

use crate::{CloseReason, Counts, Histogram, Manager, Pool, Stats, Status, Verdict};

/// The most values that one `publish` records in a histogram. Recorders take them one at a time.
const MAX_SAMPLES: u64 = 4096;

/// The pool labels now in use. Two pools with one label would overwrite each other's gauges.
static LABELS: Mutex<BTreeSet<Arc<str>>> = Mutex::new(BTreeSet::new());

/// What has been published, by the name that was asked for and the pool's address. It outlives the
/// publishers, as the recorder's counters do.
static PROGRESS: Mutex<BTreeMap<(String, usize), SharedProgress>> = Mutex::new(BTreeMap::new());

type SharedProgress = Arc<Mutex<Progress>>;

/// How far one pool's figures have been published under one name.
#[derive(Default)]
struct Progress {
    /// The figures last published, and a moment just after they were taken.
    published: Option<(Stats, Instant)>,
    label: Weak<PoolLabel>,
}

impl Progress {
    /// Returns what has happened since the last call, and takes it as published.
    fn advance(&mut self, pool: &Pool<impl Manager>) -> Stats {
        let earlier = self.published.take();
        let earlier = earlier.map(|(stats, taken)| (stats, taken.elapsed()));
        let stats = pool.stats();
        let interval = match earlier {
            // A new pool can have the address of one that is gone, but is then younger than `since`.
            // The same pool is older by its earlier age, half of which is a margin for the clock.
            Some((earlier, since)) if stats.elapsed >= since + earlier.elapsed / 2 => {
                &stats - &earlier
            }
            _ => stats.clone(),
        };
        self.published = Some((stats, Instant::now()));
        interval
    }
}

/// A label that no other pool has, until this is dropped.
struct PoolLabel(Arc<str>);

impl PoolLabel {
    fn claim(name: &str) -> Self {
        let mut labels = LABELS.lock();
        let (mut unique, mut number) = (Arc::from(name), 1);
        while !labels.insert(Arc::clone(&unique)) {
            number += 1;
            unique = format!("{name}-{number}").into();
        }
        Self(unique)
    }
}

impl Drop for PoolLabel {
    fn drop(&mut self) {
        LABELS.lock().remove(&self.0);
    }
}

/// Sends one pool's figures to the current recorder whenever it is asked to.
///
/// It holds a handle to the pool, and so keeps it open. Publishers of one pool under one name
/// carry on from each other, so no event is counted twice.
pub struct Publisher<M: Manager> {
    // Declared first, so that the label is free before another pool can take this one's address.
    label: Arc<PoolLabel>,
    pool: Pool<M>,
    progress: SharedProgress,
}

impl<M: Manager> Publisher<M> {
    /// Labels the figures with the pool's [name](crate::Builder::name). If another pool has
    /// that label, this one adds `-2`, `-3` and so on.
    #[must_use]
    pub fn new(pool: &Pool<M>) -> Self {
        Self::named(pool, pool.name())
    }

    /// The same, with `name` in place of the pool's.
    #[must_use]
    pub fn named(pool: &Pool<M>, name: &str) -> Self {
        let key = (name.to_owned(), ptr::from_ref(pool.manager()).addr());
        let progress = Arc::clone(PROGRESS.lock().entry(key).or_default());
        let label = {
            let shared = &mut progress.lock().label;
            let label = (shared.upgrade()).unwrap_or_else(|| Arc::new(PoolLabel::claim(name)));
            *shared = Arc::downgrade(&label);
            label
        };
        Self {
            label,
            pool: pool.clone(),
            progress,
        }
    }

    /// Sets the gauges, and adds what has happened since the last call to counters and histograms.
    ///
    /// Counters are exact. A histogram gets at most 4,096 values a call, spread evenly over the
    /// interval's distribution, so above that its count and sum fall short.
    pub fn publish(&self) {
        // Held throughout, so that an older snapshot cannot overwrite a newer one's gauges.
        let mut progress = self.progress.lock();
        let interval = progress.advance(&self.pool);

        let pool_name = Label::new("db.client.connection.pool.name", Arc::clone(&self.label.0));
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
            .field("name", &self.label.0)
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
