//! The lock-free side of the pool: the idle queue, and the gate that says when it may be used.
//!
//! Taking a connection from the queue is what claims it. The core, when it must not miss a
//! connection, bars returns at the gate and then looks ([`Circulation::bar_and_take`]). A borrower
//! puts its connection in and then reads the gate ([`try_return`]). One always sees the other.

use std::sync::Arc;
use std::time::Duration;

use super::{Caller, Clock, Entry, Host, IdleQueue, Rejected};
use crate::manager::Release;
use crate::policy::Time;

/// Who may use the idle queue without the pool's lock: newcomers until some time, and returns if
/// the lowest bit of that time is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Gate(pub(crate) u64);

impl Gate {
    pub(crate) const SHUT: Self = Self(0);
    const OPEN: Self = Self(u64::MAX);

    pub(super) fn new(newcomers_until: Time, returns: bool) -> Self {
        Self(newcomers_until.0 & !1 | u64::from(returns))
    }

    #[inline]
    pub(super) fn admits_return(self) -> bool {
        self.0 & 1 == 1
    }

    #[inline]
    pub(super) fn admits_newcomer(self, clock: &impl Clock) -> bool {
        self == Self::OPEN || (self != Self::SHUT && clock.exact() < Time(self.0 & !1))
    }
}

/// Borrows without the lock. A miss goes on to [`Core::get`](super::Core::get).
#[inline]
pub(crate) fn try_checkout<H: Host>(
    idle: &H::IdleQueue,
    clock: &impl Clock,
    caller: Caller,
) -> Result<Box<Entry<H>>, Option<Rejected<H>>> {
    if !idle.gate().admits_newcomer(clock) {
        return Err(None);
    }
    let mut entry = idle.take().ok_or(None)?;
    let rough = clock.rough();
    if entry.epoch() != idle.epoch() || !entry.is_fresh(rough, clock) {
        return Err(Some(Rejected::Unverified(entry)));
    }
    entry.begin_loan(caller, rough, clock);
    Ok(entry)
}

/// Why a return needs the lock.
pub(crate) enum Unfinished<H: Host> {
    /// The loan has not ended: see [`Core::take_back`](super::Core::take_back).
    Refused(Box<Entry<H>>),
    /// The loan has ended, but returns had just been barred, or the idle queue had no room for the
    /// connection given here: see [`Core::late_return`](super::Core::late_return).
    Late(Option<Box<Entry<H>>>),
}

/// Ends a loan without the lock.
#[inline]
pub(crate) fn try_return<H: Host>(
    idle: &H::IdleQueue,
    clock: &impl Clock,
    mut entry: Box<Entry<H>>,
    release: Release,
) -> Result<(), Unfinished<H>> {
    let routine = matches!(release, Release::Reuse | Release::ResetIfIdle)
        && idle.gate().admits_return()
        && entry.epoch() == idle.epoch()
        && entry.is_routine(clock.rough());
    if !routine {
        return Err(Unfinished::Refused(entry));
    }
    entry.end_loan(release == Release::ResetIfIdle);
    let overflow = idle.put(entry).err();
    if overflow.is_some() || !idle.gate().admits_return() {
        return Err(Unfinished::Late(overflow));
    }
    Ok(())
}

/// The core's end of the idle queue.
///
/// A periodic *sweep* takes idle connections out of it. Only those that are needed come back, so
/// the pool learns its true peak without counting on the lock-free path.
pub(super) struct Circulation<H: Host> {
    idle: Arc<H::IdleQueue>,
    sweep_period: Duration,
    /// `NEVER` once a sweep has found nothing. The gate is then shut.
    next_sweep: Time,
    /// Whether the queue was found empty in this step with returns barred, so it still is.
    seen_empty: bool,
}

impl<H: Host> Circulation<H> {
    pub(super) fn new(idle: Arc<H::IdleQueue>, sweep_period: Duration) -> Self {
        Self {
            idle,
            sweep_period,
            next_sweep: Time::NEVER,
            seen_empty: false,
        }
    }

    /// Takes a connection and leaves the gate alone, so it may miss one that is being returned.
    pub(super) fn take(&self) -> Option<Box<Entry<H>>> {
        self.idle.take()
    }

    /// Bars returns, and takes a connection. After `None`, the next return takes the lock.
    pub(super) fn bar_and_take(&mut self, newcomers_until: Time) -> Option<Box<Entry<H>>> {
        self.idle.set_gate(Gate::new(newcomers_until, false));
        let found = (!self.seen_empty).then(|| self.idle.take()).flatten();
        self.seen_empty = found.is_none();
        found
    }

    /// Takes all connections.
    pub(super) fn flush(&mut self) -> Vec<Box<Entry<H>>> {
        std::iter::from_fn(|| self.bar_and_take(Time::ZERO)).collect()
    }

    /// Adds a connection, for this thread first or else for any. Hands one back if there is no
    /// room.
    pub(super) fn add(&mut self, entry: Box<Entry<H>>, for_any: bool) -> Option<Box<Entry<H>>> {
        self.seen_empty = false;
        match for_any {
            true => self.idle.send(entry).err(),
            false => self.idle.put(entry).err(),
        }
    }

    pub(super) fn queued(&self) -> usize {
        self.idle.queued()
    }

    pub(super) fn set_epoch(&self, epoch: u64) {
        self.idle.set_epoch(epoch);
    }

    /// Each step ends with this.
    pub(super) fn set_gate(&mut self, gate: Gate) {
        self.seen_empty = false;
        let is_swept = self.next_sweep < Time::NEVER;
        self.idle.set_gate(if is_swept { gate } else { Gate::SHUT });
    }

    pub(super) fn gate(&self) -> Gate {
        self.idle.gate()
    }

    pub(super) fn next_sweep(&self) -> Time {
        self.next_sweep
    }

    /// Schedules a sweep, unless one is due already.
    pub(super) fn keep_sweeping(&mut self, now: Time) {
        self.next_sweep = self.next_sweep.min(now + self.sweep_period);
    }

    /// Takes all connections if a sweep is due.
    pub(super) fn sweep(&mut self, now: Time) -> Vec<Box<Entry<H>>> {
        if now < self.next_sweep {
            return Vec::new();
        }
        let found = self.flush();
        self.next_sweep = match found.is_empty() {
            true => Time::NEVER,
            false => now + self.sweep_period,
        };
        found
    }
}
