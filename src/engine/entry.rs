//! A connection, with what the pool knows about it.

use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::slots::Phase;
use crate::config::Config;
use crate::insight::{HoldSampler, Holder};
use crate::manager::Manager;
use crate::policy::Time;
use crate::sync::{self, Gauge};

/// The most that the rough clock lags: a tick is 1 to 10 ms on Unix, and 16 ms on Windows.
const ROUGHNESS: Duration = Duration::from_millis(20);

/// Where in a program a connection was asked for.
pub(crate) type Caller = &'static Location<'static>;

/// Whoever has the box owns the connection, so nothing here is shared but the seat.
pub(crate) struct Entry<M: Manager> {
    pub(crate) conn: M::Connection,
    pub(super) seat: Arc<Seat<M>>,
    pub(super) phase: Phase,
    pub(super) proof: Proof,
    pub(super) expires: Time,
    pub(super) uses_left: u64,
    pub(super) owes_reset: bool,
    /// Whether it went from a worker's call straight to its borrower.
    pub(super) just_verified: bool,
    pub(super) holds: HoldSampler,
    /// When this loan began by the exact clock, if that was read.
    pub(super) lent_at: Option<Time>,
}

/// The last evidence that a connection is alive.
#[derive(Clone, Copy, Default)]
pub(super) struct Proof {
    pub(super) epoch: u64,
    /// From then on it is not lent without a ping, or not at all if its life has ended.
    pub(super) good_until: Time,
    /// By the rough clock, a time that is surely before `good_until`.
    surely_good_until: Time,
    pub(super) keepalive_at: Time,
}

impl Proof {
    pub(super) fn new(epoch: u64, now: Time, good_until: Time, keepalive_at: Time) -> Self {
        // The exact clock is read second, so that a pause between the reads errs on the safe side.
        let rough = sync::rough_now();
        let left = good_until - sync::now().max(now);
        Self {
            epoch,
            good_until,
            surely_good_until: rough + left.saturating_sub(ROUGHNESS),
            keepalive_at,
        }
    }

    /// Reads the exact clock only when the rough one cannot tell.
    #[inline]
    pub(super) fn holds(&self, epoch: u64, rough: Time) -> bool {
        self.epoch == epoch && (rough < self.surely_good_until || sync::now() < self.good_until)
    }
}

/// The part of an entry that the pool can see while it is lent.
///
/// A borrower reaches the pool through it, so no two cores write to one reference count.
#[repr(align(64))]
pub(super) struct Seat<M: Manager> {
    pub(super) engine: Arc<Engine<M>>,
    pub(super) id: u64,
    pub(super) opened: Time,
    /// The epoch in which its connect began.
    pub(super) born: u64,
    pub(super) loans: Gauge<u64>,
    /// The number of the loan that was last reported as long.
    pub(super) reported: Gauge<u64>,
    /// By the rough clock. `NEVER` while it is not lent.
    lent_since: Gauge<Time>,
    borrower: Gauge<Caller>,
}

impl<M: Manager> Seat<M> {
    pub(super) fn new(engine: Arc<Engine<M>>, id: u64, opened: Time, born: u64) -> Self {
        Self {
            engine,
            id,
            opened,
            born,
            loans: Gauge::new(0),
            reported: Gauge::new(0),
            lent_since: Gauge::new(Time::NEVER),
            borrower: Gauge::new(Location::caller()),
        }
    }

    pub(super) fn holder(&self, rough: Time) -> Option<Holder> {
        let since = self.lent_since.load();
        (since != Time::NEVER).then(|| self.holder_for(rough - since))
    }

    pub(super) fn holder_for(&self, held: Duration) -> Holder {
        Holder {
            connection: self.id,
            location: self.borrower.load(),
            held,
        }
    }
}

impl<M: Manager> Entry<M> {
    /// When it is due for a close or a keepalive, if it stays idle.
    pub(super) fn upkeep_at(&self) -> Time {
        self.expires.min(self.proof.keepalive_at)
    }

    /// `now` is the exact time, if the caller has read it anyway.
    #[inline]
    pub(super) fn begin_loan(&mut self, caller: Caller, rough: Time, now: Option<Time>) {
        self.uses_left -= 1;
        let sampled = self.holds.pick();
        self.lent_at = now.or_else(|| sampled.then(sync::now));
        self.seat.loans.store(self.seat.loans.load() + 1);
        self.seat.borrower.store(caller);
        self.seat.lent_since.store(rough);
    }

    /// Returns how long the loan lasted.
    #[inline]
    pub(super) fn end_loan(&mut self) -> Hold {
        let since = self.seat.lent_since.load();
        self.seat.lent_since.store(Time::NEVER);
        let rough = sync::rough_now().0.saturating_sub(since.0);
        let exact = self.lent_at.map(|start| sync::now() - start);
        let hold = Hold { rough, exact };
        if exact.is_some() || hold.roughly_at_least(ROUGHNESS) {
            self.holds.record(hold.length());
        }
        hold
    }
}

/// The length of a loan.
#[derive(Clone, Copy)]
pub(super) struct Hold {
    rough: u64,
    exact: Option<Duration>,
}

impl Hold {
    #[inline]
    pub(super) fn length(self) -> Duration {
        self.exact.unwrap_or(Duration::from_nanos(self.rough))
    }

    /// Judges by the clock that [`Seat::holder`] uses, so that the two agree.
    #[inline]
    pub(super) fn is_long(self, config: &Config) -> bool {
        // Most short holds end within a tick, and then need not fetch the setting's cache line.
        self.rough > 0 && config.long_hold.is_some_and(|t| self.roughly_at_least(t))
    }

    #[inline]
    fn roughly_at_least(self, span: Duration) -> bool {
        Time(self.rough) >= Time::ZERO + span
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_is_judged_by_the_exact_clock_only_once_the_rough_one_cannot_tell() {
        let proof = |good_until| Proof {
            surely_good_until: Time(10),
            good_until,
            ..Proof::default()
        };
        assert!(proof(Time::ZERO).holds(0, Time(9)));
        assert!(!proof(Time::ZERO).holds(0, Time(10)));
        assert!(proof(Time::NEVER).holds(0, Time(10)));
        assert!(!proof(Time::NEVER).holds(1, Time(9)));
    }
}
