//! The figures that a pool publishes.

use std::fmt;
use std::ops::Sub;
use std::time::Duration;

use super::{CloseReason, Histogram};

/// A pool's gauges at one moment, from [`Pool::status`](crate::Pool::status).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// All that counts against `max_size`: `open + opening + closing + stuck`.
    pub size: usize,
    /// Established connections: `idle + in_use + checking`.
    pub open: usize,
    /// Connections that nobody is using.
    pub idle: usize,
    /// Connections that are lent.
    pub in_use: usize,
    /// Connections in a check or a reset.
    pub checking: usize,
    /// Connects under way.
    pub opening: usize,
    /// Closes under way.
    pub closing: usize,
    /// Calls that overran their timeout and keep their slots.
    pub stuck: usize,
    /// Calls that overran their timeout and no longer count against `max_size`.
    pub abandoned: usize,
    /// Callers in the queue.
    pub waiting: usize,
    /// The size that the pool aims for.
    pub target: usize,
    /// The most that the congestion guard lends at once.
    pub ceiling: usize,
    /// The size that a quiet pool falls to.
    pub min_size: usize,
    /// The limit on `size`.
    pub max_size: usize,
}

impl Status {
    /// The share of `max_size` that is lent.
    #[must_use]
    pub fn occupancy(&self) -> f64 {
        self.in_use as f64 / self.max_size.max(1) as f64
    }
}

/// Such as `8 of 10 lent, 2 opening, 5 waiting`.
impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} lent", self.in_use, self.max_size)?;
        let others = [
            (self.idle, "idle"),
            (self.opening, "opening"),
            (self.checking, "checking"),
            (self.closing, "closing"),
            (self.stuck, "stuck"),
            (self.abandoned, "abandoned"),
            (self.waiting, "waiting"),
        ];
        let mut shown = others.into_iter().filter(|&(count, _)| count > 0);
        shown.try_for_each(|(count, what)| write!(f, ", {count} {what}"))
    }
}

/// A shared limit's gauges at one moment, from [`Limit::status`](crate::Limit::status).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LimitStatus {
    /// All that counts against `max_size`, in all pools.
    pub size: usize,
    /// The limit on `size`.
    pub max_size: usize,
    /// Calls that overran their timeout and no longer count against `max_size`.
    pub abandoned: usize,
    /// How many pools hold or need a slot.
    pub pools: usize,
    /// Whether a pool's callers wait for a slot.
    pub is_contended: bool,
    /// The names of the three pools that hold the most, and how many they hold.
    pub largest: Vec<(String, usize)>,
}

/// Such as `40 of 40 slots taken, 30 by "orders", 10 by "reports"`.
impl fmt::Display for LimitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} slots taken", self.size, self.max_size)?;
        (self.largest.iter()).try_for_each(|(name, held)| write!(f, ", {held} by {name:?}"))
    }
}

/// How often things happened. All are exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Connections lent, and those that no longer [looked alive](crate::Manager::looks_alive) when
    /// they were about to be.
    pub checkouts: u64,
    /// Callers who got [`Error::Timeout`](crate::Error::Timeout).
    pub timeouts: u64,
    /// Callers who got [`Error::QueueFull`](crate::Error::QueueFull).
    pub refusals: u64,
    /// Callers who got [`Error::Shed`](crate::Error::Shed).
    pub shed: u64,
    /// Callers who got [`Error::Cancelled`](crate::Error::Cancelled).
    pub cancellations: u64,
    /// Connects that succeeded in time.
    pub connects: u64,
    /// Connects that failed, panicked or timed out.
    pub connect_failures: u64,
    /// Calls that overran their timeout.
    pub abandoned: u64,
    pub(crate) closes: Closes,
}

/// A count for each [`CloseReason`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Closes(pub(crate) [u64; CloseReason::ALL.len()]);

impl fmt::Debug for Closes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = CloseReason::ALL.iter().zip(self.0);
        let seen = counts.filter(|&(_, count)| count > 0);
        f.debug_map().entries(seen).finish()
    }
}

