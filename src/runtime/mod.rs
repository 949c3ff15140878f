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
use crate::sync;

/// How long a thread with nothing to do stays.
const LINGER: Duration = Duration::from_secs(5);

/// How soon to try again for a worker that did not start.
const RETRY: Duration = Duration::from_millis(100);

static WORKERS: LazyLock<Arc<Workers>> = LazyLock::new(|| Workers::new(LINGER, retry_soon));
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

fn retry_soon() {
    // If the timer does not start either, it keeps the alarm until a pool's next turn starts it.
    let _ = set_alarm(Arc::<Workers>::downgrade(&WORKERS), sync::now() + RETRY);
}

impl Alarm for Workers {
    fn ring(self: Arc<Self>) {
        let _ = self.submit(Vec::new());
    }
}
