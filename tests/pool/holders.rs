//! Who holds the connections.

use ebbpool::{CancelToken, Holder};

use crate::prelude::*;

/// How far the clock behind `Holder::held` may be off.
const TICK: Duration = ms(20);

fn lines(holders: &[Holder]) -> Vec<u32> {
    assert!(
        holders
            .iter()
            .all(|holder| holder.location.file() == file!())
    );
    holders
        .iter()
        .map(|holder| holder.location.line())
        .collect()
}

#[test]
fn every_form_of_get_records_its_caller_whether_it_waited_or_not() {
    let (rig, token) = (Rig::new(5).releasing(Release::Reuse), CancelToken::new());
    for _ in 0..3 {
        let loans = [
            (rig.get(), line!()),
            (rig.try_get(), line!()),
            (rig.get_timeout(HOUR), line!()),
            (rig.get_deadline(Instant::now() + HOUR), line!()),
            (rig.get_cancellable(HOUR, &token), line!()),
        ];
        let mut recorded = lines(&rig.holders());
        recorded.sort_unstable();
        assert_eq!(recorded, loans.map(|(_, line)| line));
        assert_eq!(rig.holders(), []);
    }
}

#[test]
fn a_timeout_names_the_three_longest_holders_the_longest_first() {
    let rig = Rig::new(5);
    let mut loans = rig.lend(5);
    let started = Instant::now();
    for place in [3, 0, 4, 2, 1] {
        loans.retain(|loan| loan.id != place + 1);
        loans.push(rig.get().unwrap());
        thread::sleep(TICK);
    }
    let numbers = |holders: &[Holder]| Vec::from_iter(holders.iter().map(|h| h.connection));
    assert_eq!(numbers(&rig.holders()), [4, 1, 5, 3, 2]);
    let report = rig.time_out();
    assert_eq!(numbers(report.holders()), [4, 1, 5]);
    assert!((TICK * 5..started.elapsed() + TICK).contains(&report.holders()[0].held));
}

/// HikariCP #442
#[test]
fn two_threads_that_each_want_a_second_of_two_both_time_out_and_learn_where_they_borrowed() {
    let (rig, barrier) = (Rig::new(2), std::sync::Barrier::new(2));
    let reports = crowd(2, |_| {
        let (_first, line) = (rig.get().unwrap(), line!());
        barrier.wait();
        let second = rig.get_timeout(MOMENT);
        barrier.wait();
        (timeout_of(second), line)
    });
    for (report, line) in reports {
        assert_eq!(lines(report.holders()), [line, line]);
        let [first, second] = [0, 1].map(|rank| report.holders()[rank]);
        let place = format!(" at {}:{line}:", file!());
        assert_says(report, &[&place, &format!("; held {first}, {second};")]);
    }
}

#[test]
fn each_long_hold_is_told_once_while_it_lasts_and_again_when_it_ends() {
    for release in RELEASES {
        let journal = Journal::default();
        let rig = Rig::with(1, |b| b.long_hold(Some(MOMENT)).observer(journal.clone()));
        let rig = rig.releasing(release);
        for before in [1, 3] {
            let (loan, line) = (rig.get().unwrap(), line!());
            journal.await_events(before + 1);
            thread::sleep(2 * MOMENT);
            assert_eq!(journal.events().len(), before + 1);
            drop(loan);
            assert_matches!(
                journal.await_events(before + 2)[before..],
                [Event::LongHold(first), Event::LongHoldEnd(last)]
                    if first.held >= MOMENT && last.held >= 2 * MOMENT && lines(&[first, last]) == [line; 2]
            );
        }
    }
}

#[test]
fn a_hold_under_the_threshold_or_without_one_is_not_told() {
    for threshold in [None, Some(HOUR)] {
        let journal = Journal::default();
        let rig = Rig::with(1, |b| b.long_hold(threshold).observer(journal.clone()));
        let loan = rig.get().unwrap();
        pause();
        drop(loan);
        rig.close(PATIENCE);
        assert_matches!(journal.events()[..], [Event::Open(1), Event::Closed(1, _)]);
    }
}
