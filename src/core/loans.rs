//! What the pool can tell of its connections' use without taking them: who holds them, and how
//! often they were lent.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::entry::{Hold, Metadata, ROUGHNESS};
use super::{Host, Now, Slot};
use crate::insight::{Event, Holder, Holders, Meter};
use crate::policy::Time;

/// A pool with more connections caches the summary of its holders, so that its errors stay cheap.
const SMALL_POOL: usize = 32;
/// How long the cached summary is used, for each connection in the pool.
const SUMMARY_LIFE: Duration = Duration::from_micros(20);

pub(super) struct Loans<H: Host> {
    /// Every established connection.
    records: BTreeMap<Slot, Record<H>>,
    long_hold: Option<Duration>,
    /// When the next loan passes `long_hold`, of those that were seen at the last tick.
    next_long: Time,
    summary: Holders,
    summary_expires: Time,
}

struct Record<H: Host> {
    metadata: Arc<Metadata<H>>,
    /// How many of its loans the meter knows of.
    counted: u64,
    /// The last timed hold that was short. It stands for the untimed ones, which are all short.
    sample: Duration,
    /// The number of the loan that was last reported as long.
    reported: u64,
}

impl<H: Host> Record<H> {
    /// Tells the meter of the untimed loans among the first `ended`. Returns how many there were.
    fn count_untimed(&mut self, ended: u64, meter: &mut Meter) -> u64 {
        let untimed = ended - std::mem::replace(&mut self.counted, ended);
        meter.on_holds(self.sample, untimed);
        untimed
    }

    /// Reports each loan once.
    fn report_long(&mut self, holder: Holder, events: &mut Vec<Event>) {
        let loan = self.metadata.loans_begun();
        if std::mem::replace(&mut self.reported, loan) != loan {
            events.push(Event::LongHold(holder));
        }
    }
}

impl<H: Host> Loans<H> {
    pub(super) fn new(long_hold: Option<Duration>) -> Self {
        Self {
            records: BTreeMap::new(),
            long_hold,
            next_long: Time::NEVER,
            summary: Holders::default(),
            summary_expires: Time::ZERO,
        }
    }

    pub(super) fn add(&mut self, metadata: &Arc<Metadata<H>>) {
        let record = Record {
            metadata: Arc::clone(metadata),
            counted: 0,
            sample: Duration::ZERO,
            reported: 0,
        };
        self.records.insert(metadata.identity.slot, record);
    }

    pub(super) fn remove(&mut self, slot: Slot, meter: &mut Meter) {
        self.collect(slot, meter);
        self.records.remove(&slot);
    }

    /// Counts a loan that has just ended under the lock. Returns how many ended since the last.
    pub(super) fn on_return(
        &mut self,
        slot: Slot,
        hold: Hold,
        meter: &mut Meter,
        events: &mut Vec<Event>,
    ) -> u64 {
        let record = self.records.get_mut(&slot).expect("it is established");
        let short = hold.exact.filter(|_| hold.rough < ROUGHNESS);
        record.sample = short.unwrap_or(record.sample);
        let untimed = record.count_untimed(record.metadata.loans_ended() - 1, meter);
        record.counted += 1;
        let is_known = hold.exact.is_some() || hold.rough >= ROUGHNESS;
        let length = is_known.then(|| hold.length());
        meter.on_holds(length.unwrap_or(record.sample), 1);
        if self.long_hold.is_some_and(|long| hold.rough >= long) {
            let holder = record.metadata.holder_for(hold.length());
            record.report_long(holder, events);
            events.push(Event::LongHoldEnd(holder));
        }
        untimed + 1
    }

    /// Tells the meter of a connection's loans that ended without the lock.
    pub(super) fn collect(&mut self, slot: Slot, meter: &mut Meter) {
        let record = self.records.get_mut(&slot).expect("it is established");
        record.count_untimed(record.metadata.loans_ended(), meter);
    }

    /// As [`collect`](Self::collect) for every connection. Returns how often they have been lent.
    pub(super) fn collect_all(&mut self, meter: &mut Meter) -> u64 {
        let collect = |record: &mut Record<H>| {
            record.count_untimed(record.metadata.loans_ended(), meter);
            record.metadata.loans_begun()
        };
        self.records.values_mut().map(collect).sum()
    }

    /// Reports loans that have passed `long_hold`. Returns how many are older than `age`.
    pub(super) fn watch(&mut self, now: Now, age: Duration, events: &mut Vec<Event>) -> usize {
        self.next_long = Time::NEVER;
        let mut older = 0;
        for record in self.records.values_mut() {
            let Some(holder) = record.metadata.holder(now) else {
                continue;
            };
            older += usize::from(holder.held > age);
            match self.long_hold.map(|long| long.saturating_sub(holder.held)) {
                Some(Duration::ZERO) => record.report_long(holder, events),
                // The rough clock may not have moved by then, so do not come back too soon.
                Some(left) => {
                    let again = now.exact + left.max(Duration::from_millis(2));
                    self.next_long = self.next_long.min(again);
                }
                None => {}
            }
        }
        older
    }

    pub(super) fn next_deadline(&self) -> Time {
        self.next_long
    }

    /// In no order.
    pub(super) fn holders(&self, now: Now) -> impl Iterator<Item = Holder> {
        (self.records.values()).filter_map(move |record| record.metadata.holder(now))
    }

    pub(super) fn summary(&mut self, now: Now) -> Holders {
        let size = self.records.len();
        if size <= SMALL_POOL || now.exact >= self.summary_expires {
            let mut holders: Vec<_> = self.holders(now).collect();
            holders.sort_unstable_by_key(|holder| Reverse(holder.held));
            self.summary = Holders::new(&holders);
            self.summary_expires = now.exact + SUMMARY_LIFE * size as u32;
        }
        self.summary.clone()
    }

    /// The epoch in which the newest connection's connect began.
    pub(super) fn newest_connect_epoch(&self) -> Option<u64> {
        let (_, newest) = self.records.last_key_value()?;
        Some(newest.metadata.identity.connect_epoch)
    }
}
