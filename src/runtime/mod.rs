//! The threads that all pools share: elastic workers and one timer.

mod timer;
mod workers;

use std::io;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

pub(crate) use timer::Alarm;
use timer::Timer;
pub(crate) use workers::Job;
use workers::Workers;

use crate::policy::Time;

/// How long a thread with nothing to do stays.
const LINGER: Duration = Duration::from_secs(5);

static WORKERS: LazyLock<Arc<Workers>> = LazyLock::new(|| Workers::new(LINGER));
static TIMER: LazyLock<Arc<Timer>> = LazyLock::new(|| Timer::new(LINGER));

/// Queues `jobs` and finds a worker for the queue. They stay queued if no thread will start.
pub(crate) fn submit(jobs: Vec<Job>) -> io::Result<()> {
    WORKERS.submit(jobs)
}

/// Rings `alarm` at `time`, unless it is set to ring earlier.
pub(crate) fn set_alarm(alarm: Weak<dyn Alarm>, time: Time) -> io::Result<()> {
    TIMER.set(alarm, time)
}

pub(crate) fn cancel_alarm(alarm: Weak<dyn Alarm>) {
    TIMER.cancel(&alarm);
}
