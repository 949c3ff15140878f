//! The congestion guard: more connections must pay for themselves.
//!
//! While callers queue at a full pool, the guard moves a ceiling on the connections lent at once
//! and watches what that does to throughput. A move that clearly paid is repeated. Any other
//! is reversed, with a bias towards the ceiling that did better. So the ceiling swings around the
//! knee of the server's curve, where a swing costs little, and no noisy measurement is trusted for
//! long. When the ceiling climbs back to the pool's size the guard rests, longer each time.
//!
//! Throughput alone misleads pools that share a server, since each gains by taking from the others.
//! So the ceiling is also held to where holds take a few times their uncongested length at most.

use std::time::Duration;

use super::window::{Recorder, Window};
use super::{Decision, Load, Time};

/// More connections pay if throughput grows by this power of their number: 6% for half as many
/// again. Where the server's curve has no knee, at least this share of throughput is lost.
const MIN_GAIN: f64 = 0.15;
/// How many times their uncongested length holds may take under a ceiling.
const MAX_INFLATION: f64 = 3.5;
/// The logarithm of the ratio between two ceilings in a steady swing.
const SWING: f64 = 0.35;
/// The shortest and the longest rest, in windows. A probe costs a third of a window or less.
const MIN_REST: f64 = 8.0;
const MAX_REST: f64 = 200.0;
/// No cut rests on a measurement with a larger relative error.
const MAX_NOISE: f64 = 0.1;
/// The longest that a ceiling stands while no connection returns.
const MAX_STALL: Duration = Duration::from_millis(250);
/// The ceiling lifts once nobody has queued for this long.
const MEMORY: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct Guard {
    min: usize,
    max: usize,
    ceiling: usize,
    recorder: Recorder,
    /// The window before the one being recorded.
    last: Window,
    baseline: Baseline,
    /// How long the next rest lasts, in windows.
    next_rest: f64,
    rest_until: Time,
    last_queued: Time,
    last_progress: Time,
}

/// The shortest mean hold seen lately, which is taken for the uncongested one.
#[derive(Debug)]
struct Baseline {
    hold: f64,
    /// A ceiling that is known to be low enough for it.
    ceiling: usize,
}

impl Baseline {
    const UNKNOWN: Self = Self {
        hold: f64::INFINITY,
        ceiling: 0,
    };

    /// By what factor the window's holds may still grow. Under 1, they are too long.
    fn slack(&self, window: &Window) -> f64 {
        MAX_INFLATION * self.hold / window.hold()
    }

    /// Takes in a window under about the ceiling that used to give short holds. If they are long
    /// now, something else is the cause.
    fn doubt(&mut self, window: &Window) {
        match self.slack(window) {
            // Far too long, as after a change of network: start afresh.
            ..0.7 => *self = Self::UNKNOWN,
            // Neighbours at their own limit look like this. A fresh start would outbid them.
            ..1.5 => self.hold *= 1.25,
            _ => {}
        }
    }

    fn learn(&mut self, window: &Window, ceiling: usize) {
        // The least of many noisy means would be too low without a margin.
        let hold = window.hold() * (1.0 + 2.0 * window.noise());
        if hold < self.hold {
            *self = Self { hold, ceiling };
        }
    }
}

impl Guard {
    pub(super) fn new(min: usize, max: usize) -> Self {
        Self {
            min: min.max(1),
            max,
            ceiling: max,
            recorder: Recorder::default(),
            last: Window::default(),
            baseline: Baseline::UNKNOWN,
            next_rest: MIN_REST,
            rest_until: Time::ZERO,
            last_queued: Time::ZERO,
            last_progress: Time::ZERO,
        }
    }

    pub(super) fn resize(&mut self, min: usize, max: usize) {
        let ceiling = if self.is_limiting() {
            self.ceiling
        } else {
            max
        };
        (self.min, self.max) = (min.max(1), max);
        self.move_to(ceiling as f64);
    }

    pub(super) fn ceiling(&self) -> usize {
        self.ceiling
    }

    pub(super) fn is_limiting(&self) -> bool {
        self.ceiling < self.max
    }

    /// When the ceiling lifts, unless someone queues until then.
    pub(super) fn lifts_at(&self) -> Time {
        self.last_queued + MEMORY
    }

    pub(super) fn decision(&self) -> Decision {
        Decision::Ceiling {
            size: self.ceiling,
            busy: self.last.busy(),
            throughput: self.last.throughput(),
        }
    }

    /// Notes the state of the pool, whose `long_held` connections do not count.
    pub(super) fn observe(&mut self, now: Time, load: &Load, long_held: usize) {
        let lent = load.lent.saturating_sub(long_held);
        self.recorder.observe(now, load, lent);
        if self.recorder.queueing {
            self.last_queued = now;
        } else {
            self.last_progress = now;
        }
        // A cut takes effect only as borrowers return.
        if lent.saturating_sub(self.ceiling) > self.ceiling / 4 + 1 {
            self.recorder.window = Window::default();
        }
    }

