//! The threads that all pools in a process share: elastic workers and one timer.

mod timer;
mod workers;

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;
use std::{io, process};

pub(crate) use timer::Alarm;
use timer::Timer;
pub(crate) use workers::Job;
use workers::Workers;

use crate::policy::Time;
use crate::sync;

/// How long a thread with nothing to do stays.
const LINGER: Duration = Duration::from_secs(5);

/// How soon to try again for a worker that did not start.
const RETRY: Duration = Duration::from_millis(100);

pub(crate) struct Runtime {
    process: u32,
    workers: Arc<Workers>,
    timer: Arc<Timer>,
    /// Threads do not survive `fork`, so a child puts a runtime of its own here.
    child: OnceLock<Box<Runtime>>,
}

impl Runtime {
    /// This process's runtime.
    pub(crate) fn current() -> &'static Self {
        static FIRST: OnceLock<Runtime> = OnceLock::new();
        let mut runtime = FIRST.get_or_init(Self::new);
        while runtime.child.get().is_some() || runtime.process != process::id() {
            runtime = runtime.child.get_or_init(|| Box::new(Self::new()));
        }
        runtime
    }

    fn new() -> Self {
        Self {
            process: process::id(),
            workers: Workers::new(LINGER, retry_soon),
            timer: Timer::new(LINGER),
            child: OnceLock::new(),
        }
    }

    /// Queues `jobs` and finds a worker for the queue. They stay queued if no thread will start.
    pub(crate) fn submit(&self, jobs: Vec<Job>) -> io::Result<()> {
        self.workers.submit(jobs)
    }

    /// Rings `alarm` at `time`, unless it is set to ring earlier.
    pub(crate) fn set_alarm(&self, alarm: Weak<dyn Alarm>, time: Time) -> io::Result<()> {
        self.timer.set(alarm, time)
    }

    pub(crate) fn cancel_alarm(&self, alarm: Weak<dyn Alarm>) {
        self.timer.cancel(&alarm);
    }
}

fn retry_soon() {
    let runtime = Runtime::current();
    let workers = Arc::<Workers>::downgrade(&runtime.workers);
    // If the timer does not start either, it keeps the alarm until a pool's next step starts it.
    let _ = runtime.set_alarm(workers, sync::now() + RETRY);
}

impl Alarm for Workers {
    fn ring(self: Arc<Self>) {
        let _ = self.submit(Vec::new());
    }
}
