//! What the congestion guard measures: throughput, and the connections that it took.

use std::time::Duration;

use super::{Load, OVERTAKE, Time};

/// Totals over a stretch of time. Times are seconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Window {
    pub(super) elapsed: f64,
    /// For how much of that time callers queued.
    pub(super) queued: f64,
    returns: f64,
    /// The sum of the holds that those returns ended.
    held: f64,
    /// The sum of their squares.
    held_squared: f64,
    /// The number of lent connections, summed over time.
    lent: f64,
}

impl Window {
    /// Whether it can show a large effect.
    pub(super) fn is_usable(&self) -> bool {
        let enough = match self.elapsed {
            ..0.1 => return false,
            ..1.0 => (2.0 * self.busy()).max(30.0),
            _ => 10.0,
        };
        self.returns >= enough
    }

    /// Whether it can show a small effect, or has taken too long to wait for one.
    pub(super) fn is_ripe(&self) -> bool {
        self.returns >= 300.0 || (self.elapsed >= 2.0 && self.returns >= 3.0 * self.busy())
    }

    /// Whether the queue stood, so that the pool and not its callers set the throughput.
    pub(super) fn is_saturated(&self) -> bool {
        self.queued > 0.9 * self.elapsed
    }

    pub(super) fn busy(&self) -> f64 {
        self.lent / self.elapsed
    }

    pub(super) fn throughput(&self) -> f64 {
        self.returns / self.elapsed
    }

    /// The mean hold. Little's law gives it undistorted by holds from before the window, but only
    /// while every checkout is reported. Otherwise it rests on a clock that is too coarse for
    /// anything under a millisecond.
    pub(super) fn hold(&self) -> f64 {
        if self.is_saturated() {
            self.lent / self.returns
        } else {
            (self.held / self.returns).max(1e-3)
        }
    }

    /// The relative standard error of the throughput and of the hold.
    pub(super) fn noise(&self) -> f64 {
        let relative_variance = self.returns * self.held_squared / self.held.powi(2) - 1.0;
        // Equal holds are no proof against noise: returns come in rounds.
        (relative_variance.max(1.0) / self.returns).sqrt()
    }
}

/// Fills a window from the pool's events.
#[derive(Debug, Default)]
pub(super) struct Recorder {
    pub(super) window: Window,
    /// When the pool was last seen, and how it was then.
    seen: Time,
    lent: usize,
    pub(super) queueing: bool,
    /// How many returns to let pass before the window starts.
    settling: usize,
}

impl Recorder {
    /// Starts a new window after `settling` more returns.
    pub(super) fn restart(&mut self, settling: usize) {
        self.window = Window::default();
        self.settling = settling;
    }

    /// Notes the state of the pool, of whose lent connections `lent` count.
    pub(super) fn observe(&mut self, now: Time, load: &Load, lent: usize) {
        let span = (now - self.seen).as_secs_f64();
        self.window.elapsed += span;
        self.window.lent += span * self.lent as f64;
        self.window.queued += if self.queueing { span } else { 0.0 };
        self.seen = now;
        // The guard divides by this.
        self.lent = lent.max(1);
        // Returns go unreported while nobody waits, and while newcomers may overtake.
        self.queueing = load.waiting > 0 && load.oldest_wait >= OVERTAKE;
    }

    pub(super) fn count_return(&mut self, held: Duration) {
        if self.settling > 0 {
            self.restart(self.settling - 1);
        } else {
            self.window.returns += 1.0;
            self.window.held += held.as_secs_f64();
            self.window.held_squared += held.as_secs_f64().powi(2);
        }
    }
}
