//! The orders of service other than first in, first out.

use loom_tests::model::{advance, check_outcomes, race, spawn};
use loom_tests::runtime::pass;
use loom_tests::{Discipline, Pool};

use crate::rig::{OVERTAKE, Rig, outcome};

#[test]
fn the_newest_caller_is_served_first_if_it_comes_before_the_return() {
    check_outcomes(["old", "new"], || {
        let rig = Rig::with(1, |pool| pool.discipline(Discipline::NewestFirst));
        let [conn] = rig.lend();
        let old = rig.waiter(Pool::get);
        advance(OVERTAKE);
        let new = race(|| {
            let new = rig.caller();
            drop(conn);
            new
        });
        let (winner, in_order) = match old.is_done() {
            true => ("old", [old, new]),
            false => ("new", [new, old]),
        };
        assert_eq!(in_order.map(|next| outcome(next.finish())), ["served"; 2]);
        rig.end();
        winner
    });
}

#[test]
fn shedding_that_races_a_return_answers_once_and_loses_no_connection() {
    const SHEDDING: Discipline = Discipline::Adaptive {
        stands_after: OVERTAKE,
        shed_after: OVERTAKE,
    };
    check_outcomes(["served", "shed"], || {
        let rig = Rig::with(1, |pool| pool.discipline(SHEDDING));
        let [conn] = rig.lend();
        let waiter = rig.waiter(Pool::get);
        race(|| {
            spawn(|| drop(conn));
            pass(OVERTAKE);
        });
        let outcome = outcome(waiter.finish());
        rig.end();
        outcome
    });
}
