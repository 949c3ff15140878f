//! Runs the core on threads: it holds the lock, the idle queue and the Condvars.
//!
//! A checkout or a return that nobody else cares about uses only the idle queue. All else is a step
//! of the core under the pool's one lock, whose effects are carried out after unlocking. So no user
//! code runs under the lock, not even a destructor.

mod checkout;
mod idle;
mod jobs;
mod mailbox;

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{io, mem};

pub(crate) use checkout::Terms;
pub(crate) use idle::Idle;
use mailbox::Mailbox;

use crate::config::Config;
use crate::core::{self, Answer, Clock, Core, Host, Ledger, Membership, Now};
use crate::error::Error;
use crate::insight::{Diagnosis, Holder, Observers, Outbox, Stats, Status};
use crate::limit::Limit;
use crate::manager::Manager;
use crate::policy::Time;
use crate::runtime::{Alarm, Runtime};
use crate::sync::{self, Condvar, Gauge, Mutex};

/// The longest that dropping a pool waits for its idle connections to close.
pub(crate) const DROP_TIMEOUT: Duration = Duration::from_millis(250);

/// The engine as the core sees it.
pub(crate) struct Threads<M>(PhantomData<M>);

impl<M: Manager> Host for Threads<M> {
    type Connection = M::Connection;
    type Error = M::Error;
    type Pool = Handle<M>;
    type Waiter = Arc<Mailbox<Answer<Self>>>;
    type IdleQueue = Idle<Self>;
    type Limit = Limit;
    type Peer = Weak<dyn Peer>;

    /// A pool's lock is taken before its limit's, and never after.
    fn with_ledger<R>(limit: &Limit, visit: impl FnOnce(&mut Ledger<Self::Peer>) -> R) -> R {
        visit(&mut limit.0.lock())
    }
}

pub(crate) type Entry<M> = core::Entry<Threads<M>>;

struct SystemClock;

impl Clock for SystemClock {
    #[inline]
    fn exact(&self) -> Time {
        sync::now()
    }

    #[inline]
    fn rough(&self) -> Time {
        sync::rough_now()
    }
}

/// The exact clock is read second. A pause between the reads then makes a connection count as fresh
/// for less long, and never for longer.
fn now() -> Now {
    let rough = sync::rough_now();
    let exact = sync::now();
    Now { rough, exact }
}

pub(crate) struct Engine<M: Manager> {
    me: Weak<Self>,
    pub(crate) manager: M,
    pub(crate) config: Config,
    observers: Observers,
    runtime: &'static Runtime,
    idle: Arc<Idle<Threads<M>>>,
    state: Mutex<State<M>>,
    /// Notified after each step while a thread is in `warm_up` or `close`.
    stepped: Condvar,
    /// Whether the pool is closed, for those who would rather not take its lock.
    pub(crate) closed: Gauge<bool>,
}

/// On cache lines of its own, so that steps do not slow the lock-free paths.
#[repr(align(64))]
struct State<M: Manager> {
    core: Core<Threads<M>>,
    outbox: Outbox,
    /// When the timer rings next.
    alarm: Time,
    /// How many threads wait on `stepped`.
    watchers: usize,
}

impl<M: Manager> Engine<M> {
    pub(crate) fn new(
        manager: M,
        config: Config,
        observers: Observers,
        limit: Option<Limit>,
    ) -> Arc<Self> {
        let idle = Arc::new(Idle::new(config.max_size));
        Arc::new_cyclic(|me: &Weak<Self>| {
            let join = |limit| Membership::new(limit, me.clone() as _, Arc::clone(&config.name));
            let (share, seed) = (limit.map(join), sync::seed());
            let state = State {
                core: Core::new(config.clone(), Arc::clone(&idle), share, now(), seed),
                outbox: Outbox::default(),
                alarm: Time::NEVER,
                watchers: 0,
            };
            Self {
                me: me.clone(),
                manager,
                config,
                observers,
                runtime: Runtime::current(),
                idle,
                state: Mutex::new(state),
                stepped: Condvar::new(),
                closed: Gauge::new(false),
            }
        })
    }

