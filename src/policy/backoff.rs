//! When the next connect may start, given how the last ones went.

use std::time::Duration;

use super::Time;
use crate::manager::Failure;

/// The longest pause between transient failures while a caller waits.
const LONGEST_FOR_CALLERS: Duration = Duration::from_millis(400);

/// Paces connects. Until one succeeds, at first and after any failure, they go one at a time.
#[derive(Debug)]
pub(crate) struct Backoff {
    has_connected: bool,
    /// Whether a connect has succeeded since the last [`clear`](Self::clear).
    trusted: bool,
    streak: Option<Streak>,
    rng: fastrand::Rng,
}

/// The failures since the last success.
#[derive(Clone, Copy, Debug)]
struct Streak {
    kind: Failure,
    last: Time,
    pause: Duration,
    /// The share of the pause that is kept, so that a fleet does not retry in step.
    jitter: f64,
}

impl Backoff {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            has_connected: false,
            trusted: false,
            streak: None,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    /// Counts the success of an attempt that began at `started`.
    pub(crate) fn on_success(&mut self, started: Time) {
        (self.has_connected, self.trusted) = (true, true);
        // A success that began before the last refusal does not show that the server has room now.
        self.streak = (self.streak).filter(|s| s.kind == Failure::ServerFull && started < s.last);
    }

    /// Counts the failure of an attempt that began at `started`.
    pub(crate) fn on_failure(&mut self, kind: Failure, started: Time, now: Time) {
        let (first, longest, jitter) = match kind {
            Failure::Transient => (25, 30_000, 0.5),
            Failure::Permanent => (2_000, 30_000, 0.0),
            Failure::ServerFull => (250, 5_000, 0.25),
        };
        let pause = match self.streak.filter(|streak| streak.kind == kind) {
            // Attempts that ran side by side met one fault, not several.
            Some(streak) if started < streak.last => return,
            Some(streak) => (streak.pause * 2).min(Duration::from_millis(longest)),
            None => Duration::from_millis(first),
        };
        self.streak = Some(Streak {
            kind,
            last: now,
            pause,
            jitter: 1.0 - jitter * self.rng.f64(),
        });
    }

    /// Lets the next attempt start now, because what caused the failures may have changed.
    pub(crate) fn retry_now(&mut self) {
        if let Some(streak) = &mut self.streak {
            streak.jitter = 0.0;
        }
    }

    /// Starts afresh, for a new server or new credentials: no pause, but one connect at a time.
    pub(crate) fn clear(&mut self) {
        self.trusted = false;
        self.streak = None;
    }

    pub(crate) fn has_connected(&self) -> bool {
        self.has_connected
    }

    /// How the last connect failed, if it did.
    pub(crate) fn failure(&self) -> Option<Failure> {
        self.streak.map(|streak| streak.kind)
    }

    pub(crate) fn last_failure(&self) -> Option<Time> {
        self.streak.map(|streak| streak.last)
    }

    /// Whether connects may run side by side.
    pub(crate) fn is_proven(&self) -> bool {
        self.trusted && self.streak.is_none()
    }

    /// The earliest start of the next attempt, with `waiting` callers in the queue.
    pub(crate) fn next_attempt(&self, waiting: usize) -> Time {
        let Some(streak) = self.streak else {
            return Time::ZERO;
        };
        let pause = match (streak.kind, waiting) {
            (Failure::ServerFull, 0) => return Time::NEVER,
            (Failure::Transient, 1..) => streak.pause.min(LONGEST_FOR_CALLERS),
            _ => streak.pause,
        };
        streak.last + pause.mul_f64(streak.jitter)
    }
}
