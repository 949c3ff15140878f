//! Rules that depend on exact times or counts.

use std::time::Duration;

use super::{MS, Rig};
use crate::config::Config;
use crate::core::{Gate, Task, Wake};
use crate::error::Cause;
use crate::insight::Verdict;
use crate::manager::{Failure, Release};
use crate::policy::Time;
use crate::virtual_pool::{Virtual, clocks};

const MICRO: Duration = Duration::from_micros(1);
const SECOND: Duration = Duration::from_secs(1);

fn sized(min: usize, max: usize) -> Config {
    Config {
        min_size: Some(min),
        max_size: max,
        ..Config::default()
    }
}

impl Rig {
    /// With `open` connections, all idle.
    fn filled(config: Config, open: usize) -> Self {
        let mut rig = Self::new(config);
        rig.lend(open);
        rig.release_all(Release::Reuse);
        rig
    }

    fn count(&self, kind: fn(&Task<Virtual>) -> bool) -> usize {
        self.calls.iter().filter(|(_, task, _)| kind(task)).count()
    }

    fn connecting(&self) -> usize {
        self.count(|task| matches!(task, Task::Connect))
    }

    /// Lets `span` go by, and then the calls pass that were under way at its start.
    fn finish_after(&mut self, span: Duration) {
        let calls = self.calls.len();
        self.pass(span);
        (0..calls).for_each(|_| self.finish(0, None));
    }

    fn verdict(&mut self) -> Verdict {
        let verdict = self.pool.core.diagnose(clocks(self.now)).verdict();
        self.take_effects();
        verdict
    }

    /// Whether the borrower can return its connection and have it back ahead of the waiters.
    fn overtakes(&mut self) -> bool {
        self.release(0, Release::Reuse);
        let caller = self.get();
        !self.waiting.contains_key(&caller)
    }
}

#[test]
fn the_gate_admits_whom_it_says_whatever_the_lowest_bit_of_its_time() {
    for until in [Time(10), Time(11)] {
        for returns in [false, true] {
            let gate = Gate::new(until, returns);
            let newcomers = [9, 11].map(|now| gate.admits_newcomer(&clocks(Time(now))));
            assert_eq!((newcomers, gate.admits_return()), ([true, false], returns));
        }
    }
}

#[test]
fn a_newcomer_overtakes_for_a_millisecond_and_for_100_microseconds_after_a_waiter_is_served() {
    let mut rig = Rig::filled(sized(1, 1), 1);
    rig.lend(1);
    (0..50).for_each(|_| assert!(rig.overtakes()));
    (0..3).for_each(|_| _ = rig.get());
    rig.pass(999 * MICRO);
    assert!(rig.overtakes());
    rig.pass(MICRO);
    assert!(!rig.overtakes());
    rig.pass(99 * MICRO);
    assert!(rig.overtakes());
    rig.pass(MICRO);
    assert!(!rig.overtakes());
    assert_eq!(Vec::from_iter(rig.waiting.into_keys()), [55, 57, 59]);
}

#[test]
fn where_holds_are_long_no_old_waiter_is_overtaken() {
    let mut rig = Rig::new(sized(2, 2));
    rig.lend(2);
    (0..3).for_each(|_| _ = rig.get());
    rig.pass(MS);
    assert!(!rig.overtakes() && !rig.overtakes());
}

#[test]
fn one_death_among_200_idle_connections_keeps_four_workers_busy_until_all_are_checked() {
    let mut rig = Rig::filled(sized(200, 200), 200);
    rig.lend(1);
    rig.release(0, Release::Broken);
    let mut rounds = 0;
    while !rig.calls.is_empty() {
        rig.pass(60 * MS);
        assert_eq!(rig.calls.len(), 4);
        rig.finish_after(Duration::ZERO);
        rounds += 1;
    }
    assert_eq!((rounds, rig.status().idle), (50, 199));
}

#[test]
fn background_calls_that_have_run_for_a_second_make_room_for_others() {
    let mut rig = Rig::filled(sized(20, 20), 20);
    rig.pool.core.invalidate(clocks(rig.now));
    rig.take_effects();
    let closing = [999 * MS, MS, SECOND].map(|span| {
        rig.pass(span);
        rig.calls.len()
    });
    assert_eq!(closing, [4, 8, 12]);
}

#[test]
fn a_caller_does_not_wait_behind_background_closes_for_a_slot() {
    let mut rig = Rig::filled(sized(20, 20), 20);
    rig.pool.core.invalidate(clocks(rig.now));
    rig.take_effects();
    rig.pass(50 * MS);
    rig.get();
    assert_eq!(rig.calls.len(), 5);
}

