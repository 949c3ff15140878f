//! `close`, and the drop of the last handle.

use std::io;
use std::sync::Arc;

use ebbpool::FnManager;

use crate::prelude::*;

/// r2d2 #99, #101
#[test]
fn close_fails_waiters_at_once_closes_each_connection_once_and_reports_the_rest() {
    let rig = Rig::new(3);
    let (lent, resetting) = (rig.get().unwrap(), rig.get().unwrap());
    let gates = [rig.fake.gate(Connect), rig.fake.gate(Reset)];
    drop(resetting);
    gates[1].await_arrivals(1);
    let waiters = rig.waiters(2);
    gates[0].await_arrivals(1);

    let (left, took) = timed(|| rig.close(MOMENT));
    assert!(took >= MOMENT);
    assert_eq!(
        [left.size, left.in_use, left.checking, left.opening],
        [3, 1, 1, 1]
    );
    for waiter in waiters {
        assert_matches!(waiter.result(), Err(Error::Closed));
    }
    drop((gates, lent));
    rig.until(|status| status.size == 0);
    assert_eq!(
        (rig.fake.ids(Close), rig.closes(CloseReason::PoolClosed)),
        (vec![1, 2, 3], 3)
    );
}

#[test]
fn close_closes_idle_connections_now_and_waits_for_lent_ones() {
    for release in RELEASES {
        let rig = Rig::new(3).releasing(release).filled();
        let (lent, pool) = (rig.get().unwrap(), rig.clone());
        let closer = Caller::spawn(move || pool.close(Duration::MAX));
        eventually(|| rig.fake.live() == 1);
        pause();
        assert!(!closer.is_done());
        drop(lent);
        assert_eq!(
            (closer.result().size, rig.fake.ids(Close)),
            (0, vec![1, 2, 3])
        );
    }
}

#[test]
fn a_closed_pool_refuses_everything_and_opens_nothing() {
    let rig = Rig::new(2);
    rig.warm_up(PATIENCE).unwrap();
    assert_eq!(promptly(|| rig.close(PATIENCE)).size, 0);
    rig.resize(3, 3).unwrap();
    rig.invalidate();
    assert_matches!(rig.get(), Err(Error::Closed));
    assert_matches!(rig.try_get(), Err(Error::Closed));
    assert_matches!(rig.warm_up(PATIENCE), Err(Error::Closed));
    pause();
    assert_eq!(
        (rig.close(Duration::ZERO).size, rig.fake.count(Connect)),
        (0, 2)
    );
}

#[test]
fn a_close_that_races_borrowers_leaves_nothing_open() {
    for release in RELEASES.into_iter().cycle().take(20) {
        let rig = Rig::new(3).releasing(release);
        let borrow = || assert_matches!(rig.get(), Ok(_) | Err(Error::Closed));
        repeating(3, borrow, || {
            eventually(|| rig.fake.count(OnRelease) > 20);
            assert_eq!((rig.close(PATIENCE).size, rig.fake.live()), (0, 0));
        });
    }
}

#[test]
fn only_the_last_handle_closes_the_pool_and_lent_connections_outlive_it() {
    for release in RELEASES {
        let fake = Fake::default();
        fake.release_as(release);
        let pool = builder(&fake, 2).build().unwrap();
        pool.warm_up(PATIENCE).unwrap();
        drop(pool.clone());
        let mut lent = pool.get().unwrap();
        let ((), took) = timed(|| drop(pool));
        assert!(
            fake.live() == 1 || took >= ms(250),
            "it left an idle one open"
        );
        eventually(|| fake.live() == 1);
        lent.dirty = true;
        drop(lent);
        eventually(|| fake.live() == 0);
        assert_eq!(fake.ids(Close), [1, 2]);
    }
}

#[test]
fn dropping_the_pool_does_not_wait_for_lent_connections() {
    let time_to_drop = || {
        let pool = builder(&Fake::default(), 1).build().unwrap();
        let _lent = pool.get().unwrap();
        timed(|| drop(pool)).1
    };
    eventually(|| time_to_drop() < ms(250));
}

#[test]
fn dropping_the_pool_does_not_wait_for_a_call_that_has_overrun() {
    let time_to_drop = || {
        let fake = Fake::default();
        let strict = builder(&fake, 1).check_timeout(MOMENT).max_abandoned(0);
        let (pool, _gate) = (strict.build().unwrap(), fake.gate(Reset));
        drop(pool.get().unwrap());
        eventually(|| pool.status().stuck == 1);
        timed(|| drop(pool)).1
    };
    eventually(|| time_to_drop() < ms(250));
}

#[test]
fn dropping_the_pool_gives_a_close_that_hangs_a_quarter_of_a_second() {
    let fake = Fake::default();
    let pool = builder(&fake, 1).build().unwrap();
    pool.warm_up(PATIENCE).unwrap();
    let _gate = fake.gate(Close);
    let ((), took) = promptly(|| timed(|| drop(pool)));
    assert!(took >= ms(250));
}

#[test]
fn a_dropped_pool_lets_go_of_its_manager() {
    let token = Arc::new(());
    let owned = Arc::clone(&token);
    let connect = move |_| Ok::<_, io::Error>(Arc::clone(&owned));
    let pool = Pool::builder(FnManager::new(connect, |_, _| Ok(())));
    let pool = pool.build().unwrap();
    pool.warm_up(PATIENCE).unwrap();
    let lent = pool.get().unwrap();
    drop((pool, lent));
    eventually(|| Arc::strong_count(&token) == 1);
}

#[test]
fn a_connect_that_has_not_started_when_the_pool_closes_never_does() {
    let rig = Rig::with(2, |b| b.max_workers(1));
    let gate = rig.fake.gate(Reset);
    drop(rig.get().unwrap());
    gate.await_arrivals(1);
    let waiter = rig.waiter();
    rig.close(Duration::ZERO);
    assert_matches!(waiter.result(), Err(Error::Closed));
    drop(gate);
    rig.until(|status| status.size == 0);
    assert_eq!(rig.fake.count(Connect), 1);
}

#[test]
fn a_reset_that_has_not_started_when_the_pool_closes_is_skipped() {
    let rig = Rig::with(2, |b| b.max_workers(1));
    let (loans, gate) = (rig.lend(2), rig.fake.gate(Reset));
    drop(loans);
    gate.await_arrivals(1);
    rig.close(Duration::ZERO);
    drop(gate);
    rig.until(|status| status.size == 0);
    assert_eq!((rig.fake.count(Reset), rig.fake.count(Close)), (1, 2));
}
