//! The congestion guard's rules, against a server without noise.

use std::time::Duration;

use super::{ms, sizing};
use crate::policy::{Decision, Load, Sizer, Sizing, Time};

const MAX: usize = 64;

/// A pool with all its connections open and a queue that never empties.
struct Saturated {
    sizer: Sizer,
    now: Time,
    /// Borrowers who never return, and put no load on the server.
    squatters: usize,
}

impl Saturated {
    fn new(sizing: Sizing) -> Self {
        Self {
            sizer: Sizer::new(sizing, Time::ZERO),
            now: Time::ZERO,
            squatters: 0,
        }
    }

    /// One whose ceiling has found the knee at 8.
    fn congested() -> Self {
        let mut pool = Self::new(sizing(2, MAX));
        pool.run(5, knee_at_8);
        assert!(pool.sizer.ceiling() <= 16);
        pool
    }

    fn load(&self) -> Load {
        let lent = self.sizer.lendable();
        Load {
            lent,
            idle: MAX - lent,
            waiting: 100,
            oldest_wait: ms(100),
            ..Load::default()
        }
    }

    /// Runs against a server whose throughput depends on the queries running. Returns the mean.
    fn run(&mut self, seconds: u64, throughput: impl Fn(f64) -> f64) -> f64 {
        let (end, mut returns) = (self.now + Duration::from_secs(seconds), 0.0);
        while self.now < end {
            if self.now >= self.sizer.next_tick(&self.load()) {
                self.sizer.on_tick(self.now, &self.load(), self.squatters);
            }
            let running = (self.load().lent - self.squatters) as f64;
            let gap = Duration::from_secs_f64(1.0 / throughput(running));
            self.step(gap, gap.mul_f64(running), self.load());
            returns += 1.0;
        }
        returns / seconds as f64
    }

    /// Reports one return, `gap` after the last, to a pool that looks like `load`.
    fn step(&mut self, gap: Duration, held: Duration, load: Load) {
        self.now = self.now + gap;
        self.sizer.on_return(self.now, held, 1, &load);
    }

    /// Reports a return every `gap`. Returns how many it took to move the ceiling, if 2,000 did.
    fn returns_to_move(&mut self, gap: Duration, load: Load) -> Option<usize> {
        let before = self.sizer.ceiling();
        self.sizer.on_checkout(self.now, &load);
        (1..=2000).find(|_| {
            self.step(gap, gap * load.lent as u32, load);
            self.sizer.ceiling() != before
        })
    }

    /// One whose guard has just made its first cut, to 43.
    fn just_cut() -> Self {
        let mut pool = Self::new(sizing(2, MAX));
        pool.returns_to_move(ms(1), pool.load());
        assert_eq!(pool.sizer.ceiling(), 43);
        pool
    }

    /// Lets time pass with nothing returned, until the ceiling is gone. Returns how long it took.
    fn time_to_lift(&mut self, load: impl Fn(&Self) -> Load) -> Duration {
        let start = self.now;
        while self.sizer.ceiling() < MAX {
            self.now = self.sizer.next_tick(&load(self)).max(self.now);
            self.sizer.on_tick(self.now, &load(self), 0);
        }
        self.now - start
    }
}

/// At most 800 a second, and a third of that at 64.
fn knee_at_8(running: f64) -> f64 {
    100.0 * running.min(8.0) / (running / 8.0).max(1.0).sqrt()
}

fn is_cut(decision: &Decision) -> bool {
    matches!(decision, Decision::Ceiling { size: ..MAX, .. })
}

fn unlimited(running: f64) -> f64 {
    100.0 * running
}

#[test]
fn the_ceiling_stays_near_the_knee() {
    let mut pool = Saturated::congested();
    let throughput = pool.run(10, knee_at_8);
    assert!(throughput > 0.85 * 800.0, "{throughput}");
    let first = pool
        .sizer
        .decisions()
        .find(|it| matches!(it, Decision::Ceiling { .. }));
    let logged = first.unwrap().to_string();
    assert!(logged.starts_with("ceiling size=43 busy=6"), "{logged}");
}