#[test]
fn silent_connections_do_not_keep_the_workers_from_a_connect() {
    for callers in [1, 5] {
        let config = Config {
            max_workers: Some(2),
            ..sized(2, 20)
        };
        let mut rig = Rig::filled(config, 10);
        rig.pass(2 * SECOND);
        (0..callers).for_each(|_| _ = rig.get());
        rig.pass(50 * MS);
        assert_eq!((rig.connecting(), rig.calls.len()), (1, 2));
    }
}

#[test]
fn a_reset_that_was_put_off_runs_only_if_the_connection_stays_idle() {
    let config = Config {
        check_after: Duration::MAX,
        ..sized(1, 1)
    };
    let mut rig = Rig::filled(config, 1);
    for _ in 0..100 {
        rig.get();
        rig.release(0, Release::ResetIfIdle);
        rig.pass(50 * MS);
        assert!(rig.calls.is_empty());
    }
    rig.pass(SECOND);
    assert_eq!(rig.count(|task| matches!(task, Task::Reset(_))), 1);
    rig.run();
    rig.pass(10 * SECOND);
    assert!(rig.calls.is_empty());
}

#[test]
fn reading_the_figures_leaves_the_gate_open_and_the_idle_queue_full() {
    let mut rig = Rig::filled(sized(3, 3), 3);
    assert_eq!(rig.pool.core.stats(clocks(rig.now)).hold.count(), 3);
    rig.verdict();
    let loans = [0, 1, 2].map(|caller| rig.pool.get(rig.now, caller));
    assert!(loans.iter().all(Result::is_ok));
}

#[test]
fn few_of_many_loans_are_timed_yet_they_stand_for_all() {
    let mut rig = Rig::filled(sized(1, 1), 1);
    let mut timed = 0;
    for _ in 0..100_000 {
        rig.get();
        timed += usize::from(!rig.loans[0].is_routine(rig.now));
        rig.now = rig.now + 5 * MICRO;
        rig.release(0, Release::Reuse);
    }
    let hold = rig.pool.core.stats(clocks(rig.now)).hold;
    assert!((64..200).contains(&timed), "{timed}");
    assert_eq!((hold.count(), hold.sum()), (100_001, 500 * MS));
}

#[test]
fn a_new_connection_times_few_of_its_loans_only_if_they_are_tiny() {
    for (hold, expected) in [(MICRO, 4..10), (5 * MICRO, 60..61)] {
        let (mut rig, mut timed) = (Rig::filled(sized(1, 1), 1), 0);
        for _ in 0..60 {
            rig.get();
            timed += usize::from(!rig.loans[0].is_routine(rig.now));
            rig.now = rig.now + hold;
            rig.release(0, Release::Reuse);
        }
        assert!(expected.contains(&timed), "{timed} for {hold:?}");
    }
}

#[test]
fn tiny_loans_do_not_stand_for_the_longer_ones_between_them() {
    let mut rig = Rig::filled(sized(1, 1), 1);
    for hold in [Duration::ZERO, Duration::ZERO, 10 * MS].repeat(20) {
        rig.get();
        rig.run();
        rig.pass(hold);
        rig.release(0, Release::Reuse);
        rig.pass(40 * MS);
    }
    let hold = rig.pool.core.stats(rig.clocks()).hold;
    assert_eq!(hold.sum(), 200 * MS);
}

#[test]
fn a_large_pool_lists_its_holders_once_for_many_refusals() {
    let mut rig = Rig::new(Config {
        max_waiters: 0,
        ..sized(1000, 1000)
    });
    rig.lend(1000);
    let held = [Duration::ZERO, 19 * MS, MS].map(|span| {
        rig.now = rig.now + span;
        rig.get();
        rig.errors.pop().unwrap().report().unwrap().holders()[0].held
    });
    assert_eq!(held, [Duration::ZERO, Duration::ZERO, 20 * MS]);
}

#[test]
fn a_caller_who_is_served_at_its_deadline_starts_no_connect() {
    let mut rig = Rig::new(sized(0, 2));
    rig.lend(1);
    let caller = rig.get();
    rig.release(0, Release::Reuse);
    rig.poll(caller, Wake::TimedOut);
    assert_eq!((rig.loans.len(), rig.connects), (1, 1));
}

#[test]
fn an_error_blames_what_holds_the_slots_that_are_not_lent() {
    let blamed = |returned: usize, wait: Duration| {
        let mut rig = Rig::new(Config {
            max_abandoned: Some(0),
            ..sized(4, 4)
        });
        rig.lend(4);
        (0..returned).for_each(|_| rig.release(0, Release::Reset));
        rig.pass(wait);
        let caller = rig.get();
        rig.poll(caller, Wake::TimedOut);
        rig.errors[0].report().unwrap().cause()
    };
    assert_eq!(blamed(0, MS), Cause::AllLent);
    assert_eq!(blamed(3, MS), Cause::Checking);
    assert_eq!(blamed(3, 5 * SECOND), Cause::Stuck);
}

