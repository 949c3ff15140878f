//! One fault at a time.

use std::time::Duration;

use server_tests::faults::{
    CHECK_TIMEOUT, Contender, FEW, Fault, MAX_SIZE, Outcome, PROMPTLY, Rig,
};

use crate::on_each_server;
use crate::promises::*;

/// How long a fault leaves a pool with no way to know that it is over.
fn blind_time(outcome: &Outcome) -> Duration {
    match outcome.fault {
        // A second connect starts beside one that has run this long.
        Fault::StalledHandshakes => Duration::from_secs(1),
        // The longest pause between probes.
        Fault::ConnectionLimit => Duration::from_secs(5),
        // The pause starts at 2 s, and doubles if a busy machine draws the fault out beyond that.
        Fault::ChangedPassword => match outcome.lifted - outcome.began {
            length if length.as_secs() < 2 => Duration::from_secs(2),
            length => length + Duration::from_secs(2),
        },
        _ => Duration::ZERO,
    }
}

/// Asserts all that holds under any fault, and what `also` adds.
fn survives(contender: Contender, fault: Fault, also: impl Fn(&Outcome) + Sync) {
    on_each_server(contender, &[false, true], |rig| {
        let outcome = rig.suffer(fault);
        println!("{:?}: {outcome}", rig.kind);
        assert_on_time(&outcome);
        assert_bounded(&rig, &outcome);
        assert_no_secret(&outcome);

        let (lifted, recovery) = (outcome.lifted, outcome.recovery());
        assert_within(&outcome, lifted, recovery, blind_time(&outcome) + PROMPTLY);
        assert_all_served(&outcome, lifted + recovery.unwrap().max(PROMPTLY));
        also(&outcome);

        assert_writes_are_sound(&rig);
        assert_eq!(rig.capacity(), MAX_SIZE);
        assert_nothing_is_left(&rig);
    });
}

fn assert_bounded(rig: &Rig, outcome: &Outcome) {
    let bound = match rig.contender {
        Contender::Strict => MAX_SIZE,
        _ => MAX_SIZE + outcome.abandoned().min(MAX_SIZE),
    };
    let (sockets, sessions) = (outcome.most_clients, outcome.most_sessions());
    assert!(sockets <= bound, "{sockets} sockets");
    // A call keeps to its timeout and its socket is closed, but the server cannot notice.
    let bound = match outcome.fault {
        Fault::FrozenBackends | Fault::SilentLinks => 2 * MAX_SIZE,
        _ => bound,
    };
    assert!((1..=bound).contains(&sessions), "{sessions} sessions");
}

#[track_caller]
fn assert_a_refusal_says(outcome: &Outcome, any_of: &[&str]) {
    let refusals: Vec<_> = outcome.refusals().map(str::to_lowercase).collect();
    let says_it = |error: &String| any_of.iter().any(|words| error.contains(words));
    assert!(refusals.iter().any(says_it), "{refusals:#?}");
}

fn assert_each_connection_fails_once_at_most(outcome: &Outcome) {
    assert!(outcome.failed() <= MAX_SIZE, "{} failed", outcome.failed());
}

fn assert_stuck_connections_are_replaced(outcome: &Outcome) {
    let gap = outcome.longest_gap();
    assert_within(outcome, outcome.began, gap, CHECK_TIMEOUT + PROMPTLY);
}

#[test]
fn a_restart_is_ridden_out_without_a_storm_of_connects() {
    survives(Contender::Ebbpool, Fault::Restart, |outcome| {
        assert_a_refusal_says(outcome, &["connect"]);
        // One for each slot, a few quick retries, and then at most five a second.
        let most =
            MAX_SIZE + 5 + 5 * (outcome.lifted - outcome.began).as_secs_f64().ceil() as usize;
        assert!(outcome.connects <= most, "{} connects", outcome.connects);
    });
}

#[test]
fn killed_connections_fail_one_job_each_at_most() {
    let also = assert_each_connection_fails_once_at_most;
    survives(Contender::Ebbpool, Fault::KilledConnections, also);
}

#[test]
fn connections_killed_soon_after_a_ping_fail_one_job_each_at_most() {
    let also = assert_each_connection_fails_once_at_most;
    survives(Contender::Ebbpool, Fault::KilledWhileIdle, also);
}

#[test]
fn the_servers_idle_timeout_fails_nobody() {
    survives(Contender::Ebbpool, Fault::IdleTimeout, |outcome| {
        assert_all_served(outcome, outcome.began);
    });
}

#[test]
fn frozen_backends_are_replaced_while_still_frozen() {
    let also = assert_stuck_connections_are_replaced;
    survives(Contender::Ebbpool, Fault::FrozenBackends, also);
}

#[test]
fn silent_links_are_replaced_while_still_silent() {
    let also = assert_stuck_connections_are_replaced;
    survives(Contender::Ebbpool, Fault::SilentLinks, also);
}

#[test]
fn callers_time_out_during_a_partition() {
    survives(Contender::Ebbpool, Fault::Partition, |outcome| {
        assert_a_refusal_says(outcome, &["timed out"]);
    });
}

#[test]
fn stalled_handshakes_do_not_hold_up_later_ones() {
    survives(Contender::Ebbpool, Fault::StalledHandshakes, |outcome| {
        assert_a_refusal_says(outcome, &["opening"]);
    });
}

#[test]
fn callers_share_what_a_full_server_allows() {
    survives(Contender::Ebbpool, Fault::ConnectionLimit, |outcome| {
        let served = outcome.served_after(outcome.began).unwrap();
        assert_all_served(outcome, outcome.began + served.max(PROMPTLY));
        // One for each slot, those that fit once more, and probes that back off.
        let most = MAX_SIZE + 3 * FEW + 5;
        assert!(outcome.connects <= most, "{} connects", outcome.connects);
    });
}

#[test]
fn a_changed_password_is_reported_and_not_hammered() {
    survives(Contender::Ebbpool, Fault::ChangedPassword, |outcome| {
        assert_a_refusal_says(outcome, &["authentication failed"]);
        // One for each slot, and one beside any login that takes a second.
        let most = MAX_SIZE + (outcome.lifted - outcome.began).as_secs() as usize;
        assert!(outcome.connects <= most, "{} logins", outcome.connects);
    });
}

#[test]
fn running_out_of_descriptors_loses_no_slot() {
    survives(Contender::Ebbpool, Fault::NoDescriptors, |outcome| {
        assert_a_refusal_says(outcome, &["too many open files"]);
    });
}

mod with_no_call_abandoned {
    use super::*;

    #[test]
    fn frozen_backends_keep_the_bound() {
        survives(Contender::Strict, Fault::FrozenBackends, |_| ());
    }

    #[test]
    fn silent_links_keep_the_bound() {
        survives(Contender::Strict, Fault::SilentLinks, |_| ());
    }

    #[test]
    fn a_partition_keeps_the_bound() {
        survives(Contender::Strict, Fault::Partition, |_| ());
    }

    #[test]
    fn stalled_handshakes_keep_the_bound() {
        survives(Contender::Strict, Fault::StalledHandshakes, |_| ());
    }
}
