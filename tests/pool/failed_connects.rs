//! What each kind of failed connect means for waiters, and for the next attempt.

use crate::prelude::*;

const SECOND: Duration = Duration::from_secs(1);

/// A pool that has connected before and has nothing open.
fn after_a_success(rig: Rig) -> Rig {
    Pooled::discard(rig.get().unwrap());
    rig.until(|status| status.size == 0);
    rig
}

/// Has one connect fail under five waiters, who must all get its error.
#[track_caller]
fn assert_all_waiters_fail(rig: &Rig, kind: Failure) {
    rig.fake.script(Connect, Outcome::Fail(kind));
    let gate = rig.fake.gate(Connect);
    let waiters = rig.waiters(5);
    drop(gate);
    for waiter in waiters {
        let error = waiter.result().unwrap_err();
        assert_eq!(source_of(&error), Some(kind));
        assert_matches!(error, Error::Connect(_));
    }
}

#[test]
fn a_pool_that_never_connected_says_so_at_once_and_retries_only_for_the_next_caller() {
    let rig = Rig::new(1);
    assert_all_waiters_fail(&rig, Failure::Transient);
    thread::sleep(ms(100));
    assert_eq!(rig.fake.count(Connect), 1);
    rig.fake.heal();
    assert_eq!(rig.get().unwrap().id, 2);
}

#[test]
fn callers_in_a_loop_do_not_outrun_the_back_off() {
    let rig = Rig::new(4);
    rig.fake.script(Connect, TRANSIENT);
    let started = Instant::now();
    while rig.fake.count(Connect) < 4 {
        assert_matches!(promptly(|| rig.get()), Err(Error::Connect(_)));
    }
    // Pauses of 25, 50 and 100 ms, less up to half.
    assert!(started.elapsed() >= ms(87));
}

#[test]
fn the_first_connect_runs_alone_for_a_second_and_then_holds_up_nobody() {
    let (rig, started) = (Rig::new(4), Instant::now());
    let _gate = rig.fake.gate_next(Connect, 1);
    assert_eq!(ids(&crowd(3, |_| rig.get().unwrap())), [2, 3, 4]);
    assert!(rig.fake.calls(Connect)[1].at - started >= SECOND);
}

#[test]
fn a_later_connect_that_hangs_does_not_hold_up_the_caller_who_started_it() {
    let rig = after_a_success(Rig::new(2));
    let _gate = rig.fake.gate_next(Connect, 1);
    assert_eq!(rig.get().unwrap().id, 3);
}

#[test]
fn connects_run_side_by_side_after_a_success_and_alone_after_a_failure() {
    let rig = after_a_success(Rig::new(4));
    let failing = rig.fake.gate(Connect);
    let waiters = rig.waiters(4);
    promptly(|| failing.await_arrivals(4));

    rig.fake.script_next(Connect, 4, TRANSIENT);
    let (retry, failed) = (rig.fake.gate(Connect), Instant::now());
    drop(failing);
    retry.await_arrivals(1);
    pause();
    assert!(retry.arrivals() == 1 || failed.elapsed() >= SECOND);

    let rest = rig.fake.gate(Connect);
    let already = retry.arrivals();
    drop(retry);
    rest.await_arrivals(4 - already);
    drop(rest);
    served(waiters);
}

#[test]
fn connects_go_one_at_a_time_after_invalidate_however_often_it_is_called() {
    let rig = after_a_success(Rig::new(4));
    let (hanging, started) = (rig.fake.gate(Connect), Instant::now());
    rig.invalidate();
    let waiters = rig.waiters(4);
    hanging.await_arrivals(1);
    (0..3).for_each(|_| rig.invalidate());
    pause();
    assert!(hanging.arrivals() == 1 || started.elapsed() >= SECOND);
    drop(hanging);
    served(waiters);
}

/// psycopg #370
#[test]
fn waiters_ride_out_a_long_outage_and_are_served_within_one_capped_back_off() {
    let rig = after_a_success(Rig::new(1));
    rig.fake.script_next(Connect, 9, TRANSIENT);
    assert_eq!(rig.get().unwrap().id, 11);
    let attempts = rig.fake.calls(Connect);
    // Without the cap this would be over 3 s.
    let last_pause = attempts[10].at - attempts[9].at;
    assert!(
        (ms(200)..2 * SECOND).contains(&last_pause),
        "{last_pause:?}"
    );
}

#[test]
fn fail_fast_gives_waiters_a_transient_error_at_once() {
    let rig = after_a_success(Rig::with(2, |b| b.fail_fast(true)));
    assert_all_waiters_fail(&rig, Failure::Transient);
    assert_matches!(promptly(|| rig.get()), Err(Error::Connect(_)));
}

#[test]
fn waiters_ride_out_an_attempt_that_timed_out_even_at_start_up() {
    let rig = Rig::with(1, |b| b.connect_timeout(OVERRUN));
    rig.set_bound(2);
    let _gate = rig.fake.gate_next(Connect, 1);
    assert_eq!(rig.get().unwrap().id, 2);
}

