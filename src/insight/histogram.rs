//! A distribution of times in bounded memory.

use std::fmt;
use std::ops::Sub;
use std::time::Duration;

use crate::policy::Time;

/// Each doubling of time is split into `1 << PRECISION` buckets.
const PRECISION: u32 = 3;

/// A distribution of times.
///
/// Quantiles are within 7% of the true value.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Histogram {
    /// By bucket, up to the last that is in use.
    counts: Vec<u64>,
    sum: Duration,
    max: Duration,
}

fn bucket_of(time: Duration) -> usize {
    let nanos = (Time::ZERO + time).0;
    let shift = (nanos | 1 << PRECISION).ilog2() - PRECISION;
    ((u64::from(shift) << PRECISION) + (nanos >> shift)) as usize
}

/// The shortest and the longest time in a bucket.
fn range_of(bucket: usize) -> (Duration, Duration) {
    let bucket = bucket as u64;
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
        if bucket >= self.counts.len() {
            self.counts.reserve_exact(bucket + 1 - self.counts.len());
            self.counts.resize(bucket + 1, 0);
        }
        self.counts[bucket] += count;
        let total = Duration::from_nanos((Time::ZERO + time).0.saturating_mul(count));
        self.sum = self.sum.saturating_add(total);
        self.max = self.max.max(time);
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.counts
            .resize(self.counts.len().max(other.counts.len()), 0);
        for (count, more) in self.counts.iter_mut().zip(&other.counts) {
            *count += more;
        }
        self.sum = self.sum.saturating_add(other.sum);
        self.max = self.max.max(other.max);
    }

    /// How many times were recorded.
    #[must_use]
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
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
        let in_use = (self.counts.iter().copied().enumerate()).filter(|&(_, count)| count > 0);
        in_use.map(|(bucket, count)| {
            let (low, high) = range_of(bucket);
            (self.max.min(low + (high - low) / 2), count)
        })
    }
}

/// What was recorded after `earlier`.
impl Sub for &Histogram {
    type Output = Histogram;

    fn sub(self, earlier: Self) -> Histogram {
        let mut counts = self.counts.clone();
        for (count, earlier) in counts.iter_mut().zip(&earlier.counts) {
            *count = count.saturating_sub(*earlier);
        }
        let last = counts.iter().rposition(|&count| count > 0);
        counts.truncate(last.map_or(0, |last| last + 1));
        let top = last.map(|last| range_of(last).1);
        Histogram {
            counts,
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

#[cfg(test)]
mod tests {
    use super::*;

    const SHARES: [f64; 6] = [0.001, 0.25, 0.5, 0.9, 0.99, 1.0];

    fn of(times: &[Duration]) -> Histogram {
        let mut histogram = Histogram::default();
        times.iter().for_each(|&time| histogram.record(time, 1));
        histogram
    }

    /// 10,000 draws from the distribution with this inverse, in milliseconds.
    fn draws(inverse: fn(f64) -> f64) -> Vec<Duration> {
        let mut rng = fastrand::Rng::with_seed(5);
        let draw = |_| Duration::from_secs_f64(inverse(rng.f64()) / 1e3);
        (0..10_000).map(draw).collect()
    }

    #[track_caller]
    fn assert_describes(histogram: &Histogram, mut times: Vec<Duration>) {
        times.sort_unstable();
        for share in SHARES {
            let exact = times[(share * times.len() as f64).ceil() as usize - 1];
            let ratio = histogram.quantile(share).div_duration_f64(exact);
            assert!((ratio - 1.0).abs() <= 0.07, "{ratio} at {share}");
        }
        let sum: Duration = times.iter().sum();
        assert_eq!((histogram.count(), histogram.sum()), (10_000, sum));
        assert!(histogram.mean().abs_diff(sum / 10_000) < Duration::from_nanos(2));
        let ratio = histogram.max().div_duration_f64(times[9_999]);
        assert!((1.0..=1.13).contains(&ratio), "{ratio}");
    }

    #[test]
    fn quantiles_are_within_7_percent_for_known_distributions() {
        let constant = |_| 3.0;
        let uniform = |u| 1.0 + 99.0 * u;
        let exponential = |u: f64| -20.0 * (1.0 - u).ln();
        let pareto = |u: f64| (1.0 - u).powi(-1);
        let bimodal = |u| if u < 0.95 { 0.01 } else { 5_000.0 };
        for inverse in [constant, uniform, exponential, pareto, bimodal] {
            let times = draws(inverse);
            let histogram = of(&times);
            assert_eq!(Some(&histogram.max()), times.iter().max());
            assert_eq!(histogram.p50(), histogram.quantile(0.5));
            assert_eq!(histogram.p99(), histogram.quantile(0.99));
            assert_describes(&histogram, times);
        }
    }

    #[test]
    fn an_interval_describes_only_what_came_after_the_earlier_snapshot() {
        let (earlier, later) = (draws(|u| 1.0 + 999.0 * u), draws(|u| 0.1 + 9.0 * u));
        let both = of(&[&earlier[..], &later].concat());
        assert_describes(&(&both - &of(&earlier)), later);
        assert_eq!(&both - &both, Histogram::default());
        assert_eq!(&of(&earlier) - &both, Histogram::default());
    }

    #[test]
    fn a_count_weighs_as_that_many_times() {
        let (short, long) = (Duration::from_millis(1), Duration::from_secs(1));
        let mut weighted = of(&[long]);
        weighted.record(short, 3);
        weighted.record(2 * long, 0);
        assert_eq!(weighted, of(&[short, long, short, short]));
        assert!(weighted.quantile(0.75) < 2 * short && weighted.quantile(0.76) > long / 2);
        let counts: Vec<_> = weighted.buckets().map(|(_, count)| count).collect();
        assert_eq!(counts, [3, 1]);
    }

    #[test]
    fn an_empty_histogram_and_one_of_zeros_read_zero() {
        for histogram in [of(&[]), of(&[Duration::ZERO; 3])] {
            let figures = [histogram.p50(), histogram.max(), histogram.mean()];
            assert_eq!(figures, [Duration::ZERO; 3]);
        }
        let printed = "Histogram { count: 0, p50: 0ns, p99: 0ns, max: 0ns }";
        assert_eq!(format!("{:?}", of(&[])), printed);
    }

    #[test]
    fn every_time_there_is_fits_in_fewer_than_500_buckets() {
        let time = |step| Duration::from_secs_f64(1e-9 * 1.01_f64.powi(step));
        let mut histogram = of(&(0..5_000).map(time).collect::<Vec<_>>());
        histogram.record(Duration::MAX, 1);
        assert!(histogram.buckets().count() < 500);
        assert!(histogram.buckets().is_sorted_by(|a, b| a.0 < b.0));
        assert_eq!((histogram.count(), histogram.max()), (5_001, Duration::MAX));
    }
}
