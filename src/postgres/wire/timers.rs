//! When a session's query is cancelled, and when its socket is closed. The caller reads the clock.

use std::time::{Duration, Instant};

/// The server ignores a cancel request that arrives between two messages, so it is repeated.
const CANCEL_AGAIN: Duration = Duration::from_millis(100);

/// A reset's time may have run out while no call was reading, so the socket is read once more.
const LAST_READ: Duration = Duration::from_millis(20);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Alarm {
    Deadline,
    Cancel,
    Close,
    /// A request has waited too long for the reset in front of it.
    ResetStalled,
    /// [`Self::ResetStalled`] follows, unless the reset's reply is there to be read.
    ResetOverdue,
}

#[derive(Default)]
pub(crate) struct Timers {
    /// The borrower's deadline, and how long the server then has to answer a cancel request.
    pub(crate) deadline: Option<(Instant, Duration)>,
    pub(crate) cancel_at: Option<Instant>,
    pub(crate) close_at: Option<Instant>,
    /// How long a request may wait for the reset in front of it.
    pub(crate) reset_timeout: Option<Duration>,
    reset_by: Option<Instant>,
    is_reset_overdue: bool,
}

impl Timers {
    /// Counts from when a request begins to wait, since nobody reads the socket before that.
    pub(super) fn watch_reset(&mut self, is_awaited: bool, now: impl FnOnce() -> Instant) {
        let limit = || now().checked_add(self.reset_timeout?);
        self.reset_by = is_awaited.then(|| self.reset_by.or_else(limit)).flatten();
    }

    pub(super) fn next(&self) -> Option<Instant> {
        let deadline = self.deadline.map(|(at, _)| at);
        [deadline, self.cancel_at, self.close_at, self.reset_by]
            .into_iter()
            .flatten()
            .min()
    }

    pub(super) fn fire(&mut self, now: Instant) -> Option<Alarm> {
        if self.close_at.is_some_and(|at| at <= now) {
            Some(Alarm::Close)
        } else if self.reset_by.is_some_and(|at| at <= now) {
            self.reset_by = Some(now + LAST_READ);
            match std::mem::replace(&mut self.is_reset_overdue, true) {
                true => Some(Alarm::ResetStalled),
                false => Some(Alarm::ResetOverdue),
            }
        } else if let Some((_, grace)) = self.deadline.take_if(|(at, _)| *at <= now) {
            self.cancel_at = Some(now);
            self.close_at = self.close_at.or(Some(now + grace));
            Some(Alarm::Deadline)
        } else if self.cancel_at.is_some_and(|at| at <= now) {
            self.cancel_at = Some(now + CANCEL_AGAIN);
            Some(Alarm::Cancel)
        } else {
            None
        }
    }
}
