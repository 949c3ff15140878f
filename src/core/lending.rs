//! Admitting callers, serving them, and putting connections where they belong.

use std::time::Duration;

use super::placement::{Facts, Origin, Place, place};
use super::slots::Phase;
use super::waiters::Waiter;
use super::{Answer, Core, Entry, Host, Loan, Rejected, Request, Return, Ticket, Wake};
use crate::error::{Error, Report};
use crate::insight::{CloseReason, Event};
use crate::manager::Release;
use crate::policy::Load;

/// Callers.
impl<H: Host> Core<H> {
    pub(super) fn admit(&mut self, request: Request<H>) -> Ticket {
        let now = self.now.exact;
        match request.rejected {
            Some(Rejected::Unverified(entry)) => self.put_away(entry, Origin::Unused),
            Some(Rejected::Dead(entry)) => self.on_return(entry, Return::Released(Release::Broken)),
            None => {}
        }
        let ticket = request.retry_of.unwrap_or_else(|| self.waiters.ticket(now));
        let waiter = Waiter {
            ticket,
            handle: request.waiter,
            caller: request.caller,
            may_queue: request.max_waiters > 0,
        };
        if self.closed {
            self.answer(waiter, Err(Error::Closed));
            return ticket;
        }
        self.serve(None);
        // Barring returns would send other threads to the lock, so first try without that.
        let may_overtake = now < self.waiters.overtake_until();
        let found = may_overtake.then(|| self.claim(|core| core.circulation.take()));
        if let Some(entry) = found.flatten() {
            self.lend(entry, waiter, false);
            return ticket;
        }
        self.waiters.join(waiter, now);
        self.serve(Some(ticket));
        let is_full = self.waiters.len() > self.room().saturating_add(request.max_waiters);
        if let Some(waiter) = is_full.then(|| self.waiters.leave(ticket)).flatten() {
            self.refuse(waiter);
        }
        ticket
    }

    pub(super) fn on_wake(&mut self, ticket: Ticket, reason: Wake) {
        self.waiters.note_awake(ticket);
        if reason != Wake::Cancelled {
            self.serve(Some(ticket));
        }
        if reason == Wake::Woken || !self.waiters.contains(ticket) {
            return;
        }
        if reason == Wake::TimedOut {
            self.supply_the_next_caller();
        }
        let waiter = self.waiters.leave(ticket).expect("it is queued");
        if reason == Wake::TimedOut {
            self.time_out(waiter);
        } else {
            self.count_cancellation();
            self.answer(waiter, Err(Error::Cancelled));
        }
    }

    /// Lends to waiters until either they or the connections run out.
    ///
    /// While newcomers may overtake, a connection in the idle queue stays there and the oldest
    /// waiter is woken to fetch it. But if the caller of this step is a waiter, `awake`, then it
    /// and those ahead of it are handed their connections.
    pub(super) fn serve(&mut self, awake: Option<Ticket>) {
        let now = self.now.exact;
        while let Some(waiter) = self.waiters.shed(now) {
            self.meter.counts.shed += 1;
            self.turn_away(waiter, Error::Shed);
        }
        while let Some(oldest) = self.waiters.oldest() {
            let asleep = awake < Some(oldest) || awake.is_none_or(|t| !self.waiters.contains(t));
            if asleep && self.waiters.is_fetching(now) {
                return;
            }
            let overtake_until = self.waiters.overtake_until();
            let Some(entry) = self.claim(|core| core.circulation.bar_and_take(overtake_until))
            else {
                return;
            };
            let circulates = self.inventory.phase(entry.slot()) == Phase::Circulating;
            if asleep && circulates && now < overtake_until {
                self.enqueue(entry, false);
                let woken = self.waiters.wake_oldest();
                return self
                    .effects
                    .wakes
                    .extend(woken.map(|handle| (handle, None)));
            }
            self.hand_over(entry, false);
        }
    }

    /// Takes a connection that may be lent: one that circulates, or else the freshest in reserve.
    fn claim(
        &mut self,
        take_idle: impl Fn(&mut Self) -> Option<Box<Entry<H>>>,
    ) -> Option<Box<Entry<H>>> {
        loop {
            let entry = take_idle(self).or_else(|| {
                let lendable = self.headroom() > 0 && self.reserve.has_fresh(self.now.exact);
                lendable.then(|| self.reserve.take_freshest())?
            })?;
            if let Some(entry) = self.route(entry, Origin::Wanted) {
                return Some(entry);
            }
        }
    }

