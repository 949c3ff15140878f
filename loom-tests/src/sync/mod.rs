//! Stand-ins for the library's `sync` module.
//!
//! None may order more than the thing that it replaces, or it would hide a missing fence. So each
//! keeps its contents where loom cannot see them, and shows loom only the ordering that it promises.

mod cell;
mod channel;
pub(crate) mod clock;
mod lock;
pub(crate) mod threads;

use std::io;

pub use cell::Unseen;
pub(crate) use cell::{AtomicCell, AtomicU64, Crossing, Unseen as Gauge};
pub(crate) use channel::{Receiver, Sender, bounded};
pub(crate) use clock::{now, now as rough_now, time_until};
pub(crate) use lock::{Condvar, Mutex, MutexGuard, Parker, wait};
pub(crate) use loom::sync::atomic::{AtomicBool, Ordering, fence};
pub(crate) use threads::number as thread_number;

/// Two, so that some of a model's threads share a lane and some do not.
pub(crate) const LANES: usize = 2;

/// A timed loan ends under the lock. A model's few loans would all be timed, and so never take the
/// lock-free path.
pub(crate) const TIMES_LOANS: bool = false;

pub(crate) fn spawn(_name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    threads::spawn(body);
    Ok(())
}

/// Loom replays executions, so they must not differ by chance.
pub(crate) fn seed() -> u64 {
    0
}
