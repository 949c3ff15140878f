//! A borrower's side of a loan: the lock-free paths, and the wait when they miss.

use std::sync::Arc;
use std::time::Duration;

use super::mailbox::Mailbox;
use super::{Engine, Entry, SystemClock, Threads, catch};
use crate::cancel::CancelToken;
use crate::core::{self, Answer, Caller, Rejected, Return, Ticket, Unfinished, Wake};
use crate::error::Error;
use crate::insight::CloseReason;
use crate::manager::{Manager, Release};
use crate::policy::Time;
use crate::sync;

/// The terms on which a caller will wait.
pub(crate) struct Terms<'a> {
    pub(crate) timeout: Duration,
    /// How many callers, this one included, may queue behind borrowers.
    pub(crate) max_waiters: usize,
    pub(crate) cancel: Option<&'a CancelToken>,
}

impl<M: Manager> Engine<M> {
    /// `terms` is a closure so that a hit does not pay for reading the clock.
    #[inline]
    pub(crate) fn get<'a>(
        self: &Arc<Self>,
        caller: Caller,
        terms: impl FnOnce() -> Terms<'a>,
    ) -> Result<Box<Entry<M>>, Error<M::Error>> {
        let found = core::try_checkout(&*self.idle, &SystemClock, caller);
        let alive = found.and_then(|entry| self.keep_if_alive(entry).map_err(Some));
        alive.or_else(|rejected| self.get_locked(rejected, caller, &terms()))
    }

    #[inline]
    fn keep_if_alive(
        &self,
        mut entry: Box<Entry<M>>,
    ) -> Result<Box<Entry<M>>, Rejected<Threads<M>>> {
        let timeout = self.config.check_timeout;
        match catch(|| self.manager.looks_alive(&mut entry.conn, timeout)) {
            Some(true) => Ok(entry),
            _ => Err(Rejected::Dead(entry)),
        }
    }

    #[cold]
    fn get_locked(
        self: &Arc<Self>,
        mut rejected: Option<Rejected<Threads<M>>>,
        caller: Caller,
        terms: &Terms<'_>,
    ) -> Result<Box<Entry<M>>, Error<M::Error>> {
        let mut retry_of = None;
        loop {
            let mailbox = Arc::new(Mailbox::new());
            let request = core::Request {
                waiter: Arc::clone(&mailbox),
                caller,
                max_waiters: terms.max_waiters,
                retry_of,
                rejected,
            };
            let ticket = self.step(|core, now| core.get(now, request));
            let wait = || self.wait(ticket, &mailbox, terms);
            let loan = match terms.cancel {
                Some(token) => token.watch(mailbox.clone(), wait),
                None => wait(),
            }?;
            if loan.just_verified {
                return Ok(loan.entry);
            }
            match self.keep_if_alive(loan.entry) {
                Ok(entry) => return Ok(entry),
                Err(dead) => (rejected, retry_of) = (Some(dead), Some(ticket)),
            }
        }
    }

    fn wait(
        self: &Arc<Self>,
        ticket: Ticket,
        mailbox: &Mailbox<Answer<Threads<M>>>,
        terms: &Terms<'_>,
    ) -> Answer<Threads<M>> {
        let deadline = ticket.arrived + terms.timeout;
        let give_up = loop {
            if terms.cancel.is_some_and(CancelToken::is_cancelled) {
                break Wake::Cancelled;
            }
            if let Some(answer) = mailbox.wait(deadline) {
                return answer;
            }
            if sync::now() >= deadline {
                self.check_threads();
                break Wake::TimedOut;
            }
            self.step(|core, now| core.poll(now, ticket, Wake::Woken));
        };
        self.step(|core, now| core.poll(now, ticket, give_up));
        // Another thread may have answered first, and not yet have posted the answer.
        loop {
            if let Some(answer) = mailbox.wait(Time::NEVER) {
                return answer;
            }
        }
    }

    pub(crate) fn refuse_cancelled(&self) -> Error<M::Error> {
        self.state.lock().core.count_cancellation();
        Error::Cancelled
    }

    #[cold]
    fn take_back(self: &Arc<Self>, entry: Box<Entry<M>>, how: Return) {
        self.step(|core, now| core.take_back(now, entry, how));
    }

    #[cold]
    fn finish_return(self: &Arc<Self>, unfinished: Unfinished<Threads<M>>, release: Release) {
        match unfinished {
            Unfinished::Refused(entry) => self.take_back(entry, Return::Released(release)),
            Unfinished::Late(overflow) => self.step(|core, now| core.late_return(now, overflow)),
        }
    }
}

/// The ways in which a loan ends. Each first clones the metadata to keep the engine alive, because
/// another thread may close the entry as soon as it is back in the pool.
impl<M: Manager> Entry<M> {
    #[inline]
    pub(crate) fn release(mut self: Box<Self>) {
        let metadata = Arc::clone(self.metadata());
        let engine = metadata.pool.engine();
        let ask = || {
            let is_trusted = !std::thread::panicking() || engine.config.holds_data;
            is_trusted.then(|| engine.manager.on_release(&mut self.conn))
        };
        let Some(release) = catch(ask).flatten() else {
            return engine.take_back(self, Return::Close(CloseReason::Panicked));
        };
        if let Err(unfinished) = core::try_return(&*engine.idle, &SystemClock, self, release) {
            engine.finish_return(unfinished, release);
        }
    }

    pub(crate) fn discard(self: Box<Self>) {
        let metadata = Arc::clone(self.metadata());
        (metadata.pool.engine()).take_back(self, Return::Close(CloseReason::Discarded));
    }

    pub(crate) fn detach(self: Box<Self>) -> M::Connection {
        let metadata = Arc::clone(self.metadata());
        (metadata.pool.engine()).step(|core, now| core.detach(now, self))
    }
}