    /// Runs one step of the core.
    fn step<R>(self: &Arc<Self>, step: impl FnOnce(&mut Core<Threads<M>>, Now) -> R) -> R {
        self.locked(|state, now| step(&mut state.core, now))
    }

    /// Changes the state, carries out the effects, and prompts the pools that share the limit.
    fn locked<R>(self: &Arc<Self>, change: impl FnOnce(&mut State<M>, Now) -> R) -> R {
        let (result, prompts) = self.locked_without_prompting(change);
        prompt_all(prompts);
        result
    }

    /// As [`locked`](Self::locked), but returns the pools to prompt, so that prompts do not
    /// recurse.
    fn locked_without_prompting<R>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut State<M>, Now) -> R,
    ) -> (R, Prompts) {
        let mut prompts = Vec::new();
        let (result, started) = self.try_locked(change, &mut prompts);
        if let Err(error) = started {
            let _ = self.try_locked(|state, now| state.core.no_thread(now, error), &mut prompts);
            // It may have been the timer's thread, so the next step sets the alarm again.
            self.state.lock().alarm = Time::NEVER;
        }
        (result, prompts)
    }

    /// Finds out whether jobs are waiting for a thread that will not start. A worker that fails to
    /// start another tells no pool, so a pool calls this before it reports a timeout or a
    /// diagnosis.
    fn check_threads(self: &Arc<Self>) {
        if let Err(error) = self.runtime.submit(Vec::new()) {
            self.step(|core, now| core.no_thread(now, error));
        }
    }

    /// Changes the state under the lock, and then carries out the effects. Those fail if a thread
    /// does not start.
    fn try_locked<R>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut State<M>, Now) -> R,
        prompts: &mut Prompts,
    ) -> (R, io::Result<()>) {
        let mut state = self.state.lock();
        let result = change(&mut state, now());
        let mut effects = state.core.take_effects();
        for event in mem::take(&mut effects.events) {
            let unheard = match self.observers.are_listening() {
                true => state.outbox.push(event).err(),
                false => Some(event),
            };
            (effects.deferred_drops).extend(unheard.and_then(|event| event.into_error()));
        }
        let delivery = state.outbox.begin_delivery();
        let alarm = Some(state.core.next_deadline()).filter(|&time| time < state.alarm);
        state.alarm = alarm.unwrap_or(state.alarm);
        let is_watched = state.watchers > 0;
        drop(state);

        prompts.append(&mut effects.prompts);
        for (mailbox, answer) in effects.wakes {
            mailbox.wake(answer);
        }
        if is_watched {
            self.stepped.notify_all();
        }
        let calls = effects.calls.into_iter();
        let mut jobs: Vec<_> = calls.map(|(slot, task)| self.calling(slot, task)).collect();
        jobs.extend(delivery.map(|events| self.delivering(events)));
        if !effects.deferred_drops.is_empty() {
            jobs.push(jobs::dropping(effects.deferred_drops));
        }
        let mut started = Ok(());
        if !jobs.is_empty() {
            started = self.runtime.submit(jobs);
        }
        if let Some(time) = alarm {
            started = started.and(self.runtime.set_alarm(self.me.clone(), time));
        }
        (result, started)
    }

    fn wait_until(&self, deadline: Time, done: impl Fn(&State<M>) -> bool) {
        let mut state = self.state.lock();
        state.watchers += 1;
        while !done(&state) && sync::wait(&self.stepped, &mut state, deadline) {}
        state.watchers -= 1;
    }
}

/// Operations on the pool as a whole.
impl<M: Manager> Engine<M> {
    pub(crate) fn warm_up(self: &Arc<Self>, timeout: Duration) -> Result<(), Error<M::Error>> {
        let began = sync::now();
        self.step(Core::begin_warm_up);
        self.wait_until(began + timeout, |state| {
            state.core.warm_up_result().is_some()
        });
        self.step(|core, now| core.end_warm_up(now, began))
    }

    pub(crate) fn resize(self: &Arc<Self>, min: usize, max: usize) {
        self.step(|core, now| core.resize(now, min, max));
    }

    pub(crate) fn invalidate(self: &Arc<Self>) {
        self.step(Core::invalidate);
    }

