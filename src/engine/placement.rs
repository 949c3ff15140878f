//! Under the lock: where a connection that nobody holds goes next.

use std::time::Duration;

use super::calls::Task;
use super::entry::Entry;
use super::idle::{Gate, IdleQueue, Insert};
use super::slots::Phase;
use super::turn::Turn;
use crate::insight::CloseReason;
use crate::manager::Manager;
use crate::policy::Time;
use crate::sync::Ordering;

/// Without this, a server that accepts connections and then fails every ping would have all of
/// `min_size` replaced after each loan.
const REFILL_PAUSE: Duration = Duration::from_millis(200);

impl<M: Manager> Turn<'_, M> {
    /// Places a connection that a call has just proven. A waiter gets it however short
    /// `check_after` is, or zero would never lend anything.
    pub(super) fn offer(&mut self, entry: Box<Entry<M>>) {
        if self.headroom() == 0 {
            return self.shelve(entry);
        }
        let Some(mut entry) = self.vet(entry) else {
            return;
        };
        if !self.state.waiters.is_empty() {
            entry.just_verified = true;
            self.hand_over(entry);
        } else if entry.phase == Phase::Resetting {
            self.enqueue(entry, IdleQueue::send);
        } else {
            self.shelve(entry);
        }
    }

    /// Puts a connection in the idle queue, or in the reserve if that is full.
    pub(super) fn enqueue(&mut self, mut entry: Box<Entry<M>>, insert: Insert<Entry<M>>) {
        self.circulate(&mut entry);
        if let Err(overflow) = insert(&self.engine.idle, entry) {
            self.shelve(overflow);
        }
    }

    /// Puts a connection in the reserve, unless it is due for a close or a check.
    pub(super) fn shelve(&mut self, mut entry: Box<Entry<M>>) {
        self.state.meter.on_holds(&mut entry.holds);
        let Some(mut entry) = self.vet(entry) else {
            return;
        };
        if std::mem::take(&mut entry.owes_reset) {
            return self.start_ping(entry, Phase::Resetting);
        }
        self.shift(&mut entry, Phase::Reserved);
        self.wake_by(entry.upkeep_at());
        let reserve = &mut self.state.reserve;
        let place = reserve.partition_point(|e| e.proof.good_until <= entry.proof.good_until);
        reserve.insert(place, entry);
    }

    /// Closes or checks a connection that is due for it, and hands back any other.
    pub(super) fn vet(&mut self, entry: Box<Entry<M>>) -> Option<Box<Entry<M>>> {
        if let Some(reason) = self.reason_to_close(&entry) {
            self.retire(entry, reason);
        } else if entry.proof.epoch != self.epoch() {
            self.start_ping(entry, Phase::Checking);
        } else {
            return Some(entry);
        }
        None
    }

    /// As [`vet`](Self::vet), but also shelves one whose proof is too old for a loan.
    pub(super) fn vet_fresh(&mut self, entry: Box<Entry<M>>) -> Option<Box<Entry<M>>> {
        if self.now < entry.proof.good_until {
            return self.vet(entry);
        }
        self.shelve(entry);
        None
    }

    /// Pings an idle connection, unless it is due for a close.
    pub(super) fn check(&mut self, entry: Box<Entry<M>>) {
        if let Some(entry) = self.vet(entry) {
            self.start_ping(entry, Phase::Checking);
        }
    }

    pub(super) fn reason_to_close(&self, entry: &Entry<M>) -> Option<CloseReason> {
        let state = &*self.state;
        if state.closed {
            Some(CloseReason::PoolClosed)
        } else if entry.seat.born < state.valid_from {
            Some(CloseReason::Invalidated)
        } else if self.now >= entry.expires {
            Some(CloseReason::MaxLifetime)
        } else if entry.uses_left == 0 {
            Some(CloseReason::MaxUses)
        } else {
            (state.slots.drain() > 0).then_some(CloseReason::Drained)
        }
    }

    /// Closes idle connections while the drain counter asks for it, the stalest first.
    pub(super) fn pay_drain(&mut self) {
        while self.state.slots.drain() > 0 {
            let Some(entry) = self.state.reserve.pop_front() else {
                self.recall();
                return;
            };
            self.shelve(entry);
        }
    }

    /// Empties the idle queue, and leaves the gate shut for this turn. Returns how many it held.
    pub(super) fn recall(&mut self) -> usize {
        let engine = self.engine;
        engine.idle.set_gate(Gate::Shut);
        let idle = std::iter::from_fn(|| engine.idle.take());
        idle.map(|entry| self.shelve(entry)).count()
    }

    /// One dead connection puts all others in doubt.
    pub(super) fn on_death(&mut self) {
        if self.now >= self.state.refill_at {
            self.state.refill_at = self.now + REFILL_PAUSE;
        }
        self.suspect_all();
    }

    /// Voids every connection's proof, and deals with the idle ones now.
    pub(super) fn suspect_all(&mut self) {
        self.engine.epoch.store(self.epoch() + 1, Ordering::Release);
        self.state.epoch_began = self.now;
        for entry in std::mem::take(&mut self.state.reserve).into_iter().rev() {
            self.shelve(entry);
        }
        self.recall();
    }

    pub(super) fn start_ping(&mut self, mut entry: Box<Entry<M>>, phase: Phase) {
        self.shift(&mut entry, phase);
        self.state.calls.push(Task::Ping(entry));
    }

    pub(super) fn retire(&mut self, mut entry: Box<Entry<M>>, reason: CloseReason) {
        self.shift(&mut entry, Phase::Closing);
        let conn = self.forget(*entry, reason);
        self.state.calls.push(Task::Close(conn));
    }

    /// Strikes a connection from the books, all but its slot.
    pub(super) fn forget(&mut self, mut entry: Entry<M>, why: CloseReason) -> M::Connection {
        let (id, age) = (entry.seat.id, self.now - entry.seat.opened);
        self.state.seats.remove(&id);
        self.state.meter.on_holds(&mut entry.holds);
        self.state.meter.on_close(why, entry.seat.loans.load());
        self.emit(move |observer, pool| observer.on_close(pool, id, why, age));
        entry.conn
    }

    pub(super) fn circulate(&mut self, entry: &mut Entry<M>) {
        self.shift(entry, Phase::Circulating);
        if self.state.next_sweep == Time::NEVER {
            self.state.next_sweep = self.now + self.engine.sweep_period;
        }
    }

    fn shift(&mut self, entry: &mut Entry<M>, to: Phase) {
        self.state.slots.shift(entry.phase, to);
        entry.phase = to;
    }
}