#[test]
fn a_short_spike_opens_four_at_most_whatever_came_before() {
    for earlier_hold in [MS, 100 * MS, 400 * MS] {
        let mut rig = Rig::new(sized(5, 50));
        (0..5).for_each(|_| _ = rig.get());
        (0..2).for_each(|_| rig.finish_after(150 * MS));
        rig.pass(earlier_hold);
        rig.release_all(Release::Reuse);
        (0..50).for_each(|_| _ = rig.get());
        while !rig.loans.is_empty() {
            rig.pass(2 * MS);
            (0..rig.loans.len()).for_each(|_| rig.release(0, Release::Reuse));
            while let Some(&caller) = rig.woken.first() {
                rig.poll(caller, Wake::Woken);
            }
        }
        assert!(rig.waiting.is_empty() && rig.connecting() <= 4);
    }
}

#[test]
fn one_thread_that_outruns_its_resets_opens_three() {
    let mut rig = Rig::new(Config::default());
    for _ in 0..2000 {
        rig.get();
        while rig.loans.is_empty() {
            rig.pass(5 * MS);
            // Connects are the quicker, which is the worst case.
            let connect = (rig.calls.iter()).position(|call| matches!(call.1, Task::Connect));
            rig.finish(connect.unwrap_or(0), None);
        }
        rig.release(0, Release::Reset);
    }
    assert_eq!(rig.connects, 3);
}

#[test]
fn a_slow_connect_is_usual_once_one_has_succeeded() {
    let mut rig = Rig::new(Config::default());
    rig.get();
    rig.finish_after(3 * SECOND);
    assert_ne!(rig.verdict(), Verdict::ServerUnreachable);
    (0..rig.calls.len()).for_each(|_| rig.finish(0, Some(Failure::Transient)));
    rig.pass(SECOND);
    rig.get();
    rig.pass(3 * SECOND);
    assert_eq!(rig.connecting(), 1);
}

#[test]
fn connects_in_flight_holds_for_a_warm_up_and_a_refill_too() {
    let mut config = sized(200, 200);
    config.tuning.connects_in_flight = Some(2);
    let mut rig = Rig::new(config);
    let fill = |rig: &mut Rig| {
        rig.take_effects();
        let mut most = 0;
        while !rig.calls.is_empty() {
            most = most.max(rig.connecting());
            rig.finish(0, None);
        }
        assert_eq!((most, rig.status().idle), (2, 200));
    };
    rig.pool.core.begin_warm_up(clocks(rig.now));
    fill(&mut rig);
    (rig.pool.core.end_warm_up(clocks(rig.now), rig.now)).unwrap();
    rig.pool.core.invalidate(clocks(rig.now));
    fill(&mut rig);
}

#[test]
fn a_pool_whose_server_is_down_is_never_healthy_and_a_probe_alone_finds_the_server_back() {
    let mut rig = Rig::new(Config::default());
    rig.get();
    for _ in 0..60 {
        rig.finish(0, Some(Failure::Transient));
        rig.pass(SECOND);
        assert_eq!(rig.verdict(), Verdict::ServerUnreachable);
    }
    rig.finish(0, None);
    assert_eq!(rig.verdict(), Verdict::Healthy);
}

#[test]
fn a_probe_does_not_try_wrong_credentials_again() {
    let mut rig = Rig::new(Config::default());
    rig.get();
    rig.finish(0, Some(Failure::Permanent));
    rig.pass(60 * SECOND);
    assert_eq!(
        (rig.verdict(), rig.connects),
        (Verdict::ServerUnreachable, 1)
    );
}

#[test]
fn a_pool_that_could_serve_nobody_is_not_healthy_though_nobody_calls() {
    let config = Config {
        max_abandoned: Some(0),
        ..sized(2, 2)
    };
    let mut rig = Rig::new(config);
    rig.lend(2);
    rig.pass(60 * SECOND);
    assert_eq!(rig.verdict(), Verdict::HeldTooLong);
    rig.release_all(Release::Reset);
    rig.pass(SECOND);
    assert_eq!(rig.verdict(), Verdict::SlowPings);
    rig.pass(60 * SECOND);
    assert_eq!(rig.verdict(), Verdict::ServerUnreachable);
    rig.pool.core.close(clocks(rig.now));
    assert_eq!(rig.verdict(), Verdict::Closed);
}

#[test]
fn a_verified_connection_is_found_behind_stale_ones_in_the_reserve() {
    let config = Config {
        check_after: 5 * SECOND,
        ..sized(4, 4)
    };
    let mut rig = Rig::filled(config, 4);
    rig.pass(6 * SECOND);
    rig.lend(1);
    rig.release(0, Release::Reuse);
    rig.pass(2 * SECOND);
    rig.get();
    assert_eq!((rig.loans.len(), rig.calls.len()), (1, 0));
}
