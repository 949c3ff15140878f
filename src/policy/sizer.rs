//! How many connections the pool should have.
//!
//! Two averages move a target between the least and the greatest size: pressure (how long callers
//! wait) raises it, and idleness lowers it, though never below the recent peak of use. Connections
//! open only for callers who wait, and only under the ceiling of the congestion guard.

use std::time::Duration;

use super::guard::Guard;
use super::signals::{Idleness, PRESSURE_TICK, Peak, Pressure, Turnover, Usual};
use super::{Decision, Load, Sizing, Time};

/// Pressure below this is not worth a tick to bring it further down.
const NO_PRESSURE: f64 = 0.005;
/// How many connects may always run at once.
const FEW_CONNECTS: usize = 4;

/// The sizing policy. Every call takes constant time, since the pool makes them under its lock.
#[derive(Debug)]
pub(crate) struct Sizer {
    sizing: Sizing,
    target: usize,
    pressure: Pressure,
    idleness: Idleness,
    peak: Peak,
    hold: Usual,
    turnover: Turnover,
    guard: Guard,
    /// Lent connections that the ceiling does not count.
    long_held: usize,
    last_tick: Time,
    /// The pause between two steps of shrinking.
    shrink_tick: Duration,
    next_shrink: Time,
    decisions: Vec<Decision>,
}

impl Sizer {
    pub(crate) fn new(sizing: Sizing, now: Time) -> Self {
        let Sizing { min, max, .. } = sizing;
        let alpha = sizing.tuning.alpha;
        let shrink_tick = (sizing.shrink_after / 30).max(Duration::from_millis(2));
        let initial = sizing.tuning.initial_size.unwrap_or(min.saturating_mul(3));
        Self {
            sizing,
            target: initial.clamp(min.max(1), max),
            pressure: Pressure::new(alpha, sizing.target_wait, now),
            idleness: Idleness::new(alpha, shrink_tick, now),
            peak: Peak::new(sizing.shrink_after, now),
            hold: Usual::default(),
            turnover: Turnover::default(),
            guard: Guard::new(min, max),
            long_held: 0,
            last_tick: now,
            shrink_tick,
            next_shrink: now + shrink_tick,
            decisions: Vec::new(),
        }
    }

    pub(crate) fn resize(&mut self, min: usize, max: usize) {
        (self.sizing.min, self.sizing.max) = (min, max);
        self.target = self.target.clamp(min.max(1), max);
        self.guard.resize(min, max);
    }

    /// `load` is from just after the checkout, but its `oldest_wait` from just before.
    pub(crate) fn on_checkout(&mut self, now: Time, load: &Load) {
        self.observe(now, load);
        self.sample_pressure(now, load);
    }

    /// A loan of `held` ended. With those that ended without the lock, it stands for `count` loans.
    pub(crate) fn on_return(&mut self, now: Time, held: Duration, count: u64, load: &Load) {
        let long_hold = self.long_hold();
        if held > long_hold {
            self.long_held = self.long_held.saturating_sub(1);
        }
        // One very long hold must not redefine what is usual.
        self.hold.sample(held.min(2 * long_hold));
        self.observe(now, load);
        self.turnover.observe(now, load, count);
        self.consult_guard(|guard| guard.on_return(now, held, count, load));
    }

    /// A caller timed out with no connection on its way, and the pool opens one for the next.
    pub(crate) fn on_give_up(&mut self, load: &Load) {
        self.grow(load.size() + 1, load);
    }

    /// A release ping passed.
    pub(crate) fn on_reset(&mut self, now: Time, load: &Load) {
        self.idleness.sample(now, load.idle, load.size());
    }

    /// `long_held` counts the connections lent for longer than [`Self::long_hold`]. Extra ticks do
    /// no harm. Returns the size to shrink to, if any.
    pub(crate) fn on_tick(&mut self, now: Time, load: &Load, long_held: usize) -> Option<usize> {
        self.long_held = long_held;
        self.observe(now, load);
        let long_hold = self.long_hold();
        self.consult_guard(|guard| guard.on_tick(now, long_hold));
        self.idleness.sample(now, load.idle, load.size());
        if load.waiting == 0 {
            self.pressure.decay(now, Duration::ZERO);
        }
        if now >= self.last_tick + PRESSURE_TICK {
            self.last_tick = now;
            if load.waiting > 0 {
                self.sample_pressure(now, load);
            }
        }
        if now < self.next_shrink {
            return None;
        }
        self.next_shrink = now + self.shrink_tick;
        self.shrink(load)
    }

    pub(crate) fn usual_hold(&self) -> Duration {
        self.hold.get()
    }

    /// How long a hold must be for the guard to leave it out of its count.
    pub(crate) fn long_hold(&self) -> Duration {
        let few_holds = (5 * self.hold.get()).min(Duration::from_secs(3600));
        // Holds are timed by a coarse clock, and nobody should starve for long.
        let (least, most) = (Duration::from_millis(10), Duration::from_secs(1));
        few_holds.max(self.sizing.target_wait.clamp(least, most))
    }

