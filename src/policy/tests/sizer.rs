//! The sizer's rules, one at a time.

use super::{at, ms, sizing};
use crate::policy::{Decision, Load, Sizer, Sizing, Time, Tuning};

/// Every connection is lent, and the oldest waiter came `waited_ms` ago.
fn queue(lent: usize, waiting: usize, waited_ms: u64) -> Load {
    Load {
        lent,
        waiting,
        oldest_wait: ms(waited_ms),
        ..Load::default()
    }
}

fn tuned(min: usize, max: usize, change: fn(&mut Tuning)) -> Sizing {
    let mut sizing = sizing(min, max);
    change(&mut sizing.tuning);
    sizing
}

fn log(sizer: &mut Sizer) -> Vec<String> {
    sizer.decisions().map(|it| it.to_string()).collect()
}

#[test]
fn the_target_starts_at_three_times_the_least_size_within_the_bounds() {
    let target = |sizing| Sizer::new(sizing, at(0)).target();
    let bounds = [(2, 10), (2, 5), (0, 10), (usize::MAX, usize::MAX)];
    let targets = bounds.map(|(min, max)| target(sizing(min, max)));
    assert_eq!(targets, [6, 5, 1, usize::MAX]);
    assert_eq!(target(tuned(2, 10, |t| t.initial_size = Some(9))), 9);
}

#[test]
fn pressure_is_logarithmic_in_the_wait() {
    for (waited, pressure) in [(1, 0.228), (5, 0.589), (10, 0.788), (20, 1.0), (99, 1.0)] {
        let mut sizer = Sizer::new(tuned(2, 10, |t| t.alpha = 1.0), at(0));
        sizer.on_checkout(at(waited), &queue(1, 0, waited));
        assert!((sizer.pressure() - pressure).abs() < 0.001, "{waited} ms");
    }
}

#[test]
fn a_waiter_behind_stuck_borrowers_gets_a_connect_after_two_ticks() {
    let mut sizer = Sizer::new(sizing(2, 10), at(0));
    for (now, connects) in [(20, 0), (40, 1)] {
        let load = queue(6, 1, now);
        assert_eq!(sizer.next_tick(&load), at(now));
        sizer.on_tick(at(now), &load, 0);
        assert_eq!(sizer.connects(at(now), &load, 1, ms(30)), connects);
    }
    assert_eq!(log(&mut sizer), ["grow size=7 pressure=0.36 waited=40ms"]);
}

#[test]
fn pressure_fades_with_time_alone() {
    let mut sizer = Sizer::new(sizing(2, 10), at(0));
    (0..20).for_each(|_| sizer.on_checkout(at(50), &queue(6, 0, 50)));
    assert_eq!(sizer.connects(at(51), &queue(6, 1, 0), 1, ms(30)), 1);
    assert_eq!(sizer.connects(at(300), &queue(6, 1, 0), 1, ms(30)), 0);
}

#[test]
fn callers_who_never_wait_still_grow_the_pool() {
    let mut sizer = Sizer::new(sizing(2, 10), at(0));
    sizer.on_give_up(&queue(6, 0, 0));
    assert_eq!(sizer.target(), 7);
    sizer.on_give_up(&queue(10, 0, 0));
    assert_eq!(sizer.target(), 7, "a full pool has no room");
}

#[test]
fn connections_in_release_pings_are_extra() {
    let mut sizer = Sizer::new(sizing(2, 16), at(0));
    let mut load = queue(7, 1, 0);
    load.resetting = 7;
    assert_eq!(sizer.connects(at(0), &load, 1, ms(30)), 1);
}

#[test]
fn connects_go_a_few_at_a_time_unless_the_backlog_would_outlast_them() {
    let connects = |sizing, hold_ms| {
        let mut sizer = Sizer::new(sizing, at(0));
        sizer.connects(at(hold_ms), &queue(5, 45, hold_ms), 45, ms(150))
    };
    assert_eq!(connects(sizing(20, 100), 2), 4);
    assert!(connects(sizing(20, 100), 40) > 25);
    let two_at_most = tuned(20, 100, |t| t.connects_in_flight = Some(2));
    assert_eq!(connects(two_at_most, 40), 2);
}

