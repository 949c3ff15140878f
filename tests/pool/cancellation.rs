//! Ending a wait from another thread.

use ebbpool::CancelToken;

use crate::prelude::*;

fn cancellable(rig: &Rig, token: &CancelToken) -> Caller<Answer> {
    let token = token.clone();
    rig.queue(move |pool| pool.get_cancellable(Duration::MAX, &token))
}

#[test]
fn a_token_ends_every_wait_that_watches_it_and_no_other() {
    let (rigs, token) = ([Rig::new(1), Rig::new(1)], CancelToken::new());
    let held = rigs.each_ref().map(|rig| rig.get().unwrap());
    let watchers = [0, 0, 1].map(|rig| cancellable(&rigs[rig], &token));
    let bystander = cancellable(&rigs[0], &CancelToken::new());
    assert!(!token.is_cancelled());
    token.cancel();
    for watcher in watchers {
        assert_matches!(watcher.result(), Err(Error::Cancelled));
    }
    let stats = rigs[0].stats();
    assert_eq!((stats.status.waiting, stats.counts.cancellations), (1, 2));
    drop(held);
    assert_eq!(bystander.result().unwrap().id, 1);
}

#[test]
fn a_token_that_is_already_cancelled_gets_nothing_and_starts_nothing() {
    let token = CancelToken::new();
    token.cancel();
    for rig in [Rig::new(1), Rig::new(1).filled()] {
        let before = rig.status();
        assert_matches!(rig.get_cancellable(HOUR, &token), Err(Error::Cancelled));
        assert_eq!(
            (rig.status(), rig.stats().counts.cancellations),
            (before, 1)
        );
    }
}

#[test]
fn a_cancellable_wait_still_times_out() {
    let rig = Rig::new(1);
    let _held = rig.get().unwrap();
    let report = timeout_of(rig.get_cancellable(MOMENT, &CancelToken::new()));
    assert!(report.waited() >= MOMENT);
}

#[test]
fn a_cancelled_wait_leaves_its_connect_to_the_next_caller() {
    let (rig, token) = (Rig::new(1), CancelToken::new());
    let gate = rig.fake.gate(Connect);
    let waiter = cancellable(&rig, &token);
    token.cancel();
    assert_matches!(waiter.result(), Err(Error::Cancelled));
    drop(gate);
    assert_eq!(rig.get().unwrap().id, 1);
}

#[test]
fn a_cancellation_that_races_the_wait_and_a_return_loses_nothing() {
    let rig = Rig::new(1).releasing(Release::Reuse);
    for round in 0..200 {
        let (mut held, token) = (rig.get().ok(), CancelToken::new());
        let (pool, watched) = (rig.clone(), token.clone());
        let waiter = Caller::spawn(move || pool.get_cancellable(HOUR, &watched));
        thread::sleep(Duration::from_micros(round));
        held.take_if(|_| round % 2 == 0);
        token.cancel();
        assert_matches!(waiter.result(), Ok(_) | Err(Error::Cancelled));
    }
    assert_eq!(rig.fake.count(Connect), 1);
}
