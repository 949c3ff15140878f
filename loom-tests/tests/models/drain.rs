//! The drain counter closes just as many connections as it must.

use std::time::Duration;

use loom_tests::model::{check, check_outcomes, race, spawn};
use loom_tests::runtime::{add_worker, pass};
use loom_tests::{Pool, Pooled};

use crate::rig::{FOREVER, Rig};

#[test]
fn a_cut_takes_a_connection_that_returns_without_the_lock() {
    check(|| {
        let rig = Rig::new(2);
        let [returned, kept] = rig.lend();
        race(|| {
            spawn(|| drop(returned));
            rig.pool.resize(1, 1).unwrap();
        });
        assert_eq!(rig.server().open, 1);
        drop(kept);
        rig.end();
    });
}

/// No more are lent than the new size allows, so only the drain counter shuts the gate.
#[test]
fn a_return_pays_the_drain_while_another_connection_is_in_its_reset() {
    check(|| {
        add_worker();
        let rig = Rig::new(2);
        let [returned, dirty] = rig.lend();
        let reset = rig.hang_reset(dirty);
        race(|| {
            spawn(|| drop(returned));
            rig.pool.resize(1, 1).unwrap();
        });
        assert_eq!(rig.server().open, 1);
        reset.open();
        rig.end();
    });
}

#[test]
fn two_returns_pay_a_drain_of_one_once() {
    check(|| {
        let rig = Rig::new(2);
        let [first, second] = rig.lend();
        race(|| {
            spawn(|| drop(first));
            rig.pool.resize(1, 1).unwrap();
            drop(second);
        });
        assert_eq!(rig.server().open, 1);
        rig.end();
    });
}

#[test]
fn growth_cancels_the_drain_unless_a_return_has_paid_it() {
    check_outcomes([1, 3], || {
        let rig = Rig::new(2);
        let [returned, kept] = rig.lend();
        rig.pool.resize(1, 1).unwrap();
        race(|| {
            spawn(|| drop(returned));
            rig.pool.resize(2, 2).unwrap();
        });
        let next = rig.pool.get().unwrap().id;
        assert_eq!(rig.server().most_open, 2);
        drop(kept);
        rig.end();
        next
    });
}

/// The sizer marks the only connection to drain while it is away for a keepalive.
#[test]
fn a_waiter_reprieves_a_connection_unless_it_has_drained() {
    // So short that the pool still counts on the keepalive, and wants no connect for the waiter.
    const TICK: Duration = Duration::from_millis(2);
    check_outcomes([1, 2], || {
        let rig = Rig::with(1, |pool| {
            let pool = pool.min_size(0).shrink_after(TICK * 4);
            pool.keepalive(Some(TICK)).check_timeout(FOREVER)
        });
        drop(rig.lend::<1>());
        let keepalive = rig.hang_next_call();
        pass(TICK * 20);
        let caller = race(|| {
            let caller = rig.caller();
            keepalive.open();
            caller
        });
        let served_with = caller.finish().unwrap().id;
        assert_eq!(rig.server().most_open, 1);
        rig.end();
        served_with
    });
}

#[test]
fn a_discard_pays_the_drain_unless_a_return_has() {
    check_outcomes([0, 1], || {
        let rig = Rig::new(2);
        let [discarded, returned] = rig.lend();
        rig.pool.resize(1, 1).unwrap();
        race(|| {
            spawn(|| drop(returned));
            Pooled::discard(discarded);
        });
        let left = rig.server().open;
        rig.end();
        left
    });
}

#[test]
fn a_detach_that_pays_the_drain_makes_no_room_for_a_waiter() {
    check(|| {
        let rig = Rig::new(2);
        let [detached, kept] = rig.lend();
        let detach = race(|| {
            let detach = spawn(|| Pooled::detach(detached));
            rig.pool.resize(1, 1).unwrap();
            detach
        });
        rig.hang_up(detach.finish());
        let waiter = rig.waiter(Pool::get);
        drop(kept);
        assert_eq!(waiter.finish().unwrap().id, 2);
        rig.end();
    });
}

#[test]
fn closing_drains_a_connect_and_fails_its_caller() {
    check_outcomes(["served", "closed"], || {
        Rig::new(1).end_by_closing_on_a_caller()
    });
}

#[test]
fn a_connection_that_outlives_its_pool_is_closed_and_frees_the_manager() {
    check(|| {
        let rig = Rig::new(1);
        let [conn] = rig.lend();
        rig.end_with(|pool| {
            race(|| {
                spawn(|| drop(conn));
                drop(pool);
            });
        });
    });
}