#[test]
fn shrinking_waits_out_the_peak_and_then_closes_a_quarter_of_the_surplus_a_tick() {
    let mut sizer = Sizer::new(sizing(2, 20), at(0));
    sizer.on_checkout(at(0), &queue(18, 0, 0));
    let mut load = Load {
        idle: 18,
        ..Load::default()
    };
    let mut steps = Vec::new();
    while sizer.next_tick(&load) < Time::NEVER {
        let now = sizer.next_tick(&load);
        sizer.on_tick(now, &load, 0);
        for decision in sizer.decisions() {
            if let Decision::Shrink { size, .. } = decision {
                assert!(now >= at(30_000) && now <= at(60_000));
                assert_eq!(
                    decision.to_string(),
                    format!("shrink size={size} idleness=1.00")
                );
                steps.push(size);
                load.idle = size;
            }
        }
    }
    assert_eq!(steps, [14, 11, 8, 6, 5, 4, 3, 2]);
}

#[test]
fn the_request_rate_does_not_change_how_fast_idleness_moves() {
    let mut load = queue(1, 0, 0);
    load.idle = 9;
    let [slow, fast] = [100, 1].map(|gap| {
        let mut sizer = Sizer::new(sizing(2, 10), at(0));
        (1..=5000 / gap).for_each(|nth| sizer.on_reset(at(nth * gap), &load));
        sizer.idleness()
    });
    assert!((slow - fast).abs() < 0.01 && (0.5..0.65).contains(&fast));
}

#[test]
fn waiters_at_a_full_pool_soon_stop_asking_for_frequent_ticks() {
    let mut sizer = Sizer::new(sizing(2, 4), at(0));
    let (mut now, mut ticks) = (at(0), 0);
    while now < at(10_000) {
        let load = queue(4, 500, (now - at(0)).as_millis() as u64);
        sizer.on_tick(now, &load, 0);
        (now, ticks) = (sizer.next_tick(&load), ticks + 1);
    }
    assert!(ticks < 15, "{ticks}");
}

#[test]
fn a_wrong_constant_is_named() {
    let fault = |change| tuned(2, 10, change).tuning.fault().map(|(name, _)| name);
    assert_eq!(fault(|t| t.alpha = 1.0), None);
    assert_eq!(fault(|t| t.alpha = 0.0), Some("tuning.alpha"));
    assert_eq!(fault(|t| t.alpha = f64::NAN), Some("tuning.alpha"));
    let pressure = fault(|t| t.pressure_threshold = 1.0);
    assert_eq!(pressure, Some("tuning.pressure_threshold"));
    let idleness = fault(|t| t.idleness_threshold = -0.5);
    assert_eq!(idleness, Some("tuning.idleness_threshold"));
    let connects = fault(|t| t.connects_in_flight = Some(0));
    assert_eq!(connects, Some("tuning.connects_in_flight"));
}

#[test]
fn a_backlog_is_measured_by_what_has_come_back_since_the_queue_formed() {
    let connects = |returns| {
        let mut sizer = Sizer::new(sizing(40, 200), at(0));
        sizer.on_return(at(5000), ms(5000), 1, &queue(1, 0, 0));
        sizer.on_return(at(5100), ms(1), returns, &queue(1, 50, 100));
        sizer.connects(at(5100), &queue(1, 50, 100), 50, ms(400))
    };
    // Three times 50 waiters of 100 ms ÷ (returns + 2), over a connect, less the one that is open.
    assert_eq!([1, 3, 20].map(connects), [11, 5, 4]);
}

#[test]
fn ticks_are_frequent_until_the_target_has_caught_up_and_end_once_pressure_has_faded() {
    let mut sizer = Sizer::new(sizing(2, 10), at(0));
    let (mut now, mut gaps) = (at(0), Vec::new());
    while sizer.target() < 10 {
        let load = queue(2, 8, 100);
        let next = sizer.next_tick(&load);
        gaps.push(next - now);
        now = next;
        sizer.on_tick(now, &load, 0);
    }
    assert_eq!(gaps, [ms(20); 5]);

    let calm = queue(2, 0, 0);
    assert_eq!(sizer.next_tick(&calm), at(1000));
    sizer.on_tick(at(1000), &calm, 0);
    assert_eq!(sizer.next_tick(&calm), Time::NEVER);
}
