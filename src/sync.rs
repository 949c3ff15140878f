//! Every lock, atomic, channel, thread and clock that the pool uses.
//!
//! The loom models compile the rest of the pool against their own version of this file.

use std::io;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

pub(crate) use crossbeam_channel::{Receiver, Sender, bounded};
pub(crate) use crossbeam_utils::atomic::AtomicCell;
pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::policy::Time;

/// A value that one thread writes and reports read. It orders nothing, so loom leaves it out.
pub(crate) type Gauge<T> = AtomicCell<T>;

/// How many lanes stand in front of the idle queue.
pub(crate) const LANES: usize = 8;

/// Whether to time a sample of loans.
pub(crate) const TIMES_LOANS: bool = true;

/// Numbers threads in the order in which they first ask.
#[inline]
pub(crate) fn thread_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static NUMBER: usize = NEXT.fetch_add(1, Ordering::Relaxed));
    NUMBER.with(|number| *number)
}

/// The exact time.
pub(crate) fn now() -> Time {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    Time::ZERO + ORIGIN.elapsed()
}

/// The time of the kernel's last tick, which costs a fraction of [`now`]. It has its own origin.
#[inline]
pub(crate) fn rough_now() -> Time {
    let ticks = coarsetime::Instant::now_without_cache_update().as_ticks();
    Time(coarsetime::Duration::from_ticks(ticks).as_nanos())
}

pub(crate) fn time_until(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now())
}

/// Sleeps until notified or until `deadline`. Returns whether time is left.
pub(crate) fn wait<T>(condvar: &Condvar, guard: &mut MutexGuard<'_, T>, deadline: Time) -> bool {
    let left = deadline - now();
    !left.is_zero() && !condvar.wait_for(guard, left).timed_out()
}

/// Where a thread that all pools share sleeps.
///
/// Such a thread outlives the pools, so it may be asleep at a `fork`. In parking_lot it would
/// leave the child a wait queue that points into a thread that no longer exists.
#[derive(Clone)]
pub(crate) struct Parker(Thread);

impl Parker {
    /// One for this thread.
    pub(crate) fn new() -> Self {
        Self(thread::current())
    }

    /// Sleeps until unparked or until `deadline`, and at times less. Returns whether time is left.
    pub(crate) fn park_until(&self, deadline: Time) -> bool {
        thread::park_timeout(deadline - now());
        now() < deadline
    }

    /// Ends the current sleep, or else the next.
    pub(crate) fn unpark(&self) {
        self.0.unpark();
    }
}

pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let thread = thread::Builder::new().name(name.to_owned());
    thread.spawn(body).map(drop)
}

pub(crate) fn seed() -> u64 {
    fastrand::u64(..)
}
