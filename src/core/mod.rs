//! The pool as a state machine, with no lock, thread, clock or user code.
//!
//! Each method here is one *step*. It is told the time, applies an event, and then *settles*: it
//! does whatever the new state calls for. What that means for the outside world is left in
//! [`Effects`], and all timers reduce to [`Core::next_deadline`]. The engine runs it on threads,
//! loom checks that engine, and the simulator runs it on virtual time.
//!
//! The state is in parts that each own their fields. `lending` joins them for callers and returns,
//! `supply` for the manager's calls, `sharing` for a shared limit, and `reports` only reads.

mod calls;
mod circulation;
mod connector;
mod entry;
mod host;
mod inventory;
mod ledger;
mod lending;
mod loans;
mod placement;
mod reports;
mod reserve;
mod sharing;
mod slots;
mod supply;
#[cfg(test)]
mod tests;
mod waiters;

use std::sync::Arc;
use std::{io, mem};

use calls::Calls;
use circulation::Circulation;
pub(crate) use circulation::{Gate, Unfinished, try_checkout, try_return};
use connector::Connector;
pub(crate) use entry::{Caller, Entry};
pub(crate) use host::{Answer, Clock, Effects, Host, IdleQueue, Loan, Now, Outcome, Task};
pub(crate) use inventory::Slot;
use inventory::{Epoch, Inventory};
pub(crate) use ledger::Ledger;
use loans::Loans;
use placement::Origin;
pub(crate) use placement::Return;
use reserve::Reserve;
pub(crate) use sharing::Membership;
use slots::Phase;
pub(crate) use waiters::Ticket;
use waiters::Waiters;

use crate::config::Config;
use crate::error::{Error, InternalError};
use crate::insight::{CloseReason, Event, Meter};
use crate::policy::{Sizer, Time};

pub(crate) struct Core<H: Host> {
    config: Config,
    /// The time of the current step, or of the last.
    now: Now,
    closed: bool,
    epoch: Epoch,
    inventory: Inventory,
    circulation: Circulation<H>,
    reserve: Reserve<H>,
    waiters: Waiters<H::Waiter>,
    calls: Calls<H>,
    connector: Connector<H::Error>,
    loans: Loans<H>,
    share: Option<Box<Membership<H>>>,
    sizer: Sizer,
    meter: Meter,
    rng: fastrand::Rng,
    effects: Effects<H>,
}

/// A caller who found no connection without the lock.
pub(crate) struct Request<H: Host> {
    pub(crate) waiter: H::Waiter,
    pub(crate) caller: Caller,
    /// How many callers, this one included, may queue behind borrowers.
    pub(crate) max_waiters: usize,
    /// The caller's earlier ticket, if it was lent a dead connection. It keeps its place in the
    /// queue.
    pub(crate) retry_of: Option<Ticket>,
    pub(crate) rejected: Option<Rejected<H>>,
}

/// A connection that a caller could not use.
pub(crate) enum Rejected<H: Host> {
    /// It came from the idle queue, but needs a ping before it can be lent.
    Unverified(Box<Entry<H>>),
    /// It was lent, but failed the manager's `looks_alive`.
    Dead(Box<Entry<H>>),
}

/// Why a waiter is awake without an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wake {
    Woken,
    TimedOut,
    Cancelled,
}

