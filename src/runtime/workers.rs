//! An elastic set of threads for calls that may block.
//!
//! While jobs are queued, some worker is *free*: awake and bound to look at the queue. The last
//! free worker to take a job finds another for the rest. So a job never waits behind a call that
//! hangs, and a thread is added only when every other is inside a call.

use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use crate::sync::{self, Mutex, MutexGuard, Parker};

/// A call that may block. It returns its bookkeeping, which must not block: the worker already
/// counts as free while it runs that, so a job that follows from a call needs no second thread.
pub(crate) type Job = Box<dyn FnOnce() -> Box<dyn FnOnce()> + Send>;

pub(crate) struct Workers {
    roster: Mutex<Roster>,
    linger: Duration,
    /// Called when a thread does not start, to have `submit` called again later.
    on_no_thread: fn(),
}

#[derive(Default)]
struct Roster {
    jobs: VecDeque<Job>,
    free: usize,
    /// Each with its thread number. The last to park is the first to wake: its cache is warm, and
    /// the others get to retire.
    parked: Vec<(usize, Parker)>,
}

impl Workers {
    pub(crate) fn new(linger: Duration, on_no_thread: fn()) -> Arc<Self> {
        Arc::new(Self {
            roster: Mutex::new(Roster::default()),
            linger,
            on_no_thread,
        })
    }

    pub(crate) fn submit(self: &Arc<Self>, jobs: Vec<Job>) -> io::Result<()> {
        let mut roster = self.roster.lock();
        roster.jobs.extend(jobs);
        self.find_worker(roster)
    }

    /// Wakes or starts a worker if jobs are queued and none is free.
    fn find_worker(self: &Arc<Self>, mut roster: MutexGuard<'_, Roster>) -> io::Result<()> {
        if roster.jobs.is_empty() || roster.free > 0 {
            return Ok(());
        }
        roster.free += 1;
        let parked = roster.parked.pop();
        drop(roster);
        if let Some((_, worker)) = parked {
            worker.unpark();
            return Ok(());
        }
        let workers = Arc::clone(self);
        sync::spawn("ebbpool-worker", move || workers.work()).inspect_err(|_| {
            self.roster.lock().free -= 1;
            (self.on_no_thread)();
        })
    }

    fn work(self: &Arc<Self>) {
        let parker = Parker::new();
        while let Some(job) = self.next_job(&parker) {
            // Jobs catch a manager's panics. These catch one in a destructor that runs late.
            let bookkeeping = catch_unwind(AssertUnwindSafe(job));
            self.roster.lock().free += 1;
            let _ = catch_unwind(AssertUnwindSafe(|| bookkeeping.map(|run| run())));
        }
    }

    /// Takes a job, and sleeps for one if need be. `None` retires the worker.
    fn next_job(self: &Arc<Self>, parker: &Parker) -> Option<Job> {
        let me = sync::thread_number();
        let mut roster = self.roster.lock();
        loop {
            roster.free -= 1;
            if let Some(job) = roster.jobs.pop_front() {
                let _ = self.find_worker(roster);
                return Some(job);
            }
            roster.parked.push((me, parker.clone()));
            let retire_at = sync::now() + self.linger;
            loop {
                drop(roster);
                let time_left = parker.park_until(retire_at);
                roster = self.roster.lock();
                match roster.parked.iter().position(|(worker, _)| *worker == me) {
                    None => break,
                    Some(_) if time_left => {}
                    Some(place) => {
                        roster.parked.remove(place);
                        return None;
                    }
                }
            }
        }
    }
}