#[test]
fn the_ceiling_never_goes_below_the_least_size() {
    let mut pool = Saturated::new(sizing(20, MAX));
    pool.run(10, |running| {
        assert!(running >= 20.0);
        knee_at_8(running)
    });
    assert!(pool.sizer.ceiling() < 32);
}

#[test]
fn a_guard_that_is_off_does_nothing() {
    let mut off = sizing(2, MAX);
    off.guard = false;
    Saturated::new(off).run(10, |running| {
        assert_eq!(running, MAX as f64);
        knee_at_8(running)
    });
}

#[test]
fn cuts_that_lose_cost_a_healthy_server_under_one_percent_and_never_stop() {
    let mut pool = Saturated::new(sizing(2, MAX));
    let loss = 1.0
        - pool.run(60, |running| {
            assert!(running >= 2.0 / 3.0 * MAX as f64);
            unlimited(running)
        }) / 6400.0;
    let cuts = pool.sizer.decisions().filter(is_cut).count();
    assert!(loss < 0.01 && cuts > 5, "{loss} in {cuts} cuts");
}

#[test]
fn a_cut_without_evidence_is_undone_after_eight_seconds() {
    let mut pool = Saturated::just_cut();
    let began = pool.now;
    while pool.sizer.ceiling() < MAX {
        pool.step(ms(200), ms(10), pool.load());
        pool.sizer.on_tick(pool.now, &pool.load(), 0);
    }
    assert_eq!(pool.now - began, ms(8000));
}

#[test]
fn a_cut_is_undone_when_the_queue_ends() {
    let mut pool = Saturated::just_cut();
    let calm = Load {
        waiting: 0,
        ..pool.load()
    };
    pool.returns_to_move(ms(1), calm).unwrap();
    assert_eq!(pool.sizer.ceiling(), MAX);
}

#[test]
fn a_wide_spread_of_holds_takes_more_returns_to_measure() {
    let mut pool = Saturated::new(sizing(2, MAX));
    let returns = (1..).find(|nth| {
        let held = if nth % 10 == 0 { ms(1000) } else { ms(2) };
        pool.step(ms(1), held, pool.load());
        pool.sizer.ceiling() < MAX
    });
    assert!(returns > Some(800), "{returns:?}");
}

#[test]
fn sudden_congestion_ends_a_long_rest() {
    let mut pool = Saturated::new(sizing(2, MAX));
    pool.run(15, unlimited);
    pool.sizer.decisions().for_each(drop);
    pool.run(1, knee_at_8);
    assert!(pool.sizer.decisions().any(|it| is_cut(&it)));
}

#[test]
fn the_ceiling_climbs_back_when_the_server_recovers() {
    let mut pool = Saturated::congested();
    pool.run(2, unlimited);
    assert!(pool.run(5, unlimited) > 0.95 * 6400.0);
}

#[test]
fn a_slower_network_is_not_taken_for_congestion() {
    for slowdown in [2.0, 3.0, 3.5, 4.0, 5.0, 10.0] {
        let mut pool = Saturated::congested();
        let far_away = |running| unlimited(running) / slowdown;
        pool.run(20, far_away);
        let share = pool.run(10, far_away) / far_away(MAX as f64);
        assert!(share > 0.9, "{share} when {slowdown} times slower");
    }
}

#[test]
fn long_holders_do_not_count_against_the_ceiling() {
    let mut pool = Saturated::congested();
    pool.squatters = 30;
    pool.now = pool.now + ms(20);
    assert!(pool.run(10, knee_at_8) > 0.85 * 800.0);
    assert_eq!(pool.sizer.lendable(), pool.sizer.ceiling() + 30);
}

#[test]
fn the_ceiling_lifts_when_every_borrower_waits_for_a_second_connection() {
    assert!(Saturated::congested().time_to_lift(Saturated::load) < ms(500));
}

