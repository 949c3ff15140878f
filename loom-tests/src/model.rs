//! What a model is written with.
//!
//! A model sets a scene, has some threads [`race`], and looks at what is left once nothing moves.
//! Loom allows five threads: a worker, the model's own, and three more.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;
use std::{panic, thread};

use loom::thread::JoinHandle;

use crate::policy::Time;
use crate::runtime;
pub use crate::sync::Unseen;
use crate::sync::{self, Condvar, Crossing, Mutex, clock, threads};

/// Unless `LOOM_MAX_PREEMPTIONS` says otherwise.
const PREEMPTIONS: usize = 2;

/// Runs `model` in every interleaving of its races. It must leave no thread asleep.
pub fn check(model: fn()) {
    check_outcomes([()], model);
}

/// As [`check`]. Each of `outcomes` must come out of some interleaving, and no other out of any.
pub fn check_outcomes<T: Ord + Debug + Send + 'static>(
    outcomes: impl IntoIterator<Item = T>,
    model: impl Fn() -> T + Copy + Send + Sync + 'static,
) {
    print_panics_at_once();
    let mut loom = loom::model::Builder::new();
    loom.preemption_bound.get_or_insert(PREEMPTIONS);
    loom.expect_explicit_explore = true;
    loom.max_branches = 20_000;
    // These would stop early and pass.
    (loom.max_duration, loom.max_permutations) = (None, None);

    let seen = Arc::new(Unseen::new((0, BTreeSet::new())));
    let record = Arc::clone(&seen);
    loom.check(move || {
        let outcome = execute(model);
        record.with(|(executions, seen)| {
            *executions += 1;
            seen.insert(outcome);
        });
    });
    let (executions, seen) = seen.with(std::mem::take);
    println!("{executions} executions");
    let expected = BTreeSet::from_iter(outcomes);
    assert!(seen == expected, "saw {seen:?}, and not {expected:?}");
}

/// A failing model often aborts the process as it unwinds, and the test harness would take the
/// reason with it. The harness captures only what the printing macros write.
fn print_panics_at_once() {
    panic::set_hook(Box::new(|panic| {
        let test = thread::current();
        // Loom ends its threads with panics that have no message.
        if panic.payload_as_str().is_some() {
            let _ = writeln!(io::stderr(), "{} {panic}", test.name().unwrap_or_default());
        }
    }));
}

/// Loom's first thread has a small stack, so it is the worker and the model gets another.
fn execute<T: Send + 'static>(model: impl Fn() -> T + Send + 'static) -> T {
    // Whoever first uses a static orders itself before all later users.
    let _ = (&*clock::CLOCK, &*threads::CENSUS, &*runtime::RUNTIME);
    let model = threads::spawn(move || {
        let outcome = model();
        settle();
        runtime::dismiss_workers();
        outcome
    });
    runtime::work();
    assert!(threads::settle() == 0, "a thread is left asleep");
    model.join().expect("a panic ends the execution")
}

/// Explores the interleavings of `start` with all other threads, until nothing moves.
pub fn race<T>(start: impl FnOnce() -> T) -> T {
    settle();
    loom::explore();
    let result = start();
    settle();
    loom::stop_exploring();
    result
}

/// Waits until every other thread has ended or is asleep.
pub fn settle() {
    threads::settle();
}

/// Moves the clock, which ends the waits that are due. [`runtime::pass`] also rings the pool's alarm.
pub fn advance(span: Duration) {
    clock::advance_to(clock::after(span));
}

/// This thread's place in the order of spawning. The model's own is 1.
pub fn thread_number() -> usize {
    threads::number()
}

pub fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> Task<T> {
    let done = Arc::new(Unseen::new(false));
    let finish = Arc::clone(&done);
    let thread = threads::spawn(move || {
        let result = body();
        finish.store(true);
        result
    });
    Task { thread, done }
}

pub struct Task<T> {
    thread: JoinHandle<T>,
    done: Arc<Unseen<bool>>,
}

impl<T> Task<T> {
    /// Whether it ends without further help.
    pub fn is_done(&self) -> bool {
        settle();
        self.done.load()
    }

    /// Its result. It must end without further help.
    #[track_caller]
    pub fn finish(self) -> T {
        assert!(self.is_done(), "a caller is left asleep");
        self.thread.join().expect("a panic ends the execution")
    }
}

/// A model's own shared state. Loom explores the order of accesses, but they order no memory.
#[derive(Default)]
pub struct Shared<T>(Unseen<T>, Crossing);

impl<T> Shared<T> {
    pub fn with<R>(&self, access: impl FnOnce(&mut T) -> R) -> R {
        self.1.write();
        self.0.with(access)
    }
}

/// Makes a call hang until the model lets it go.
#[derive(Default)]
pub struct Latch {
    open: Mutex<bool>,
    opened: Condvar,
}

impl Latch {
    pub fn wait(&self) {
        let mut open = self.open.lock();
        while !*open && sync::wait(&self.opened, &mut open, Time::NEVER) {}
    }

    pub fn open(&self) {
        *self.open.lock() = true;
        self.opened.notify_all();
    }
}