    pub(super) fn on_tick(&mut self, now: Time, long_hold: Duration) {
        if now >= self.lifts_at() {
            self.ceiling = self.max;
            self.end_rest();
        } else if self.is_limiting() && now >= self.last_progress + long_hold.min(MAX_STALL) {
            // Nothing comes back, so every borrower may be waiting for a second connection.
            self.last_progress = now;
            self.move_to(2.0 * self.ceiling as f64);
        }
    }

    pub(super) fn on_return(&mut self, now: Time, held: Duration, load: &Load) {
        self.last_progress = now;
        self.recorder.count_return(held);
        let window = self.recorder.window;
        if !window.is_usable() {
            return;
        }
        let next = if !window.is_saturated() {
            Some(self.relax(&window))
        } else if self.is_limiting() {
            self.swing(&window)
        } else {
            self.probe(now, &window, load)
        };
        if let Some(next) = next {
            self.last = window;
            self.move_to(next);
        }
    }

    /// The ceiling after a window in which the pool kept up.
    fn relax(&mut self, window: &Window) -> f64 {
        // The application's queries change, so an old baseline fades.
        self.baseline.hold *= 1.0 + window.elapsed / MEMORY.as_secs_f64();
        self.baseline.learn(window, self.min);
        let needless_wait = window.queued > 0.0 && self.baseline.slack(window) > 2.3;
        self.ceiling as f64 + f64::from(needless_wait)
    }

    /// The ceiling after a window with a queue and no ceiling, unless it is too early to say.
    fn probe(&mut self, now: Time, window: &Window, load: &Load) -> Option<f64> {
        let slack = self.baseline.slack(window);
        if slack > 1.0 && !window.is_ripe() {
            return None;
        }
        // A wait for connects is no queue at a full pool.
        if load.opening > 0 {
            return Some(self.max as f64);
        }
        if window.noise() > MAX_NOISE {
            return None;
        }
        if slack > 1.0 && now < self.rest_until {
            self.baseline.learn(window, self.max);
            return Some(self.max as f64);
        }
        self.rest_until = now + Duration::from_secs_f64(window.elapsed * self.next_rest);
        self.next_rest = (self.next_rest * 3.0).min(MAX_REST);
        // The cut shows whether long holds came from congestion or, say, from a slower network.
        self.baseline = Baseline::UNKNOWN;
        Some((window.busy() * 2.0 / 3.0).floor())
    }

    /// The ceiling after a window with a queue under a ceiling, unless it is too early to say.
    fn swing(&mut self, window: &Window) -> Option<f64> {
        let last = Some(&self.last).filter(|last| last.is_saturated());
        let last = last.unwrap_or(window);
        let step = (window.busy() / last.busy()).ln();
        let gained = (window.throughput() / last.throughput()).ln();
        // What the higher of the two earned, beyond what it had to.
        let profit = (gained - MIN_GAIN * step) * step.signum();
        let noise = window.noise().hypot(last.noise());
        let inflated = self.baseline.slack(window) < 1.0;
        if !(inflated || profit.abs() > 2.5 * noise || window.is_ripe()) {
            return None;
        }
        if profit < -noise {
            // Congestion is real, so do not linger at the top if chance leads there.
            self.end_rest();
        }
        if self.ceiling as f64 <= 1.5 * self.baseline.ceiling as f64 {
            self.baseline.doubt(window);
        }
        self.baseline.learn(window, self.ceiling);

        let paid = profit * step.signum() > 1.5 * noise;
        let back = if step > 0.0 { -SWING } else { SWING };
        let shift = if paid { profit } else { profit + back };
        // Each move is large enough to measure. Only upward ones, the cheap kind, gather speed.
        // Without the slack for such a move up, go down to where the baseline can be doubted.
        let (ceiling, slack) = (self.ceiling as f64, self.baseline.slack(window));
        let next = if (shift > 0.0 && slack > 1.3) || self.ceiling == self.min {
            (ceiling * shift.clamp(0.25, step.abs() + 0.3).exp()).ceil()
        } else {
            (ceiling * shift.clamp(-0.45, -0.25).exp()).min(ceiling - 1.0)
        };
        Some(next)
    }

    fn end_rest(&mut self) {
        self.next_rest = MIN_REST;
        self.rest_until = Time::ZERO;
    }

    /// Sets the ceiling and starts a new window.
    fn move_to(&mut self, ceiling: f64) {
        let old = self.ceiling;
        self.ceiling = (ceiling.round() as usize).clamp(self.min, self.max);
        // One round of loans from before the move would blur the window.
        let moved = self.ceiling != old;
        let settling = if moved { old.min(self.ceiling) } else { 0 };
        self.recorder.restart(settling);
    }
}
