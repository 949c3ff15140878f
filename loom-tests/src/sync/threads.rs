//! Knows which of a model's threads are asleep, so that a model can wait until nothing moves.

use std::cell::Cell;
use std::sync::Arc;

use loom::thread::{self, JoinHandle, Thread};

use super::{Crossing, Unseen};
use crate::policy::Time;

/// In words. Loom's default is too small to print a backtrace on.
const STACK: usize = 0x8000;

#[derive(Default)]
pub(crate) struct Census {
    /// All threads but loom's first.
    spawned: usize,
    /// How many threads have ended or are asleep.
    stopped: usize,
    /// In the order in which they fell asleep.
    sleepers: Vec<Arc<Sleeper>>,
    /// The thread that waits for all others to stop.
    settler: Option<Thread>,
}

struct Sleeper {
    thread: Thread,
    bed: Arc<Crossing>,
    deadline: Time,
    notified: Unseen<bool>,
}

loom::lazy_static!(pub(crate) static ref CENSUS: Unseen<Census> = Unseen::default(););
loom::thread_local!(static NUMBER: Cell<usize> = Cell::new(0));

/// This thread's place in the order of spawning.
pub(crate) fn number() -> usize {
    NUMBER.with(Cell::get)
}

pub(crate) fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let number = CENSUS.with(|census| {
        census.spawned += 1;
        census.spawned
    });
    let thread = thread::Builder::new().stack_size(STACK).spawn(move || {
        NUMBER.with(|own| own.set(number));
        let result = body();
        stop();
        result
    });
    thread.expect("loom's threads always start")
}

/// Sleeps in `bed`. Returns whether a notification ended the sleep, and not the deadline.
pub(super) fn sleep(bed: &Arc<Crossing>, deadline: Time) -> bool {
    let sleeper = Arc::new(Sleeper {
        thread: thread::current(),
        bed: Arc::clone(bed),
        deadline,
        notified: Unseen::new(false),
    });
    CENSUS.with(|census| census.sleepers.push(Arc::clone(&sleeper)));
    stop();
    thread::park();
    sleeper.notified.load()
}

/// Wakes the first `count` sleepers in `bed`.
pub(super) fn notify(bed: &Arc<Crossing>, count: usize) {
    bed.write();
    let in_bed = sleepers().filter(|sleeper| Arc::ptr_eq(&sleeper.bed, bed));
    in_bed.take(count).for_each(|sleeper| wake(&sleeper, true));
}

/// Wakes those whose deadline has come, unless a notification gets there first.
pub(super) fn time_out(now: Time) {
    for sleeper in sleepers().filter(|sleeper| sleeper.deadline <= now) {
        sleeper.bed.write();
        wake(&sleeper, false);
    }
}

/// Waits until every other thread has ended or is asleep. Returns how many are asleep.
pub(crate) fn settle() -> usize {
    CENSUS.with(|census| census.settler = Some(thread::current()));
    stop();
    thread::park();
    sleepers().count()
}

fn sleepers() -> impl Iterator<Item = Arc<Sleeper>> {
    CENSUS.with(|census| census.sleepers.clone()).into_iter()
}

fn wake(sleeper: &Arc<Sleeper>, notified: bool) {
    CENSUS.with(|census| {
        if let Some(place) = (census.sleepers.iter()).position(|s| Arc::ptr_eq(s, sleeper)) {
            census.sleepers.remove(place);
            census.stopped -= 1;
            sleeper.notified.store(notified);
            sleeper.thread.unpark();
        }
    });
}

/// Counts this thread out. The last one wakes the thread that waits for that.
fn stop() {
    CENSUS.with(|census| {
        census.stopped += 1;
        if census.stopped > census.spawned {
            let settler = census.settler.take().expect("every thread is asleep");
            census.stopped -= 1;
            settler.unpark();
        }
    });
}
