//! Reading the state out: gauges, statistics, and the reason for an error.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::calls::SLOW_CONNECT;
use super::slots::Phase;
use super::turn::{State, Turn};
use crate::error::{Cause, Details, Report};
use crate::insight::{Diagnosis, Holder, Scene, Stats, Status};
use crate::manager::Manager;
use crate::sync;

/// How many holders an error names.
const HOLDERS_NAMED: usize = 3;

impl<M: Manager> Engine<M> {
    pub(crate) fn status(&self) -> Status {
        self.state.lock().status()
    }

    pub(crate) fn holders(&self) -> Vec<Holder> {
        let mut holders: Vec<_> = self.state.lock().holders().collect();
        holders.sort_by_key(|holder| Reverse(holder.held));
        holders
    }

    pub(crate) fn stats(self: &Arc<Self>) -> Stats {
        self.turn(|turn| {
            // Idle connections carry the samples of their recent loans.
            turn.recall();
            let state = &*turn.state;
            let loans = state.seats.values().map(|seat| seat.loans.load()).sum();
            Stats {
                status: state.status(),
                oldest_wait: turn.oldest_wait(),
                pressure: state.sizer.pressure(),
                idleness: state.sizer.idleness(),
                ..state.meter.stats(turn.now, loans)
            }
        })
    }

    pub(crate) fn diagnose(self: &Arc<Self>) -> Diagnosis {
        self.turn(|turn| {
            turn.recall();
            let holders: Vec<_> = turn.state.holders().collect();
            turn.diagnose(turn.state.status_with(holders.len()), &holders, false)
        })
    }
}

impl<M: Manager> State<M> {
    fn holders(&self) -> impl Iterator<Item = Holder> {
        let rough = sync::rough_now();
        self.seats
            .values()
            .filter_map(move |seat| seat.holder(rough))
    }

    fn status(&self) -> Status {
        self.status_with(self.holders().count())
    }

    fn status_with(&self, in_use: usize) -> Status {
        let slots = &self.slots;
        Status {
            size: slots.held(),
            open: slots.open(),
            idle: slots[Phase::Circulating] - in_use + slots[Phase::Reserved],
            in_use,
            opening: slots[Phase::Opening],
            checking: slots[Phase::Checking] + slots[Phase::Resetting],
            closing: slots[Phase::Closing],
            stuck: slots.stuck(),
            abandoned: slots.abandoned(),
            waiting: self.waiters.len(),
            target: self.sizer.target(),
            ceiling: self.sizer.ceiling(),
            min_size: self.min_size,
            max_size: slots.max(),
        }
    }
}

impl<M: Manager> Turn<'_, M> {
    /// Counts a caller who gets no connection, and says why.
    pub(super) fn turn_away(&mut self, waited: Duration) -> Report<M::Error> {
        let load = self.load();
        let state = &mut *self.state;
        state.meter.on_turned_away(&load, state.sizer.lendable());
        self.report(waited)
    }

    pub(super) fn report(&self, waited: Duration) -> Report<M::Error> {
        let mut holders: Vec<_> = self.state.holders().collect();
        let (status, cause) = (self.state.status_with(holders.len()), self.cause());
        let diagnosis = self.diagnose(status, &holders, true);
        if holders.len() > HOLDERS_NAMED {
            holders.select_nth_unstable_by_key(HOLDERS_NAMED, |holder| Reverse(holder.held));
            holders.truncate(HOLDERS_NAMED);
        }
        holders.sort_by_key(|holder| Reverse(holder.held));
        let blames_connects = matches!(cause, Cause::ConnectsFailing | Cause::Stuck);
        Report::new(Details {
            pool: Arc::clone(&self.engine.config.name),
            waited,
            cause,
            status,
            holders,
            diagnosis,
            fault: self
                .state
                .fault
                .as_ref()
                .filter(|_| blames_connects)
                .cloned(),
        })
    }

    fn cause(&self) -> Cause {
        let state = &*self.state;
        let slots = &state.slots;
        let lent = slots[Phase::Circulating];
        let in_pings = slots[Phase::Checking] + slots[Phase::Resetting] + slots[Phase::Closing];
        if lent >= slots.max() {
            Cause::AllLent
        } else if slots.stuck() > 0 && lent + slots.stuck() >= slots.max() {
            Cause::Stuck
        } else if self.headroom() == 0 {
            Cause::Throttled
        } else if slots.open() >= slots.max() {
            Cause::Checking
        } else if state.fault.is_some() {
            Cause::ConnectsFailing
        } else if let Some(oldest) = self.connecting_for() {
            Cause::Connecting { oldest }
        } else if in_pings > 0 {
            Cause::Checking
        } else {
            Cause::Growing
        }
    }

    /// How long the oldest connect has run, or the last one did if it timed out.
    fn connecting_for(&self) -> Option<Duration> {
        let running = self.state.calls.longest_connect(self.now);
        let timed_out = self.state.backoff.failure().is_some() && self.state.fault.is_none();
        running.max(timed_out.then_some(self.engine.config.connect_timeout))
    }

    fn diagnose(&self, status: Status, holders: &[Holder], turning_away: bool) -> Diagnosis {
        let scene = Scene {
            status,
            holders,
            oldest_wait: self.oldest_wait(),
            failure: self.state.backoff.failure(),
            hanging: self.state.calls.longest_connect(self.now) >= Some(SLOW_CONNECT),
            turning_away,
            long_hold: self.engine.config.long_hold,
        };
        self.state.meter.diagnose(&scene)
    }
}
