//! The real timer.

use std::sync::Arc;
use std::time::Duration;

use loom_tests::model::{advance, check, check_outcomes, race, settle, spawn};
use loom_tests::runtime::real::{Bell, LINGER, Timer};

const SOON: Duration = Duration::from_secs(1);
const LATE: Duration = Duration::from_secs(60);

/// Lets `span` go by, and returns how often `bell` has rung by then.
fn rings_after(span: Duration, bell: &Bell) -> usize {
    advance(span);
    settle();
    bell.rings().len()
}

#[test]
fn an_alarm_that_is_set_as_the_thread_leaves_rings() {
    check_outcomes(["same thread", "new thread"], || {
        let (timer, bell) = (Timer::default(), Arc::default());
        timer.set(&bell, Duration::ZERO);
        race(|| {
            advance(LINGER);
            timer.set(&bell, LATE);
        });
        assert_eq!(rings_after(LATE, &bell), 2);
        advance(LINGER);
        match bell.rings()[..] {
            [first, second] if first == second => "same thread",
            _ => "new thread",
        }
    });
}

#[test]
fn an_earlier_alarm_wakes_the_thread() {
    check(|| {
        let (timer, soon, late) = (Timer::default(), Arc::default(), Arc::default());
        race(|| {
            timer.set(&late, LATE);
            timer.set(&soon, SOON);
        });
        assert_eq!((rings_after(SOON, &soon), late.rings().len()), (1, 0));
        assert_eq!(rings_after(LATE, &late), 1);
        advance(LINGER);
    });
}

#[test]
fn of_two_times_for_one_alarm_the_earlier_stands() {
    check(|| {
        let (timer, bell) = (Timer::default(), Arc::default());
        race(|| {
            let (other, same) = (timer.clone(), Arc::clone(&bell));
            spawn(move || other.set(&same, SOON));
            timer.set(&bell, LATE);
        });
        assert_eq!(rings_after(SOON, &bell), 1);
        advance(LINGER);
    });
}

#[test]
fn cancelling_the_last_alarm_lets_the_thread_leave() {
    check(|| {
        let (timer, bell) = (Timer::default(), Arc::default());
        race(|| {
            timer.set(&bell, LATE);
            timer.cancel(&bell);
        });
        assert_eq!(rings_after(LINGER, &bell), 0);
    });
}
