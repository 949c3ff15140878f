//! Where the manager's calls run, and how many at once.

use crate::prelude::*;

#[test]
fn blocking_calls_run_on_workers_with_their_timeouts_and_under_no_lock() {
    let rig = Rig::with(1, |b| b.check_timeout(2 * HOUR).check_after(Duration::ZERO));
    for step in [Connect, Check, Reset, Close, Classify, OnRelease] {
        let pool = rig.clone();
        rig.fake.script_with(step, move || {
            assert_eq!(pool.stats().status.max_size, 1);
            Outcome::Pass
        });
    }
    rig.fake.script_next(Connect, 1, TRANSIENT);
    rig.get().unwrap_err();
    drop(rig.get().unwrap());
    rig.until(|status| status.idle == 1);
    Pooled::discard(rig.get().unwrap());
    rig.until(|status| status.size == 0);

    let me = thread::current().id();
    for (step, hours) in [
        (Connect, 1),
        (Check, 2),
        (Reset, 2),
        (Close, 2),
        (Classify, 0),
    ] {
        let call = rig.fake.calls(step)[0];
        assert!(
            call.thread != me && call.timeout == hours * HOUR,
            "{step:?}: {call:?}"
        );
    }
    assert_eq!(rig.fake.calls(OnRelease)[0].thread, me);
}

#[test]
fn there_is_a_worker_for_every_ping_in_flight() {
    let rig = Rig::new(16);
    let gate = rig.fake.gate(Reset);
    drop(rig.lend(16));
    gate.await_arrivals(16);
}

#[test]
fn max_workers_bounds_calls_of_all_kinds_together() {
    let rig = Rig::with(6, |b| b.max_workers(2));
    let mut loans = rig.lend(5);
    let gates = [Reset, Close, Connect].map(|step| rig.fake.gate(step));
    loans.drain(3..).for_each(Pooled::discard);
    drop(loans);
    let waiters = rig.waiters(6);
    gates[1].await_arrivals(2);
    pause();
    assert_eq!(gates.each_ref().map(Gate::arrivals), [0, 2, 0]);
    drop(gates);
    assert_eq!(served(waiters).len(), 6);
}

#[test]
fn an_abandoned_call_gives_its_worker_up_to_the_next_call() {
    let rig = Rig::with(2, |b| b.max_workers(1).check_timeout(OVERRUN));
    rig.set_bound(3);
    let (loans, _gate) = (rig.lend(2), rig.fake.gate_next(Reset, 1));
    drop(loans);
    rig.until(|status| status.idle == 1);
    assert_eq!(
        (rig.get().unwrap().id, rig.stats().counts.abandoned),
        (2, 1)
    );
}

#[test]
fn a_pool_whose_calls_all_hang_stalls_no_other() {
    let (stuck, other) = (Rig::new(12), Rig::with(2, |b| b.keepalive(Some(ms(5)))));
    let gate = stuck.fake.gate(Reset);
    drop(stuck.lend(12));
    gate.await_arrivals(12);
    crowd(3, |_| (0..20).for_each(|_| drop(other.get().unwrap())));
    let pings = other.fake.count(Check);
    eventually(|| other.fake.count(Check) > pings);
}

#[test]
fn a_manager_may_borrow_from_another_pool() {
    let (inner, outer) = (Rig::new(1), Rig::new(8));
    for step in [Connect, Reset] {
        let pool = inner.clone();
        outer.fake.script_with(step, move || {
            pool.get().map_or(PERMANENT, |_| Outcome::Pass)
        });
    }
    let outer = outer.filled();
    assert_eq!(
        (outer.fake.count(Connect), inner.stats().counts.checkouts),
        (8, 16)
    );
}
