//! Starting the manager's calls, and what their outcomes mean.

use std::time::Duration;

use super::calls::{Kind, Priority, Running, Stage};
use super::entry::Identity;
use super::placement::Origin;
use super::sharing::Refusal;
use super::slots::Phase;
use super::{Core, Entry, Host, Outcome, Slot, Task};
use crate::error::Fault;
use crate::insight::{Call, CloseReason, Event};
use crate::manager::Failure;

/// A death starts a round of checks. A check that is part of it, and starts within this time,
/// begins no new round if it fails. Otherwise a server that fails every ping would cause endless
/// rounds.
const ONE_INCIDENT: Duration = Duration::from_secs(1);

/// Starting calls.
impl<H: Host> Core<H> {
    /// These go first: until it is reset, a session may hold locks.
    pub(super) fn start_resets(&mut self) {
        while let Some(entry) = self.calls.next_reset() {
            self.start(
                entry.slot(),
                Kind::Reset,
                Priority::Urgent,
                Task::Reset(entry),
            );
        }
    }

    /// Starts the connects, checks and closes that waiters need.
    pub(super) fn supply_waiters(&mut self) {
        if self.waiters.is_empty() {
            return;
        }
        if self.is_waiting_pointless() {
            return self.fail_waiters();
        }
        self.inventory.cancel_drain();
        let wanted = self.connects_for_waiters();
        let started = self.connect(wanted, Priority::Urgent, self.waiters.len());

        let needed = self.waiters.len().min(self.headroom());
        while self.calls.checks().on_time < needed && self.calls.may_check(Priority::Urgent) {
            let queued = self.calls.withdraw_check();
            let Some(entry) = queued.or_else(|| self.reserve.take_freshest()) else {
                break;
            };
            self.start_check(entry, Priority::Urgent);
        }
        // A close frees a slot for a connect.
        while self.calls.closes().on_time < wanted - started && self.start_close(Priority::Urgent) {
        }
    }

    fn connects_for_waiters(&mut self) -> usize {
        let (mut load, resets) = (self.load(), self.calls.resets());
        load.resetting -= resets.slow + resets.stalled;
        let mut on_their_way = self.calls.connects().on_time;
        if self.calls.checks_are_failing() {
            load.idle = 0;
        } else {
            on_their_way += self.checkable();
        }
        let unserved = load.waiting.saturating_sub(on_their_way);
        (self.sizer).connects(self.now.exact, &load, unserved, self.calls.usual_connect())
    }

    /// How many connections need only a check, and one that is not slow, before they can be lent.
    fn checkable(&self) -> usize {
        self.calls.checks().on_time + self.calls.queued_checks() + self.reserve.len()
    }

    /// Callers with short timeouts leave before pressure can build. So when one times out with no
    /// connect or check under way, the pool opens a connection for the next.
    pub(super) fn supply_the_next_caller(&mut self) {
        if self.calls.connects().on_time + self.checkable() == 0 && self.headroom() > 0 {
            self.sizer.on_give_up(&self.load());
            self.connect(1, Priority::Urgent, 1);
        }
    }

    /// Starts what no caller of `get` waits for.
    pub(super) fn start_background_work(&mut self) {
        while self.start_close(Priority::Background) {}
        while self.calls.queued_checks() > 0 && self.calls.may_check(Priority::Background) {
            let entry = self.calls.withdraw_check().expect("one is queued");
            self.start_check(entry, Priority::Background);
        }
        let missing = (self.sizer.min_size()).saturating_sub(self.inventory.staying());
        if missing > 0 && !self.closed && self.connector.may_refill(self.now.exact) {
            let priority = match self.connector.is_warming() {
                true => Priority::Urgent,
                false => Priority::Background,
            };
            self.connect(missing, priority, self.waiters.len());
        }
        if self.awaits_turn() {
            self.connect(1, Priority::Background, 1);
        }
    }

    /// Starts up to `wanted` connects, for `waiting` callers. Returns how many it did.
    pub(super) fn connect(&mut self, wanted: usize, priority: Priority, waiting: usize) -> usize {
        let (connects, now) = (self.calls.connects(), self.now.exact);
        let most = self.config.tuning.connects_in_flight.unwrap_or(usize::MAX);
        let allowed = (self.connector.pace(wanted, connects.on_time, waiting, now))
            .min(most.saturating_sub(connects.all()))
            .min(self.calls.free_workers(priority));
        for started in 0..allowed {
            if !self.inventory.make_room() || !self.take_shared_slot(priority) {
                return started;
            }
            let slot = self.inventory.take_slot();
            self.start(slot, Kind::Connect, priority, Task::Connect);
        }
        allowed
    }

