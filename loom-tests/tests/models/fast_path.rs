//! Checkouts and returns that take no lock, against all that happens under it.

use std::time::Duration;

use loom_tests::model::{advance, check, check_outcomes, race, spawn};
use loom_tests::runtime::pass;
use loom_tests::{Pool, Release};

use crate::rig::{MOMENT, OVERTAKE, Rig, outcome, release};

/// A borrower returns the only connection to a waiter, and asks for it again after `pause`.
fn borrow_again(pause: Duration) -> &'static str {
    let rig = Rig::new(1);
    let [conn] = rig.lend();
    let waiter = rig.waiter(Pool::get);
    let newcomer = race(|| {
        drop(conn);
        advance(pause);
        outcome(rig.pool.get_timeout(Duration::ZERO))
    });
    assert_eq!(outcome(waiter.finish()), "served");
    rig.end();
    newcomer
}

/// The newcomer's own return then races the woken waiter's look.
#[test]
fn a_newcomer_may_overtake_a_waiter_within_a_millisecond() {
    check_outcomes(["served", "timed out"], || borrow_again(MOMENT));
}

#[test]
fn no_newcomer_overtakes_a_waiter_after_a_millisecond() {
    check_outcomes(["timed out"], || borrow_again(OVERTAKE));
}

/// The first of two old waiters is served, returns the connection, and asks for it after `pause`.
fn borrow_again_after_waiting(pause: Duration) -> &'static str {
    let rig = Rig::new(1);
    // Only where holds are usually short.
    (0..5).for_each(|_| release(rig.pool.get().unwrap(), Release::Reset));
    let [conn] = rig.lend();
    let (first, second) = (rig.waiter(Pool::get), rig.waiter(Pool::get));
    advance(OVERTAKE);
    drop(conn);
    let conn = first.finish().unwrap();
    let again = race(|| {
        drop(conn);
        advance(pause);
        outcome(rig.pool.get_timeout(Duration::ZERO))
    });
    assert_eq!(outcome(second.finish()), "served");
    rig.end();
    again
}

#[test]
fn an_old_waiter_may_be_overtaken_just_after_another_was_served() {
    check_outcomes(["served", "timed out"], || {
        borrow_again_after_waiting(MOMENT / 2)
    });
}

#[test]
fn no_old_waiter_is_overtaken_100_microseconds_after_another_was_served() {
    check_outcomes(["timed out"], || borrow_again_after_waiting(MOMENT));
}

#[test]
fn a_return_that_does_not_look_alive_is_replaced_for_a_caller_about_to_sleep() {
    check(|| {
        let rig = Rig::new(1);
        let [mut conn] = rig.lend();
        conn.looks_alive = false;
        let caller = race(|| {
            let caller = rig.caller();
            drop(conn);
            caller
        });
        assert_eq!(caller.finish().unwrap().id, 2);
        rig.end();
    });
}

#[test]
fn a_return_that_slips_past_invalidate_is_not_lent() {
    check(|| {
        let rig = Rig::new(1);
        let [conn] = rig.lend();
        let next = race(|| {
            spawn(|| drop(conn));
            rig.pool.invalidate();
            rig.pool.get().unwrap().id
        });
        assert_eq!(next, 2);
        rig.end();
    });
}

#[test]
fn a_return_that_slips_past_a_death_is_checked_before_it_is_lent() {
    check(|| {
        let rig = Rig::new(3);
        let [suspect, dead, other] = rig.lend();
        // With the only worker held up, no check can pass during the race.
        let worker = rig.hang_reset(other);
        let answer = race(|| {
            spawn(|| drop(suspect));
            release(dead, Release::Broken);
            rig.pool.get_timeout(Duration::ZERO)
        });
        assert_eq!(outcome(answer), "timed out");
        worker.open();
        rig.end();
    });
}

#[test]
fn close_waits_for_a_loan_that_never_takes_the_lock() {
    check_outcomes(["served", "closed"], || {
        let rig = Rig::new(1);
        drop(rig.lend::<1>());
        rig.end_by_closing_on_a_caller()
    });
}

/// A sweep that finds nothing idle is the last. A connection that it misses must still expire.
#[test]
fn a_return_that_races_the_last_sweep_is_not_forgotten() {
    const LIFETIME: Duration = Duration::from_secs(8);
    check(|| {
        let rig = Rig::with(1, |pool| pool.max_lifetime(Some(LIFETIME)));
        let [conn] = rig.lend();
        race(|| {
            spawn(|| drop(conn));
            pass(LIFETIME / 4);
        });
        assert_eq!(rig.server().open, 1);
        pass(LIFETIME);
        assert_eq!(rig.server().open, 0);
        rig.end();
    });
}
