//! When connects may start, and why they fail.

use std::time::Duration;

use crate::error::{Fault, InternalError};
use crate::manager::Failure;
use crate::policy::{Backoff, Time};

/// Without this, a server that accepts connections and then fails every ping would have all of
/// `min_size` replaced after each loan.
const REFILL_PAUSE: Duration = Duration::from_millis(200);
/// Longer than any pause between two connects.
const FAILURE_MEMORY: Duration = Duration::from_secs(35);

pub(super) struct Connector<E> {
    backoff: Backoff,
    /// Why the last connect failed, until one succeeds. `None` if it timed out.
    fault: Option<Fault<E>>,
    /// Whether that connect held its slot for long before it failed.
    failed_slowly: bool,
    /// Why a thread did not start, until a call ends.
    no_thread: Option<InternalError>,
    /// Whether to keep `min_size` open.
    keeps_min_size: bool,
    /// How many threads are in `warm_up`.
    warming: usize,
    /// Connections that die are not replaced before this, unless a caller needs them.
    refill_at: Time,
    /// When a connect that was held back in this step may start.
    retry_at: Time,
}

/// A fault that a method returns is no longer needed. The caller drops it outside the lock.
impl<E> Connector<E> {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            backoff: Backoff::new(seed),
            fault: None,
            failed_slowly: false,
            no_thread: None,
            keeps_min_size: false,
            warming: 0,
            refill_at: Time::ZERO,
            retry_at: Time::NEVER,
        }
    }

    pub(super) fn on_success(&mut self, started: Time) -> Option<Fault<E>> {
        self.backoff.on_success(started);
        self.fault.take_if(|_| self.backoff.failure().is_none())
    }

    pub(super) fn on_failure(
        &mut self,
        fault: Option<Fault<E>>,
        kind: Failure,
        started: Time,
        now: Time,
        slow_after: Duration,
    ) -> Option<Fault<E>> {
        self.failed_slowly = now - started >= slow_after;
        self.backoff.on_failure(kind, started, now);
        std::mem::replace(&mut self.fault, fault)
    }

    /// A driver that keeps to its timeout fails just after the pool has abandoned the connect. Its
    /// error is kept, since it says more than a bare timeout.
    pub(super) fn on_late_failure(&mut self, fault: Fault<E>) -> Option<Fault<E>> {
        match self.has_timed_out() {
            true => self.fault.replace(fault),
            false => Some(fault),
        }
    }

    /// Starts afresh, for a new server or new credentials.
    pub(super) fn clear(&mut self) -> Option<Fault<E>> {
        self.backoff.clear();
        self.fault.take()
    }

    /// A close makes room on a server that is full.
    pub(super) fn on_closed(&mut self) {
        if self.failure() == Some(Failure::ServerFull) {
            self.backoff.retry_now();
        }
    }

    pub(super) fn on_death(&mut self, now: Time) {
        if now >= self.refill_at {
            self.refill_at = now + REFILL_PAUSE;
        }
    }

    pub(super) fn set_no_thread(&mut self, error: Option<InternalError>) {
        self.no_thread = error;
    }

    pub(super) fn begin_warm_up(&mut self) {
        self.keeps_min_size = true;
        self.warming += 1;
    }

    pub(super) fn end_warm_up(&mut self) {
        self.warming -= 1;
    }

    /// Each step asks again for the connects that it wants.
    pub(super) fn begin_step(&mut self) {
        self.retry_at = Time::NEVER;
    }

    /// Whether to open connections that nobody needs, up to `min_size`.
    pub(super) fn may_refill(&mut self, now: Time) -> bool {
        self.keeps_min_size && self.has_come(self.refill_at, now)
    }

    /// How many of the `wanted` connects may start beside those that are `under_way`.
    pub(super) fn pace(
        &mut self,
        wanted: usize,
        under_way: usize,
        waiting: usize,
        now: Time,
    ) -> usize {
        if wanted == 0 || self.backoff.is_proven() {
            return wanted;
        }
        let next = self.backoff.next_attempt(waiting + self.warming);
        usize::from(self.has_come(next, now) && under_way == 0)
    }

    /// Whether `time` has come. If not, a tick is due then.
    fn has_come(&mut self, time: Time, now: Time) -> bool {
        if now < time {
            self.retry_at = self.retry_at.min(time);
        }
        now >= time
    }

    pub(super) fn next_deadline(&self) -> Time {
        self.retry_at
    }

    /// How the last connect failed, if it did.
    pub(super) fn failure(&self) -> Option<Failure> {
        self.backoff.failure()
    }

    /// The kind of failure that keeps a caller's connect from starting now, if any.
    pub(super) fn backing_off(&self, now: Time) -> Option<Failure> {
        (self.failure()).filter(|_| now < self.backoff.next_attempt(1))
    }

    pub(super) fn fault(&self) -> Option<Fault<E>> {
        let no_thread = || self.no_thread.clone().map(Fault::Internal);
        self.fault.clone().or_else(no_thread)
    }

    pub(super) fn has_timed_out(&self) -> bool {
        self.failure().is_some() && self.fault.is_none()
    }

    pub(super) fn failed_slowly(&self) -> bool {
        self.failure().is_some() && self.failed_slowly
    }

    pub(super) fn has_failed_lately(&self, now: Time) -> bool {
        self.backoff
            .last_failure()
            .is_some_and(|at| now < at + FAILURE_MEMORY)
    }

    pub(super) fn has_connected(&self) -> bool {
        self.backoff.has_connected()
    }

    pub(super) fn lacks_threads(&self) -> bool {
        self.no_thread.is_some()
    }

    pub(super) fn is_warming(&self) -> bool {
        self.warming > 0
    }
}
