//! Calls that ignore their timeout.

use crate::prelude::*;

/// r2d2 #116
#[test]
fn pings_that_never_return_hold_a_caller_to_its_deadline_and_later_ones_get_new_connections() {
    let rig = Rig::with(3, |b| b.check_after(Duration::ZERO).check_timeout(ms(600))).filled();
    rig.set_bound(6);
    let gate = rig.fake.gate_next(Check, 3);
    let (answer, took) = timed(|| rig.get_timeout(ms(200)));
    assert!(answer.is_err() || took >= ms(600));
    assert!((ms(200)..PATIENCE / 5).contains(&took));
    drop(answer);
    let loans = rig.lend(3);
    assert_eq!((ids(&loans), rig.status().abandoned), (vec![4, 5, 6], 3));
    drop(gate);
    rig.until(|status| status.abandoned == 0);
    assert_eq!(
        (rig.fake.ids(Close), rig.closes(CloseReason::Abandoned)),
        (vec![1, 2, 3], 3)
    );
}

/// HikariCP #731
#[test]
fn when_every_connection_is_silent_the_first_caller_waits_one_check_timeout_not_one_each() {
    let timeout = Duration::from_secs(1);
    let rig = Rig::with(30, |b| b.check_after(MOMENT).check_timeout(timeout)).filled();
    pause();
    rig.set_bound(60);
    let _gate = rig.fake.gate(Check);
    let (loan, took) = timed(|| rig.get().unwrap());
    assert!(loan.id > 30 && took < 2 * timeout, "{took:?}");
}

/// HikariCP #2186
#[test]
fn connects_that_hang_are_replaced_and_closed_when_they_finish() {
    let rig = Rig::with(3, |b| b.connect_timeout(OVERRUN));
    Pooled::discard(rig.get().unwrap());
    rig.set_bound(6);
    let gate = rig.fake.gate_next(Connect, 3);
    let loans = crowd(3, |_| rig.get().unwrap());
    assert_eq!(ids(&loans), [5, 6, 7]);
    let stats = rig.stats();
    assert_eq!((stats.status.size, stats.status.abandoned), (3, 3));
    assert_eq!(
        (stats.counts.abandoned, stats.counts.connect_failures),
        (3, 3)
    );
    drop(gate);
    rig.until(|status| status.abandoned == 0);
    assert_eq!(
        (rig.fake.ids(Close), rig.fake.live()),
        (vec![1, 2, 3, 4], 3)
    );
}

#[test]
fn a_reset_or_a_close_that_overruns_frees_its_slot_and_is_never_lent_again() {
    for (step, end_loan) in [(Reset, drop as fn(Loan)), (Close, Pooled::discard)] {
        let rig = Rig::with(1, |b| b.check_timeout(OVERRUN));
        rig.set_bound(2);
        let (gate, started) = (rig.fake.gate_next(step, 1), Instant::now());
        end_loan(rig.get().unwrap());
        let next = rig.get().unwrap();
        assert!(next.id == 2 && started.elapsed() >= OVERRUN);
        drop(gate);
        rig.until(|status| status.abandoned == 0);
        assert_eq!((rig.fake.ids(Close), rig.status().idle), (vec![1], 0));
    }
}

#[test]
fn calls_beyond_max_abandoned_keep_their_slots_and_callers_are_told() {
    for (setting, excused) in [(Some(0), 0), (Some(1), 1), (None, 2)] {
        let rig = Rig::with(2, |b| {
            setting
                .into_iter()
                .fold(b.check_timeout(MOMENT), ebbpool::Builder::max_abandoned)
        });
        rig.set_bound(2 + excused);
        let gate = rig.fake.gate(Reset);
        for _ in 0..2 + excused {
            drop(rig.get().unwrap());
        }
        rig.until(|status| (status.stuck, status.abandoned) == (2, excused));
        let report = rig.time_out();
        assert_eq!((report.cause(), report.status().size), (Cause::Stuck, 2));
        assert_says(&report, &["stuck in calls", "2 stuck"]);
        let waiter = rig.waiter();
        drop(gate);
        assert!(waiter.result().unwrap().id > 2 + excused);
    }
}

#[test]
fn a_late_connection_counts_against_a_strict_bound_until_it_is_closed() {
    let rig = Rig::with(1, |b| b.connect_timeout(OVERRUN).max_abandoned(0));
    let (connect, close) = (rig.fake.gate(Connect), rig.fake.gate(Close));
    let waiter = rig.waiter();
    rig.until(|status| status.stuck == 1);
    drop(connect);
    close.await_arrivals(1);
    pause();
    assert_eq!(rig.fake.count(Connect), 1);
    drop(close);
    assert_eq!(waiter.result().unwrap().id, 2);
}

#[test]
fn close_does_not_wait_for_a_call_that_it_has_abandoned() {
    let rig = Rig::with(1, |b| b.check_timeout(MOMENT));
    let gate = rig.fake.gate(Reset);
    drop(rig.get().unwrap());
    gate.await_arrivals(1);
    let left = promptly(|| rig.close(PATIENCE));
    assert_eq!((left.size, left.abandoned), (0, 1));
}

#[test]
fn try_get_does_not_take_a_stuck_slot_for_room_to_grow() {
    let rig = Rig::with(2, |b| b.check_timeout(MOMENT).max_abandoned(0));
    let (_held, _gate) = (rig.get().unwrap(), rig.fake.gate(Reset));
    drop(rig.get().unwrap());
    rig.until(|status| status.stuck == 1);
    assert_matches!(promptly(|| rig.try_get()), Err(Error::QueueFull(r)) if r.cause() == Cause::Stuck);
}

#[test]
fn a_connect_that_was_abandoned_early_does_not_count_as_slow_later() {
    let rig = Rig::with(2, |b| b.connect_timeout(OVERRUN));
    rig.set_bound(4);
    let gate = rig.fake.gate_next(Connect, 1);
    let first = rig.get().unwrap();
    // A connect counts as slow after a second.
    thread::sleep(OVERRUN + 5 * MOMENT);
    drop(gate);
    rig.until(|status| status.abandoned == 0);
    assert_eq!(rig.fake.calls(Close)[0].timeout, HOUR);
    drop((rig.get().unwrap(), first));
}
