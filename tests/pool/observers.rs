//! Events, and observers that misbehave.

use std::sync::{Arc, OnceLock, mpsc};

use ebbpool::{Call, Observer};

use crate::prelude::*;

/// Hears of opens alone, and so relies on the default methods.
struct OnOpen<F>(F);

impl<F: Fn(&str, Duration) + Send + Sync + 'static> Observer for OnOpen<F> {
    fn on_open(&self, pool: &str, _: u64, took: Duration) {
        (self.0)(pool, took);
    }
}

#[test]
fn the_lives_of_connections_are_told_in_order() {
    let journal = Journal::default();
    let rig = Rig::with(1, |b| b.observer(journal.clone()));
    rig.fake.script_next(Connect, 1, PERMANENT);
    rig.get().unwrap_err();
    rig.invalidate();
    rig.fake.script_next(Reset, 1, TRANSIENT);
    drop(rig.get().unwrap());
    Pooled::discard(rig.get().unwrap());
    drop(rig.get().unwrap());
    rig.close(PATIENCE);
    let no = || "the server said no".to_owned();
    let expected = [
        Event::ConnectError(no(), Failure::Permanent),
        Event::Open(1),
        Event::CheckError(1, no()),
        Event::Closed(1, CloseReason::CheckFailed),
        Event::Open(2),
        Event::Closed(2, CloseReason::Discarded),
        Event::Open(3),
        Event::Closed(3, CloseReason::PoolClosed),
    ];
    assert_eq!(journal.events(), expected);
}

#[test]
fn an_abandoned_call_is_told_with_its_kind() {
    let journal = Journal::default();
    let rig = Rig::with(1, |b| b.check_timeout(MOMENT).observer(journal.clone()));
    let gate = rig.fake.gate(Reset);
    drop(rig.get().unwrap());
    assert_eq!(journal.await_events(2)[1], Event::Abandon(Call::Reset));
    drop(gate);
    assert_eq!(
        journal.await_events(3)[2],
        Event::Closed(1, CloseReason::Abandoned)
    );
    rig.until(|status| status.abandoned == 0);
}

#[test]
fn an_observer_that_panics_harms_neither_the_pool_nor_other_observers() {
    let journal = Journal::default();
    let faulty = OnOpen(|_: &str, _| panic_quietly());
    let _rig = Rig::with(3, |b| b.observer(faulty).observer(journal.clone())).filled();
    assert_eq!(journal.await_events(3), [1, 2, 3].map(Event::Open));
}

#[test]
fn an_observer_that_blocks_holds_up_no_borrower_and_its_backlog_is_bounded() {
    let (gate, journal) = (Gate::default(), Journal::default());
    let latch = gate.latch();
    let blocking = OnOpen(move |_: &str, _| latch.pass());
    let rig = Rig::with(1, |b| {
        b.max_workers(1)
            .observer(blocking)
            .observer(journal.clone())
    });
    for _ in 0..2100 {
        Pooled::discard(rig.get().unwrap());
    }
    assert_eq!(journal.events(), []);
    drop(gate);
    rig.close(PATIENCE);
    let life = |id| [Event::Open(id), Event::Closed(id, CloseReason::Discarded)];
    let first: Vec<_> = (1..).flat_map(life).take(1 + 4096).collect();
    assert!(journal.events() == first);
}

#[test]
fn an_observer_may_call_back_into_its_pool() {
    let (handle, (sender, heard)) = (Arc::new(OnceLock::<Pool<Fake>>::new()), mpsc::channel());
    let weak = Arc::downgrade(&handle);
    let observer = OnOpen(move |name: &str, took| {
        let pool = weak.upgrade().unwrap().get().unwrap().clone();
        pool.resize(1, 1).unwrap();
        let (id, connects) = (pool.get().unwrap().id, pool.stats().counts.connects);
        sender
            .send((name.to_owned(), took >= MOMENT, id, connects))
            .unwrap();
    });
    let rig = Rig::with(1, |b| b.name("orders").observer(observer));
    handle.set(rig.clone()).unwrap();
    rig.fake.delay(Connect, MOMENT);
    rig.warm_up(PATIENCE).unwrap();
    assert_eq!(
        heard.recv_timeout(PATIENCE).unwrap(),
        ("orders".into(), true, 1, 1)
    );
}

#[test]
fn close_reasons_are_named_in_snake_case() {
    for reason in CloseReason::ALL {
        let name = reason.to_string();
        assert_eq!(name.replace('_', ""), format!("{reason:?}").to_lowercase());
    }
    assert_eq!(CloseReason::MaxLifetime.to_string(), "max_lifetime");
}

#[test]
fn an_observer_that_closes_its_pool_waits_only_until_nothing_is_open() {
    let (handle, (sender, heard)) = (Arc::new(OnceLock::<Pool<Fake>>::new()), mpsc::channel());
    let weak = Arc::downgrade(&handle);
    let observer = OnOpen(move |_: &str, _| {
        let left = weak.upgrade().unwrap().get().unwrap().close(HOUR);
        sender.send(left.size).unwrap();
    });
    let rig = Rig::with(1, |b| b.observer(observer));
    handle.set(rig.clone()).unwrap();
    drop(rig.get());
    assert_eq!(heard.recv_timeout(PATIENCE), Ok(0));
}
