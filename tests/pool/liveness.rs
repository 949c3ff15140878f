//! Dead connections are found before they are lent.

use crate::prelude::*;

#[test]
fn a_stale_connection_is_pinged_before_it_is_lent() {
    for release in RELEASES {
        let rig = Rig::with(1, |b| b.check_after(MOMENT))
            .releasing(release)
            .filled();
        pause();
        assert_eq!(rig.fake.count(Check), 0);
        assert_eq!((rig.get().unwrap().id, rig.fake.ids(Check)), (1, vec![1]));
    }
}

#[test]
fn reuse_does_not_count_as_verifying() {
    let rig = Rig::with(1, |b| b.check_after(MOMENT)).releasing(Release::Reuse);
    drop(rig.get().unwrap());
    let verified = Instant::now();
    while verified.elapsed() < MOMENT {
        drop(rig.get().unwrap());
    }
    drop(rig.get().unwrap());
    assert!(rig.fake.count(Check) >= 1);
}

#[test]
fn check_after_zero_pings_once_for_every_checkout() {
    let rig = Rig::with(1, |b| b.check_after(Duration::ZERO)).releasing(Release::Reuse);
    drop(rig.get().unwrap());
    let before = rig.fake.count(Check);
    crowd(4, |_| (0..10).for_each(|_| drop(rig.get().unwrap())));
    assert_eq!(
        (rig.fake.count(Check) - before, rig.fake.count(Connect)),
        (40, 1)
    );
}

#[test]
fn light_traffic_never_waits_for_a_ping_while_a_verified_connection_is_idle() {
    let rig = Rig::with(4, |b| b.check_after(OVERRUN)).filled();
    thread::sleep(OVERRUN);
    let mut loan = rig.get().unwrap();
    for _ in 0..10 {
        let returned = Instant::now();
        drop(loan);
        rig.until(|status| status.idle == 4);
        loan = rig.get_timeout(Duration::ZERO).unwrap_or_else(|error| {
            assert!(returned.elapsed() >= OVERRUN, "{error}");
            rig.get().unwrap()
        });
    }
}

#[test]
fn one_dead_connection_has_all_others_checked_side_by_side_before_they_are_lent() {
    for finder in [OnRelease, Reset] {
        let rig = Rig::new(4).filled();
        let (gate, _no_others) = (rig.fake.gate(Check), rig.fake.gate(Connect));
        rig.fake.script_next(finder, 1, TRANSIENT);
        drop(rig.get().unwrap());
        gate.await_arrivals(3);
        rig.time_out();
        drop(gate);
        let _survivors = rig.lend(3);
        assert_eq!((rig.fake.count(Check), rig.fake.count(Close)), (3, 1));
    }
}

#[test]
fn a_failed_ping_casts_doubt_on_the_others() {
    let rig = Rig::with(4, |b| b.check_after(MOMENT)).filled();
    pause();
    rig.fake.script_next(Check, 1, TRANSIENT);
    let _loan = rig.get().unwrap();
    eventually(|| (1..=4).all(|id| rig.fake.ids(Check).contains(&id)));
    assert_eq!(rig.closes(CloseReason::CheckFailed), 1);
}

#[test]
fn a_connection_that_was_lent_when_another_died_is_checked_before_its_next_loan() {
    let rig = Rig::new(2).releasing(Release::Reuse);
    let (first, second) = (rig.get().unwrap(), rig.get().unwrap());
    rig.fake.kill_all();
    rig.fake.script_next(OnRelease, 1, TRANSIENT);
    drop(first);
    drop(second);
    assert_eq!(
        (ids(&rig.lend(2)), rig.fake.ids(Check)),
        (vec![3, 4], vec![2])
    );
}

/// sqlx #1869
#[test]
fn a_connection_is_kept_when_its_caller_gives_up_during_a_slow_ping() {
    let rig = Rig::with(1, |b| b.check_after(Duration::ZERO)).filled();
    let gate = rig.fake.gate(Check);
    assert_eq!(rig.time_out().cause(), Cause::Checking);
    drop(gate);
    rig.until(|status| status.idle == 1);
    assert_eq!((rig.get().unwrap().id, rig.fake.count(Close)), (1, 0));
}

#[test]
fn one_silent_connection_does_not_hold_up_a_caller() {
    let rig = Rig::with(2, |b| b.check_after(Duration::ZERO)).filled();
    let _gate = rig.fake.gate_next(Check, 1);
    promptly(|| drop(rig.get().unwrap()));
}

/// psycopg #709
#[test]
fn pings_that_always_fail_cause_no_connect_storm() {
    let (size, loans) = (16, 40);
    let rig = Rig::new(size);
    rig.fake.script(Check, TRANSIENT);
    rig.fake.script(Reset, TRANSIENT);
    rig.warm_up(PATIENCE).unwrap();
    let ((), took) = timed(|| {
        for _ in 0..loans {
            drop(rig.get().unwrap());
            thread::sleep(ms(2));
        }
    });
    // Each loan needs a connect. Refilling the whole pool after each would be a storm.
    let (connects, refills) = (rig.fake.count(Connect), 4 + took.as_millis() as usize / 200);
    assert!(
        connects <= 2 * loans + size * refills,
        "{connects} in {took:?}"
    );
}