impl Counts {
    /// Connections that left the pool for this reason.
    #[must_use]
    pub fn closes(&self, reason: CloseReason) -> u64 {
        self.closes.0[reason as usize]
    }

    fn combine(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        let both = |count: fn(&Self) -> u64| combine(count(&self), count(&other));
        let closes = std::array::from_fn(|i| combine(self.closes.0[i], other.closes.0[i]));
        Self {
            checkouts: both(|c| c.checkouts),
            timeouts: both(|c| c.timeouts),
            refusals: both(|c| c.refusals),
            shed: both(|c| c.shed),
            cancellations: both(|c| c.cancellations),
            connects: both(|c| c.connects),
            connect_failures: both(|c| c.connect_failures),
            abandoned: both(|c| c.abandoned),
            closes: Closes(closes),
        }
    }
}

impl Sub for Counts {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }
}

/// A pool's figures since it was built, from [`Pool::stats`](crate::Pool::stats).
///
/// `&later - &earlier` gives the distributions and counts of the interval, with the later gauges.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// The time that these figures cover.
    pub elapsed: Duration,
    /// How long the callers who were served waited. One who did not queue counts as zero.
    pub wait: Histogram,
    /// How long connections were lent.
    ///
    /// Sampled only where one connection is returned with [`Release::Reuse`](crate::Release) over
    /// 64 times in about a second, or after under 5 µs: then holds picked at random stand for the
    /// other short ones. Every hold of 20 ms or more is counted as itself.
    pub hold: Histogram,
    /// How long successful connects took.
    pub connect: Histogram,
    /// How long checks and resets took, those that were abandoned aside.
    pub check: Histogram,
    /// How often things happened.
    pub counts: Counts,
    /// The gauges.
    pub status: Status,
    /// How long the oldest caller in the queue has waited.
    pub oldest_wait: Duration,
    /// The moving average of waits that grows the pool, from 0 to 1.
    pub pressure: f64,
    /// The moving average of the idle share that shrinks the pool, from 0 to 1.
    pub idleness: f64,
}

impl Stats {
    /// The mean share of `max_size` that was lent, going by the holds that ended.
    #[must_use]
    pub fn occupancy(&self) -> f64 {
        let capacity = self.elapsed.as_secs_f64() * self.status.max_size as f64;
        self.hold.sum().as_secs_f64() / capacity.max(f64::MIN_POSITIVE)
    }

    /// Adds the distributions and counts of another pool.
    pub(crate) fn add_history(&mut self, other: &Self) {
        self.wait.add(&other.wait);
        self.hold.add(&other.hold);
        self.connect.add(&other.connect);
        self.check.add(&other.check);
        self.counts = self.counts.combine(other.counts, u64::saturating_add);
    }

    /// Adds its counts of connections and callers, and keeps the higher of each average.
    pub(crate) fn add_gauges(&mut self, other: &Self) {
        let (ours, theirs) = (&mut self.status, other.status);
        ours.size += theirs.size;
        ours.open += theirs.open;
        ours.idle += theirs.idle;
        ours.in_use += theirs.in_use;
        ours.checking += theirs.checking;
        ours.opening += theirs.opening;
        ours.closing += theirs.closing;
        ours.stuck += theirs.stuck;
        ours.abandoned += theirs.abandoned;
        ours.waiting += theirs.waiting;
        self.oldest_wait = self.oldest_wait.max(other.oldest_wait);
        self.pressure = self.pressure.max(other.pressure);
        self.idleness = self.idleness.max(other.idleness);
    }
}

impl Sub for &Stats {
    type Output = Stats;

    fn sub(self, earlier: Self) -> Stats {
        Stats {
            elapsed: self.elapsed.saturating_sub(earlier.elapsed),
            wait: &self.wait - &earlier.wait,
            hold: &self.hold - &earlier.hold,
            connect: &self.connect - &earlier.connect,
            check: &self.check - &earlier.check,
            counts: self.counts - earlier.counts,
            ..*self
        }
    }
}

impl Sub for Stats {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        &self - &earlier
    }
}