    fn start_check(&mut self, entry: Box<Entry<H>>, priority: Priority) {
        let slot = entry.slot();
        self.inventory.shift(slot, Phase::Checking);
        let (call, task) = match entry.owes_reset() {
            true => (Call::Reset, Task::Reset(entry)),
            false => (Call::Check, Task::Check(entry)),
        };
        self.start(slot, Kind::Check(call), priority, task);
    }

    /// Starts a queued close. Returns `false` if there is none, or no worker for it.
    fn start_close(&mut self, priority: Priority) -> bool {
        let next = self.calls.next_close(priority);
        next.map(|(slot, conn)| self.start(slot, Kind::Close, priority, Task::Close(conn)))
            .is_some()
    }

    fn start(&mut self, slot: Slot, kind: Kind, priority: Priority, task: Task<H>) {
        let (now, epoch) = (self.now.exact, self.epoch.number());
        let is_suspect = matches!(
            (kind, &task),
            (Kind::Check(_), Task::Check(entry) | Task::Reset(entry)) if entry.epoch() != epoch
        );
        let running = Running {
            kind,
            priority,
            started: now,
            epoch,
            follows_death: is_suspect && now < self.epoch.began() + ONE_INCIDENT,
        };
        self.calls.start(slot, running, Stage::OnTime);
        self.effects.calls.push((slot, task));
    }

    /// Whether waiting is pointless: connects are paused, and nothing open can be lent again.
    fn is_waiting_pointless(&self) -> bool {
        let fails = match self.connector.backing_off(self.now.exact) {
            Some(Failure::Permanent) => true,
            Some(Failure::Transient) => self.config.fail_fast,
            Some(Failure::ServerFull) | None => false,
        };
        let is_valid = |epoch| self.epoch.is_valid(epoch);
        fails
            && !(self.inventory.open() > 0
                && self.loans.newest_connect_epoch().is_some_and(is_valid))
    }

    /// How many callers can be served without waiting for a borrower.
    pub(super) fn room(&self) -> usize {
        let slots = &self.inventory;
        let reach = match self.connector.backing_off(self.now.exact) {
            Some(Failure::Permanent | Failure::ServerFull) if slots.open() > 0 => slots.open(),
            _ if self.refusal() == Some(Refusal::AllLent) => slots.staying(),
            _ => slots.max().saturating_sub(slots.stuck()),
        };
        let unlent = reach.saturating_sub(slots[Phase::Circulating]);
        unlent.min(self.headroom())
    }
}

/// Outcomes.
impl<H: Host> Core<H> {
    pub(super) fn on_outcome(&mut self, slot: Slot, outcome: Outcome<H>) {
        let (running, stage) = self.calls.finish(slot);
        self.connector.set_no_thread(None);
        if stage == Stage::Overdue {
            return self.on_late_outcome(slot, running, outcome);
        }
        let took = self.now.exact - running.started;
        let passed = matches!(outcome, Outcome::Connected(..) | Outcome::Pinged(_));
        self.calls.record(running.kind, took, passed);
        match outcome {
            Outcome::Connected(conn, pool) => self.on_connected(slot, (conn, pool), running),
            Outcome::ConnectFailed(fault, kind) => {
                self.inventory.free(slot);
                let error = fault.clone().into_shared();
                self.effects.events.push(Event::ConnectError(error, kind));
                self.on_connect_failed(Some(fault), kind, running);
            }
            Outcome::Pinged(mut entry) => {
                self.meter.check.record(took, 1);
                entry.verify(running.epoch, self.now, &self.config, &mut self.rng);
                if running.kind == Kind::Reset {
                    self.put_away(entry, Origin::Reset);
                    self.sizer.on_reset(self.now.exact, &self.load());
                } else {
                    self.put_away(entry, Origin::Verified);
                }
            }
            Outcome::PingFailed {
                entry,
                error,
                isolated,
            } => {
                self.meter.check.record(took, 1);
                let connection = entry.identity().number;
                self.effects
                    .events
                    .push(Event::CheckError(connection, error));
                if isolated {
                    self.retire(*entry, CloseReason::Retired);
                } else {
                    self.retire(*entry, CloseReason::CheckFailed);
                    self.on_ping_failed(running);
                }
            }
            Outcome::Closed => {
                self.inventory.free(slot);
                self.connector.on_closed();
            }
        }
    }