#[test]
fn the_ceiling_lifts_after_half_a_minute_without_a_queue() {
    let took = Saturated::congested().time_to_lift(|_| Load::default());
    assert_eq!(took, Duration::from_secs(30));
}

#[test]
fn a_resize_keeps_a_ceiling_but_does_not_make_one() {
    let mut pool = Saturated::congested();
    pool.sizer.resize(2, 100);
    assert!(pool.sizer.ceiling() <= 16);
    pool.sizer.resize(2, 3);
    pool.sizer.resize(2, usize::MAX);
    assert_eq!(pool.sizer.ceiling(), usize::MAX);
}

#[test]
fn a_pause_between_two_bursts_is_not_taken_for_a_slow_server() {
    let mut pool = Saturated::new(sizing(2, MAX));
    pool.run(20, unlimited);
    for _ in 0..50 {
        // The last waiter is served. The returns that follow take no lock, and go unreported.
        let emptied = Load {
            waiting: 0,
            ..pool.load()
        };
        pool.sizer.on_checkout(pool.now, &emptied);
        pool.now = pool.now + ms(900);
        pool.sizer.on_checkout(pool.now, &pool.load());
        pool.run(1, |running| {
            assert!(running > 0.6 * MAX as f64, "cut to {running}");
            unlimited(running)
        });
    }
}

#[test]
fn the_first_cut_waits_for_a_tenth_of_a_second_and_100_returns_or_for_a_second_and_a_half_and_30() {
    for (gap_micros, returns) in [(150, 667), (2_000, 101), (40_000, 38), (200_000, 30)] {
        let mut pool = Saturated::new(sizing(2, MAX));
        let took = pool.returns_to_move(Duration::from_micros(gap_micros), pool.load());
        assert!(
            took.unwrap().abs_diff(returns) <= 1,
            "{took:?}, not {returns}"
        );
    }
}

#[test]
fn a_pool_that_is_still_growing_by_over_an_eighth_is_not_cut() {
    let cut = [6, 7].map(|opening| {
        let mut pool = Saturated::new(sizing(2, MAX));
        let load = Load {
            lent: 50,
            opening,
            ..pool.load()
        };
        pool.returns_to_move(ms(1), load).is_some()
    });
    assert_eq!(cut, [true, false]);
}

#[test]
fn the_loans_from_before_a_cut_are_left_out_of_its_measurement() {
    let mut pool = Saturated::just_cut();
    (0..44).for_each(|_| pool.step(ms(9), ms(400), pool.load()));
    pool.returns_to_move(ms(2), pool.load()).unwrap();
    let logged = pool.sizer.decisions().last().unwrap().to_string();
    assert!(logged.ends_with("busy=43.0 throughput=500/s"), "{logged}");
}

#[test]
fn the_ceiling_goes_down_to_one_if_the_server_does_most_there() {
    let mut pool = Saturated::new(sizing(1, MAX));
    let alone_is_best = |running: f64| 1000.0 / running;
    pool.run(60, alone_is_best);
    assert!(pool.run(10, alone_is_best) > 600.0);
}

#[test]
fn a_ceiling_rises_while_it_makes_some_callers_wait() {
    let rises = [0, 1].map(|waiting| {
        let mut pool = Saturated::congested();
        let mut run = |millis: usize| {
            for nth in 0..millis / 2 {
                let load = Load {
                    waiting: waiting * (nth % 2),
                    ..pool.load()
                };
                pool.step(ms(2), ms(10), load);
            }
            pool.sizer.ceiling()
        };
        // The first window began while the queue stood.
        run(500) < run(3000)
    });
    assert_eq!(rises, [false, true]);
}

#[test]
fn a_long_holder_that_returns_makes_no_more_room_under_the_ceiling() {
    let mut pool = Saturated::just_cut();
    pool.sizer.on_tick(pool.now, &pool.load(), 2);
    let lendable = [ms(1), ms(60_000)].map(|held| {
        pool.step(ms(1), held, pool.load());
        pool.sizer.lendable()
    });
    assert_eq!(lendable, [45, 44]);
}
