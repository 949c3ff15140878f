//! Under the lock: admitting callers, serving them, and taking connections back.

use std::sync::Arc;

use super::checkout::{Admission, Answer, Return};
use super::entry::{Caller, Entry, Hold};
use super::idle::{Gate, IdleQueue};
use super::slots::Phase;
use super::turn::Turn;
use super::waiters::{Mailbox, Ticket, Waiter};
use crate::error::Error;
use crate::insight::CloseReason;
use crate::manager::{Manager, Release};
use crate::policy::{Load, OVERTAKE, Time};
use crate::sync;

/// Callers.
impl<M: Manager> Turn<'_, M> {
    pub(super) fn admit(&mut self, caller: Caller, max_waiters: usize) -> Admission<M> {
        if self.state.closed {
            return Admission::Answered(Err(Error::Closed));
        }
        self.serve();
        if self.may_overtake() {
            // Shutting the gate sends other threads to the lock, so look once without.
            let found = self.claim().or_else(|| {
                self.engine.idle.set_gate(Gate::Shut);
                self.claim()
            });
            if let Some(entry) = found {
                return Admission::Answered(Ok(self.lend(entry, caller, self.now)));
            }
        }
        if self.state.waiters.len() >= self.room().saturating_add(max_waiters) {
            return Admission::Answered(self.refuse(self.now));
        }
        let mailbox = Mailbox::new();
        let ticket = self.state.waiters.join(Waiter {
            arrived: self.now,
            caller,
            patient: max_waiters > 0,
            mailbox: Arc::clone(&mailbox),
        });
        Admission::Queued(ticket, mailbox)
    }

    fn refuse(&mut self, arrived: Time) -> Answer<M> {
        self.state.meter.counts.refusals += 1;
        Err(Error::QueueFull(self.turn_away(self.now - arrived)))
    }

    /// Refuses callers of `try_get` who were let in for room that is now gone.
    pub(super) fn refuse_impatient(&mut self) {
        for ticket in self.state.waiters.impatient_beyond(self.room()) {
            let waiter = self.state.waiters.leave(ticket).expect("it is queued");
            let refusal = self.refuse(waiter.arrived);
            self.answer(&waiter, refusal);
        }
    }

    /// Lends to waiters until either they or the connections run out.
    ///
    /// A connection that is handed to a sleeper is useless until that thread runs. So while the
    /// queue is young, one from the idle queue stays there and the oldest waiter is woken to fetch it.
    pub(super) fn serve(&mut self) {
        while self.state.waiters.shed_at() <= self.now {
            let waiter = self.state.waiters.take_oldest().expect("one is due");
            self.state.meter.counts.shed += 1;
            let report = self.turn_away(self.now - waiter.arrived);
            self.answer(&waiter, Err(Error::Shed(report)));
        }
        self.yielding = false;
        while let Some(first) = self.state.waiters.first_ticket() {
            self.engine.idle.set_gate(self.gate());
            let Some(entry) = self.claim() else { break };
            let circulates = entry.phase == Phase::Circulating;
            if circulates && self.may_overtake() && self.awake < Some(first) {
                return self.leave_for_oldest(entry);
            }
            self.hand_over(entry);
        }
    }

    fn leave_for_oldest(&mut self, entry: Box<Entry<M>>) {
        self.yielding = true;
        self.enqueue(entry, IdleQueue::put);
        let oldest = self.state.waiters.oldest().expect("someone waits");
        if oldest.mailbox.nudge() {
            self.after.bells.push(Arc::clone(&oldest.mailbox.bell));
        }
    }

    fn may_overtake(&self) -> bool {
        self.oldest_wait() < OVERTAKE
    }

    pub(super) fn on_timeout(&mut self, ticket: Ticket) {
        self.serve();
        if self.state.waiters.contains(ticket) {
            self.supply_the_next_caller();
        }
        if let Some(waiter) = self.state.waiters.leave(ticket) {
            self.state.meter.counts.timeouts += 1;
            let report = self.turn_away(self.now - waiter.arrived);
            waiter.mailbox.post(Err(Error::Timeout(report)));
        }
    }

    pub(super) fn on_cancel(&mut self, ticket: Ticket) {
        if let Some(waiter) = self.state.waiters.leave(ticket) {
            self.state.meter.counts.cancellations += 1;
            waiter.mailbox.post(Err(Error::Cancelled));
        }
    }

    /// An answer is posted in the turn that takes its waiter off the queue.
    pub(super) fn answer(&mut self, waiter: &Waiter<Answer<M>>, answer: Answer<M>) {
        waiter.mailbox.post(answer);
        self.after.bells.push(Arc::clone(&waiter.mailbox.bell));
    }

    /// Takes a proven connection: one that circulates, or else the freshest in the reserve.
    fn claim(&mut self) -> Option<Box<Entry<M>>> {
        while let Some(entry) = self.engine.idle.take() {
            if let Some(entry) = self.vet_fresh(entry) {
                return Some(entry);
            }
        }
        let fresh = self.now < self.state.reserve.back()?.proof.good_until;
        (fresh && self.headroom() > 0).then(|| self.state.reserve.pop_back())?
    }

    /// How many more connections the congestion guard lets circulate.
    pub(super) fn headroom(&self) -> usize {
        let state = &*self.state;
        (state.sizer.lendable()).saturating_sub(state.slots[Phase::Circulating])
    }

    pub(super) fn hand_over(&mut self, entry: Box<Entry<M>>) {
        let waiter = self.state.waiters.next(self.now).expect("someone waits");
        let entry = self.lend(entry, waiter.caller, waiter.arrived);
        self.answer(&waiter, Ok(entry));
    }

    fn lend(&mut self, mut entry: Box<Entry<M>>, caller: Caller, arrived: Time) -> Box<Entry<M>> {
        self.circulate(&mut entry);
        entry.begin_loan(caller, sync::rough_now(), Some(self.now));
        let (waited, load) = (self.now - arrived, self.load());
        let oldest_wait = waited.max(load.oldest_wait);
        let load = Load {
            oldest_wait,
            ..load
        };
        self.state.sizer.on_checkout(self.now, &load);
        self.state.meter.on_wait(waited);
        entry
    }
}

