//! Each verdict, by causing it.

use crate::prelude::*;

/// Waits for `verdict`, and checks that its line gives the evidence and the advice.
#[track_caller]
fn await_verdict(rig: &Rig, verdict: Verdict, parts: &[&str]) {
    let mut last = rig.diagnose();
    let reached = poll(|| {
        last = rig.diagnose();
        last.verdict() == verdict
    });
    assert!(reached, "not {verdict:?} but {last}");
    assert_says(last, parts);
}

#[test]
fn a_pool_that_is_unused_or_busy_within_its_target_wait_is_healthy() {
    let rig = Rig::with(2, |b| b.target_wait(PATIENCE));
    await_verdict(&rig, Verdict::Healthy, &["untested", "warm_up"]);
    rig.under_load(6, ms(1), || {
        for _ in 0..20 {
            rig.until(|status| status.waiting > 0);
            assert_says(rig.diagnose(), &["healthy: 0 of", "15s target wait"]);
            thread::sleep(ms(2));
        }
    });
}

#[test]
fn a_full_pool_with_the_usual_holds_is_undersized() {
    for release in RELEASES {
        let rig = Rig::new(2).releasing(release);
        rig.under_load(12, ms(10), || {
            eventually(|| rig.stats().hold.count() >= 20);
            await_verdict(
                &rig,
                Verdict::Undersized,
                &["undersized", "raise max_size above 2"],
            );
        });
    }
}

#[test]
fn a_full_pool_whose_holds_have_grown_has_a_slow_server() {
    for release in RELEASES {
        let rig = Rig::new(2).releasing(release);
        rig.under_load(2, ms(1), || eventually(|| rig.stats().hold.count() >= 100));
        rig.under_load(6, MOMENT, || {
            await_verdict(
                &rig,
                Verdict::ServerSlow,
                &["server slow", "against a usual"],
            );
        });
    }
}

#[test]
fn leaked_connections_are_held_too_long_and_a_timeout_says_where() {
    let rig = Rig::new(2);
    let _leaked = [rig.get().unwrap(), rig.get().unwrap()];
    let report = timeout_of(rig.get_timeout(ms(1050)));
    assert_eq!(report.diagnosis().verdict(), Verdict::HeldTooLong);
    await_verdict(
        &rig,
        Verdict::HeldTooLong,
        &["held too long", file!(), "leak"],
    );
}

#[test]
fn a_hold_past_the_threshold_is_too_long_even_while_nobody_waits() {
    let rig = Rig::with(4, |b| b.long_hold(Some(MOMENT)).target_wait(PATIENCE));
    let loan = rig.get().unwrap();
    await_verdict(&rig, Verdict::HeldTooLong, &[file!()]);
    drop(loan);
    assert_eq!(rig.diagnose().verdict(), Verdict::Healthy);
}

#[test]
fn waits_behind_resets_or_checks_are_slow_pings() {
    for (step, release) in [(Reset, Release::Reset), (Check, Release::Reuse)] {
        let rig = Rig::with(2, |b| b.check_after(Duration::ZERO));
        let rig = rig.releasing(release).filled();
        rig.fake.delay(step, MOMENT);
        rig.under_load(3, Duration::ZERO, || {
            await_verdict(&rig, Verdict::SlowPings, &["slow pings", "max_workers"]);
        });
    }
}

#[test]
fn waits_behind_connects_are_slow_connects_and_fade_among_good_checkouts() {
    let rig = Rig::new(4).releasing(Release::Reuse);
    rig.fake.delay(Connect, MOMENT);
    drop(rig.get().unwrap());
    await_verdict(
        &rig,
        Verdict::SlowConnects,
        &["slow connects: 1 of 1 callers", "warm_up"],
    );
    (0..20).for_each(|_| drop(rig.get().unwrap()));
    assert_says(rig.diagnose(), &["healthy: 1 of 21 callers"]);
}

#[test]
fn failing_connects_are_an_unreachable_server_until_one_succeeds() {
    let rig = Rig::with(2, |b| b.target_wait(PATIENCE));
    rig.fake.script_next(Connect, 1, TRANSIENT);
    rig.get().unwrap_err();
    assert_eq!(rig.diagnose().verdict(), Verdict::ServerUnreachable);
    assert_says(rig.diagnose(), &["server unreachable: 1 connects failed"]);
    drop(rig.get().unwrap());
    assert_eq!(rig.diagnose().verdict(), Verdict::Healthy);
}

#[test]
fn a_connect_that_hangs_is_an_unreachable_server() {
    let rig = Rig::new(1);
    let _gate = rig.fake.gate(Connect);
    let report = timeout_of(rig.get_timeout(ms(1010)));
    assert_eq!(report.diagnosis().verdict(), Verdict::ServerUnreachable);
}

#[test]
fn a_refused_connect_is_a_full_server() {
    let rig = Rig::new(3);
    rig.fake.limit(1);
    let _held = rig.get().unwrap();
    eventually(|| rig.time_out().diagnosis().verdict() == Verdict::ServerFull);
    await_verdict(
        &rig,
        Verdict::ServerFull,
        &["server full", "with 1 open here", "lower max_size"],
    );
}

#[test]
fn losing_connection_after_connection_is_churning_but_replacing_them_on_request_is_not() {
    let rig = Rig::with(2, |b| b.target_wait(PATIENCE)).releasing(Release::Broken);
    for _ in 0..12 {
        rig.warm_up(PATIENCE).unwrap();
        rig.invalidate();
    }
    assert_eq!(rig.diagnose().verdict(), Verdict::Healthy);
    (0..12).for_each(|_| drop(rig.get().unwrap()));
    await_verdict(
        &rig,
        Verdict::Churning,
        &["churning: 12 connections lost in 12 loans"],
    );
}
