//! A connect that fails loses no slot, and leaves no caller asleep.

use std::time::Duration;

use loom_tests::Pool;
use loom_tests::model::{check, check_outcomes, race};
use loom_tests::runtime::pass;

use crate::rig::{Rig, outcome};

/// Longer than the pause after one failure.
const BACK_OFF: Duration = Duration::from_millis(30);

#[test]
fn a_first_failure_answers_those_who_wait_and_a_later_caller_gets_a_new_attempt() {
    check_outcomes(["refused", "served"], || {
        let rig = Rig::new(1);
        rig.refuse_next_connect();
        let connect = rig.hang_next_call();
        let first = rig.waiter(Pool::get);
        let second = race(|| {
            connect.open();
            rig.caller()
        });
        assert_eq!(outcome(first.finish()), "refused");
        pass(BACK_OFF);
        let second = outcome(second.finish());
        rig.end();
        second
    });
}

#[test]
fn a_later_failure_is_retried_unless_a_return_serves_the_caller() {
    check(|| {
        let rig = Rig::new(2);
        let [conn] = rig.lend();
        rig.refuse_next_connect();
        let callers = race(|| {
            let callers = rig.spawn(|pool| [pool.get(), pool.get()]);
            drop(conn);
            callers
        });
        pass(BACK_OFF);
        assert_eq!(callers.finish().map(outcome), ["served"; 2]);
        rig.end();
    });
}

#[test]
fn a_failure_that_races_its_timeout_frees_its_slot_once() {
    const TIMEOUT: Duration = BACK_OFF.saturating_mul(2);
    check(|| {
        let rig = Rig::with(2, |pool| pool.max_abandoned(0).connect_timeout(TIMEOUT));
        let [conn] = rig.lend();
        rig.refuse_next_connect();
        let connect = rig.hang_next_call();
        let caller = rig.waiter(Pool::get);
        race(|| {
            connect.open();
            pass(TIMEOUT);
        });
        pass(BACK_OFF);
        assert_eq!(caller.finish().unwrap().id, 2);
        drop(conn);
        rig.end();
    });
}
