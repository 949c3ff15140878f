//! Opening `min_size` ahead of demand, and keeping it open.

use crate::prelude::*;

#[test]
fn warm_up_opens_min_size_and_no_more() {
    for min in [0, 1, 5] {
        let rig = Rig::with(6, |b| b.min_size(min));
        promptly(|| rig.warm_up(PATIENCE)).unwrap();
        assert_eq!((rig.status().idle, rig.status().size), (min, min));
        rig.warm_up(Duration::ZERO).unwrap();
        assert_eq!(rig.fake.count(Connect), min);
    }
}

#[test]
fn a_warm_pool_replaces_what_it_loses_and_follows_a_higher_minimum() {
    let rig = Rig::with(4, |b| b.min_size(2));
    rig.warm_up(PATIENCE).unwrap();
    let await_refill = |idle, connects| {
        rig.until(|status| (status.idle, status.size) == (idle, idle));
        assert_eq!(rig.fake.count(Connect), connects);
    };
    Pooled::discard(rig.get().unwrap());
    await_refill(2, 3);
    rig.invalidate();
    await_refill(2, 5);
    rig.resize(3, 4).unwrap();
    await_refill(3, 6);
    rig.fake.script_next(Connect, 2, TRANSIENT);
    Pooled::discard(rig.get().unwrap());
    await_refill(3, 9);
}

/// r2d2 #142
#[test]
fn warm_up_rides_out_a_server_that_is_starting() {
    let rig = Rig::with(3, |b| b.connect_timeout(OVERRUN));
    rig.set_bound(4);
    let (gate, attempts) = (Gate::default(), std::sync::atomic::AtomicUsize::new(0));
    let latch = gate.latch();
    rig.fake.script_next(Connect, 2, TRANSIENT);
    rig.fake.script_with(Connect, move || {
        if attempts.fetch_add(1, std::sync::atomic::Ordering::Relaxed) == 0 {
            latch.pass();
        }
        Outcome::Pass
    });
    rig.warm_up(PATIENCE).unwrap();
    assert_eq!((rig.status().idle, rig.status().abandoned), (3, 1));
}

/// r2d2 #142
#[test]
fn warm_up_gives_the_cause_at_its_deadline() {
    let rig = Rig::new(2);
    rig.fake.script(Connect, TRANSIENT);
    eventually(|| {
        let (result, took) = timed(|| rig.warm_up(MOMENT));
        let error = result.unwrap_err();
        assert!(
            took >= MOMENT && matches!(error, Error::Timeout(_)),
            "{error}"
        );
        source_of(&error) == Some(Failure::Transient)
    });
}

#[test]
fn warm_up_does_not_retry_a_bad_password() {
    let rig = Rig::new(2);
    rig.fake.script_next(Connect, 1, PERMANENT);
    assert_matches!(promptly(|| rig.warm_up(PATIENCE)), Err(Error::Connect(_)));
    assert_eq!(rig.fake.count(Connect), 1);
    rig.invalidate();
}

#[test]
fn close_ends_a_warm_up() {
    let rig = Rig::new(1);
    let (gate, pool) = (rig.fake.gate(Connect), rig.clone());
    let warmer = Caller::spawn(move || pool.warm_up(Duration::MAX));
    gate.await_arrivals(1);
    rig.close(Duration::ZERO);
    assert_matches!(warmer.result(), Err(Error::Closed));
}