/// psycopg #709, HikariCP #731
#[test]
fn twenty_dead_connections_are_each_checked_once_and_cause_no_storm() {
    let rig = Rig::with(20, |b| b.check_after(MOMENT)).filled();
    pause();
    rig.fake.kill_all();
    assert!(rig.get().unwrap().id > 20);
    eventually(|| rig.fake.count(Close) == 20);
    assert_eq!(rig.fake.ids(Check)[..20], Vec::from_iter(1..=20));
    // A late death has the replacement checked too, and a second may open if that is slow.
    assert!(rig.fake.count(Connect) <= 22);
}

#[test]
fn keepalives_ping_idle_connections_no_sooner_than_three_quarters_of_the_period() {
    for release in RELEASES {
        let started = Instant::now();
        let rig = Rig::with(1, |b| b.keepalive(Some(MOMENT))).releasing(release);
        drop(rig.get().unwrap());
        eventually(|| rig.fake.count(Check) >= 3);
        assert!(rig.fake.calls(Check)[2].at - started >= MOMENT * 3 * 3 / 4);
        rig.fake.kill_all();
        rig.until(|status| status.size == 0);
    }
}

#[test]
fn a_keepalive_does_not_touch_a_lent_connection_or_count_as_a_use() {
    let rig = Rig::with(1, |b| b.keepalive(Some(ms(5))).max_uses(Some(2)));
    let loan = rig.get().unwrap();
    pause();
    assert_eq!(rig.fake.count(Check), 0);
    drop(loan);
    eventually(|| rig.fake.count(Check) >= 3);
    assert_eq!(
        (rig.get().unwrap().id, rig.stats().counts.checkouts),
        (1, 2)
    );
}

#[test]
fn a_death_long_after_the_last_casts_doubt_again_even_if_it_is_an_old_suspects() {
    let rig = Rig::new(3).releasing(Release::Reuse).filled();
    let old_suspect = rig.get().unwrap();
    rig.fake.script_next(OnRelease, 1, TRANSIENT);
    drop(rig.get().unwrap());
    rig.until(|status| (status.size, status.idle) == (2, 1));
    thread::sleep(Duration::from_secs(1));
    rig.fake.kill_all();
    drop(old_suspect);
    rig.until(|status| status.size == 0);
}

#[test]
fn one_caller_has_one_stale_connection_pinged_not_all() {
    let rig = Rig::with(8, |b| b.check_after(MOMENT)).filled();
    pause();
    let (_loan, took) = timed(|| rig.get().unwrap());
    rig.until(|status| status.checking == 0);
    // Another ping starts for each 50 ms that the caller has to wait.
    assert!(rig.fake.count(Check) as u128 <= 1 + took.as_millis() / 50);
}

#[test]
fn the_death_of_a_suspect_has_nobody_checked_twice() {
    let rig = Rig::new(3).filled();
    let gate = rig.fake.gate(Check);
    rig.fake.script_next(Check, 1, TRANSIENT);
    rig.fake.script_next(OnRelease, 1, TRANSIENT);
    drop(rig.get().unwrap());
    gate.await_arrivals(2);
    drop(gate);
    rig.until(|status| (status.idle, status.size) == (1, 1));
    assert_eq!(rig.fake.count(Check), 2);
}

#[test]
fn a_connection_that_does_not_look_alive_is_not_lent_and_has_the_others_checked() {
    for outcome in [TRANSIENT, Outcome::Panic] {
        let rig = Rig::new(2).releasing(Release::Reuse).filled();
        rig.fake.script_next(LooksAlive, 1, outcome);
        let loan = rig.get().unwrap();
        let look = rig.fake.calls(LooksAlive)[0];
        assert!(loan.id != look.conn && look.thread == thread::current().id());
        eventually(|| rig.fake.ids(Check) == [3 - look.conn]);
        assert_eq!(rig.closes(CloseReason::Broken), 1);
    }
}

#[test]
fn a_waiter_whose_connection_does_not_look_alive_keeps_its_deadline_and_its_place() {
    let rig = Rig::new(1).releasing(Release::Reuse);
    let held = rig.get().unwrap();
    let (first, second) = (rig.waiter(), rig.waiter());
    rig.fake.script_next(LooksAlive, 1, TRANSIENT);
    drop(held);
    let held = first.result().unwrap();
    assert_eq!((held.id, second.is_done()), (2, false));
    drop(held);

    let (held, _gate) = (second.result(), rig.fake.gate(Connect));
    let waiter = rig.queue(|pool| pool.get_timeout(4 * OVERRUN));
    thread::sleep(2 * OVERRUN);
    rig.fake.script_next(LooksAlive, 1, TRANSIENT);
    drop(held);
    let waited = timeout_of(waiter.result()).waited();
    assert!((4 * OVERRUN..6 * OVERRUN).contains(&waited), "{waited:?}");
}

#[test]
fn connections_that_never_look_alive_cost_one_connect_a_loan() {
    let rig = Rig::new(1).releasing(Release::Reuse);
    rig.fake.script(LooksAlive, TRANSIENT);
    (0..5).for_each(|_| drop(rig.get().unwrap()));
    assert_eq!(rig.fake.count(Connect), 5);
}