    fn hand_over(&mut self, entry: Box<Entry<H>>, just_verified: bool) {
        let waiter = self
            .waiters
            .serve_next(self.now.exact, self.sizer.usual_hold());
        self.lend(entry, waiter.expect("someone waits"), just_verified);
    }

    fn lend(&mut self, mut entry: Box<Entry<H>>, waiter: Waiter<H::Waiter>, just_verified: bool) {
        self.circulate(&entry);
        entry.begin_loan(waiter.caller, self.now.rough, &self.now);
        let (waited, mut load) = (self.waited(&waiter), self.load());
        load.oldest_wait = load.oldest_wait.max(waited);
        self.sizer.on_checkout(self.now.exact, &load);
        self.meter.on_wait(waited);
        if let Some(share) = &mut self.share {
            share.on_progress(self.now.exact);
        }
        let loan = Loan {
            entry,
            just_verified,
        };
        self.answer(waiter, Ok(loan));
    }

    /// Refuses callers of `try_get` who were let in for room that is now gone.
    pub(super) fn refuse_impatient(&mut self) {
        while let Some(waiter) = self.waiters.take_impatient(self.room()) {
            self.refuse(waiter);
        }
    }

    fn refuse(&mut self, waiter: Waiter<H::Waiter>) {
        self.meter.counts.refusals += 1;
        self.turn_away(waiter, Error::QueueFull);
    }

    pub(super) fn time_out(&mut self, waiter: Waiter<H::Waiter>) {
        self.meter.counts.timeouts += 1;
        self.turn_away(waiter, Error::Timeout);
    }

    fn turn_away(
        &mut self,
        waiter: Waiter<H::Waiter>,
        error: fn(Report<H::Error>) -> Error<H::Error>,
    ) {
        self.meter
            .on_turned_away(&self.load(), self.sizer.lendable());
        let report = self.report(self.waited(&waiter));
        self.answer(waiter, Err(error(report)));
    }

    pub(super) fn answer(&mut self, waiter: Waiter<H::Waiter>, answer: Answer<H>) {
        self.effects.wakes.push((waiter.handle, Some(answer)));
    }

    fn waited(&self, waiter: &Waiter<H::Waiter>) -> Duration {
        self.now.exact - waiter.ticket.arrived
    }

    /// How many more connections the congestion guard lets circulate.
    pub(super) fn headroom(&self) -> usize {
        (self.sizer.lendable()).saturating_sub(self.inventory[Phase::Circulating])
    }

    /// What the sizer sees. A connection in a lane counts as lent, since it cannot be seen there
    /// and has been lent since the last sweep.
    pub(super) fn load(&self) -> Load {
        let (slots, queued) = (&self.inventory, self.circulation.queued());
        let idle = queued + slots[Phase::Reserved] + slots[Phase::Checking];
        Load {
            lent: slots[Phase::Circulating] - queued,
            idle: idle.saturating_sub(slots.drain()),
            resetting: slots[Phase::Resetting],
            opening: slots[Phase::Opening],
            waiting: self.waiters.len(),
            oldest_wait: self.waiters.oldest_wait(self.now.exact),
        }
    }
}

/// Connections.
impl<H: Host> Core<H> {
    pub(super) fn on_return(&mut self, mut entry: Box<Entry<H>>, how: Return) {
        self.end_loan(&mut entry, how == Return::Released(Release::ResetIfIdle));
        self.offer_returned(&entry);
        self.put_away(entry, Origin::Returned(how));
        if how == Return::Released(Release::Broken) {
            self.on_death();
        }
    }

    pub(super) fn end_loan(&mut self, entry: &mut Entry<H>, owes_reset: bool) {
        let (now, hold) = (self.now.exact, entry.hold(self.now));
        entry.end_loan(owes_reset);
        entry.plan_timing(now, &mut self.rng);
        let events = &mut self.effects.events;
        let ended = (self.loans).on_return(entry.slot(), hold, &mut self.meter, events);
        let mut load = self.load();
        load.lent -= 1;
        self.sizer.on_return(now, hold.length(), ended, &load);
    }

    /// Sends a connection where [`place`] says.
    pub(super) fn put_away(&mut self, entry: Box<Entry<H>>, origin: Origin) {
        if let Some(entry) = self.route(entry, origin) {
            self.hand_over(entry, true);
        }
    }

