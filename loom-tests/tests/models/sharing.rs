//! Two pools keep to one limit, and a slot reaches the caller that needs it.
//!
//! No timer rings unless a model says so, so a caller that is served was prompted.

use std::time::Duration;

use loom_tests::model::{advance, check, check_outcomes, race, settle, spawn};
use loom_tests::runtime::{add_worker, pass};
use loom_tests::{Limit, Pool, Pooled, Release};

use crate::rig::{FOREVER, Rig, outcome, release};

/// After this long a pool gives up an idle connection, and after twenty times that a busy one.
const IDLE: Duration = Duration::from_millis(1);
const TENURE: Duration = Duration::from_millis(20);

/// Checks that the server never had more than `limit`, and that nothing is left.
fn end([first, second]: [Rig; 2], limit: usize) {
    assert_eq!(first.server().most_open, limit);
    drop(first);
    second.end();
}

#[test]
fn two_pools_race_for_the_last_slot() {
    check_outcomes([true, false], || {
        add_worker();
        let (_limit, rigs) = Rig::pair(1);
        let [first, second] = race(|| rigs.each_ref().map(Rig::caller));
        let first_won = first.is_done();
        for caller in if first_won {
            [first, second]
        } else {
            [second, first]
        } {
            Pooled::discard(caller.finish().unwrap());
        }
        end(rigs, 1);
        first_won
    });
}

#[test]
fn a_transfer_races_a_checkout_of_the_same_connection() {
    check_outcomes(["served", "timed out"], || {
        let (_limit, rigs) = Rig::pair(1);
        let [conn] = rigs[0].lend();
        release(conn, Release::Reset);
        rigs[0].server();
        advance(IDLE);
        let (taker, own) = race(|| (rigs[1].caller(), rigs[0].pool.get_timeout(Duration::ZERO)));
        assert!(own.is_err() || !taker.is_done());
        let own = outcome(own);
        rigs[0].server();
        pass(IDLE);
        assert_eq!(outcome(taker.finish()), "served");
        end(rigs, 1);
        own
    });
}

#[test]
fn a_return_that_takes_no_lock_reaches_another_pools_caller() {
    check(|| {
        let (_limit, rigs) = Rig::pair(1);
        let [conn] = rigs[0].lend();
        let taker = race(|| {
            let taker = rigs[1].caller();
            drop(conn);
            taker
        });
        pass(IDLE);
        assert_eq!(taker.finish().unwrap().id, 2);
        end(rigs, 1);
    });
}

#[test]
fn two_returns_give_up_one_slot_for_one_need() {
    check(|| {
        let (_limit, rigs) = Rig::pair(2);
        let [first, second] = rigs[0].lend();
        let taker = rigs[1].waiter(Pool::get);
        // Even a pool's last connection is then due.
        advance(TENURE);
        race(|| {
            spawn(|| drop(first));
            drop(second);
        });
        let conn = taker.finish().unwrap();
        assert_eq!((conn.id, rigs[0].pool.status().open), (3, 1));
        drop(conn);
        end(rigs, 2);
    });
}

#[test]
fn a_transfer_races_the_close_of_the_pool_that_has_the_slot() {
    check(|| {
        let (_limit, rigs) = Rig::pair(1);
        drop(rigs[0].lend::<1>());
        let taker = race(|| {
            let taker = rigs[1].caller();
            rigs[0].pool.close(FOREVER);
            taker
        });
        assert_eq!(taker.finish().unwrap().id, 2);
        end(rigs, 1);
    });
}

#[test]
fn a_higher_limit_reaches_a_caller_about_to_sleep() {
    check(|| {
        let (limit, rigs) = Rig::pair(1);
        let held = rigs[0].lend::<1>();
        let taker = race(|| {
            let taker = rigs[1].caller();
            limit.resize(2).unwrap();
            taker
        });
        assert_eq!(outcome(taker.finish()), "served");
        drop(held);
        end(rigs, 2);
    });
}

#[test]
fn a_return_races_the_close_of_its_pool_while_another_needs_the_slot() {
    check(|| {
        let (_limit, rigs) = Rig::pair(1);
        let [conn] = rigs[0].lend();
        let taker = rigs[1].waiter(Pool::get);
        advance(TENURE);
        race(|| {
            spawn(|| drop(conn));
            rigs[0].pool.close(Duration::ZERO);
        });
        assert_eq!(taker.finish().unwrap().id, 2);
        end(rigs, 1);
    });
}

#[test]
fn a_pool_that_has_long_needed_a_slot_lends_its_own_return() {
    check(|| {
        let (_limit, rigs) = Rig::pair(1);
        rigs[1].pool.resize(2, 2).unwrap();
        let [conn] = rigs[1].lend();
        let waiter = rigs[1].waiter(Pool::get);
        pass(Duration::from_secs(1));
        race(|| {
            spawn(|| drop(conn));
            pass(TENURE);
        });
        assert_eq!(waiter.finish().unwrap().id, 1);
        rigs[1].pool.resize(1, 1).unwrap();
        end(rigs, 1);
    });
}

#[test]
fn a_warm_up_with_no_room_yields_to_a_caller_and_to_nothing_else() {
    check(|| {
        let (_limit, rigs) = Rig::pair(1);
        rigs[0].pool.resize(2, 2).unwrap();
        let warm_up = rigs[0].waiter(|pool| pool.warm_up(TENURE));
        let taker = race(|| {
            let taker = rigs[1].caller();
            pass(IDLE);
            taker
        });
        pass(IDLE);
        assert_eq!(taker.finish().unwrap().id, 2);
        advance(TENURE);
        assert!(warm_up.finish().is_err());
        end(rigs, 1);
    });
}

/// Two pools that have had a connect fail slowly, so they may hold only one of the two slots.
fn pools_whose_connects_hang() -> (Limit, [Rig; 2]) {
    add_worker();
    let limit = Limit::new(2);
    let rigs = [(); 2].map(|()| Rig::under(&limit));
    for rig in &rigs {
        rig.refuse_next_connect();
        let connect = rig.hang_next_call();
        assert_eq!(outcome(rig.pool.get_timeout(Duration::ZERO)), "timed out");
        pass(Duration::from_secs(2));
        connect.open();
        settle();
    }
    pass(Duration::from_secs(1));
    (limit, rigs)
}

#[test]
fn of_two_pools_whose_connects_hang_one_connects_at_a_time() {
    check(|| {
        let (limit, rigs) = pools_whose_connects_hang();
        let connects = rigs.each_ref().map(Rig::hang_next_call);
        let callers = race(|| rigs.each_ref().map(Rig::caller));
        assert_eq!(limit.status().size, 1);
        connects.iter().for_each(|connect| connect.open());
        assert_eq!(callers.map(|c| outcome(c.finish())), ["served"; 2]);
        rigs.into_iter().for_each(Rig::end);
    });
}

#[test]
fn a_pool_that_is_held_back_gets_its_turn_after_its_caller_has_left() {
    check(|| {
        let (limit, rigs) = pools_whose_connects_hang();
        let connect = rigs[0].hang_next_call();
        drop(rigs[0].pool.get_timeout(Duration::ZERO));
        settle();
        race(|| {
            connect.open();
            drop(rigs[1].pool.get_timeout(Duration::ZERO));
        });
        assert_eq!((limit.status().size, rigs[1].pool.status().idle), (2, 1));
        rigs.into_iter().for_each(Rig::end);
    });
}
