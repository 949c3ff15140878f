//! Under the lock: finding connections for waiters, and what a failed connect means for them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::calls::{Running, Task};
use super::entry::{Entry, Proof, Seat};
use super::slots::Phase;
use super::turn::Turn;
use crate::error::{Error, Fault, InternalError};
use crate::insight::{Call, HoldSampler};
use crate::manager::{Failure, Manager};
use crate::policy::Time;

/// Lifetimes, use limits and keepalives are cut at random by up to this share, so that connections
/// that opened together are not all away at once.
const JITTER: f64 = 0.25;

impl<M: Manager> Turn<'_, M> {
    /// Starts the pings and connects that waiters and `min_size` need.
    pub(super) fn supply(&mut self) {
        if self.state.closed {
            return;
        }
        if self.is_hopeless() {
            self.fail_waiters();
        }
        let waiting = self.state.waiters.len();
        if waiting > 0 {
            self.state.slots.cancel_drain();
        }
        while self.prompt_checks() < waiting.min(self.headroom()) {
            let Some(entry) = self.state.reserve.pop_back() else {
                break;
            };
            self.check(entry);
        }

        let mut wanted = 0;
        if waiting > 0 && self.state.reserve.is_empty() {
            let unserved = waiting.saturating_sub(self.on_their_way());
            let load = self.load();
            wanted = self.state.sizer.connects(self.now, &load, unserved);
        }
        if self.state.warm && self.now < self.state.refill_at {
            self.wake_by(self.state.refill_at);
        } else if self.state.warm {
            let missing = (self.state.min_size).saturating_sub(self.state.slots.staying());
            wanted = wanted.max(missing);
        }
        self.connect(wanted);
    }

    /// Callers with short timeouts leave before pressure can build, so one who gives up with
    /// nothing on its way grows the pool by itself.
    pub(super) fn supply_the_next_caller(&mut self) {
        if self.on_their_way() == 0 && self.headroom() > 0 && self.state.reserve.is_empty() {
            let load = self.load();
            self.state.sizer.on_give_up(&load);
            self.connect(1);
        }
    }

    fn connect(&mut self, wanted: usize) {
        for _ in 0..self.pace(wanted) {
            if !self.state.slots.grow() {
                break;
            }
            self.state.calls.push(Task::Connect);
        }
    }

    /// The connections that waiters can count on soon.
    fn on_their_way(&self) -> usize {
        self.prompt_checks() + self.prompt_connects()
    }

    fn prompt_checks(&self) -> usize {
        self.state.slots[Phase::Checking] - self.state.calls.slow(Call::Check)
    }

    fn prompt_connects(&self) -> usize {
        self.state.slots[Phase::Opening] - self.state.calls.slow(Call::Connect)
    }

    /// How many of the `wanted` connects the back-off lets start now.
    fn pace(&mut self, wanted: usize) -> usize {
        if wanted == 0 || self.state.backoff.is_proven() {
            return wanted;
        }
        let state = &*self.state;
        let next = state
            .backoff
            .next_attempt(state.waiters.len() + state.warming);
        if self.now < next {
            self.wake_by(next);
            return 0;
        }
        usize::from(self.prompt_connects() == 0)
    }

    /// The kind of failure that keeps a caller's connect from starting now, if any.
    pub(super) fn backing_off(&self) -> Option<Failure> {
        let backoff = &self.state.backoff;
        let paused = self.now < backoff.next_attempt(1);
        backoff.failure().filter(|_| paused)
    }

    /// Whether waiting is pointless: connects are paused, and nothing open can be lent again.
    fn is_hopeless(&self) -> bool {
        let fails = match self.backing_off() {
            Some(Failure::Permanent) => true,
            Some(Failure::Transient) => self.engine.config.fail_fast,
            Some(Failure::ServerFull) | None => false,
        };
        let state = &*self.state;
        let is_valid = |seat: &Arc<Seat<M>>| seat.born >= state.valid_from;
        fails && !(state.slots.open() > 0 && state.seats.values().rev().any(is_valid))
    }

    /// How many callers can be served without waiting for a borrower.
    pub(super) fn room(&self) -> usize {
        let slots = &self.state.slots;
        let reach = match self.backing_off() {
            Some(Failure::Permanent | Failure::ServerFull) if slots.open() > 0 => slots.open(),
            _ => slots.max().saturating_sub(slots.stuck()),
        };
        let unlent = reach.saturating_sub(slots[Phase::Circulating]);
        unlent.min(self.headroom())
    }

    pub(super) fn on_connected(&mut self, conn: M::Connection, epoch: u64, running: Running) {
        let (engine, took) = (self.engine, self.now - running.started);
        if self.is_current(running) {
            self.state.backoff.on_success(running.started);
        }
        if self.state.backoff.failure().is_none() {
            self.set_fault(None);
        }
        self.state.sizer.on_connect(took);
        self.state.meter.connect.record(took, 1);
        self.state.meter.counts.connects += 1;

        let id = self.state.meter.counts.connects;
        let seat = Arc::new(Seat::new(Arc::clone(engine), id, self.now, running.epoch));
        self.state.seats.insert(id, Arc::clone(&seat));
        let max_uses = engine.config.max_uses;
        let mut entry = Box::new(Entry {
            conn,
            seat,
            phase: Phase::Opening,
            proof: Proof::default(),
            expires: self.jittered(engine.config.max_lifetime),
            uses_left: max_uses.map_or(u64::MAX, |uses| self.cut(uses)),
            holds: HoldSampler::new(self.state.rng.fork()),
            lent_at: None,
            owes_reset: false,
            just_verified: false,
        });
        self.prove(&mut entry, epoch);
        self.emit(move |observer, pool| observer.on_open(pool, id, took));
        self.offer(entry);
    }

    /// `fault` is `None` for an attempt that was abandoned.
    pub(super) fn on_connect_failed(
        &mut self,
        fault: Option<Fault<M::Error>>,
        kind: Failure,
        running: Running,
    ) {
        self.state.meter.counts.connect_failures += 1;
        if let Some(fault) = fault.clone() {
            self.emit(move |observer, pool| {
                observer.on_connect_error(pool, fault.as_error(), kind)
            });
        }
        if !self.is_current(running) {
            return self.after.litter.push(Box::new(fault));
        }
        let timed_out = self.now - running.started >= self.engine.config.connect_timeout;
        self.state
            .backoff
            .on_failure(kind, running.started, self.now);
        self.state.meter.on_connect_failure();
        self.set_fault(fault);
        if kind == Failure::Transient {
            self.on_transient_failure(timed_out);
        }
        for _ in 0..self.state.calls.withdraw_connects() {
            self.state.slots.free(Phase::Opening);
        }
    }

    /// A connect from before `invalidate` says nothing about the new server or credentials.
    fn is_current(&self, connect: Running) -> bool {
        connect.epoch >= self.state.valid_from
    }

    fn on_transient_failure(&mut self, timed_out: bool) {
        // With nothing to show that the server exists, a wrong address is likelier than an outage.
        let doubtful = !self.state.backoff.has_connected() && !timed_out;
        if doubtful || self.engine.config.fail_fast {
            self.fail_waiters();
        }
    }

    /// A driver that keeps to its timeout fails just after the pool gives up on it. Its error says
    /// more than none.
    pub(super) fn on_late_connect_error(&mut self, fault: Fault<M::Error>) {
        if self.state.fault.is_none() && self.state.backoff.failure().is_some() {
            self.set_fault(Some(fault));
        } else {
            self.after.litter.push(Box::new(fault));
        }
    }

    pub(super) fn on_no_thread(&mut self, error: io::Error) {
        self.state.starved = true;
        let fault = Fault::Internal(InternalError::Spawn(Arc::new(error)));
        self.state.fault.get_or_insert(fault);
        self.on_transient_failure(false);
    }

    pub(super) fn set_fault(&mut self, fault: Option<Fault<M::Error>>) {
        if let Some(old) = std::mem::replace(&mut self.state.fault, fault) {
            self.after.litter.push(Box::new(old));
        }
    }

    /// Gives every waiter the reason why connects fail.
    fn fail_waiters(&mut self) {
        while let Some(waiter) = self.state.waiters.take_oldest() {
            let error = match self.state.fault.clone() {
                Some(fault) => fault.into(),
                None => {
                    self.state.meter.counts.timeouts += 1;
                    Error::Timeout(self.turn_away(self.now - waiter.arrived))
                }
            };
            self.answer(&waiter, Err(error));
        }
    }

    /// The end of a span that starts now, less its jitter.
    pub(super) fn jittered(&mut self, span: Option<Duration>) -> Time {
        let Some(span) = span else { return Time::NEVER };
        self.now + Duration::from_nanos(self.cut((Time::ZERO + span).0))
    }

    /// Never cuts a limit to zero.
    fn cut(&mut self, limit: u64) -> u64 {
        limit - (limit as f64 * JITTER * self.state.rng.f64()) as u64
    }
}