#[test]
fn an_error_at_the_end_of_the_connect_timeout_counts_as_a_timeout_and_is_kept_as_the_cause() {
    let rig = Rig::with(1, |b| b.connect_timeout(ms(10)));
    rig.set_bound(2);
    rig.fake.script_with(Connect, || {
        thread::sleep(ms(10));
        TRANSIENT
    });
    eventually(|| {
        let error = Error::Timeout(rig.time_out());
        source_of(&error) == Some(Failure::Transient)
    });
}

#[test]
fn fail_fast_also_ends_the_wait_when_an_attempt_times_out() {
    let rig = Rig::with(1, |b| b.connect_timeout(OVERRUN).fail_fast(true));
    rig.set_bound(2);
    let _gate = rig.fake.gate_next(Connect, 1);
    assert_matches!(
        timeout_of(promptly(|| rig.get())).cause(),
        Cause::Connecting { .. }
    );
    assert_eq!(rig.stats().counts.timeouts, 1);
}

/// r2d2 #147, #75
#[test]
fn a_bad_password_fails_all_callers_after_one_login_and_heals_unaided() {
    let (rig, started) = (Rig::new(1), Instant::now());
    assert_all_waiters_fail(&rig, Failure::Permanent);
    rig.fake.heal();
    eventually(|| {
        let refused = promptly(|| rig.get()).err();
        refused
            .inspect(|error| assert_eq!(source_of(error), Some(Failure::Permanent)))
            .is_none()
    });
    assert!(rig.fake.calls(Connect)[1].at - started >= 2 * SECOND);
}

#[test]
fn invalidate_ends_the_pause_after_a_bad_password() {
    let rig = after_a_success(Rig::new(2));
    assert_all_waiters_fail(&rig, Failure::Permanent);
    rig.until(|status| status.size == 0);
    rig.fake.heal();
    rig.invalidate();
    let _both = rig.lend(2);
}

#[test]
fn a_refusal_of_the_old_password_is_not_held_against_the_new_one() {
    let rig = Rig::new(1);
    rig.fake.script_next(Connect, 1, PERMANENT);
    let (gate, waiter) = (rig.fake.gate(Connect), rig.waiter());
    gate.await_arrivals(1);
    rig.invalidate();
    drop(gate);
    assert_eq!(waiter.result().unwrap().id, 2);
}

#[test]
fn after_a_bad_password_waiters_stay_for_as_long_as_an_open_connection_can_serve_them() {
    let rig = Rig::new(3);
    let held = rig.get().unwrap();
    rig.fake.script(Connect, PERMANENT);
    let (first, second) = (rig.waiter(), rig.waiter());
    eventually(|| rig.stats().counts.connect_failures > 0);
    drop(held);
    let held = first.result().unwrap();
    assert!(!second.is_done());
    Pooled::discard(held);
    assert_matches!(second.result(), Err(Error::Connect(error)) if error.0 == Failure::Permanent);
    rig.invalidate();
}

/// sqlx #2848
#[test]
fn a_full_server_fails_nobody_sees_few_logins_and_lets_the_pool_grow_later() {
    let rig = Rig::with(10, |b| b.min_size(2));
    rig.fake.limit(3);
    let ((), took) = timed(|| rig.under_load(10, ms(2), || thread::sleep(ms(600))));
    let refused = rig.stats().counts.connect_failures;
    assert!(
        (1..=9 + took.as_millis() / 180).contains(&refused.into()),
        "{refused}"
    );
    assert_eq!(rig.status().open, 3);
}

#[test]
fn a_full_server_is_probed_only_while_someone_waits() {
    let rig = Rig::new(2);
    rig.fake.limit(1);
    eventually(|| source_of(&rig.warm_up(MOMENT).unwrap_err()) == Some(Failure::ServerFull));
    rig.until(|status| status.opening == 0);
    let attempts = rig.fake.count(Connect);
    thread::sleep(ms(300));
    assert_eq!(rig.fake.count(Connect), attempts);
}

#[test]
fn a_server_that_is_full_from_the_start_keeps_callers_waiting_with_the_cause() {
    let rig = Rig::new(1);
    rig.fake.limit(0);
    let waiter = rig.waiter();
    eventually(|| rig.stats().counts.connect_failures > 0);
    let error = Error::Timeout(rig.time_out());
    assert_eq!(source_of(&error), Some(Failure::ServerFull));
    rig.fake.heal();
    drop(waiter.result().unwrap());
}

