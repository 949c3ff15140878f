//! `resize` and `invalidate`.

use crate::prelude::*;

#[test]
fn a_lower_limit_takes_idle_connections_first_and_then_others_as_they_return() {
    for release in RELEASES {
        let rig = Rig::new(6).releasing(release).filled();
        let mut loans = rig.lend(4);
        rig.resize(1, 2).unwrap();
        rig.until(|status| status.size == 4);
        assert!(
            ids(&loans)
                .iter()
                .all(|id| !rig.fake.ids(Close).contains(id))
        );
        for size in [3, 2, 2, 2] {
            loans.pop();
            rig.until(|status| (status.size, status.checking) == (size, 0));
        }
        rig.set_bound(2);
        let status = rig.status();
        assert_eq!((status.min_size, status.max_size, status.idle), (1, 2, 2));
        assert_eq!(
            (rig.closes(CloseReason::Drained), rig.fake.count(Connect)),
            (4, 6)
        );
    }
}

/// deadpool #380
#[test]
fn the_last_limit_wins_and_a_higher_one_cancels_the_drain() {
    for (release, last) in RELEASES.into_iter().flat_map(|r| [(r, 4), (r, 8)]) {
        let rig = Rig::new(8).releasing(release);
        let loans = rig.lend(8);
        rig.resize(2, 2).unwrap();
        rig.resize(last, last).unwrap();
        drop(loans);
        rig.until(|status| (status.size, status.idle) == (last, last));
        rig.set_bound(last);
        let _all = rig.lend(last);
        assert_eq!(
            (rig.fake.count(Close), rig.fake.count(Connect)),
            (8 - last, 8)
        );
    }
}

#[test]
fn nobody_is_served_while_the_pool_is_over_its_limit() {
    let rig = Rig::new(2).releasing(Release::Reuse);
    let (first, second) = (rig.get().unwrap(), rig.get().unwrap());
    rig.resize(1, 1).unwrap();
    let waiter = rig.waiter();
    drop(first);
    rig.until(|status| (status.size, status.waiting) == (1, 1));
    drop(second);
    assert_eq!(waiter.result().unwrap().id, 2);
}

#[test]
fn a_higher_limit_wakes_waiters_also_above_the_one_it_was_built_with() {
    let rig = Rig::new(1).releasing(Release::Reuse);
    let (held, waiters) = (rig.get().unwrap(), rig.waiters(3));
    rig.set_bound(60);
    rig.resize(0, 4).unwrap();
    let loans = served(waiters);
    rig.resize(60, 60).unwrap();
    drop((rig.lend(56), held, loans));
    let _again = rig.lend(60);
    assert_eq!((rig.fake.count(Connect), rig.fake.count(Close)), (60, 0));
}

#[test]
fn a_connect_under_way_counts_towards_a_lower_limit() {
    let rig = Rig::new(2);
    let _held = rig.get().unwrap();
    let gate = rig.fake.gate(Connect);
    rig.time_out();
    gate.await_arrivals(1);
    rig.resize(1, 1).unwrap();
    drop(gate);
    rig.until(|status| status.size == 1);
    assert_eq!(rig.fake.ids(Close), [2]);
}

#[test]
fn a_bad_range_is_refused_and_changes_nothing() {
    let rig = Rig::new(2).filled();
    for (min, max, setting) in [
        (0, 0, "max_size"),
        (3, 2, "min_size"),
        (0, usize::MAX, "max_size"),
    ] {
        assert_eq!(rig.resize(min, max).unwrap_err().setting(), setting);
    }
    let status = rig.status();
    assert_eq!((status.min_size, status.max_size, status.idle), (2, 2, 2));
}

/// deadpool #380
#[test]
fn random_limits_under_load_end_at_the_last() {
    for release in RELEASES {
        let (rig, mut rng) = (
            Rig::new(8).releasing(release),
            fastrand::Rng::with_seed(380),
        );
        rig.under_load(8, Duration::from_micros(100), || {
            for _ in 0..100 {
                let max = rng.usize(1..=8);
                rig.resize(rng.usize(..=max), max).unwrap();
                thread::sleep(Duration::from_micros(500));
            }
            rig.resize(3, 3).unwrap();
            rig.until(|status| status.size <= 3);
            rig.set_bound(3);
            pause();
        });
    }
}

/// r2d2 #39
#[test]
fn after_invalidate_nothing_that_was_idle_lent_or_opening_is_lent_again() {
    for release in RELEASES {
        let rig = Rig::new(5).releasing(release);
        let mut loans = rig.lend(4);
        let gate = rig.fake.gate_next(Connect, 1);
        rig.time_out();
        gate.await_arrivals(1);
        loans.truncate(2);
        rig.until(|status| status.idle == 2);

        rig.invalidate();
        eventually(|| rig.fake.ids(Close) == [3, 4]);
        assert_eq!(rig.status().in_use, 2);
        drop((gate, loans));
        assert_eq!(ids(&rig.lend(5)), [6, 7, 8, 9, 10]);
        assert_eq!(rig.closes(CloseReason::Invalidated), 5);
    }
}

#[test]
fn invalidate_also_catches_a_connection_in_a_ping_for_a_waiter() {
    for step in [Reset, Check] {
        let rig = Rig::with(1, |b| b.check_after(Duration::ZERO));
        let gate = rig.fake.gate(step);
        drop(rig.get().unwrap());
        rig.until(|status| step == Reset || status.idle == 1);
        let waiter = rig.waiter();
        gate.await_arrivals(1);
        rig.invalidate();
        drop(gate);
        assert_eq!(waiter.result().unwrap().id, 2);
    }
}

#[test]
fn invalidate_takes_effect_before_it_returns_even_under_load() {
    for release in RELEASES {
        let rig = Rig::new(3).releasing(release);
        rig.under_load(3, Duration::ZERO, || {
            for _ in 0..30 {
                let newest_old = rig.fake.count(Connect);
                rig.invalidate();
                assert!(rig.get().unwrap().id > newest_old);
            }
        });
    }
}
