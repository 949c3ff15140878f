//! A borrower's side of a loan: the lock-free paths, and the wait when they miss.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::entry::{Caller, Entry};
use super::waiters::{Mailbox, Ticket};
use crate::cancel::CancelToken;
use crate::error::Error;
use crate::insight::CloseReason;
use crate::manager::{Manager, Release};
use crate::policy::Time;
use crate::sync::{self, Ordering};

pub(super) type Answer<M> = Result<Box<Entry<M>>, Error<<M as Manager>::Error>>;

/// The terms on which a caller will wait.
pub(crate) struct Request<'a> {
    pub(crate) timeout: Duration,
    /// How many callers, this one included, may queue behind borrowers.
    pub(crate) max_waiters: usize,
    pub(crate) cancel: Option<&'a CancelToken>,
}

impl Request<'_> {
    fn is_cancelled(&self) -> bool {
        self.cancel.is_some_and(CancelToken::is_cancelled)
    }
}

/// What a caller gets in its first turn.
pub(super) enum Admission<M: Manager> {
    Answered(Answer<M>),
    Queued(Ticket, Arc<Mailbox<Answer<M>>>),
}

/// How a loan ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Return {
    Released(Release),
    Close(CloseReason),
}

impl<M: Manager> Engine<M> {
    /// `request` is a closure so that a hit does not pay for reading the clock.
    #[inline]
    pub(crate) fn get<'a>(
        self: &Arc<Self>,
        caller: Caller,
        request: impl FnOnce() -> Request<'a>,
    ) -> Answer<M> {
        let idle = &self.idle;
        let Some(mut entry) = idle.admits_newcomer().then(|| idle.take()).flatten() else {
            return self.get_locked(None, caller, &request());
        };
        let rough = sync::rough_now();
        if !entry.proof.holds(self.epoch.load(Ordering::Acquire), rough) {
            return self.get_locked(Some(entry), caller, &request());
        }
        entry.begin_loan(caller, rough, None);
        if entry.looks_alive() {
            return Ok(entry);
        }
        entry.give_back(Return::Released(Release::Broken));
        self.get_locked(None, caller, &request())
    }

    #[cold]
    fn get_locked(
        self: &Arc<Self>,
        mut unproven: Option<Box<Entry<M>>>,
        caller: Caller,
        request: &Request<'_>,
    ) -> Answer<M> {
        let deadline = sync::now() + request.timeout;
        loop {
            let mut entry = self.get_once(unproven.take(), caller, request, deadline)?;
            if entry.looks_alive() {
                return Ok(entry);
            }
            entry.give_back(Return::Released(Release::Broken));
        }
    }

    fn get_once(
        self: &Arc<Self>,
        unproven: Option<Box<Entry<M>>>,
        caller: Caller,
        request: &Request<'_>,
        deadline: Time,
    ) -> Answer<M> {
        let admission = self.turn(|turn| {
            if let Some(entry) = unproven {
                turn.shelve(entry);
            }
            turn.admit(caller, request.max_waiters)
        });
        let (ticket, mailbox) = match admission {
            Admission::Answered(answer) => return answer,
            Admission::Queued(ticket, mailbox) => (ticket, mailbox),
        };
        let wait = || self.wait(ticket, &mailbox, deadline, request);
        match request.cancel {
            Some(token) => token.watch(mailbox.clone(), wait),
            None => wait(),
        }
    }

    fn wait(
        self: &Arc<Self>,
        ticket: Ticket,
        mailbox: &Mailbox<Answer<M>>,
        deadline: Time,
        request: &Request<'_>,
    ) -> Answer<M> {
        loop {
            if request.is_cancelled() {
                self.turn(|turn| turn.on_cancel(ticket));
            }
            if let Some(answer) = mailbox.wait(deadline) {
                return answer;
            }
            // Nudged or out of time: either way it takes a connection if one is there for it.
            self.turn(|turn| {
                turn.awake = Some(ticket);
                if turn.now >= deadline {
                    turn.on_timeout(ticket);
                }
            });
        }
    }

    pub(crate) fn refuse_cancelled(self: &Arc<Self>) -> Error<M::Error> {
        self.turn(|turn| turn.state.meter.counts.cancellations += 1);
        Error::Cancelled
    }
}

impl<M: Manager> Entry<M> {
    #[inline]
    fn looks_alive(&mut self) -> bool {
        let manager = &self.seat.engine.manager;
        std::mem::take(&mut self.just_verified)
            || catch_unwind(AssertUnwindSafe(|| manager.looks_alive(&mut self.conn)))
                .unwrap_or(false)
    }

    /// Asks the manager where this connection goes.
    #[inline]
    pub(crate) fn judge(&mut self) -> Return {
        if std::thread::panicking() {
            return Return::Close(CloseReason::Panicked);
        }
        let manager = &self.seat.engine.manager;
        catch_unwind(AssertUnwindSafe(|| manager.on_release(&mut self.conn)))
            .map_or(Return::Close(CloseReason::Panicked), Return::Released)
    }

    #[inline]
    pub(crate) fn give_back(mut self: Box<Self>, how: Return) {
        let hold = self.end_loan();
        // Once the entry is in the queue it is another thread's, and so is its way to the pool.
        let seat = Arc::clone(&self.seat);
        let engine = &seat.engine;
        self.owes_reset = how == Return::Released(Release::ResetIfIdle);
        let routine = (how == Return::Released(Release::Reuse) || self.owes_reset)
            && engine.idle.admits_return()
            && self.uses_left > 0
            && self.proof.epoch == engine.epoch.load(Ordering::Acquire)
            && !hold.is_long(&engine.config);
        if !routine {
            return engine.turn(|turn| turn.take_back(self, how, hold));
        }
        let overflow = engine.idle.put(self).err();
        if overflow.is_some() || !engine.idle.admits_return() {
            engine.turn(|turn| turn.on_late_return(overflow));
        }
    }

    /// Takes the connection out of the pool for good.
    pub(crate) fn detach(mut self: Box<Self>) -> M::Connection {
        let hold = self.end_loan();
        let seat = Arc::clone(&self.seat);
        seat.engine.turn(|turn| turn.detach(self, hold))
    }
}
