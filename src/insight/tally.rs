//! A count for each bucket of a histogram, in little memory.

/// Counts in base 256, with one row for each digit. Most counts are small and the large ones are
/// neighbours, so a histogram takes a few hundred bytes instead of a few thousand.
#[derive(Clone, Default)]
pub(super) struct Tally(Vec<Row>);

/// One digit of each count from bucket `first` on.
#[derive(Clone)]
struct Row {
    first: usize,
    digits: Box<[u8]>,
}

impl Row {
    fn get(&self, bucket: usize) -> u8 {
        let place = bucket.wrapping_sub(self.first);
        self.digits.get(place).copied().unwrap_or(0)
    }

    fn get_mut(&mut self, bucket: usize) -> &mut u8 {
        let end = self.first + self.digits.len();
        if !(self.first..end).contains(&bucket) {
            let first = self.first.min(bucket);
            self.digits = (first..end.max(bucket + 1)).map(|b| self.get(b)).collect();
            self.first = first;
        }
        &mut self.digits[bucket - self.first]
    }
}

impl Tally {
    pub(super) fn add(&mut self, bucket: usize, count: u64) {
        let (mut carry, mut row) = (count, 0);
        while carry > 0 {
            if row == self.0.len() {
                self.0.reserve_exact(1);
                self.0.push(Row {
                    first: bucket,
                    digits: Box::default(),
                });
            }
            let digit = self.0[row].get_mut(bucket);
            let (sum, overflowed) = digit.overflowing_add(carry as u8);
            *digit = sum;
            (carry, row) = ((carry >> 8) + u64::from(overflowed), row + 1);
        }
    }

    pub(super) fn get(&self, bucket: usize) -> u64 {
        let digits = self.0.iter().rev().map(|row| row.get(bucket));
        digits.fold(0, |count, digit| count << 8 | u64::from(digit))
    }

    /// Each bucket whose count is not zero, in order, with its count.
    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = (usize, u64)> + '_ {
        let lowest_digits = self.0.first();
        let buckets = lowest_digits.map_or(0..0, |row| row.first..row.first + row.digits.len());
        let counts = buckets.map(|bucket| (bucket, self.get(bucket)));
        counts.filter(|&(_, count)| count > 0)
    }
}

impl PartialEq for Tally {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for Tally {}
