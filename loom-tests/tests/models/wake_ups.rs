//! No connection idles beside a sleeping waiter, and none is lost with a waiter that leaves.

use loom_tests::model::{advance, check, check_outcomes, race, spawn};
use loom_tests::{CancelToken, Pool, Release};

use crate::rig::{Answer, FOREVER, Fake, MOMENT, OVERTAKE, Rig, outcome, release};

#[test]
fn a_return_to_a_lane_reaches_a_caller_about_to_sleep() {
    check(|| {
        let rig = Rig::new(1);
        let [conn] = rig.lend();
        let caller = race(|| {
            let caller = rig.caller();
            drop(conn);
            caller
        });
        assert_eq!(outcome(caller.finish()), "served");
        rig.end();
    });
}

/// The second return finds the first in its lane, and moves it to the channel.
#[test]
fn a_return_to_the_channel_reaches_a_caller_about_to_sleep() {
    check(|| {
        let rig = Rig::new(2);
        let [first, second] = rig.lend();
        drop(first);
        let caller = race(|| {
            let caller = rig.spawn(|pool| [pool.get(), pool.get()]);
            drop(second);
            caller
        });
        assert_eq!(caller.finish().map(outcome), ["served"; 2]);
        rig.end();
    });
}

#[test]
fn a_return_that_overflows_the_channel_reaches_a_caller_about_to_sleep() {
    check(|| {
        let rig = Rig::new(3);
        let [first, second, third] = rig.lend();
        drop((first, second));
        let caller = race(|| {
            let caller = rig.spawn(|pool| [pool.get(), pool.get(), pool.get()]);
            drop(third);
            caller
        });
        assert_eq!(caller.finish().map(outcome), ["served"; 3]);
        rig.end();
    });
}

#[test]
fn a_reset_reaches_a_caller_about_to_sleep_and_comes_first() {
    check(|| {
        let rig = Rig::new(1);
        let [conn] = rig.lend();
        let caller = race(|| {
            let caller = rig.caller();
            release(conn, Release::Reset);
            caller
        });
        assert_eq!(caller.finish().unwrap().pings, 1);
        rig.end();
    });
}

#[test]
fn a_connect_reaches_a_warm_up_and_a_caller_about_to_sleep() {
    check(|| {
        let rig = Rig::new(2);
        let [first] = rig.lend();
        let (caller, warm_up) = race(|| (rig.caller(), rig.spawn(|pool| pool.warm_up(FOREVER))));
        warm_up.finish().unwrap();
        assert_eq!(caller.finish().unwrap().id, 2);
        drop(first);
        rig.end();
    });
}

/// Both returns may wake the first waiter, and neither the second.
#[test]
fn two_returns_reach_two_waiters() {
    check(|| {
        let rig = Rig::new(2);
        let conns = rig.lend::<2>();
        let waiters = [rig.waiter(Pool::get), rig.waiter(Pool::get)];
        race(|| drop(conns));
        let answers = waiters.map(|waiter| waiter.finish());
        assert_eq!(answers.map(outcome), ["served"; 2]);
        rig.end();
    });
}

/// Of two waiters, the first is made to `leave` as a connection returns. Returns what it got.
fn first_of_two_leaves(
    wait: impl FnOnce(&Pool<Fake>) -> Answer + Send + 'static,
    leave: impl FnOnce(),
) -> &'static str {
    let rig = Rig::new(1);
    let [conn] = rig.lend();
    let first = rig.waiter(|pool| outcome(wait(pool)));
    let second = rig.waiter(Pool::get);
    race(|| {
        leave();
        drop(conn);
    });
    assert_eq!(outcome(second.finish()), "served");
    let outcome = first.finish();
    rig.end();
    outcome
}

#[test]
fn a_woken_waiter_that_times_out_strands_nobody() {
    check_outcomes(["served", "timed out"], || {
        first_of_two_leaves(|pool| pool.get_timeout(MOMENT), || advance(MOMENT))
    });
}

#[test]
fn a_woken_waiter_that_is_cancelled_strands_nobody() {
    check_outcomes(["served", "cancelled"], || {
        let token = CancelToken::new();
        let watched = token.clone();
        let wait = move |pool: &Pool<Fake>| pool.get_cancellable(FOREVER, &watched);
        first_of_two_leaves(wait, || token.cancel())
    });
}

#[test]
fn a_timeout_that_races_a_hand_off_loses_no_connection() {
    check_outcomes(["served", "timed out"], || {
        let rig = Rig::new(1);
        let [conn] = rig.lend();
        let waiter = rig.waiter(|pool| pool.get_timeout(OVERTAKE));
        race(|| {
            spawn(|| drop(conn));
            advance(OVERTAKE);
        });
        let outcome = outcome(waiter.finish());
        rig.end();
        outcome
    });
}

#[test]
fn a_return_reaches_a_caller_about_to_sleep_while_another_times_out() {
    check_outcomes(["served", "timed out"], || {
        let rig = Rig::new(1);
        let [conn] = rig.lend();
        let leaving = rig.waiter(|pool| outcome(pool.get_timeout(MOMENT)));
        let coming = race(|| {
            let coming = rig.spawn(|pool| outcome(pool.get()));
            advance(MOMENT);
            drop(conn);
            coming
        });
        assert_eq!(coming.finish(), "served");
        let outcome = leaving.finish();
        rig.end();
        outcome
    });
}

#[test]
fn a_cancellation_reaches_a_caller_about_to_sleep() {
    check(|| {
        let (rig, token) = (Rig::new(1), CancelToken::new());
        let [conn] = rig.lend();
        let watched = token.clone();
        let caller = race(|| {
            let caller = rig.spawn(move |pool| pool.get_cancellable(FOREVER, &watched));
            token.cancel();
            caller
        });
        assert_eq!(outcome(caller.finish()), "cancelled");
        drop(conn);
        rig.end();
    });
}

#[test]
fn a_cancellation_that_races_a_hand_off_loses_no_connection() {
    check_outcomes(["served", "cancelled"], || {
        let (rig, token) = (Rig::new(1), CancelToken::new());
        let [conn] = rig.lend();
        let watched = token.clone();
        let waiter = rig.waiter(move |pool| pool.get_cancellable(FOREVER, &watched));
        advance(OVERTAKE);
        race(|| {
            spawn(|| drop(conn));
            token.cancel();
        });
        let outcome = outcome(waiter.finish());
        rig.end();
        outcome
    });
}
