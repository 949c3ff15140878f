//! What errors say.

use std::error::Error as _;
use std::io;

use ebbpool::{CancelToken, FnManager};

use crate::prelude::*;

#[derive(Debug, thiserror::Error)]
#[error("login failed")]
struct Login(#[source] io::Error);

#[test]
fn a_connect_error_leaves_its_cause_to_source_unless_asked_for_the_whole_chain() {
    let connect = |_| Err::<(), _>(Login(io::Error::other("no\r\nsuch user")));
    let pool = Pool::builder(FnManager::new(connect, |_, _| Ok(())));
    let error = pool.build().unwrap().get().unwrap_err();
    assert_eq!(error.to_string(), "could not connect");
    let chain = r"could not connect: login failed: no\r\nsuch user";
    assert_eq!([format!("{error:#}"), format!("{error:?}")], [chain; 2]);
    assert!(error.source().unwrap().is::<Login>() && error.report().is_none());
}

#[test]
fn a_timeout_and_a_refusal_name_the_pool_and_give_the_cause_the_counts_and_the_verdict() {
    let rig = Rig::with(1, |b| b.name("a \"b\"\nc"));
    let (held, waiter) = (rig.get().unwrap(), rig.waiter());
    let errors = [
        ("timed out after ", rig.get_timeout(MOMENT)),
        ("no room to wait ", rig.try_get()),
    ];
    for (opening, answer) in errors {
        let error = answer.unwrap_err();
        let verdict = error.report().unwrap().diagnosis().to_string();
        let state = r#"in "a \"b\"\nc": all lent (1 of 1 lent, 1 waiting)"#;
        assert_says(&error, &[opening, state, &verdict]);
        assert!(error.source().is_none());
        assert_eq!(format!("{error:?}"), error.to_string());
    }
    drop(held);
    drop(waiter.result().unwrap());
}

#[test]
fn a_closed_pool_and_a_cancelled_wait_need_no_more_than_a_sentence() {
    let (rig, token) = (Rig::new(1), CancelToken::new());
    token.cancel();
    let cancelled = rig.get_cancellable(HOUR, &token).unwrap_err();
    rig.close(Duration::ZERO);
    for (error, word) in [(cancelled, "cancelled"), (rig.get().unwrap_err(), "closed")] {
        assert_says(&error, &[word]);
        assert!(error.source().is_none() && error.report().is_none());
    }
}

#[test]
fn a_caller_who_gives_up_below_the_limit_starts_a_connect_and_is_not_told_that_all_are_lent() {
    let rig = Rig::with(8, |b| b.min_size(0));
    let _held = rig.get().unwrap();
    let gate = rig.fake.gate(Connect);
    let report = timeout_of(rig.get_timeout(Duration::ZERO));
    gate.await_arrivals(1);
    assert_ne!(report.cause(), Cause::AllLent, "{report}");
    assert_ne!(report.diagnosis().verdict(), Verdict::SlowPings, "{report}");
}

#[test]
fn a_failure_from_long_ago_is_not_blamed_for_a_slow_ping() {
    let rig = Rig::new(2);
    let held = rig.get().unwrap();
    rig.fake.script(Connect, TRANSIENT);
    eventually(|| rig.time_out().cause() == Cause::ConnectsFailing);
    rig.until(|status| status.opening == 0);
    rig.resize(1, 1).unwrap();
    let _gate = rig.fake.gate(Reset);
    drop(held);
    let report = rig.time_out();
    assert_eq!(report.cause(), Cause::Checking, "{report}");
}
