//! Gauges, counts and distributions.

use ebbpool::{CancelToken, Histogram};

use crate::prelude::*;

/// Asserts that a quantile is right to within the histogram's 7%.
#[track_caller]
fn assert_between(time: Duration, least: Duration, most: Duration) {
    let range = least.mul_f64(0.93)..=most.mul_f64(1.07);
    assert!(range.contains(&time), "{time:?} is not in {range:?}");
}

#[test]
fn the_gauges_show_where_every_connection_is() {
    let rig = Rig::new(15);
    let mut loans = rig.lend(10);
    let _gates = [Reset, Close, Connect].map(|step| rig.fake.gate(step));
    for _ in 0..2 {
        loans.pop();
    }
    loans.drain(..3).for_each(Pooled::discard);
    rig.fake.release_as(Release::Reuse);
    loans.pop();
    let s = rig.status();
    assert_eq!(
        [s.idle, s.checking, s.closing, s.in_use, s.open, s.size],
        [1, 2, 3, 4, 7, 10]
    );
    assert_eq!(s.to_string(), "4 of 15 lent, 1 idle, 2 checking, 3 closing");
    assert_eq!((s.occupancy(), s.ceiling, s.target), (4.0 / 15.0, 15, 15));
    assert_eq!(rig.stats().status, s);
}

#[test]
fn the_queue_shows_its_depth_its_age_and_its_pressure() {
    let rig = Rig::new(1);
    let (held, started) = (rig.get().unwrap(), Instant::now());
    let first = rig.waiter();
    pause();
    let second = rig.waiter();
    let stats = rig.stats();
    assert_eq!(stats.status.waiting, 2);
    assert!((MOMENT..=started.elapsed()).contains(&stats.oldest_wait));
    eventually(|| rig.stats().pressure > 0.3);
    drop(held);
    drop(first.result());
    drop(second.result());
    assert_eq!(rig.stats().oldest_wait, Duration::ZERO);
}

#[test]
fn counts_are_exact_and_subtract_to_an_interval() {
    let (rig, token) = (Rig::new(1), CancelToken::new());
    token.cancel();
    let mut snapshots = vec![rig.stats()];
    for _ in 0..2 {
        rig.fake.script_next(Connect, 1, PERMANENT);
        rig.get().unwrap_err();
        rig.invalidate();
        (0..6).for_each(|_| drop(rig.get()));
        let held = rig.get().unwrap();
        (0..2).for_each(|_| drop(rig.get_timeout(Duration::ZERO)));
        (0..3).for_each(|_| drop(rig.try_get()));
        (0..4).for_each(|_| drop(rig.get_cancellable(HOUR, &token)));
        Pooled::discard(held);
        snapshots.push(rig.stats());
    }
    let [start, middle, end] = snapshots.try_into().unwrap();
    assert_eq!((&end - &middle).elapsed, end.elapsed - middle.elapsed);
    assert_eq!((&start - &end).counts, start.counts);
    for (stats, rounds) in [(&middle - &start, 1), (end.clone() - middle, 1), (end, 2)] {
        let c = stats.counts;
        let callers = [c.checkouts, c.timeouts, c.refusals, c.cancellations, c.shed];
        assert_eq!(callers, [7, 2, 3, 4, 0].map(|count| count * rounds));
        let connections = [
            c.connects,
            c.connect_failures,
            c.closes(CloseReason::Discarded),
        ];
        assert_eq!(connections, [rounds; 3]);
        let histograms = [&stats.wait, &stats.hold, &stats.connect, &stats.check];
        assert_eq!(
            histograms.map(Histogram::count),
            [7, 7, 1, 6].map(|count| count * rounds)
        );
    }
}

#[test]
fn no_checkout_goes_uncounted_on_the_fast_path_while_others_read_the_figures() {
    let rig = Rig::new(4).releasing(Release::Reuse);
    let read = || {
        let stats = rig.stats();
        assert_eq!(stats.wait.count(), stats.counts.checkouts);
        thread::sleep(ms(1));
    };
    repeating(1, read, || {
        crowd(4, |_| (0..5000).for_each(|_| drop(rig.get().unwrap())))
    });
    let stats = rig.stats();
    assert_eq!(
        [
            stats.counts.checkouts,
            stats.wait.count(),
            stats.hold.count()
        ],
        [20_000; 3]
    );
}

#[test]
fn each_distribution_times_its_own_step() {
    let (rig, started) = (Rig::new(1), Instant::now());
    rig.fake.delay(Connect, ms(10));
    rig.fake.delay(Reset, ms(30));
    let (loan, waited) = timed(|| rig.get().unwrap());
    thread::sleep(ms(60));
    let ((), reset) = timed(|| {
        drop(loan);
        rig.until(|status| status.idle == 1);
    });
    let stats = rig.stats();
    assert_between(stats.connect.p50(), ms(10), waited);
    assert_between(stats.wait.p50(), ms(10), waited);
    assert_between(stats.check.p50(), ms(30), reset);
    assert_between(stats.hold.p50(), ms(60), started.elapsed() - ms(40));
    assert!((ms(100)..PATIENCE).contains(&stats.elapsed));
    let share = stats.hold.sum().div_duration_f64(stats.elapsed);
    assert!((stats.occupancy() - share).abs() < 1e-9);
}

#[test]
fn percentiles_of_holds_match_those_that_the_borrower_measured() {
    for release in RELEASES {
        let rig = Rig::new(1).releasing(release);
        let (mut inner, mut outer) = (Vec::new(), Vec::new());
        for round in 0..50 {
            rig.until(|status| status.checking == 0);
            let started = Instant::now();
            let loan = rig.get().unwrap();
            inner.push(timed(|| thread::sleep(Duration::from_micros(round * round))).1);
            drop(loan);
            outer.push(started.elapsed());
        }
        inner.sort_unstable();
        outer.sort_unstable();
        let hold = rig.stats().hold;
        for (time, rank) in [
            (hold.quantile(0.2), 9),
            (hold.p50(), 24),
            (hold.p99(), 49),
            (hold.max(), 49),
        ] {
            assert_between(time, inner[rank], outer[rank]);
        }
    }
}

#[test]
fn sampled_holds_keep_their_count_and_the_one_that_was_long() {
    let rig = Rig::new(1).releasing(Release::Reuse);
    for round in 0..5000 {
        let _loan = rig.get().unwrap();
        if round == 4000 {
            pause();
        }
    }
    let stats = rig.stats();
    assert_eq!(stats.hold.count(), 5000);
    assert!(
        stats.hold.p50() < ms(1) && stats.hold.max() >= MOMENT / 2,
        "{stats:?}"
    );
    assert_eq!(stats.wait.p99(), Duration::ZERO);
}

#[test]
fn debug_output_labels_the_closes() {
    let rig = Rig::new(1);
    Pooled::discard(rig.get().unwrap());
    assert_says(format!("{:?}", rig.stats()), &["closes: {Discarded: 1}"]);
}
