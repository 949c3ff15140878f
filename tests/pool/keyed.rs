//! A pool for each key.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ebbpool::{CancelToken, KeyedPool, Limit};

use crate::prelude::*;

/// With the server, and how many pools were built.
fn keyed(limit: usize) -> (KeyedPool<String, Fake>, Fake, Arc<AtomicUsize>) {
    let (fake, built) = (Fake::default(), Arc::new(AtomicUsize::new(0)));
    let (server, count) = (fake.clone(), Arc::clone(&built));
    let pools = KeyedPool::new(&Limit::new(limit), move |key: &String| {
        count.fetch_add(1, Relaxed);
        builder(&server, if key == "wrong" { 0 } else { 2 })
    });
    (pools, fake, built)
}

#[test]
fn callers_of_one_key_build_one_pool_and_a_slow_key_holds_up_no_other() {
    let (fake, gate) = (Fake::default(), Gate::default());
    let latch = gate.latch();
    let pools = KeyedPool::new(&Limit::new(4), move |&is_slow: &bool| {
        is_slow.then(|| latch.pass());
        builder(&fake, 2)
    });
    let call = |pools: KeyedPool<_, _>| Caller::spawn(move || pools.get(&true).map(drop));
    let slow: Vec<_> = (0..8).map(|_| call(pools.clone())).collect();
    gate.await_arrivals(1);
    promptly(|| drop(pools.get(&false).unwrap()));
    pause();
    assert_eq!(gate.arrivals(), 1);
    drop(gate);
    slow.into_iter().for_each(|caller| caller.result().unwrap());
}

#[test]
fn every_way_to_borrow_reaches_the_keys_pool_and_names_its_caller() {
    let (pools, ..) = keyed(4);
    let _held = [pools.get("a").unwrap(), pools.try_get("a").unwrap()];
    let report = timeout_of(pools.get_timeout("a", MOMENT));
    assert_eq!(report.holders()[0].location.file(), file!());
    timeout_of(pools.get_deadline("a", Instant::now()));
    let token = CancelToken::new();
    token.cancel();
    assert_matches!(
        pools.get_cancellable("a", HOUR, &token),
        Err(Error::Cancelled)
    );
    assert_matches!(pools.get("wrong"), Err(Error::Config(e)) if e.setting() == "max_size");
    assert!(pools.diagnose("a").is_some() && pools.diagnose("b").is_none());
}

#[test]
fn empty_pools_are_forgotten_but_their_figures_are_not() {
    let (pools, fake, _) = keyed(4);
    let held = pools.get("held").unwrap();
    for key in 0..1000 {
        drop(pools.get(&key.to_string()).unwrap());
    }
    eventually(|| pools.pools() <= 4);
    let stats = pools.stats();
    assert_eq!(
        [
            stats.counts.checkouts,
            stats.counts.connects,
            stats.wait.count()
        ],
        [1001; 3]
    );
    assert_eq!(
        (stats.status.in_use, stats.status.max_size, fake.take_peak()),
        (1, 4, 4)
    );
    drop(held);
    assert_eq!(pools.get("held").unwrap().id, 1);
}

#[test]
fn a_key_whose_login_fails_keeps_its_back_off() {
    let (pools, fake, built) = keyed(4);
    fake.script(Connect, PERMANENT);
    pools.get("locked out").unwrap_err();
    (0..200).for_each(|_| drop(pools.get("wrong")));
    eventually(|| pools.pools() == 1);
    pools.get("locked out").unwrap_err();
    assert_eq!(built.load(Relaxed), 2);
}

#[test]
fn a_key_is_invalidated_or_removed_alone() {
    let (pools, fake, built) = keyed(6);
    fake.release_as(Release::Reuse);
    let id = |key: &str| pools.get(key).unwrap().id;
    assert_eq!(["a", "b", "c"].map(id), [1, 2, 3]);
    let lent = pools.get("b").unwrap();
    pools.invalidate("a");
    pools.remove("b");
    assert_eq!(
        (["a", "b", "c"].map(id), built.load(Relaxed)),
        ([4, 5, 3], 4)
    );
    assert_eq!(pools.stats().status.in_use, 1);
    drop(lent);
    eventually(|| fake.ids(Close) == [1, 2]);
}

#[test]
fn closing_waits_for_every_pool_at_once_and_refuses_all_keys() {
    let (pools, fake, _) = keyed(8);
    let held: Vec<_> = (0..8).map(|key| pools.get(&key.to_string())).collect();
    let (left, took) = timed(|| pools.close(OVERRUN));
    assert!(left.in_use == 8 && (OVERRUN..4 * OVERRUN).contains(&took));
    for key in ["0", "new"] {
        assert_matches!(pools.get(key), Err(Error::Closed));
    }
    drop(held);
    assert_eq!((pools.close(PATIENCE).size, fake.live()), (0, 0));
}

#[test]
fn dropping_the_last_handle_closes_the_pools_and_lets_go_of_the_closure() {
    let (pools, fake, built) = keyed(2);
    drop((pools.get("a"), pools.clone().get("b")));
    drop(pools);
    eventually(|| fake.live() == 0 && Arc::strong_count(&built) == 1);
}

#[test]
fn a_key_reaches_no_error_or_report() {
    let (pools, ..) = keyed(1);
    let _held = pools.get("hunter2").unwrap();
    let error = pools.get_timeout("hunter3", MOMENT).unwrap_err();
    let said = format!(
        "{error:?} {:?} {pools:?} {:?}",
        error.report(),
        pools.stats()
    );
    assert!(
        said.contains("shared limit") && !said.contains("hunter"),
        "{said}"
    );
}

/// Calls `end` while the pool of the key `()` is being built, and returns the keyed pool.
fn ended_while_building(end: fn(&KeyedPool<(), Fake>)) -> KeyedPool<(), Fake> {
    let (fake, gate) = (Fake::default(), Gate::default());
    let latch = gate.latch();
    let pools = KeyedPool::new(&Limit::new(1), move |()| {
        latch.pass();
        builder(&fake, 1)
    });
    let handle = pools.clone();
    let caller = Caller::spawn(move || handle.get(&()));
    gate.await_arrivals(1);
    end(&pools);
    drop(gate);
    assert_matches!(caller.result(), Err(Error::Closed));
    pools
}

#[test]
fn a_pool_that_is_built_during_close_lends_nothing() {
    let pools = ended_while_building(|pools| _ = pools.close(PATIENCE));
    assert_matches!(pools.get(&()), Err(Error::Closed));
}

#[test]
fn a_pool_that_is_built_during_remove_lends_nothing() {
    let pools = ended_while_building(|pools| pools.remove(&()));
    assert_eq!(pools.get(&()).unwrap().id, 1);
}
