//! A panic loses no slot, worker or wake-up.

use ebbpool::InternalError;

use crate::prelude::*;

/// r2d2 #31
#[test]
fn a_connection_that_is_dropped_in_a_panic_is_closed_once_with_no_second_panic() {
    for release in RELEASES {
        let rig = Rig::new(1).releasing(release);
        // Asking the manager now would be a panic in a panic.
        rig.fake.script_next(OnRelease, 1, Outcome::Panic);
        let loan = rig.get().unwrap();
        let borrower = thread::spawn(move || {
            let _loan = loan;
            panic_quietly()
        });
        assert!(borrower.join().is_err());
        let next = rig.get().unwrap();
        assert_eq!((next.id, rig.fake.ids(Close)), (2, vec![1]));
        assert_eq!(
            (rig.fake.count(Reset), rig.closes(CloseReason::Panicked)),
            (0, 1)
        );
    }
}

/// r2d2 #7
#[test]
fn each_method_may_panic_more_often_than_there_are_slots() {
    for step in [Connect, Check, Reset, Close, Classify, OnRelease] {
        let rig = Rig::with(2, |b| b.check_after(Duration::ZERO).keepalive(Some(ms(10))));
        Pooled::discard(rig.get().unwrap());
        rig.until(|status| status.size == 0);
        let before = rig.fake.count(step);
        rig.fake.script_next(step, 3, Outcome::Panic);
        if step == Classify {
            rig.fake.script_next(Connect, 3, PERMANENT);
        }
        let end_loan = if step == Close { Pooled::discard } else { drop };
        eventually(|| {
            crowd(3, |_| end_loan(rig.get().unwrap()));
            rig.fake.count(step) > before + 3 || step == Classify
        });

        drop(rig.lend(2));
        let pings = rig.fake.count(Check);
        eventually(|| rig.fake.count(Check) > pings + 2);
    }
}

#[test]
fn a_panic_in_the_first_connect_reaches_the_caller_with_its_message() {
    let rig = Rig::new(1);
    rig.fake.script_next(Connect, 1, Outcome::Panic);
    let error = rig.get().unwrap_err();
    assert_eq!(error.to_string(), "the manager panicked: as scripted");
    assert_matches!(error, Error::Internal(InternalError::Panic(_)));

    rig.fake.script_with(Connect, || {
        std::panic::resume_unwind(Box::new(format!("two\n{}", "lines")))
    });
    assert_says(rig.get().unwrap_err(), &[r"two\nlines"]);
    rig.fake
        .script_with(Connect, || std::panic::resume_unwind(Box::new(7)));
    assert_says(rig.get().unwrap_err(), &["the manager panicked"]);
}

#[test]
fn a_connection_whose_release_or_ping_panicked_is_never_lent_again() {
    for step in [OnRelease, Reset, Check] {
        let rig = Rig::with(1, |b| b.check_after(Duration::ZERO));
        rig.fake.script_next(step, 1, Outcome::Panic);
        drop(rig.get().unwrap());
        rig.until(|status| status.checking == 0);
        assert_eq!((rig.get().unwrap().id, rig.fake.ids(Close)), (2, vec![1]));
    }
}
