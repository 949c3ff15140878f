//! Who may wait, and who is served first.

use std::sync::mpsc;

use ebbpool::{CancelToken, Discipline};

use crate::prelude::*;

/// The order in which five callers are served, by their order of arrival.
fn service_order(discipline: Discipline, release: Release) -> Vec<usize> {
    let rig = Rig::with(1, |b| b.discipline(discipline)).releasing(release);
    let (held, (sender, order)) = (rig.get().unwrap(), mpsc::channel());
    for (number, sender) in vec![sender; 5].into_iter().enumerate() {
        rig.queue(move |pool| pool.get().map(|_loan| sender.send(number)));
    }
    pause();
    drop(held);
    order.iter().collect()
}

fn adaptive(stands_after: Duration, shed_after: Duration) -> Discipline {
    Discipline::Adaptive {
        stands_after,
        shed_after,
    }
}

#[test]
fn waiters_are_served_in_order_by_default_and_until_an_adaptive_queue_stands() {
    for release in RELEASES {
        for discipline in [Discipline::default(), adaptive(HOUR, ms(1))] {
            assert_eq!(service_order(discipline, release), [0, 1, 2, 3, 4]);
        }
    }
}

#[test]
fn the_newest_is_served_first_on_request_and_once_an_adaptive_queue_stands() {
    for release in RELEASES {
        for discipline in [Discipline::NewestFirst, adaptive(MOMENT, HOUR)] {
            assert_eq!(service_order(discipline, release), [4, 3, 2, 1, 0]);
        }
    }
}

#[test]
fn a_standing_queue_sheds_old_waiters_on_time_alone_and_starts_afresh_once_empty() {
    for discipline in [adaptive(MOMENT, ms(1)), adaptive(ms(1), MOMENT)] {
        let rig = Rig::with(1, |b| b.discipline(discipline));
        rig.warm_up(PATIENCE).unwrap();
        let _held = rig.get().unwrap();
        for _ in 0..2 {
            let error = promptly(|| rig.get()).unwrap_err();
            assert_says(&error, &["shed after", "all lent"]);
            assert_matches!(error, Error::Shed(report) if report.waited() >= MOMENT);
        }
        let counts = rig.stats().counts;
        assert_eq!((counts.shed, counts.timeouts), (2, 0));
    }
}

#[test]
fn try_get_does_not_stay_behind_a_newer_caller_who_took_its_connection() {
    let rig = Rig::with(1, |b| b.discipline(Discipline::NewestFirst));
    let gate = rig.fake.gate(Connect);
    let (impatient, _newer) = (rig.queue(|pool| pool.try_get()), rig.waiter());
    drop(gate);
    assert_matches!(
        promptly(|| impatient.result()),
        Ok(_) | Err(Error::QueueFull(_))
    );
}

#[test]
fn a_borrower_cannot_take_back_what_a_waiter_of_a_millisecond_is_owed() {
    for release in RELEASES {
        let rig = Rig::new(1).releasing(release);
        let mut held = rig.get().unwrap();
        for _ in 0..10 {
            let waiter = rig.waiter();
            thread::sleep(ms(1));
            drop(held);
            timeout_of(rig.get_timeout(Duration::ZERO));
            held = waiter.result().unwrap();
        }
    }
}

/// HikariCP #2192
#[test]
fn threads_that_reborrow_without_pause_starve_nobody() {
    for release in RELEASES {
        let rig = Rig::new(2).releasing(release);
        rig.under_load(7, Duration::ZERO, || {
            (0..50).for_each(|_| promptly(|| drop(rig.lend(2))));
        });
    }
}

/// bb8 #122
#[test]
fn no_connection_idles_beside_a_waiter_while_others_time_out() {
    let rig = Rig::new(1).releasing(Release::Reuse);
    let impatient = || drop(rig.get_timeout(Duration::from_micros(50)));
    repeating(1, impatient, || {
        crowd(2, |_| {
            (0..2000).for_each(|_| promptly(|| drop(rig.get().unwrap())))
        })
    });
}

/// HikariCP #580
#[test]
fn a_full_queue_refuses_at_once_and_frees_the_places_of_those_who_leave() {
    let rig = Rig::with(1, |b| b.max_waiters(3));
    let (held, token) = (rig.get().unwrap(), CancelToken::new());
    let queue = |token: CancelToken| rig.queue(move |pool| pool.get_cancellable(HOUR, &token));
    let queued = [(); 3].map(|()| queue(token.clone()));
    for _ in 0..7 {
        assert_matches!(promptly(|| rig.get()), Err(Error::QueueFull(r)) if r.status().waiting == 3);
    }
    token.cancel();
    assert!(queued.into_iter().all(|caller| caller.result().is_err()));
    crowd(3, |_| rig.time_out());
    let last = rig.waiter();
    drop(held);
    assert_eq!(last.result().unwrap().id, 1);
    assert_eq!(rig.stats().counts.refusals, 7);
}

#[test]
fn max_waiters_counts_callers_beyond_the_room_left_to_grow() {
    for max_waiters in [0, 2] {
        let rig = Rig::with(4, |b| b.min_size(0).max_waiters(max_waiters));
        let _held = rig.get().unwrap();
        let gate = rig.fake.gate(Connect);
        let queue = |_| rig.queue(|pool| pool.get().map(drop));
        let waiters: Vec<_> = (0..3 + max_waiters).map(queue).collect();
        assert_matches!(rig.get(), Err(Error::QueueFull(_)));
        drop(gate);
        waiters.into_iter().for_each(|w| w.result().unwrap());
    }
}
