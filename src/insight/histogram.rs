//! A distribution of times in bounded memory.

use std::fmt;
use std::ops::Sub;
use std::time::Duration;

use crate::policy::Time;

/// Each doubling of time is split into `1 << PRECISION` buckets.
const PRECISION: u32 = 3;

/// A distribution of times.
///
/// Quantiles are within 7% of the true value. It stores only the buckets in use, of fewer than 500.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Histogram {
    /// Bucket and count, sorted. No count is zero.
    buckets: Vec<(u16, u64)>,
    sum: Duration,
    max: Duration,
}

fn bucket_of(time: Duration) -> u16 {
    let nanos = (Time::ZERO + time).0;
    let shift = (nanos | 1 << PRECISION).ilog2() - PRECISION;
    ((u64::from(shift) << PRECISION) + (nanos >> shift)) as u16
}

/// The shortest and the longest time in a bucket.
fn range_of(bucket: u16) -> (Duration, Duration) {
    let bucket = u64::from(bucket);
    let shift = (bucket >> PRECISION).saturating_sub(1);
    let low = (bucket - (shift << PRECISION)) << shift;
    let high = low + ((1 << shift) - 1);
    (Duration::from_nanos(low), Duration::from_nanos(high))
}

impl Histogram {
    pub(crate) fn record(&mut self, time: Duration, count: u64) {
        if count == 0 {
            return;
        }
        let bucket = bucket_of(time);
        match self.buckets.binary_search_by_key(&bucket, |&(b, _)| b) {
            Ok(place) => self.buckets[place].1 += count,
            Err(place) => self.buckets.insert(place, (bucket, count)),
        }
        let total = Duration::from_nanos((Time::ZERO + time).0.saturating_mul(count));
        self.sum = self.sum.saturating_add(total);
        self.max = self.max.max(time);
    }

    /// How many times were recorded.
    #[must_use]
    pub fn count(&self) -> u64 {
        self.buckets.iter().map(|&(_, count)| count).sum()
    }

    /// Their total.
    #[must_use]
    pub fn sum(&self) -> Duration {
        self.sum
    }

    /// Their mean, or zero if there are none.
    #[must_use]
    pub fn mean(&self) -> Duration {
        self.sum.div_f64(self.count().max(1) as f64)
    }

    /// The median.
    #[must_use]
    pub fn p50(&self) -> Duration {
        self.quantile(0.5)
    }

    /// The 99th percentile.
    #[must_use]
    pub fn p99(&self) -> Duration {
        self.quantile(0.99)
    }

    /// The longest time. In an interval it can be up to 13% too high.
    #[must_use]
    pub fn max(&self) -> Duration {
        self.max
    }

    /// The time that a `share` of all, from 0 to 1, did not exceed. Zero if there are none.
    #[must_use]
    pub fn quantile(&self, share: f64) -> Duration {
        let rank = (share * self.count() as f64).ceil() as u64;
        let mut seen = 0;
        let found = self.buckets().find(|&(_, count)| {
            seen += count;
            seen >= rank
        });
        found.map_or(self.max, |(time, _)| time)
    }

    /// Each bucket in use, from the shortest: a time that stands for it, and its count.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> + '_ {
        self.buckets.iter().map(|&(bucket, count)| {
            let (low, high) = range_of(bucket);
            (self.max.min(low + (high - low) / 2), count)
        })
    }
}

/// What was recorded after `earlier`.
impl Sub for &Histogram {
    type Output = Histogram;

    fn sub(self, earlier: Self) -> Histogram {
        let before = |bucket| {
            let place = earlier.buckets.binary_search_by_key(&bucket, |&(b, _)| b);
            place.map_or(0, |place| earlier.buckets[place].1)
        };
        let mut buckets = self.buckets.clone();
        buckets.retain_mut(|(bucket, count)| {
            *count = count.saturating_sub(before(*bucket));
            *count > 0
        });
        let top = buckets.last().map(|&(bucket, _)| range_of(bucket).1);
        Histogram {
            buckets,
            sum: self.sum.saturating_sub(earlier.sum),
            max: top.unwrap_or_default().min(self.max),
        }
    }
}

impl fmt::Debug for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Histogram")
            .field("count", &self.count())
            .field("p50", &self.p50())
            .field("p99", &self.p99())
            .field("max", &self.max)
            .finish()
    }
}
