//! A stand-in for the library's `runtime` module: a queue of jobs and the pools' alarms, which the model
//! drives. The real workers and timer are here too, to be checked on their own.

#[path = "../../../src/runtime/timer.rs"]
mod timer;
#[path = "../../../src/runtime/workers.rs"]
mod workers;

pub mod real;

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::sync::Weak;
use std::time::Duration;

pub(crate) use timer::Alarm;
pub(crate) use workers::Job;

use crate::policy::Time;
use crate::sync::{self, Condvar, Mutex, clock};

#[derive(Default)]
pub(crate) struct Runtime {
    queue: Mutex<Queue>,
    queue_changed: Condvar,
    /// One for each pool, in the order in which they were first set.
    alarms: Mutex<Vec<(Time, Weak<dyn Alarm>)>>,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    ended: bool,
}

/// What a thread is doing for the pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Caller,
    /// A worker in a call, which may block.
    Call,
    /// The timer, or a worker in its bookkeeping. All pools rely on it not to block.
    Shared,
}

loom::thread_local!(static ROLE: Cell<Role> = Cell::new(Role::Caller));
loom::lazy_static!(pub(crate) static ref RUNTIME: Runtime = Runtime::default(););

impl Runtime {
    pub(crate) fn current() -> &'static Self {
        &RUNTIME
    }

    pub(crate) fn submit(&self, jobs: Vec<Job>) -> io::Result<()> {
        if !jobs.is_empty() {
            self.queue.lock().jobs.extend(jobs);
            self.queue_changed.notify_all();
        }
        Ok(())
    }

    pub(crate) fn set_alarm(&self, alarm: Weak<dyn Alarm>, time: Time) -> io::Result<()> {
        let mut alarms = self.alarms.lock();
        match alarms.iter_mut().find(|(_, set)| set.ptr_eq(&alarm)) {
            Some((old, _)) => *old = time.min(*old),
            None => alarms.push((time, alarm)),
        }
        Ok(())
    }

    pub(crate) fn cancel_alarm(&self, alarm: Weak<dyn Alarm>) {
        self.alarms.lock().retain(|(_, set)| !set.ptr_eq(&alarm));
    }

    fn take_due(&self, end: Time) -> Option<(Time, Weak<dyn Alarm>)> {
        let mut alarms = self.alarms.lock();
        let first = (0..alarms.len()).min_by_key(|&place| alarms[place].0)?;
        (alarms[first].0 <= end).then(|| alarms.remove(first))
    }
}

pub fn role() -> Role {
    ROLE.with(Cell::get)
}

fn act_as<R>(role: Role, act: impl FnOnce() -> R) -> R {
    ROLE.with(|own| own.set(role));
    let result = act();
    ROLE.with(|own| own.set(Role::Caller));
    result
}

/// Starts a second worker, so that two of the pool's calls can overlap.
pub fn add_worker() {
    sync::threads::spawn(work);
}

/// Lets `span` go by, and acts as the pool's timer meanwhile.
pub fn pass(span: Duration) {
    let end = clock::after(span);
    while let Some((time, alarm)) = RUNTIME.take_due(end) {
        clock::advance_to(time);
        if let Some(alarm) = alarm.upgrade() {
            act_as(Role::Shared, || alarm.ring());
        }
    }
    clock::advance_to(end);
}

/// Runs jobs until the model ends.
pub(crate) fn work() {
    while let Some(job) = next_job() {
        act_as(Role::Shared, act_as(Role::Call, job));
    }
}

fn next_job() -> Option<Job> {
    let mut queue = RUNTIME.queue.lock();
    while queue.jobs.is_empty()
        && !queue.ended
        && sync::wait(&RUNTIME.queue_changed, &mut queue, Time::NEVER)
    {}
    queue.jobs.pop_front()
}

pub(crate) fn dismiss_workers() {
    RUNTIME.queue.lock().ended = true;
    RUNTIME.queue_changed.notify_all();
}
