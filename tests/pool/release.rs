//! The ways in which a loan ends.

use crate::prelude::*;

/// r2d2 #14, sqlx #4393
#[test]
fn a_returned_connection_is_reset_without_waiting_for_the_next_borrower() {
    let rig = Rig::new(1);
    rig.get().unwrap().dirty = true;
    rig.until(|status| status.idle == 1);
    assert_eq!(rig.fake.ids(Reset), [1]);
    let loan = rig.get().unwrap();
    assert_eq!((loan.id, loan.dirty, rig.fake.count(Check)), (1, false, 0));
}

#[test]
fn a_drop_does_not_wait_for_the_reset_but_the_next_borrower_does() {
    let rig = Rig::new(1);
    let gate = rig.fake.gate(Reset);
    drop(rig.get().unwrap());
    gate.await_arrivals(1);
    assert_eq!(rig.time_out().cause(), Cause::Checking);
    let waiter = rig.waiter();
    drop(gate);
    assert_eq!(waiter.result().unwrap().id, 1);
}

#[test]
fn reuse_goes_straight_back_with_no_call() {
    let rig = Rig::new(4).releasing(Release::Reuse);
    rig.get().unwrap().dirty = true;
    for _ in 0..100 {
        assert!(rig.get_timeout(Duration::ZERO).unwrap().dirty);
    }
    let calls = [Connect, Check, Reset, Close, OnRelease].map(|step| rig.fake.count(step));
    assert_eq!(calls, [1, 0, 0, 0, 101]);
}

#[test]
fn a_connection_whose_reset_fails_is_closed_and_replaced() {
    let rig = Rig::new(1);
    rig.fake.script_next(Reset, 1, TRANSIENT);
    drop(rig.get().unwrap());
    assert_eq!((rig.get().unwrap().id, rig.fake.ids(Close)), (2, vec![1]));
    assert_eq!(rig.closes(CloseReason::CheckFailed), 1);
}

/// bb8 #167
#[test]
fn callers_are_served_though_every_connection_returns_broken() {
    let rig = Rig::with(2, |b| b.min_size(0)).releasing(Release::Broken);
    let mut lent = promptly(|| crowd(10, |_| rig.get().unwrap().id));
    lent.sort_unstable();
    lent.dedup();
    assert_eq!((lent.len(), rig.closes(CloseReason::Broken)), (10, 10));
    assert_eq!(rig.fake.count(Reset), 0);
}

#[test]
fn a_discarded_connection_keeps_its_slot_until_it_is_closed() {
    let rig = Rig::new(2).filled();
    let (discarded, _other) = (rig.get().unwrap(), rig.get().unwrap());
    let (id, gate) = (discarded.id, rig.fake.gate(Close));
    Pooled::discard(discarded);
    gate.await_arrivals(1);
    let report = rig.time_out();
    assert_eq!(
        (report.cause(), report.status().closing),
        (Cause::Checking, 1)
    );
    let waiter = rig.waiter();
    drop(gate);
    assert_eq!(
        (waiter.result().unwrap().id, rig.fake.ids(Close)),
        (3, vec![id])
    );
    assert_eq!(rig.closes(CloseReason::Discarded), 1);
}

#[test]
fn a_discard_casts_no_doubt_on_the_others() {
    let rig = Rig::new(3).filled();
    Pooled::discard(rig.get().unwrap());
    let _all = rig.lend(3);
    assert_eq!(rig.fake.count(Check), 0);
}

#[test]
fn a_detached_connection_stays_open_and_frees_its_slot_for_a_waiter() {
    let rig = Rig::new(1);
    let (loan, waiter) = (rig.get().unwrap(), rig.waiter());
    rig.set_bound(2);
    let kept = Pooled::detach(loan);
    let next = waiter.result().unwrap();
    assert_eq!((kept.id, next.id, rig.status().size), (1, 2, 1));
    assert_eq!([Close, OnRelease].map(|step| rig.fake.count(step)), [0, 0]);
    assert_eq!(rig.closes(CloseReason::Detached), 1);
}

#[test]
fn a_retired_connection_casts_no_doubt_on_the_others() {
    for release in [Release::Retire, Release::Reset] {
        let rig = Rig::new(3).filled().releasing(release);
        rig.fake.script(Reset, PERMANENT);
        drop(rig.get().unwrap());
        rig.until(|status| status.size == 2);
        let _all = rig.lend(3);
        assert_eq!(
            (rig.closes(CloseReason::Retired), rig.fake.count(Check)),
            (1, 0)
        );
    }
}

#[test]
fn a_reset_that_is_put_off_keeps_no_borrower_waiting_and_comes_once_it_is_idle() {
    let rig = Rig::new(1).releasing(Release::ResetIfIdle);
    eventually(|| {
        rig.get().unwrap().dirty = true;
        rig.get().unwrap().dirty
    });
    let resets = rig.fake.count(Reset);
    eventually(|| rig.fake.count(Reset) > resets);
    assert!(!rig.get().unwrap().dirty);
}
