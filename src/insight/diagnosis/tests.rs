//! The thresholds between verdicts, which a real pool cannot be steered onto.

use std::panic::Location;

use super::Verdict::*;
use super::*;
use crate::insight::{CloseReason, Meter};
use crate::policy::Time;

const MS: Duration = Duration::from_millis(1);

/// A pool of ten that has served 100 callers on time, with holds of 10 ms.
struct Case {
    evidence: Evidence,
    snapshot: Snapshot,
    /// The age of each loan, in milliseconds.
    loans: Vec<u32>,
}

fn snapshot() -> Snapshot {
    let mut status = Status::default();
    (status.open, status.ceiling, status.max_size) = (10, 10, 10);
    Snapshot {
        status,
        ..Snapshot::default()
    }
}

/// Loans that all took this many milliseconds.
fn holds(millis: u32) -> Holds {
    Holds {
        lower_quartile: millis * MS,
        median: millis * MS,
        mean: millis * MS,
        longest: millis * MS,
    }
}

impl Case {
    /// Callers queued for two seconds, with this many lent and the rest in resets.
    fn queue(&mut self, lent: usize, late: u64) -> &mut Self {
        let mut load = Load::default();
        (load.lent, load.resetting) = (lent, 10 - lent);
        self.evidence.recent.observe(2000 * MS, &load, 10);
        self.evidence.recent.late = late;
        self
    }
}

/// Asserts that the verdict changes between `value` and the next.
#[track_caller]
fn assert_threshold(value: u32, verdicts: [Verdict; 2], change: fn(&mut Case, u32)) {
    let judge = |value| {
        let mut case = Case {
            evidence: Evidence {
                recent: Recent::default(),
                target_wait: 20 * MS,
                current_holds: holds(10),
                usual_holds: Some(holds(10)),
            },
            snapshot: snapshot(),
            loans: Vec::new(),
        };
        case.evidence.recent.loans = 100;
        change(&mut case, value);
        let holder = |&age| Holder {
            connection: 1,
            location: Location::caller(),
            held: age * MS,
        };
        let holders = case.loans.iter().map(holder).collect::<Vec<_>>();
        case.snapshot.status.in_use = holders.len();
        case.snapshot.holders = Holders::new(&holders);
        Diagnosis::new(case.evidence, &case.snapshot).verdict()
    };
    assert_eq!([value, value + 1].map(judge), verdicts);
}

#[test]
fn a_pool_suffers_once_over_5_percent_are_late_or_one_has_waited_five_targets() {
    assert_threshold(5, [Healthy, Undersized], |c, late| {
        _ = c.queue(10, late.into())
    });
    assert_threshold(100, [Healthy, Undersized], |c, waited| {
        c.queue(10, 0).snapshot.oldest_wait = waited * MS;
    });
    assert_threshold(20, [Healthy, Undersized], |c, waited| {
        (
            c.queue(10, 0).snapshot.status.waiting,
            c.snapshot.oldest_wait,
        ) = (6, waited * MS);
    });
}

#[test]
fn a_pool_is_full_from_60_percent_lent_and_its_server_slow_past_twice_the_usual_hold() {
    assert_threshold(5, [SlowPings, Undersized], |c, lent| {
        _ = c.queue(lent as usize, 50)
    });
    assert_threshold(20, [Undersized, ServerSlow], |c, hold| {
        c.queue(10, 50).evidence.current_holds = holds(hold);
    });
    assert_threshold(21, [Undersized, ServerSlow], |c, age| {
        c.queue(10, 50).loans = vec![age; 10]
    });
}

#[test]
fn more_slow_loans_in_the_mix_are_no_slow_server_until_the_quick_ones_slow_too() {
    assert_threshold(20, [Undersized, ServerSlow], |c, quick| {
        c.queue(10, 50).loans = vec![900, 800, 700, 600, 500, 400, 300, 200, 100, 1];
        c.evidence.current_holds = Holds {
            lower_quartile: quick * MS,
            ..holds(1000)
        };
    });
}

#[test]
fn loans_are_too_long_once_half_have_lasted_a_second_and_ten_holds() {
    assert_threshold(999, [ServerSlow, HeldTooLong], |c, age| {
        c.queue(10, 50).loans = vec![age; 10]
    });
    assert_threshold(1999, [ServerSlow, HeldTooLong], |c, age| {
        (c.queue(10, 50).loans, c.evidence.current_holds) = (vec![age; 10], holds(200));
        c.evidence.usual_holds = Some(holds(200));
    });
    assert_threshold(4, [Undersized, HeldTooLong], |c, long| {
        c.queue(10, 50).loans = (0..10).map(|loan| u32::from(loan < long) * 5000).collect();
    });
}

#[test]
fn churn_takes_ten_losses_and_twice_the_size() {
    assert_threshold(19, [Healthy, Churning], |c, lost| {
        c.evidence.recent.losses = lost.into()
    });
    assert_threshold(9, [Healthy, Churning], |c, lost| {
        (c.evidence.recent.losses, c.snapshot.status.open) = (lost.into(), 1);
    });
}

#[test]
fn a_pool_that_is_known_to_serve_nobody_is_not_healthy_however_long_it_is_unused() {
    type Change = fn(&mut Snapshot);
    let verdict_if = |change: Change| {
        let mut empty = snapshot();
        empty.status.open = 0;
        change(&mut empty);
        Meter::new(20 * MS, Time::ZERO).diagnose(&empty).verdict()
    };
    assert_eq!(verdict_if(|_| {}), Healthy);
    let cases: [(Change, _); 9] = [
        (|s| s.failure = Some(Failure::Transient), ServerUnreachable),
        (|s| s.failure = Some(Failure::Permanent), ServerUnreachable),
        (|s| s.failure = Some(Failure::ServerFull), ServerFull),
        (|s| s.connects_hang = true, ServerUnreachable),
        (|s| s.status.stuck = 10, ServerUnreachable),
        (|s| s.pings_hang = true, SlowPings),
        (|s| (s.at_limit, s.status.waiting) = (true, 1), LimitReached),
        (|s| s.lacks_threads = true, NoThreads),
        (|s| s.closed = true, Closed),
    ];
    for (change, expected) in cases {
        assert_eq!(verdict_if(change), expected);
    }
}

#[test]
fn trouble_is_remembered_for_five_to_ten_seconds() {
    let verdict_at = |turns: &[u32]| {
        let mut meter = Meter::new(20 * MS, Time::ZERO);
        (0..20).for_each(|_| meter.on_close(CloseReason::Broken, 1));
        turns
            .iter()
            .for_each(|&at| meter.advance(Time::ZERO + at * MS));
        meter.diagnose(&snapshot()).verdict()
    };
    let turns: [&[u32]; 4] = [&[9_999], &[5_000, 9_999], &[10_000], &[9_000, 10_000]];
    assert_eq!(
        turns.map(verdict_at),
        [Churning, Churning, Healthy, Healthy]
    );
}
