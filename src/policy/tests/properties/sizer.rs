use std::time::Duration;

use fastrand::Rng;

use super::{setting, span};
use crate::policy::{Decision, Load, Sizer, Sizing, Time, Tuning};

/// Under any settings and any history, the sizer stays within its bounds and never asks for a tick
/// in the past. Then a pool whose borrowers are stuck grows to its greatest size, and a silent one
/// falls to its least and stops ticking.
pub(crate) fn sizer(rng: &mut Rng) {
    let (min, max) = range(rng);
    let mut sizing = Sizing {
        min,
        max,
        target_wait: setting(rng),
        shrink_after: setting(rng),
        guard: rng.u8(..4) > 0,
        tuning: Tuning::default(),
    };
    if rng.bool() {
        sizing.tuning = Tuning {
            alpha: 1.0 - 0.99 * rng.f64(),
            pressure_threshold: 0.01 + 0.98 * rng.f64(),
            idleness_threshold: 0.01 + 0.98 * rng.f64(),
            initial_size: Some(rng.usize(..100)),
            connects_in_flight: Some(rng.usize(1..10)),
        };
    }
    assert_eq!(sizing.tuning.fault(), None);
    let mut pool = Pool {
        sizer: Sizer::new(sizing, Time::ZERO),
        sizing,
        load: Load::default(),
        now: Time::ZERO,
    };
    for _ in 0..8 {
        if rng.u8(..4) == 0 {
            (pool.sizing.min, pool.sizing.max) = range(rng);
            pool.sizer.resize(pool.sizing.min, pool.sizing.max);
            pool.load = Load::default();
        }
        let (arrivals, pace) = (rng.usize(..4), span(rng, Duration::from_secs(1)));
        (0..600).for_each(|_| pool.step(rng, arrivals, pace));
    }
    pool.grows_past_stuck_borrowers();
    pool.falls_silent();
}

fn range(rng: &mut Rng) -> (usize, usize) {
    let max = rng.usize(1..40);
    ([0, 1, rng.usize(..=max)][rng.usize(..3)], max)
}

/// Counts that follow the sizer's answers, and otherwise change at random.
struct Pool {
    sizer: Sizer,
    sizing: Sizing,
    load: Load,
    now: Time,
}

impl Pool {
    fn step(&mut self, rng: &mut Rng, arrivals: usize, pace: Duration) {
        self.advance(self.now + pace.mul_f64(rng.f64()));
        let (now, took) = (self.now, span(rng, 1000 * pace));
        let Self { sizer, load, .. } = self;
        match rng.u8(..6) {
            0 => load.waiting += arrivals,
            1 if load.opening > 0 => {
                (load.opening, load.idle) = (load.opening - 1, load.idle + 1);
            }
            2 | 3 if load.lent > 0 => {
                (load.lent, load.resetting) = (load.lent - 1, load.resetting + 1);
                sizer.on_return(now, took, 1, load);
            }
            4 | 5 if load.resetting > 0 => {
                (load.resetting, load.idle) = (load.resetting - 1, load.idle + 1);
                sizer.on_reset(now, load);
            }
            _ if load.waiting > 0 && rng.u8(..20) == 0 => {
                load.waiting -= 1;
                sizer.on_give_up(load);
            }
            _ => {}
        }
        if now >= self.sizer.next_tick(&self.load) || rng.u8(..20) == 0 {
            let long_held = rng.usize(..=self.load.lent) * usize::from(rng.u8(..10) == 0);
            self.tick(long_held);
        }
        self.settle();
    }

    fn grows_past_stuck_borrowers(&mut self) {
        self.load.waiting += self.sizing.max;
        let give_up = self.now + Duration::from_secs(100_000);
        while self.load.lent < self.sizing.max {
            self.settle();
            let ready =
                std::mem::take(&mut self.load.opening) + std::mem::take(&mut self.load.resetting);
            self.load.idle += ready;
            if ready == 0 && self.load.lent < self.sizing.max {
                self.advance(self.sizer.next_tick(&self.load).max(self.now));
                assert!(self.now < give_up, "starved: {:?}", self.load);
                self.tick(0);
            }
        }
    }

