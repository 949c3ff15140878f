//! Reading the state out: gauges, statistics, and the reason for an error.

use std::sync::Arc;
use std::time::Duration;

use super::calls::Priority;
use super::sharing::Refusal;
use super::slots::Phase;
use super::{Core, Host, Now};
use crate::error::{Cause, Details, Error, Report};
use crate::insight::{Diagnosis, Holder, Holders, Snapshot, Stats, Status};
use crate::manager::Failure;

impl<H: Host> Core<H> {
    pub(crate) fn status(&self, now: Now) -> Status {
        self.status_with(self.loans.holders(now).count())
    }

    /// In no order.
    pub(crate) fn holders(&self, now: Now) -> Vec<Holder> {
        self.loans.holders(now).collect()
    }

    pub(crate) fn stats(&mut self, now: Now) -> Stats {
        self.meter.advance(now.exact);
        let loans = self.loans.collect_all(&mut self.meter);
        Stats {
            status: self.status(now),
            oldest_wait: self.waiters.oldest_wait(now.exact),
            pressure: self.sizer.pressure(),
            idleness: self.sizer.idleness(),
            ..self.meter.stats(now.exact, loans)
        }
    }

    /// After a failed readiness probe no caller comes, so none would find the server back. This
    /// therefore starts a connect itself, unless the failure is permanent.
    pub(crate) fn diagnose(&mut self, now: Now) -> Diagnosis {
        self.step(now, |core| {
            core.loans.collect_all(&mut core.meter);
            let holders = core.loans.summary(now);
            let diagnosis = core.diagnosis(core.status(now), holders, false);
            let failure = core.connector.failure();
            let may_pass = failure.is_some_and(|kind| kind != Failure::Permanent);
            if may_pass && !core.closed && core.inventory.staying() == 0 {
                core.connect(1, Priority::Background, 1);
            }
            diagnosis
        })
    }

    /// `None` while the warm-up can still succeed.
    pub(crate) fn warm_up_result(&self) -> Option<Result<(), Error<H::Error>>> {
        let is_permanent = self.connector.failure() == Some(Failure::Permanent);
        if self.closed {
            Some(Err(Error::Closed))
        } else if self.inventory.open() >= self.sizer.min_size() {
            Some(Ok(()))
        } else if is_permanent && self.inventory[Phase::Opening] == 0 {
            self.connector.fault().map(|fault| Err(fault.into()))
        } else {
            None
        }
    }

    /// How many slots are held, and how many of those by calls that can be expected to end.
    pub(crate) fn slots_held(&self) -> (usize, usize) {
        let slots = &self.inventory;
        let held = slots.held();
        (held, held - slots[Phase::Circulating] - slots.stuck())
    }

    /// Whether nothing is lost by replacing this pool with a new one. After a recent failure its
    /// back-off would be.
    pub(crate) fn is_disposable(&self, now: Now) -> bool {
        let is_empty = self.inventory.held() == 0 && !self.calls.are_under_way();
        is_empty && (self.closed || !self.connector.has_failed_lately(now.exact))
    }

    /// Why a caller gets no connection.
    pub(super) fn report(&mut self, waited: Duration) -> Report<H::Error> {
        // A caller has just looked, so all that circulate are lent, and need not be counted.
        let status = self.status_with(self.load().lent);
        let (holders, cause) = (self.loans.summary(self.now), self.cause());
        let blames_connects = matches!(cause, Cause::ConnectsFailing | Cause::Stuck);
        Report::new(Details {
            pool: Arc::clone(&self.config.name),
            waited,
            cause,
            status,
            limit: (self.share.as_ref())
                .filter(|_| cause == Cause::SharedLimit)
                .map(|share| share.status()),
            holders: holders.longest.clone(),
            diagnosis: self.diagnosis(status, holders, true),
            fault: self.connector.fault().filter(|_| blames_connects),
        })
    }

    fn status_with(&self, in_use: usize) -> Status {
        let slots = &self.inventory;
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
            min_size: self.sizer.min_size(),
            max_size: slots.max(),
        }
    }

    fn cause(&self) -> Cause {
        let slots = &self.inventory;
        let lent = slots[Phase::Circulating];
        let in_calls = slots[Phase::Checking] + slots[Phase::Resetting] + slots[Phase::Closing];
        let timed_out = (self.connector.has_timed_out()).then_some(self.config.connect_timeout);
        let refusal = self.refusal().filter(|_| slots[Phase::Opening] == 0);
        if lent >= slots.max() {
            Cause::AllLent
        } else if slots.stuck() > 0 && lent + slots.stuck() >= slots.max() {
            Cause::Stuck
        } else if self.headroom() == 0 {
            Cause::Throttled
        } else if slots.open() >= slots.max() {
            Cause::Checking
        } else if refusal == Some(Refusal::HalfUnusable) {
            Cause::Stuck
        } else if refusal.is_some_and(Refusal::blames_limit) {
            Cause::SharedLimit
        } else if self.connector.fault().is_some() {
            Cause::ConnectsFailing
        } else if let Some(oldest) = self.calls.longest_connect(self.now.exact).max(timed_out) {
            Cause::Connecting { oldest }
        } else if in_calls > 0 {
            Cause::Checking
        } else {
            Cause::Growing
        }
    }

    fn diagnosis(&self, status: Status, holders: Holders, turning_away: bool) -> Diagnosis {
        let calls = &self.calls;
        self.meter.diagnose(&Snapshot {
            status,
            holders,
            oldest_wait: self.waiters.oldest_wait(self.now.exact),
            closed: self.closed,
            at_limit: self.found_limit_full(),
            lacks_threads: self.connector.lacks_threads() && calls.are_under_way(),
            failure: self.connector.failure(),
            connects_hang: calls.longest_connect(self.now.exact)
                >= Some(calls.connect_slow_after()),
            pings_hang: calls.checks().stalled + calls.resets().stalled + calls.closes().stalled
                > 0,
            long_hold: self.config.long_hold,
            turning_away,
        })
    }
}