    /// When [`Self::on_tick`] is next due: never, once the pool is quiet at its least size.
    pub(crate) fn next_tick(&self, load: &Load) -> Time {
        let limiting = self.guard.is_limiting();
        let may_grow = self.target.min(load.size() + load.opening) < self.wanted(load);
        if load.waiting > 0 && (limiting || !self.is_pressed() || may_grow) {
            self.last_tick + PRESSURE_TICK
        } else if limiting {
            self.next_shrink.min(self.guard.next_deadline())
        } else if load.open() > self.sizing.min || self.pressure.value > NO_PRESSURE {
            self.next_shrink
        } else {
            Time::NEVER
        }
    }

    /// How many connects to start now, for `unserved` waiters who have none on its way. One usually
    /// takes as long as `connect`.
    pub(crate) fn connects(
        &mut self,
        now: Time,
        load: &Load,
        unserved: usize,
        connect: Duration,
    ) -> usize {
        self.turnover.observe(now, load, 0);
        if unserved == 0 {
            return 0;
        }
        self.pressure.decay(now, load.oldest_wait);
        // Slow connects are left out, so that they do not stand in the way of new ones.
        let opening = load.opening.min(load.waiting.saturating_sub(unserved));
        // With more connections in release pings than callers waiting, the pings are the cause.
        let limit = if self.is_pressed() || load.waiting < load.resetting {
            self.lendable()
        } else {
            self.lendable().min(self.target)
        };
        let room = limit.saturating_sub(load.size() + opening);
        // Otherwise a thread that borrows faster than resets end would get a connect for every
        // loan.
        let useful = (2 * (load.lent + load.waiting) + 1).saturating_sub(load.busy() + opening);
        let pace = match self.sizing.tuning.connects_in_flight {
            Some(most) => most.saturating_sub(load.opening),
            None => self.pace(load, connect).saturating_sub(opening),
        };
        unserved.min(room).min(useful).min(pace)
    }

    /// The most connections that may be lent at once.
    pub(crate) fn lendable(&self) -> usize {
        (self.ceiling().saturating_add(self.long_held)).min(self.sizing.max)
    }

    /// Takes the decisions made since the last call.
    pub(crate) fn decisions(&mut self) -> impl Iterator<Item = Decision> + use<> {
        std::mem::take(&mut self.decisions).into_iter()
    }

    pub(crate) fn min_size(&self) -> usize {
        self.sizing.min
    }

    pub(crate) fn target(&self) -> usize {
        self.target
    }

    pub(crate) fn ceiling(&self) -> usize {
        self.guard.ceiling()
    }

    pub(crate) fn pressure(&self) -> f64 {
        self.pressure.value
    }

    pub(crate) fn idleness(&self) -> f64 {
        self.idleness.value
    }

    fn observe(&mut self, now: Time, load: &Load) {
        // A waiter shows that one more would have been busy. Without that, connections that open
        // just too late for one burst would be closed before the next.
        self.peak.sample(now, load.busy() + load.waiting.min(1));
        self.guard.observe(now, load, self.long_held);
    }

    /// Lets the guard act, if it is on, and records any move of its ceiling.
    fn consult_guard(&mut self, event: impl FnOnce(&mut Guard)) {
        let before = self.ceiling();
        if self.sizing.guard {
            event(&mut self.guard);
        }
        if self.ceiling() != before {
            self.decisions.push(self.guard.decision());
        }
    }

    fn is_pressed(&self) -> bool {
        self.pressure.value > self.sizing.tuning.pressure_threshold
    }

    /// The size that would serve everyone now.
    fn wanted(&self, load: &Load) -> usize {
        (load.lent + load.waiting).min(self.lendable())
    }

    /// How many connects may run at once: a few, unless the backlog would outlast them. Then as
    /// many as it takes for the pool to clear such a backlog in a third of a connect's time.
    fn pace(&self, load: &Load, connect: Duration) -> usize {
        let backlog = load.waiting as f64 * self.turnover.least_hold(load);
        let in_a_connect = (backlog / connect.as_secs_f64().max(1e-3)) as usize;
        let needed = match in_a_connect >= load.open() {
            true => in_a_connect.saturating_mul(3).max(load.open() * 3 / 2),
            // A queue that has lasted this long may well be growing.
            false if load.oldest_wait > connect / 5 => 3 * in_a_connect,
            false => 0,
        };
        needed.saturating_sub(load.open()).max(FEW_CONNECTS)
    }

    fn sample_pressure(&mut self, now: Time, load: &Load) {
        self.pressure.sample(now, load.oldest_wait);
        if self.is_pressed() {
            self.grow(self.wanted(load).min(self.target.saturating_add(1)), load);
        }
    }

    fn grow(&mut self, size: usize, load: &Load) {
        if size > self.target && size <= self.lendable() {
            self.target = size;
            self.decisions.push(Decision::Grow {
                size,
                pressure: self.pressure.value,
                waited: load.oldest_wait,
            });
        }
    }

    /// Closes a quarter of the connections beyond the recent peak, if enough stand idle.
    fn shrink(&mut self, load: &Load) -> Option<usize> {
        let keep = self.peak.get().min(self.lendable().saturating_mul(2));
        let surplus = load.size().saturating_sub(keep.max(self.sizing.min));
        let idleness = self.idleness.value;
        (surplus > 0 && idleness > self.sizing.tuning.idleness_threshold).then(|| {
            let size = load.size() - surplus.div_ceil(4);
            self.target = size.clamp(1, self.sizing.max);
            self.decisions.push(Decision::Shrink { size, idleness });
            size
        })
    }
}
