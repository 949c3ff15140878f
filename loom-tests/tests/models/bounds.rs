//! The server never sees more than `max_size` connections, plus `max_abandoned`.

use std::time::Duration;

use loom_tests::model::{check, check_outcomes, race, spawn};
use loom_tests::runtime::{add_worker, pass};
use loom_tests::{Pool, Pooled};

use crate::rig::{MOMENT, Rig};

/// After a second the pool no longer counts on a connect, and would start another beside it.
#[test]
fn a_slow_connect_holds_its_slot_against_a_second_one() {
    check(|| {
        add_worker();
        let rig = Rig::new(1);
        let connect = rig.hang_next_call();
        let caller = rig.waiter(Pool::get);
        pass(Duration::from_secs(1) - MOMENT);
        race(|| {
            connect.open();
            pass(MOMENT);
        });
        assert_eq!(caller.finish().unwrap().id, 1);
        assert_eq!(rig.server().most_open, 1);
        rig.end();
    });
}

#[test]
fn a_close_holds_its_slot_against_a_caller() {
    check(|| {
        add_worker();
        let rig = Rig::new(1);
        let [conn] = rig.lend();
        let caller = rig.waiter(Pool::get);
        race(|| Pooled::discard(conn));
        assert_eq!(caller.finish().unwrap().id, 2);
        assert_eq!(rig.server().most_open, 1);
        rig.end();
    });
}

#[test]
fn an_overdue_call_holds_its_slot_if_none_may_be_abandoned() {
    check_outcomes([1, 2], || {
        add_worker();
        let rig = Rig::with(1, |pool| pool.max_abandoned(0).check_timeout(MOMENT));
        let [conn] = rig.lend();
        let reset = rig.hang_reset(conn);
        let caller = rig.waiter(Pool::get);
        race(|| {
            reset.open();
            pass(MOMENT);
        });
        let served_with = caller.finish().unwrap().id;
        assert_eq!(rig.server().most_open, 1);
        rig.end();
        served_with
    });
}

#[test]
fn only_max_abandoned_overdue_calls_give_up_their_slots() {
    check(|| {
        add_worker();
        let rig = Rig::with(1, |pool| pool.max_abandoned(1).check_timeout(MOMENT));
        let [conn] = rig.lend();
        let first = rig.hang_reset(conn);
        pass(MOMENT);
        let [conn] = rig.lend();
        let second = rig.hang_reset(conn);
        let caller = rig.waiter(Pool::get);
        race(|| {
            spawn(move || first.open());
            pass(MOMENT);
        });
        assert_eq!(caller.finish().unwrap().id, 3);
        assert_eq!(rig.server().most_open, 2);
        second.open();
        rig.end();
    });
}