/// Returns.
impl<M: Manager> Turn<'_, M> {
    pub(super) fn take_back(&mut self, mut entry: Box<Entry<M>>, how: Return, hold: Hold) {
        self.note_return(&mut entry, hold);
        match how {
            Return::Close(reason) => self.retire(entry, reason),
            Return::Released(Release::Broken) => {
                self.retire(entry, CloseReason::Broken);
                self.on_death();
            }
            Return::Released(Release::Reset) => match self.reason_to_close(&entry) {
                Some(reason) => self.retire(entry, reason),
                None => self.start_ping(entry, Phase::Resetting),
            },
            Return::Released(Release::Retire) => self.retire(entry, CloseReason::Retired),
            Return::Released(Release::Reuse | Release::ResetIfIdle) => self.reuse(entry),
        }
    }

    fn reuse(&mut self, entry: Box<Entry<M>>) {
        let state = &*self.state;
        let over_ceiling = state.slots[Phase::Circulating] > state.sizer.lendable();
        if over_ceiling {
            self.shelve(entry);
        } else if let Some(entry) = self.vet_fresh(entry) {
            self.enqueue(entry, IdleQueue::put);
        }
    }

    /// Follows a lock-free return that found no room in the idle queue, or returns just barred.
    pub(super) fn on_late_return(&mut self, overflow: Option<Box<Entry<M>>>) {
        if let Some(entry) = overflow {
            self.shelve(entry);
        }
        if self.state.next_sweep == Time::NEVER {
            self.recall();
        }
    }

    pub(super) fn detach(&mut self, mut entry: Box<Entry<M>>, hold: Hold) -> M::Connection {
        self.note_return(&mut entry, hold);
        self.state.slots.free(entry.phase);
        self.forget(*entry, CloseReason::Detached)
    }

    fn note_return(&mut self, entry: &mut Entry<M>, hold: Hold) {
        let mut load = self.load();
        load.lent -= 1;
        self.state.sizer.on_return(self.now, hold.length(), &load);
        self.state.meter.on_holds(&mut entry.holds);
        if hold.is_long(&self.engine.config) {
            let holder = entry.seat.holder_for(hold.length());
            self.report_long_hold(&entry.seat, holder);
            self.emit(move |observer, pool| observer.on_long_hold_end(pool, &holder));
        }
    }
}
