//! How long a busy machine keeps the client's threads from running.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::Duration;

use super::report;
use crate::faults::protocol::{Event, Span, now};

/// The time that one thread has spent ready to run and waiting for a core. The file stays open,
/// because one fault leaves no descriptors.
pub(super) struct QueueClock(File);

impl QueueClock {
    pub(super) fn of_this_thread() -> Self {
        Self(File::open("/proc/thread-self/schedstat").unwrap())
    }

    pub(super) fn read(&self) -> Duration {
        let mut buffer = [0; 64];
        let length = self.0.read_at(&mut buffer, 0).unwrap();
        let fields = String::from_utf8_lossy(&buffer[..length]);
        Duration::from_nanos(fields.split(' ').nth(1).unwrap().parse().unwrap())
    }
}

/// Sleeps briefly, and reports a late waking.
pub(super) fn measure_lag() {
    const NAP: Duration = Duration::from_millis(5);
    let from = now() + NAP;
    thread::sleep(NAP);
    let until = now();
    if until > from + NAP / 10 {
        report(Event::Lag(Span { from, until }));
    }
}