impl<H: Host> Core<H> {
    pub(crate) fn new(
        config: Config,
        idle: Arc<H::IdleQueue>,
        share: Option<Membership<H>>,
        now: Now,
        seed: u64,
    ) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        Self {
            now,
            closed: false,
            epoch: Epoch::default(),
            inventory: Inventory::new(config.max_size, config.max_abandoned),
            circulation: Circulation::new(idle, config.sweep_period()),
            reserve: Reserve::new(),
            waiters: Waiters::new(config.discipline),
            calls: Calls::new(&config),
            connector: Connector::new(rng.u64(..)),
            loans: Loans::new(config.long_hold),
            share: share.map(Box::new),
            sizer: Sizer::new(config.sizing(), now.exact),
            meter: Meter::new(config.target_wait, now.exact),
            rng,
            effects: Effects::default(),
            config,
        }
    }

    /// Every request is answered exactly once, in the effects of this step or of a later one.
    pub(crate) fn get(&mut self, now: Now, request: Request<H>) -> Ticket {
        let is_return = request.rejected.is_some();
        self.step_as(now, is_return, |core| core.admit(request))
    }

    /// A waiter woke without an answer. If it timed out or was cancelled, it is answered by the end
    /// of this step.
    pub(crate) fn poll(&mut self, now: Now, ticket: Ticket, reason: Wake) {
        self.step(now, |core| core.on_wake(ticket, reason));
    }

    /// Counts a caller who was cancelled before it asked.
    pub(crate) fn count_cancellation(&mut self) {
        self.meter.counts.cancellations += 1;
    }

    pub(crate) fn take_back(&mut self, now: Now, entry: Box<Entry<H>>, how: Return) {
        self.step(now, |core| core.on_return(entry, how));
    }

    /// Completes a return that ended with [`Unfinished::Late`].
    pub(crate) fn late_return(&mut self, now: Now, overflow: Option<Box<Entry<H>>>) {
        self.step(now, |core| {
            core.put_away_unused(overflow);
            core.circulation.keep_sweeping(now.exact);
        });
    }

    /// Ends a loan by giving the connection to its borrower.
    pub(crate) fn detach(&mut self, now: Now, mut entry: Box<Entry<H>>) -> H::Connection {
        self.step(now, |core| {
            core.end_loan(&mut entry, false);
            core.inventory.free(entry.slot());
            core.forget(*entry, CloseReason::Detached)
        })
    }

    /// Takes the outcome of a call from [`Effects::calls`].
    pub(crate) fn finish(&mut self, now: Now, slot: Slot, outcome: Outcome<H>) {
        self.step(now, |core| core.on_outcome(slot, outcome));
    }

    /// Acts on the shared limit's state, for a pool that was named in [`Effects::prompts`].
    pub(crate) fn prompt(&mut self, now: Now) {
        self.step(now, |core| {
            core.share.iter_mut().for_each(|share| share.on_prompt())
        });
    }

    /// A thread for the calls or the timer did not start.
    pub(crate) fn no_thread(&mut self, now: Now, error: io::Error) {
        self.step(now, |core| {
            let error = InternalError::Spawn(Arc::new(error));
            core.connector.set_no_thread(Some(error));
            core.on_transient_failure(false);
        });
    }

    /// Does what is due by `now`. Extra ticks do no harm.
    pub(crate) fn tick(&mut self, now: Now) {
        self.step(now, |core| {
            while let Some((slot, running)) = core.calls.next_overdue(now.exact) {
                core.abandon(slot, running);
            }
            let swept = core.circulation.sweep(now.exact);
            core.put_away_unused(swept);
            while let Some(entry) = core.reserve.take_due(now.exact) {
                core.put_away(entry, Origin::Unused);
            }
            let events = &mut core.effects.events;
            let long_held = core.loans.watch(now, core.sizer.long_hold(), events);
            let load = core.load();
            if let Some(size) = core.sizer.on_tick(now.exact, &load, long_held) {
                // The sizer does not count connections that are resetting or opening.
                core.inventory.cut_to(size + load.resetting + load.opening);
            }
        });
    }

    /// When [`tick`](Self::tick) is next due.
    pub(crate) fn next_deadline(&self) -> Time {
        if self.closed {
            return self.calls.next_deadline();
        }
        let deadlines = [
            self.calls.next_deadline(),
            self.circulation.next_sweep(),
            self.reserve.next_deadline(),
            self.waiters.next_deadline(),
            self.connector.next_deadline(),
            self.loans.next_deadline(),
            (self.share.as_ref()).map_or(Time::NEVER, |share| share.next_deadline()),
            self.sizer.next_tick(&self.load()),
        ];
        deadlines.into_iter().fold(Time::NEVER, Time::min)
    }

    pub(crate) fn begin_warm_up(&mut self, now: Now) {
        self.step(now, |core| core.connector.begin_warm_up());
    }

    pub(crate) fn end_warm_up(&mut self, now: Now, began: Time) -> Result<(), Error<H::Error>> {
        self.step(now, |core| {
            core.connector.end_warm_up();
            let result = core.warm_up_result();
            result.unwrap_or_else(|| Err(Error::Timeout(core.report(now.exact - began))))
        })
    }

    pub(crate) fn resize(&mut self, now: Now, min: usize, max: usize) {
        self.step(now, |core| {
            if !core.closed {
                core.inventory.set_max(max);
                core.sizer.resize(min, max);
            }
        });
    }

    pub(crate) fn invalidate(&mut self, now: Now) {
        self.step(now, |core| {
            let fault = core.connector.clear();
            core.defer_drop(fault);
            core.begin_epoch(true);
        });
    }

    pub(crate) fn close(&mut self, now: Now) {
        self.step(now, |core| {
            core.closed = true;
            core.inventory.cut_to(0);
            while let Some(waiter) = core.waiters.take_oldest() {
                core.answer(waiter, Err(Error::Closed));
            }
            core.begin_epoch(false);
        });
    }

    pub(crate) fn take_effects(&mut self) -> Effects<H> {
        mem::take(&mut self.effects)
    }

    fn step<R>(&mut self, now: Now, event: impl FnOnce(&mut Self) -> R) -> R {
        self.step_as(now, true, event)
    }

    /// Only a step that `may_free` a connection needs to ask whether a shared limit wants one.
    fn step_as<R>(&mut self, now: Now, may_free: bool, event: impl FnOnce(&mut Self) -> R) -> R {
        if let Some(share) = self.share.as_mut().filter(|_| may_free) {
            share.on_change();
        }
        self.now = now;
        self.meter.advance(now.exact);
        self.connector.begin_step();
        let result = event(self);
        self.settle();
        debug_assert_eq!(self.broken_invariant(), None);
        result
    }

    /// Does all that the new state calls for. One pass is enough, since each stage makes work only
    /// for later ones.
    fn settle(&mut self) {
        self.pay_drain();
        self.serve(None);
        self.offer_idle_connections();
        self.start_resets();
        // While a woken waiter is on its way to an idle connection, its own step will do this.
        if !self.waiters.is_fetching(self.now.exact) {
            self.supply_waiters();
            self.refuse_impatient();
        }
        self.start_background_work();
        self.report_to_limit();

        let decisions = self.sizer.decisions().map(Event::Decision);
        self.effects.events.extend(decisions);
        self.meter.set_load(self.load(), self.sizer.lendable());
        self.circulation.set_gate(self.gate());
    }

    fn gate(&self) -> Gate {
        if self.closed || self.inventory.drain() > 0 {
            return Gate::SHUT;
        }
        let nobody_sleeps = self.waiters.is_empty() || self.waiters.is_fetching(self.now.exact);
        let under_ceiling = self.inventory[Phase::Circulating] <= self.sizer.lendable();
        let unwanted = !self.is_watching_limit();
        Gate::new(
            self.waiters.overtake_until(),
            nobody_sleeps && under_ceiling && unwanted,
        )
    }

    /// What must hold between steps. Returns the first that does not.
    fn broken_invariant(&self) -> Option<&'static str> {
        let (slots, now) = (&self.inventory, self.now.exact);
        let sleeping = !self.waiters.is_empty() && !self.waiters.is_fetching(now);
        let returns_skip_the_lock = self.circulation.gate().admits_return();
        let in_calls = [Phase::Checking, Phase::Resetting, Phase::Closing].map(|p| slots[p]);
        let invariants = [
            (
                slots.is_consistent(),
                "whatever is over the limit is owed to the drain counter",
            ),
            (
                slots[Phase::Reserved] == self.reserve.len()
                    && slots[Phase::Opening] == self.calls.connects().all()
                    && in_calls == self.calls.unfinished(),
                "each connection is where its phase says",
            ),
            (
                slots.drain() == 0 || (self.reserve.len() == 0 && !returns_skip_the_lock),
                "no connection stays idle while the pool drains",
            ),
            (
                !sleeping || !returns_skip_the_lock,
                "a waiter that sleeps hears of every return",
            ),
            (
                !sleeping || self.headroom() == 0 || !self.reserve.has_fresh(now),
                "no waiter sleeps beside a connection that it could have",
            ),
            (
                !returns_skip_the_lock || self.circulation.next_sweep() < Time::NEVER,
                "whatever is put in the idle queue is swept",
            ),
            (
                !self.closed || (self.waiters.is_empty() && slots.staying() == 0),
                "a closed pool keeps no waiter and no connection",
            ),
        ];
        let broken = invariants.into_iter().find(|(holds, _)| !holds);
        broken.map(|(_, invariant)| invariant)
    }
}
