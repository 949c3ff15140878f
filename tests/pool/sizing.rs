//! Growing and shrinking, from end to end.

use ebbpool::{Builder, Decision, Tuning};

use crate::prelude::*;

const MEMORY: Duration = ms(90);

fn elastic(min: usize, builder: Builder<Fake>) -> Builder<Fake> {
    builder.min_size(min).shrink_after(MEMORY)
}

fn tuned(change: impl FnOnce(&mut Tuning)) -> Tuning {
    let mut tuning = Tuning::default();
    change(&mut tuning);
    tuning
}

/// r2d2 #48
#[test]
fn a_quiet_pool_keeps_its_peak_for_a_while_then_falls_to_min_size_with_no_connect() {
    for (release, keepalive) in RELEASES
        .into_iter()
        .flat_map(|r| [(r, None), (r, Some(ms(8)))])
    {
        let rig = Rig::with(8, |b| elastic(2, b).keepalive(keepalive)).releasing(release);
        let five = rig.lend(5);
        let peak = Instant::now();
        drop((rig.get().unwrap(), five));
        let connects = rig.fake.count(Connect);
        rig.until(|status| status.size == 2);
        pause();
        assert!(rig.fake.calls(Close)[0].at - peak >= MEMORY);
        assert_eq!(
            (rig.fake.count(Connect), rig.fake.count(Close)),
            (connects, connects - 2)
        );
        assert_eq!(
            (rig.closes(CloseReason::Drained), rig.status().target),
            (connects as u64 - 2, 2)
        );
    }
}

#[test]
fn a_pool_grows_from_nothing_under_a_burst_falls_back_and_does_both_again() {
    for release in RELEASES {
        let rig = Rig::with(6, |b| elastic(0, b)).releasing(release);
        for _ in 0..2 {
            rig.under_load(6, ms(5), || rig.until(|status| status.in_use == 6));
            rig.until(|status| status.size == 0);
        }
    }
}

#[test]
fn a_trickle_of_traffic_does_not_keep_the_connections_of_a_burst_open() {
    for release in RELEASES {
        let rig = Rig::with(12, |b| elastic(1, b)).releasing(release).filled();
        rig.under_load(1, ms(1), || rig.until(|status| status.size <= 3));
    }
}

#[test]
fn short_bursts_that_keep_coming_cause_no_reconnects() {
    crowd(2, |which| {
        let rig = Rig::with(6, |b| b.min_size(1).shrink_after(OVERRUN));
        let rig = rig.releasing(RELEASES[which]).filled();
        let (started, mut longest_round) = (Instant::now(), Duration::ZERO);
        while started.elapsed() < OVERRUN * 9 / 4 {
            let ((), round) = timed(|| {
                drop(rig.lend(6));
                thread::sleep(ms(5));
            });
            longest_round = longest_round.max(round);
        }
        assert!(rig.fake.count(Connect) == 6 || longest_round * 2 >= OVERRUN);
    });
}

#[test]
fn a_fixed_pool_never_shrinks_and_borrowers_are_never_disturbed() {
    let fixed = Rig::with(4, |b| b.shrink_after(ms(5))).filled();
    let elastic = Rig::with(6, |b| b.min_size(0).shrink_after(ms(5)));
    let mut loans = elastic.lend(6);
    loans.truncate(1);
    // With half of them idle, idleness is no longer above its threshold.
    elastic.until(|status| status.size <= 2);
    pause();
    assert_eq!((fixed.fake.count(Close), elastic.status().in_use), (0, 1));
    drop(loans);
}

#[test]
fn decisions_carry_their_signal_and_shrinking_takes_a_quarter_of_the_surplus_at_a_time() {
    let journal = Journal::default();
    let rig = Rig::with(9, |b| elastic(1, b).observer(journal.clone())).releasing(Release::Reuse);
    let loans = rig.lend(9);
    let target = rig.status().target;
    drop(loans);
    rig.until(|status| status.size == 1);
    assert!(rig.stats().idleness > 0.5);
    rig.close(PATIENCE);

    let (mut grown, mut shrunk) = (Vec::new(), Vec::new());
    for event in journal.events() {
        match event {
            Event::Decided(Decision::Grow { size, pressure, .. }) if pressure > 0.3 => {
                grown.push(size)
            }
            Event::Decided(Decision::Shrink { size, idleness, .. }) if idleness > 0.5 => {
                shrunk.push(size)
            }
            other => assert_matches!(other, Event::Open(_) | Event::Closed(..)),
        }
    }
    assert!(
        target > 4 && grown == Vec::from_iter(4..=target),
        "{grown:?}"
    );
    // A pause amid the returns leaves a lower peak behind, which makes some steps smaller.
    let size = shrunk.iter().try_fold(9_usize, |size, &next| {
        (size - (size - 1).div_ceil(4)..size)
            .contains(&next)
            .then_some(next)
    });
    assert_eq!(size, Some(1), "{shrunk:?}");
}

#[test]
fn a_waiter_reprieves_a_connection_that_was_due_to_drain() {
    let journal = Journal::default();
    let rig = Rig::with(1, |b| {
        let b = b.min_size(0).shrink_after(OVERRUN);
        b.keepalive(Some(ms(5))).observer(journal.clone())
    });
    let gate = rig.fake.gate(Check);
    drop(rig.get().unwrap());
    assert_matches!(
        journal.await_events(2)[1],
        Event::Decided(Decision::Shrink { size: 0, .. })
    );
    let waiter = rig.waiter();
    drop(gate);
    assert_eq!((waiter.result().unwrap().id, rig.fake.count(Close)), (1, 0));
}

#[test]
fn a_pool_grows_for_a_caller_behind_a_reset_that_hangs() {
    let rig = Rig::with(2, |b| b.min_size(0));
    let _gate = rig.fake.gate_next(Reset, 1);
    drop(rig.get().unwrap());
    assert_eq!(promptly(|| rig.get()).unwrap().id, 2);
}

#[test]
fn the_first_target_and_the_connects_in_flight_can_be_set() {
    let tuning = tuned(|t| (t.initial_size, t.connects_in_flight) = (Some(5), Some(2)));
    let rig = Rig::with(8, |b| b.min_size(0).tuning(tuning));
    assert_eq!(rig.status().target, 5);
    let (_held, gate) = (rig.get().unwrap(), rig.fake.gate(Connect));
    let waiters = rig.waiters(6);
    gate.await_arrivals(2);
    pause();
    assert_eq!(gate.arrivals(), 2);
    drop(gate);
    served(waiters);
    assert_eq!(rig.fake.count(Connect), 7);
}

#[test]
fn a_lone_borrower_who_never_waits_keeps_one_connection() {
    let rig = Rig::with(4, |b| elastic(1, b)).filled();
    eventually(|| {
        drop(rig.get().unwrap());
        rig.until(|status| status.checking == 0);
        rig.status().size == 1
    });
}