/// r2d2 #75
#[test]
fn timeouts_carry_the_cause_during_an_outage_and_no_stale_one_after_it() {
    let rig = after_a_success(Rig::new(2));
    rig.fake.script(Connect, TRANSIENT);
    let patient = rig.waiter();
    eventually(|| rig.stats().counts.connect_failures > 0);
    for report in crowd(10, |_| rig.time_out()) {
        assert_eq!(report.cause(), Cause::ConnectsFailing);
        let error = Error::Timeout(report);
        assert_says(
            format!("{error:#}"),
            &["connects failing", ": the server said no"],
        );
        assert!(!error.to_string().contains("said no"), "{error}");
        assert_eq!(source_of(&error), Some(Failure::Transient));
    }
    rig.fake.heal();
    let _held = (patient.result().unwrap(), rig.get().unwrap());
    for report in crowd(10, |_| rig.time_out()) {
        assert_eq!(report.cause(), Cause::AllLent);
        let error = Error::Timeout(report);
        assert_says(&error, &["all lent", "2 of 2 lent"]);
        assert!(source_of(&error).is_none() && !error.to_string().contains("said no"));
    }
}

/// r2d2 #87
#[test]
fn a_timeout_says_how_many_connects_hang_and_for_how_long() {
    let rig = after_a_success(Rig::new(3));
    let gate = rig.fake.gate(Connect);
    let waiters = rig.waiters(3);
    gate.await_arrivals(3);
    let report = rig.time_out();
    assert_matches!(report.cause(), Cause::Connecting { oldest, .. } if (MOMENT..PATIENCE).contains(&oldest));
    assert_says(&report, &["connects hanging for", "3 opening", "3 waiting"]);
    drop(gate);
    served(waiters);
}

#[test]
fn a_late_success_with_the_old_password_does_not_end_the_pause_after_a_bad_new_one() {
    let (rig, started) = (Rig::new(4), Instant::now());
    let (gate, waiter) = (rig.fake.gate_next(Connect, 1), rig.waiter());
    gate.await_arrivals(1);
    rig.fake.script_next(Connect, 1, PERMANENT);
    rig.invalidate();
    assert_matches!(waiter.result(), Err(Error::Connect(_)));
    drop(gate);
    rig.until(|status| status.size == 0);
    assert!(rig.get().is_err() || started.elapsed() >= 2 * SECOND);
    rig.invalidate();
}

#[test]
fn connects_that_wait_for_a_worker_keep_to_the_back_off() {
    let rig = after_a_success(Rig::with(4, |b| b.max_workers(1)));
    assert_all_waiters_fail(&rig, Failure::Permanent);
    rig.until(|status| status.size == 0);
    assert_eq!(rig.fake.count(Connect), 2);
    rig.invalidate();
}

#[test]
fn after_a_bad_password_nobody_waits_for_a_connection_that_was_invalidated() {
    let rig = Rig::new(2);
    let _doomed = rig.get().unwrap();
    rig.fake.script(Connect, PERMANENT);
    rig.invalidate();
    assert_matches!(rig.get(), Err(Error::Connect(_)));
    rig.invalidate();
}

#[test]
fn try_get_waits_for_a_full_server_if_there_is_no_borrower_to_wait_for() {
    let rig = Rig::new(2);
    rig.fake
        .script_next(Connect, 1, Outcome::Fail(Failure::ServerFull));
    assert_eq!(rig.try_get().unwrap().id, 2);
}

/// Lets the first connect overrun, runs `meanwhile`, and then has that connect fail. Returns the
/// error of a caller whose own connect hangs.
fn after_a_late_failure<T>(meanwhile: impl FnOnce(&Rig) -> T) -> Error<Refusal> {
    let rig = Rig::with(2, |b| b.connect_timeout(OVERRUN));
    rig.set_bound(4);
    let late = rig.fake.gate_next(Connect, 1);
    timeout_of(rig.get_timeout(Duration::ZERO));
    late.await_arrivals(1);
    rig.until(|status| status.abandoned == 1);
    let _kept = meanwhile(&rig);
    rig.fake.script_next(Connect, 1, TRANSIENT);
    drop(late);
    rig.until(|status| status.abandoned == 0);
    let _hanging = rig.fake.gate(Connect);
    rig.get_timeout(Duration::ZERO).unwrap_err()
}

#[test]
fn an_error_that_comes_after_its_timeout_is_the_cause_unless_a_connect_has_succeeded_since() {
    let sources = [
        after_a_late_failure(|_| ()),
        after_a_late_failure(|rig| rig.get().unwrap()),
    ];
    let expected = [Some(Failure::Transient), None];
    assert_eq!(sources.each_ref().map(source_of), expected);
}

#[test]
fn after_a_bad_password_nobody_waits_for_a_connection_that_was_abandoned() {
    let rig = Rig::with(1, |b| b.check_timeout(OVERRUN));
    rig.set_bound(2);
    let _hanging = rig.fake.gate(Reset);
    drop(rig.get().unwrap());
    rig.fake.script(Connect, PERMANENT);
    rig.until(|status| status.abandoned == 1);
    assert_matches!(promptly(|| rig.get()), Err(Error::Connect(_)));
    rig.invalidate();
}