    fn falls_silent(&mut self) {
        let Sizing { shrink_after, .. } = self.sizing;
        if shrink_after == Duration::MAX {
            return;
        }
        let (began, idle) = (self.now, self.sizing.max);
        let on_time = began + (4 * shrink_after).max(Duration::from_millis(200));
        self.load = Load::default();
        self.load.idle = idle;
        while self.sizer.next_tick(&self.load) < Time::NEVER {
            self.advance(self.sizer.next_tick(&self.load).max(self.now));
            self.tick(0);
            if self.sizing.tuning == Tuning::default() && self.now > on_time {
                assert_eq!(self.load.idle, self.sizing.min, "shrinks too slowly");
            }
            assert!(self.now - began < Duration::from_secs(10_000), "polls");
        }
        assert_eq!(self.load.idle, self.sizing.min);
        assert_eq!(self.sizer.ceiling(), self.sizing.max);
    }

    fn advance(&mut self, to: Time) {
        if self.load.waiting > 0 {
            self.load.oldest_wait += to - self.now;
        }
        self.now = to;
    }

    fn tick(&mut self, long_held: usize) {
        self.follow();
        self.sizer.on_tick(self.now, &self.load, long_held);
        self.follow();
        assert!(self.sizer.next_tick(&self.load) > self.now, "spins");
    }

    /// Lends and connects as far as the sizer allows.
    fn settle(&mut self) {
        let Self { sizer, load, .. } = self;
        while load.waiting > 0 && load.idle > 0 && load.lent < sizer.lendable() {
            (load.waiting, load.idle, load.lent) = (load.waiting - 1, load.idle - 1, load.lent + 1);
            sizer.on_checkout(self.now, load);
        }
        if load.waiting == 0 {
            load.oldest_wait = Duration::ZERO;
        }
        let held = load.lent + load.idle + load.resetting + load.opening;
        let unserved = load.waiting.saturating_sub(load.opening);
        let connects = sizer.connects(self.now, load, unserved, Duration::from_millis(30));
        assert!(connects <= unserved, "opens what nobody wants");
        assert!(connects > 0 || unserved == 0 || held > 0, "stays empty");
        assert!(connects == 0 || load.lent + load.idle + connects <= sizer.lendable());
        load.opening += connects.min(self.sizing.max - held);
        assert!(load.opening <= self.sizing.tuning.connects_in_flight.unwrap_or(usize::MAX));
        self.follow();
    }

    /// Carries out the sizer's decisions, and checks them and its gauges.
    fn follow(&mut self) {
        let Self { sizer, load, .. } = self;
        let Sizing { min, max, .. } = self.sizing;
        let bounds = min.max(1)..=max;
        for decision in sizer.decisions() {
            match decision {
                Decision::Grow { size, .. } => assert!(bounds.contains(&size)),
                Decision::Shrink { size, idleness } => {
                    assert!((min..load.lent + load.idle).contains(&size));
                    assert!(idleness > self.sizing.tuning.idleness_threshold);
                    load.idle = size.saturating_sub(load.lent);
                }
                Decision::Ceiling {
                    size,
                    busy,
                    throughput,
                } => assert!(bounds.contains(&size) && (busy + throughput).is_finite()),
            }
        }
        assert!(bounds.contains(&sizer.target()) && bounds.contains(&sizer.ceiling()));
        assert!((sizer.ceiling()..=max).contains(&sizer.lendable()));
        assert!(self.sizing.guard || sizer.ceiling() == max);
        assert!((0.0..=1.0).contains(&sizer.pressure()));
        assert!((0.0..=1.0).contains(&sizer.idleness()));
    }
}
