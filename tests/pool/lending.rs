//! The ways to ask for a connection, and their deadlines.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ebbpool::FnManager;

use crate::prelude::*;

#[test]
fn connections_open_only_on_demand() {
    let rig = Rig::new(4);
    pause();
    assert_eq!((rig.fake.count(Connect), rig.status().size), (0, 0));
    let loans = rig.lend(2);
    pause();
    assert_eq!((rig.fake.count(Connect), ids(&loans)), (2, vec![1, 2]));
}

#[test]
fn every_form_of_get_waits_until_its_deadline_and_no_longer() {
    let rig = Rig::with(1, |b| b.acquire_timeout(MOMENT));
    let _held = rig.get_timeout(PATIENCE).unwrap();
    let forms: [&dyn Fn() -> Answer; 3] = [&|| rig.get(), &|| rig.get_timeout(MOMENT), &|| {
        rig.get_deadline(Instant::now() + MOMENT)
    }];
    for get in forms {
        let (answer, took) = promptly(|| timed(get));
        assert!(took >= MOMENT && timeout_of(answer).waited() <= took);
    }
    assert!(rig.time_out().waited() >= MOMENT);
}

#[test]
fn a_zero_timeout_never_waits_but_starts_a_connect() {
    let rig = Rig::new(2);
    let gate = rig.fake.gate(Connect);
    timeout_of(promptly(|| rig.get_timeout(Duration::ZERO)));
    gate.await_arrivals(1);
    drop(gate);
    rig.until(|status| status.idle == 1);
    assert_eq!(rig.get_timeout(Duration::ZERO).unwrap().id, 1);
}

#[test]
fn a_zero_timeout_starts_the_ping_of_a_stale_connection() {
    let rig = Rig::with(1, |b| b.check_after(ms(1))).filled();
    pause();
    let gate = rig.fake.gate(Check);
    timeout_of(rig.get_timeout(Duration::ZERO));
    gate.await_arrivals(1);
}

#[test]
fn a_deadline_in_the_past_acts_as_a_zero_timeout() {
    let (past, rig) = (Instant::now(), Rig::new(1).filled());
    let _held = rig.get_deadline(past).unwrap();
    timeout_of(promptly(|| rig.get_deadline(past)));
}

#[test]
fn callers_who_never_wait_can_still_grow_the_pool_to_its_limit() {
    let rig = Rig::with(6, |b| b.min_size(0));
    let mut loans = Vec::new();
    eventually(|| {
        loans.extend(rig.get_timeout(Duration::ZERO));
        loans.len() == 6
    });
}

#[test]
fn the_longest_timeout_waits_for_ever() {
    let rig = Rig::with(1, |b| b.acquire_timeout(ms(1)));
    let held = rig.get_timeout(Duration::MAX).unwrap();
    let waiter = rig.queue(|pool| pool.get_timeout(Duration::MAX));
    pause();
    drop(held);
    assert_eq!(waiter.result().unwrap().id, 1);
}

#[test]
fn try_get_fails_at_once_when_all_are_lent() {
    let rig = Rig::new(2);
    let _held = [rig.try_get().unwrap(), rig.try_get().unwrap()];
    assert_matches!(promptly(|| rig.try_get()), Err(Error::QueueFull(r)) if r.cause() == Cause::AllLent);
}

#[test]
fn try_get_waits_for_a_connect_or_a_reset_that_nobody_else_waits_for() {
    let rig = Rig::new(1);
    let mut held = None;
    for step in [Connect, Reset] {
        let gate = rig.fake.gate(step);
        drop(held);
        let first = rig.queue(|pool| pool.try_get());
        assert_matches!(rig.try_get(), Err(Error::QueueFull(_)));
        drop(gate);
        held = Some(first.result().unwrap());
    }
}

#[test]
fn try_get_does_not_stay_behind_borrowers_once_the_pool_turns_out_unable_to_grow() {
    for kind in [Failure::ServerFull, Failure::Permanent] {
        let rig = Rig::new(2);
        let _held = rig.get().unwrap();
        rig.fake.script(Connect, Outcome::Fail(kind));
        let error = promptly(|| rig.try_get()).unwrap_err();
        assert_eq!(source_of(&error), Some(kind), "{error}");
        rig.invalidate();
    }
}

#[test]
fn a_caller_takes_a_returned_connection_over_the_connect_that_it_started() {
    for release in RELEASES {
        let rig = Rig::new(2).releasing(release);
        let held = rig.get().unwrap();
        let gate = rig.fake.gate(Connect);
        let waiter = rig.waiter();
        gate.await_arrivals(1);
        drop(held);
        assert_eq!(waiter.result().unwrap().id, 1);
        drop(gate);
        rig.until(|status| status.idle == 2);
    }
}

#[test]
fn a_timeout_does_not_cancel_the_connect() {
    let rig = Rig::new(1);
    let gate = rig.fake.gate(Connect);
    rig.time_out();
    drop(gate);
    rig.until(|status| status.idle == 1);
    assert_eq!((rig.get().unwrap().id, rig.fake.count(Close)), (1, 0));
}

#[test]
fn any_thread_can_take_what_another_returned() {
    let rig = Rig::new(40).releasing(Release::Reuse).filled();
    let loans = parking_lot::Mutex::new(rig.lend(40));
    crowd(40, |_| drop(loans.lock().pop()));
    let again: Result<Vec<_>, _> = (0..40).map(|_| rig.get_timeout(Duration::ZERO)).collect();
    assert_eq!(ids(&again.unwrap()), Vec::from_iter(1..=40));
}

#[test]
fn a_manager_of_closures_is_pinged_on_a_worker_after_each_release() {
    let (borrower, pings) = (thread::current().id(), Arc::new(AtomicUsize::new(0)));
    let counter = Arc::clone(&pings);
    let manager = FnManager::new(Ok::<_, io::Error>, move |_, timeout| {
        assert!(thread::current().id() != borrower && timeout == Duration::from_secs(5));
        counter.fetch_add(1, Ordering::Relaxed);
        Ok(())
    });
    let pool = Pool::builder(manager).max_size(1).check_after(HOUR);
    let pool = pool.build().unwrap();
    for released in 0..3 {
        let connect_timeout = pool.get().unwrap();
        assert_eq!(*connect_timeout, Duration::from_secs(10));
        assert_eq!(pings.load(Ordering::Relaxed), released);
    }
}

#[test]
fn callers_who_give_up_one_after_another_share_one_connect() {
    let rig = Rig::new(8);
    let _held = rig.get().unwrap();
    let _gate = rig.fake.gate(Connect);
    let ((), took) = timed(|| (0..5).for_each(|_| drop(rig.get_timeout(Duration::ZERO))));
    // A connect that has run for a second is no longer counted on.
    assert!((1..=1 + took.as_secs()).contains(&(rig.status().opening as u64)));
}