    pub(super) fn put_away_unused(&mut self, entries: impl IntoIterator<Item = Box<Entry<H>>>) {
        for entry in entries {
            self.put_away(entry, Origin::Unused);
        }
    }

    /// Carries out what [`place`] says, except that it returns a connection that is to be lent.
    fn route(&mut self, mut entry: Box<Entry<H>>, origin: Origin) -> Option<Box<Entry<H>>> {
        let slot = entry.slot();
        match place(origin, self.facts(&entry)) {
            Place::Lend => return Some(entry),
            Place::Queue => self.enqueue(entry, origin == Origin::Reset),
            Place::Park => {
                self.inventory.shift(slot, Phase::Reserved);
                self.loans.collect(slot, &mut self.meter);
                entry.mark_idle(self.now.exact, &self.config);
                self.reserve.park(entry);
            }
            Place::Check => {
                self.inventory.shift(slot, Phase::Checking);
                self.calls.queue_check(entry);
            }
            Place::Reset => {
                self.inventory.shift(slot, Phase::Resetting);
                self.calls.queue_reset(entry);
            }
            Place::Close(reason) => self.retire(*entry, reason),
        }
        None
    }

    fn facts(&self, entry: &Entry<H>) -> Facts {
        let now = self.now.exact;
        let circulates = || self.inventory.phase(entry.slot()) == Phase::Circulating;
        let (circulating, lendable) = (self.inventory[Phase::Circulating], self.sizer.lendable());
        Facts {
            pool_closed: self.closed,
            draining: self.inventory.drain() > 0,
            someone_waits: !self.waiters.is_empty(),
            at_ceiling: circulating > lendable || (circulating == lendable && !circulates()),
            invalidated: !self.epoch.is_valid(entry.identity().connect_epoch),
            expired: entry.is_expired(now),
            used_up: entry.is_used_up(),
            suspect: entry.epoch() != self.epoch.number(),
            stale: now >= entry.good_until(),
            ping_due: now >= entry.upkeep_at(),
        }
    }

    fn enqueue(&mut self, entry: Box<Entry<H>>, for_any: bool) {
        self.circulate(&entry);
        let overflow = self.circulation.add(entry, for_any);
        self.put_away_unused(overflow);
    }

    fn circulate(&mut self, entry: &Entry<H>) {
        self.inventory.shift(entry.slot(), Phase::Circulating);
        self.circulation.keep_sweeping(self.now.exact);
    }

    pub(super) fn retire(&mut self, entry: Entry<H>, reason: CloseReason) {
        let slot = entry.slot();
        self.inventory.shift(slot, Phase::Closing);
        let conn = self.forget(entry, reason);
        self.calls.queue_close(slot, conn);
    }

    /// Drops all that the pool knows of a connection, but for its slot.
    pub(super) fn forget(&mut self, entry: Entry<H>, reason: CloseReason) -> H::Connection {
        let identity = entry.identity();
        self.loans.remove(identity.slot, &mut self.meter);
        self.meter.on_close(reason, entry.metadata().loans_begun());
        self.effects.events.push(Event::Close {
            connection: identity.number,
            reason,
            age: self.now.exact - identity.opened,
        });
        entry.conn
    }

    /// Closes idle connections while the drain counter asks for it, the longest idle first.
    pub(super) fn pay_drain(&mut self) {
        while self.inventory.drain() > 0 {
            let Some(entry) = (self.calls.withdraw_check()).or_else(|| self.reserve.take_idlest())
            else {
                let flushed = self.circulation.flush();
                return self.put_away_unused(flushed);
            };
            self.put_away(entry, Origin::Unused);
        }
    }

    /// After one connection has died, every other needs a check before it is lent.
    pub(super) fn on_death(&mut self) {
        self.connector.on_death(self.now.exact);
        self.begin_epoch(false);
    }

    /// Makes every connection unverified. The idle ones are checked or closed now, and the lent
    /// ones as they return.
    pub(super) fn begin_epoch(&mut self, invalidate: bool) {
        self.epoch.advance(self.now.exact, invalidate);
        self.circulation.set_epoch(self.epoch.number());
        let (flushed, parked) = (self.circulation.flush(), self.reserve.take_all());
        // Another death changes nothing for those that already wait for a check.
        let unchecked = (invalidate || self.closed).then(|| self.calls.withdraw_checks());
        let unchecked = unchecked.into_iter().flatten();
        self.put_away_unused(flushed.into_iter().chain(parked).chain(unchecked));
    }
}
