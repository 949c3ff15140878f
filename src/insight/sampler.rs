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
        let left_out = match self.seconds.get_mut(self.place) {
            Some(_) if self.loans <= CAPACITY as u64 => {
                return self.seconds[self.place] = held.as_secs_f32();
            }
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