    pub(crate) fn close(self: &Arc<Self>, timeout: Duration) -> Status {
        self.shut_down(timeout, |(held, _)| held);
        self.status()
    }

    pub(crate) fn is_disposable(&self) -> bool {
        self.state.lock().core.is_disposable(now())
    }

    /// As [`close`](Self::close), but does not wait for lent connections.
    pub(crate) fn close_idle(self: &Arc<Self>, timeout: Duration) {
        self.shut_down(timeout, |(_, in_calls)| in_calls);
    }

    /// Closes the pool, and waits until no slots remain and all events are delivered.
    fn shut_down(self: &Arc<Self>, timeout: Duration, remaining: fn((usize, usize)) -> usize) {
        let deadline = sync::now() + timeout;
        self.step(Core::close);
        self.closed.store(true);
        // An observer that closes its pool would be waiting for itself.
        let is_observer = self.observers.are_running_here();
        self.wait_until(deadline, |state| {
            remaining(state.core.slots_held()) == 0 && (is_observer || state.outbox.is_idle())
        });
    }

    pub(crate) fn status(&self) -> Status {
        self.state.lock().core.status(now())
    }

    pub(crate) fn holders(&self) -> Vec<Holder> {
        let mut holders = self.state.lock().core.holders(now());
        holders.sort_by_key(|holder| Reverse(holder.held));
        holders
    }

    pub(crate) fn stats(&self) -> Stats {
        self.state.lock().core.stats(now())
    }

    pub(crate) fn diagnose(self: &Arc<Self>) -> Diagnosis {
        self.check_threads();
        self.step(Core::diagnose)
    }
}

impl<M: Manager> Alarm for Engine<M> {
    fn ring(self: Arc<Self>) {
        Handle(Some(self)).engine().locked(|state, now| {
            state.alarm = Time::NEVER;
            state.core.tick(now);
        });
    }
}

/// A pool that shares a limit, whatever its manager.
pub(crate) trait Peer: Send + Sync {
    fn prompt(self: Arc<Self>) -> Prompts;
}

type Prompts = Vec<Weak<dyn Peer>>;

impl<M: Manager> Peer for Engine<M> {
    fn prompt(self: Arc<Self>) -> Prompts {
        let handle = Handle(Some(self));
        let engine = handle.engine();
        let ((), prompts) = engine.locked_without_prompting(|state, now| state.core.prompt(now));
        prompts
    }
}

/// Prompts these pools, and then those that they name, one lock at a time.
pub(crate) fn prompt_all(prompts: Prompts) {
    let mut queue = VecDeque::from(prompts);
    while let Some(peer) = queue.pop_front() {
        for next in peer.upgrade().map(Peer::prompt).unwrap_or_default() {
            if !queue.iter().any(|queued| queued.ptr_eq(&next)) {
                queue.push_back(next);
            }
        }
    }
}

impl<M: Manager> Drop for Engine<M> {
    fn drop(&mut self) {
        self.runtime.cancel_alarm(self.me.clone());
    }
}

/// Keeps the engine alive for a thread that must not block: a borrower, the timer, or a worker
/// between calls. If it is the last reference, the manager's destructor gets a worker of its own.
pub(crate) struct Handle<M: Manager>(Option<Arc<Engine<M>>>);

impl<M: Manager> Handle<M> {
    fn new(engine: &Arc<Engine<M>>) -> Self {
        Self(Some(Arc::clone(engine)))
    }

    #[inline]
    fn engine(&self) -> &Arc<Engine<M>> {
        self.0.as_ref().expect("only `drop` takes it")
    }
}

impl<M: Manager> Drop for Handle<M> {
    fn drop(&mut self) {
        if let Some(engine) = self.0.take().and_then(Arc::into_inner) {
            let runtime = engine.runtime;
            // If no thread starts, the job stays queued until one does.
            let _ = runtime.submit(vec![jobs::dropping(engine)]);
        }
    }
}

/// Runs user code. `None` if it panics.
#[inline]
fn catch<R>(call: impl FnOnce() -> R) -> Option<R> {
    catch_unwind(AssertUnwindSafe(call)).ok()
}
