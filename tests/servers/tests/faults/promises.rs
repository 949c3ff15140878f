//! What must hold under any fault.

use std::time::Duration;

use server_tests::faults::{ACQUIRE_TIMEOUT, Audit, JobResult, Moment, Outcome, Rig};
use server_tests::{PASSWORD, eventually};

/// What a call may take beyond its due: a few turns of the scheduler. It may also have waited for
/// a lock that one of the pool's threads held, and their lag is not measured.
fn slack(outcome: &Outcome) -> Duration {
    Duration::from_millis(25) + 3 * outcome.worst_lag()
}

fn lag(outcome: &Outcome, from: Moment, length: Duration) -> Duration {
    outcome.lag_within(from, length) + 3 * outcome.worst_lag()
}

#[track_caller]
pub fn assert_on_time(outcome: &Outcome) {
    let (fault, slack) = (outcome.fault, slack(outcome));
    let (get, release) = (outcome.slowest_get(), outcome.slowest_release());
    assert!(
        get <= ACQUIRE_TIMEOUT + slack,
        "{fault:?}: a get took {get:?}; slack {slack:?}"
    );
    assert!(
        release <= slack,
        "{fault:?}: a release took {release:?}; slack {slack:?}"
    );
}

/// Holds something that took many steps to `limit`, not counting the lag in that time.
#[track_caller]
pub fn assert_within(outcome: &Outcome, from: Moment, took: Option<Duration>, limit: Duration) {
    let took = took.unwrap_or_else(|| panic!("never: {:?}", outcome.refusals().last()));
    let lag = lag(outcome, from, took);
    assert!(
        took <= limit + lag,
        "took {took:?}, not {limit:?}; lag {lag:?}"
    );
}

/// Every job that asked from `moment` on was served, unless lag ate up half of its wait.
#[track_caller]
pub fn assert_all_served(outcome: &Outcome, moment: Moment) {
    let jobs: Vec<_> = (outcome.jobs().iter())
        .filter(|job| job.asked >= moment)
        .collect();
    assert!(!jobs.is_empty());
    for job in jobs {
        let waited = job.answered - job.asked;
        let starved = matches!(job.result, JobResult::Refused(_))
            && waited >= ACQUIRE_TIMEOUT
            && lag(outcome, job.asked, waited) >= waited / 2;
        assert!(job.result == JobResult::Served || starved, "{job:?}");
    }
}

#[track_caller]
pub fn assert_no_secret(outcome: &Outcome) {
    assert_eq!(outcome.refusals().find(|e| e.contains(PASSWORD)), None);
}

/// Stops the load.
#[track_caller]
pub fn assert_writes_are_sound(rig: &Rig) -> usize {
    let audit = rig.audit();
    let sound = Audit {
        acknowledged: audit.acknowledged,
        ..Audit::default()
    };
    assert_eq!(audit, sound);
    assert!(audit.acknowledged > 0);
    audit.acknowledged
}

/// A quiet pool keeps its connections and one timer thread, and a dropped pool keeps nothing.
#[track_caller]
pub fn assert_nothing_is_left(rig: &Rig) {
    let baseline = rig.baseline();
    rig.wait_for_workers_to_retire();
    eventually("the pool, the proxy and the server agree", || {
        let [by_pool, by_proxy, by_server] = rig.open_connections();
        by_pool == by_proxy && by_server <= by_pool
    });
    rig.drop_pool();
    eventually("the descriptors are closed", || {
        rig.usage().descriptors == baseline.descriptors
    });
    eventually("the threads end", || {
        rig.usage().threads == baseline.threads
    });
}
