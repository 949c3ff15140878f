//! The real elastic workers.

use std::sync::Arc;

use loom_tests::model::{
    Latch, Unseen, advance, check, check_outcomes, race, settle, thread_number,
};
use loom_tests::runtime::real::{Errand, LINGER, Workers};

/// The threads that ran some jobs, in order.
#[derive(Clone, Default)]
struct Runs(Arc<Unseen<Vec<usize>>>);

impl Runs {
    fn job(&self) -> Errand {
        self.job_then(|| ())
    }

    fn job_then(&self, bookkeeping: impl FnOnce() + Send + 'static) -> Errand {
        let runs = Arc::clone(&self.0);
        let call = move || runs.with(|runs| runs.push(thread_number()));
        Errand::new(call, bookkeeping)
    }

    /// Checks that `jobs` ran, and returns on how many threads.
    fn threads_for(&self, jobs: usize) -> usize {
        let mut runs = self.0.load();
        assert!(runs.len() == jobs, "{} of {jobs} jobs ran", runs.len());
        runs.sort_unstable();
        runs.dedup();
        runs.len()
    }
}

fn retire_all() {
    settle();
    advance(LINGER);
}

#[test]
fn no_job_waits_behind_a_hung_call() {
    check(|| {
        let (workers, runs) = (Workers::default(), Runs::default());
        let latch = Arc::new(Latch::default());
        let hang = Arc::clone(&latch);
        race(|| {
            workers.submit([Errand::new(move || hang.wait(), || ())]);
            workers.submit([runs.job()]);
        });
        assert_eq!(runs.threads_for(1), 1);
        latch.open();
        retire_all();
    });
}

#[test]
fn no_job_is_left_to_a_worker_that_retires() {
    check_outcomes([1, 2], || {
        let (workers, runs) = (Workers::default(), Runs::default());
        workers.submit([runs.job()]);
        race(|| {
            advance(LINGER);
            workers.submit([runs.job()]);
        });
        retire_all();
        runs.threads_for(2)
    });
}

/// The worker is in its bookkeeping, on its way to sleep, or asleep.
#[test]
fn no_thread_is_added_while_a_worker_is_free() {
    check(|| {
        let (workers, runs) = (Workers::default(), Runs::default());
        let called = Arc::new(Latch::default());
        let signal = Arc::clone(&called);
        race(|| {
            workers.submit([runs.job_then(move || signal.open())]);
            called.wait();
            workers.submit([runs.job()]);
        });
        assert_eq!(runs.threads_for(2), 1);
        retire_all();
    });
}
