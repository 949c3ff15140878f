//! What the congestion guard measures: throughput, and the connections that it took.

use std::time::Duration;

use super::{Load, OVERTAKE, Time};

/// Totals over a stretch of time. Times are seconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Window {
    elapsed: f64,
    /// For how much of that time callers queued.
    queued: f64,
    returns: f64,
    /// The sum of the holds that those returns ended, and of their squares.
    held: f64,
    held_squared: f64,
    /// The number of lent connections, summed over time.
    lent: f64,
}

impl Window {
    /// Whether it can show a large effect.
    pub(super) fn is_usable(&self) -> bool {
        self.elapsed >= 0.1 && self.returns >= 30.0
    }

    /// Whether it is good enough to compare a cut with.
    pub(super) fn is_good_reference(&self) -> bool {
        self.noise() < 0.1
    }

    /// Whether it can show a small effect, or has taken too long to wait for one.
    pub(super) fn is_conclusive(&self) -> bool {
        self.noise() < 0.06 || self.elapsed >= 1.5
    }

    /// Whether the queue stood, so that the pool and not its callers set the throughput.
    pub(super) fn is_saturated(&self) -> bool {
        self.queued > 0.9 * self.elapsed
    }

    pub(super) fn had_a_queue(&self) -> bool {
        self.queued > 0.0
    }

    pub(super) fn busy(&self) -> f64 {
        self.lent / self.elapsed
    }

    pub(super) fn throughput(&self) -> f64 {
        self.returns / self.elapsed
    }

    /// The mean hold, by Little's law.
    pub(super) fn hold(&self) -> f64 {
        self.lent / self.returns
    }

    /// The relative standard error of the throughput.
    pub(super) fn noise(&self) -> f64 {
        let relative_variance = self.returns * self.held_squared / self.held.powi(2) - 1.0;
        // Even equal holds give a noisy count, since their returns come in bunches.
        (relative_variance.max(1.0) / self.returns).sqrt()
    }
}

/// Fills a window from the pool's events.
#[derive(Debug, Default)]
pub(super) struct Recorder {
    window: Window,
    /// When the pool was last seen, and how it was then.
    seen: Time,
    lent: usize,
    queueing: bool,
    /// How many returns to let pass before the window starts.
    settling: u64,
}

impl Recorder {
    pub(super) fn window(&self) -> Window {
        self.window
    }

    pub(super) fn is_queueing(&self) -> bool {
        self.queueing
    }

    /// Starts a new window after `settling` more returns, or as many as are still to pass.
    pub(super) fn restart(&mut self, settling: u64) {
        self.window = Window::default();
        self.settling = self.settling.max(settling);
    }

    pub(super) fn lent(&self) -> usize {
        self.lent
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
        self.queueing = load.waiting > 0 && load.oldest_wait >= OVERTAKE;
    }

    /// `count` loans ended, each after about `held`.
    pub(super) fn count_returns(&mut self, held: Duration, count: u64) {
        if self.settling > 0 {
            self.settling = self.settling.saturating_sub(count);
            return self.restart(0);
        }
        let (held, count) = (held.as_secs_f64(), count as f64);
        self.window.returns += count;
        self.window.held += count * held;
        self.window.held_squared += count * held * held;
    }
}