    fn on_connected(&mut self, slot: Slot, conn: (H::Connection, H::Pool), running: Running) {
        let took = self.now.exact - running.started;
        // A connect from before `invalidate` says nothing about the new server or credentials.
        if self.epoch.is_valid(running.epoch) {
            let fault = self.connector.on_success(running.started);
            self.defer_drop(fault);
        }
        self.meter.connect.record(took, 1);
        self.meter.counts.connects += 1;
        let identity = Identity {
            slot,
            number: self.meter.counts.connects,
            opened: self.now.exact,
            connect_epoch: running.epoch,
        };
        let mut entry = Entry::new(conn, identity, &self.config, &mut self.rng);
        entry.verify(self.epoch.number(), self.now, &self.config, &mut self.rng);
        self.loans.add(entry.metadata());
        self.effects.events.push(Event::Open(identity.number, took));
        self.put_away(entry, Origin::Verified);
    }

    /// `fault` is `None` for an attempt that was abandoned.
    fn on_connect_failed(
        &mut self,
        fault: Option<Fault<H::Error>>,
        kind: Failure,
        Running { started, epoch, .. }: Running,
    ) {
        self.meter.counts.connect_failures += 1;
        if !self.epoch.is_valid(epoch) {
            return self.defer_drop(fault);
        }
        let now = self.now.exact;
        self.meter.on_connect_failure();
        // A driver may give up a little before its timeout.
        let slow_after = (self.calls.connect_slow_after()).min(self.config.connect_timeout / 2);
        let old = (self.connector).on_failure(fault, kind, started, now, slow_after);
        self.defer_drop(old);
        if kind == Failure::Transient {
            self.on_transient_failure(now - started >= self.config.connect_timeout);
        }
    }

    pub(super) fn on_transient_failure(&mut self, timed_out: bool) {
        // If no connect has ever succeeded, a wrong address is likelier than an outage.
        let doubtful = !self.connector.has_connected() && !timed_out;
        if doubtful || self.config.fail_fast {
            self.fail_waiters();
        }
    }

    /// Gives every waiter the reason why connects fail.
    fn fail_waiters(&mut self) {
        while let Some(waiter) = self.waiters.take_oldest() {
            match self.connector.fault() {
                Some(fault) => self.answer(waiter, Err(fault.into())),
                None => self.time_out(waiter),
            }
        }
    }

    fn on_ping_failed(&mut self, running: Running) {
        if !running.follows_death {
            self.on_death();
        }
    }

    /// Gives up on a call that overran its timeout.
    pub(super) fn abandon(&mut self, slot: Slot, running: Running) {
        self.inventory.shift(slot, Phase::Overdue);
        self.meter.counts.abandoned += 1;
        self.effects
            .events
            .push(Event::Abandon(running.kind.call()));
        match running.kind {
            Kind::Connect => self.on_connect_failed(None, Failure::Transient, running),
            Kind::Check(_) | Kind::Reset => self.on_ping_failed(running),
            Kind::Close => {}
        }
    }

    /// Closes what an overdue call brought back. It counts as overdue until that is done.
    fn on_late_outcome(&mut self, slot: Slot, running: Running, outcome: Outcome<H>) {
        let conn = match outcome {
            Outcome::Connected(conn, _) => conn,
            Outcome::Pinged(entry) => self.forget(*entry, CloseReason::Abandoned),
            Outcome::PingFailed { entry, error, .. } => {
                self.effects.deferred_drops.push(error);
                self.forget(*entry, CloseReason::Abandoned)
            }
            Outcome::ConnectFailed(fault, _) => {
                let unused = self.connector.on_late_failure(fault);
                self.defer_drop(unused);
                return self.inventory.free(slot);
            }
            Outcome::Closed => return self.inventory.free(slot),
        };
        let kind = Kind::Close;
        self.calls
            .start(slot, Running { kind, ..running }, Stage::Overdue);
        self.effects.calls.push((slot, Task::Close(conn)));
    }

    pub(super) fn defer_drop(&mut self, fault: Option<Fault<H::Error>>) {
        (self.effects.deferred_drops).extend(fault.map(Fault::into_shared));
    }
}
