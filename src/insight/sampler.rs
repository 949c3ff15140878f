//! Hold times on the lock-free path, where reading the exact clock would double the cost.

use std::mem;
use std::time::Duration;

const CAPACITY: usize = 64;

/// A uniform sample of one connection's holds since the pool last collected them.
///
/// The first 64 are all timed, so at usual rates nothing is left out.
pub(crate) struct HoldSampler {
    seconds: [f32; CAPACITY],
    loans: u64,
    /// Where the current loan goes. Past the end if it is not in the sample.
    place: usize,
    /// The longest hold that is known, though not in the sample.
    longest: Duration,
    rng: fastrand::Rng,
}

impl HoldSampler {
    pub(crate) fn new(rng: fastrand::Rng) -> Self {
        Self {
            seconds: [0.0; CAPACITY],
            loans: 0,
            place: 0,
            longest: Duration::ZERO,
            rng,
        }
    }

    /// Counts a new loan, and says whether it must be timed.
    #[inline]
    pub(crate) fn pick(&mut self) -> bool {
        let seen = usize::try_from(self.loans).unwrap_or(usize::MAX);
        self.loans += 1;
        self.place = if seen < CAPACITY {
            seen
        } else {
            self.rng.usize(..=seen)
        };
        self.place < CAPACITY
    }

    /// Records the length of the current loan.
    pub(crate) fn record(&mut self, held: Duration) {
        if self.loans <= CAPACITY as u64 {
            self.seconds[self.place] = held.as_secs_f32();
            return;
        }
        let left_out = match self.seconds.get_mut(self.place) {
            Some(slot) => Duration::from_secs_f32(mem::replace(slot, held.as_secs_f32())),
            None => held,
        };
        self.longest = self.longest.max(left_out);
    }

    /// Empties the sample. Each time comes with the number of loans that it stands for.
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = (Duration, u64)> {
        let longest = Some(mem::take(&mut self.longest)).filter(|time| !time.is_zero());
        let loans = mem::take(&mut self.loans) - u64::from(longest.is_some());
        let size = loans.min(CAPACITY as u64);
        let weights = (0..size).map(move |i| loans / size + u64::from(i < loans % size));
        let sample = self.seconds.iter().copied().map(Duration::from_secs_f32);
        sample.zip(weights).chain(longest.map(|time| (time, 1)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sample of these holds, of which it times those that it picks and those of a minute.
    fn sample(sampler: &mut HoldSampler, seconds: impl Iterator<Item = u64>) -> Vec<(u64, u64)> {
        for held in seconds {
            if sampler.pick() || held >= 60 {
                sampler.record(Duration::from_secs(held));
            }
        }
        let in_seconds = |(held, count): (Duration, u64)| (held.as_secs(), count);
        sampler.drain().map(in_seconds).collect()
    }

    fn seeded(seed: u64) -> HoldSampler {
        HoldSampler::new(fastrand::Rng::with_seed(seed))
    }

    #[test]
    fn the_first_64_holds_after_each_collection_are_all_kept() {
        let mut sampler = seeded(0);
        for loans in [64, 0, 1, 63] {
            sample(&mut sampler, 0..1000);
            let expected: Vec<_> = (0..loans).map(|held| (held, 1)).collect();
            assert_eq!(sample(&mut sampler, 0..loans), expected);
        }
    }

    #[test]
    fn a_sample_stands_for_every_loan_and_keeps_the_longest() {
        for (seed, loans) in (0..200).map(|seed| (seed, 65 + seed * 7)) {
            let holds = (0..loans).map(|loan| if loan == seed { 90 } else { 1 });
            let sample = sample(&mut seeded(seed), holds);
            assert_eq!(sample.iter().map(|(_, count)| count).sum::<u64>(), loans);
            assert_eq!(sample.iter().filter(|(held, _)| *held == 90).count(), 1);
        }
    }

    #[test]
    fn early_and_late_holds_are_as_likely_to_be_in_the_sample() {
        let mut by_quarter = [0; 4];
        for seed in 0..200 {
            for (quarter, count) in sample(&mut seeded(seed), (0..1000).map(|loan| loan / 250)) {
                by_quarter[quarter as usize] += count;
            }
        }
        let is_a_quarter = |count: &u64| count.abs_diff(50_000) < 2_500;
        assert!(by_quarter.iter().all(is_a_quarter), "{by_quarter:?}");
    }

    #[test]
    fn few_of_many_loans_are_timed() {
        let mut sampler = seeded(0);
        // 64 (1 + ln(100,000 / 64)) is 535.
        assert!((450..620).contains(&(0..100_000).filter(|_| sampler.pick()).count()));
    }
}
