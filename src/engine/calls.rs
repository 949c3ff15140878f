//! Calls into the manager: queued under the lock, run on workers, and watched for overruns.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::entry::{Entry, Proof};
use super::slots::Phase;
use super::turn::Turn;
use super::{Engine, free_if_empty};
use crate::error::{Fault, InternalError};
use crate::insight::{Call, CloseReason};
use crate::manager::{Failure, Manager};
use crate::policy::Time;
use crate::sync::Ordering;

/// A connect or a check that has run this long is no longer counted on, so that another may start
/// beside it and one silent connection holds up nobody.
pub(super) const SLOW_CONNECT: Duration = Duration::from_secs(1);
const SLOW_CHECK: Duration = Duration::from_millis(50);

pub(super) enum Task<M: Manager> {
    Connect,
    /// A check or a reset, by the entry's phase.
    Ping(Box<Entry<M>>),
    Close(M::Connection),
}

enum Outcome<M: Manager> {
    /// With the epoch in which the connect returned.
    Connected(M::Connection, u64),
    ConnectFailed(Fault<M::Error>, Failure),
    /// An error comes with whether it concerns this connection alone.
    Pinged(Box<Entry<M>>, Result<(), (Fault<M::Error>, bool)>),
    Closed,
}

/// A call that a worker has been given.
#[derive(Clone, Copy)]
pub(super) struct Running {
    call: Call,
    /// The phase of its slot.
    phase: Phase,
    pub(super) started: Time,
    /// The epoch in which it started.
    pub(super) epoch: u64,
    /// When it stops being counted on. `None` once it has.
    slow_at: Option<Time>,
    /// Whether it checks a connection that another's death has just put in doubt.
    of_suspect: bool,
}

pub(super) struct Calls<M: Manager> {
    /// Held back by `max_workers`.
    backlog: VecDeque<Task<M>>,
    running: BTreeMap<u64, Running>,
    issued: u64,
    /// How many of each kind of call are slow and not yet overdue.
    slow: [usize; 4],
}

impl<M: Manager> Calls<M> {
    pub(super) fn new() -> Self {
        Self {
            backlog: VecDeque::new(),
            running: BTreeMap::new(),
            issued: 0,
            slow: [0; 4],
        }
    }

    pub(super) fn push(&mut self, task: Task<M>) {
        self.backlog.push_back(task);
    }

    /// Withdraws the connects that have not started, and returns how many there were.
    pub(super) fn withdraw_connects(&mut self) -> usize {
        let before = self.backlog.len();
        self.backlog.retain(|task| !matches!(task, Task::Connect));
        before - self.backlog.len()
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.backlog.shrink_to_fit();
        free_if_empty(&mut self.running);
    }

    pub(super) fn slow(&self, call: Call) -> usize {
        self.slow[call as usize]
    }

    /// Stops counting on the calls that have become slow.
    fn mark_slow(&mut self, now: Time) {
        for running in self.running.values_mut() {
            if running.slow_at.take_if(|at| now >= *at).is_some() {
                self.slow[running.call as usize] += 1;
            }
        }
    }

    /// How long the oldest connect has run, of those that are not overdue.
    pub(super) fn longest_connect(&self, now: Time) -> Option<Duration> {
        let mut running = self.running.values();
        let connect = running.find(|r| r.call == Call::Connect && r.phase != Phase::Overdue);
        connect.map(|running| now - running.started)
    }

    fn remove(&mut self, id: u64) -> Running {
        let running = self.running.remove(&id).expect("a call ends once");
        if running.slow_at.is_none() && running.phase != Phase::Overdue {
            self.slow[running.call as usize] -= 1;
        }
        running
    }
}

impl<M: Manager> Engine<M> {
    fn timeout(&self, call: Call) -> Duration {
        match call {
            Call::Connect => self.config.connect_timeout,
            Call::Check | Call::Reset | Call::Close => self.config.check_timeout,
        }
    }

    /// Closing begins an epoch, so the lock is seldom needed.
    fn has_closed_since(&self, entry: &Entry<M>) -> bool {
        entry.proof.epoch != self.epoch.load(Ordering::Acquire) && self.state.lock().closed
    }

    /// Runs on a worker, under no lock.
    fn call(&self, call: Call, task: Task<M>) -> Outcome<M> {
        let (manager, timeout) = (&self.manager, self.timeout(call));
        match task {
            Task::Connect => match guarded(|| manager.connect(timeout)) {
                Ok(conn) => Outcome::Connected(conn, self.epoch.load(Ordering::Acquire)),
                Err(fault) => {
                    let classify =
                        |error| catch_unwind(AssertUnwindSafe(|| manager.classify(error)));
                    let kind = fault.driver_error().and_then(|error| classify(error).ok());
                    Outcome::ConnectFailed(fault, kind.unwrap_or(Failure::Transient))
                }
            },
            // A short program drops its pool right after its connection, and waits for this.
            Task::Ping(entry) if self.has_closed_since(&entry) => Outcome::Pinged(entry, Ok(())),
            Task::Ping(mut entry) => {
                let result = guarded(|| match call {
                    Call::Reset => manager.reset(&mut entry.conn, timeout),
                    _ => manager.check(&mut entry.conn, timeout),
                });
                let result = result.map_err(|fault| {
                    let ask = |error| catch_unwind(AssertUnwindSafe(|| manager.is_isolated(error)));
                    let isolated = fault.driver_error().and_then(|error| ask(error).ok());
                    (fault, isolated == Some(true))
                });
                Outcome::Pinged(entry, result)
            }
            Task::Close(conn) => {
                // A panic drops the connection as it unwinds, which closes it as well as can be.
                let _ = catch_unwind(AssertUnwindSafe(|| manager.close(conn, timeout)));
                Outcome::Closed
            }
        }
    }
}

fn guarded<T, E>(call: impl FnOnce() -> Result<T, E>) -> Result<T, Fault<E>> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.map_err(|error| Fault::Driver(Arc::new(error))),
        Err(payload) => Err(Fault::Internal(InternalError::from_panic(&*payload))),
    }
}

impl<M: Manager> Turn<'_, M> {
    pub(super) fn launch_calls(&mut self) {
        let limit = self.engine.config.max_workers;
        loop {
            let (calls, slots) = (&mut self.state.calls, &mut self.state.slots);
            if limit.is_some_and(|limit| calls.running.len() - slots[Phase::Overdue] >= limit) {
                return;
            }
            match calls.backlog.pop_front() {
                None => return,
                Some(Task::Connect) if slots.drain() > 0 => slots.free(Phase::Opening),
                Some(task) => self.launch(task),
            }
        }
    }

    fn launch(&mut self, task: Task<M>) {
        let (call, phase, patience) = match &task {
            Task::Connect => (Call::Connect, Phase::Opening, SLOW_CONNECT),
            Task::Ping(e) if e.phase == Phase::Checking => (Call::Check, e.phase, SLOW_CHECK),
            Task::Ping(e) => (Call::Reset, e.phase, Duration::MAX),
            Task::Close(_) => (Call::Close, Phase::Closing, Duration::MAX),
        };
        let epoch = self.epoch();
        let is_suspect = matches!(&task, Task::Ping(entry) if entry.proof.epoch != epoch);
        let doubt_is_new = self.now < self.state.epoch_began + SLOW_CONNECT;
        let running = Running {
            call,
            phase,
            started: self.now,
            epoch,
            slow_at: Some(self.now + patience),
            of_suspect: call == Call::Check && is_suspect && doubt_is_new,
        };
        self.wake_by(self.now + patience.min(self.engine.timeout(call)));
        self.run(running, task);
    }

    fn run(&mut self, running: Running, task: Task<M>) {
        let calls = &mut self.state.calls;
        calls.issued += 1;
        let (id, engine) = (calls.issued, Arc::clone(self.engine));
        calls.running.insert(id, running);
        self.after.jobs.push(Box::new(move || {
            let outcome = engine.call(running.call, task);
            Box::new(move || engine.last_turn(|turn| turn.on_outcome(id, outcome)))
        }));
    }

    fn on_outcome(&mut self, id: u64, outcome: Outcome<M>) {
        let running = self.state.calls.remove(id);
        if let Some(Fault::Internal(InternalError::Spawn(_))) = self.state.fault {
            self.set_fault(None);
        }
        if running.phase == Phase::Overdue {
            return self.on_late_outcome(running, outcome);
        }
        match outcome {
            Outcome::Connected(conn, epoch) => self.on_connected(conn, epoch, running),
            Outcome::ConnectFailed(fault, kind) => {
                self.state.slots.free(Phase::Opening);
                self.on_connect_failed(Some(fault), kind, running);
            }
            Outcome::Pinged(entry, result) => self.on_pinged(entry, result, running),
            Outcome::Closed => {
                self.state.slots.free(Phase::Closing);
                if self.state.backoff.failure() == Some(Failure::ServerFull) {
                    self.state.backoff.retry_now();
                }
            }
        }
    }

    fn on_pinged(
        &mut self,
        mut entry: Box<Entry<M>>,
        result: Result<(), (Fault<M::Error>, bool)>,
        running: Running,
    ) {
        let took = self.now - running.started;
        self.state.meter.check.record(took, 1);
        if let Err((fault, isolated)) = result {
            let id = entry.seat.id;
            self.emit(move |observer, pool| observer.on_check_error(pool, id, fault.as_error()));
            if isolated {
                return self.retire(entry, CloseReason::Retired);
            }
            self.retire(entry, CloseReason::CheckFailed);
            return self.on_ping_failed(running);
        }
        self.prove(&mut entry, running.epoch);
        self.offer(entry);
        if running.call == Call::Reset {
            let load = self.load();
            self.state.sizer.on_reset(self.now, took, &load);
        }
    }

    /// A suspect's death is no news: the others are being checked already. Taking it for news
    /// would also have replacements condemn each other for ever if every ping fails.
    fn on_ping_failed(&mut self, running: Running) {
        if !running.of_suspect {
            self.on_death();
        }
    }

    pub(super) fn prove(&mut self, entry: &mut Entry<M>, epoch: u64) {
        let config = &self.engine.config;
        let good_until = entry.expires.min(self.now + config.check_after);
        let keepalive_at = self.jittered(config.keepalive);
        entry.proof = Proof::new(epoch, self.now, good_until, keepalive_at);
    }

    /// Closes what an overdue call brought back. It counts as overdue until that is done.
    fn on_late_outcome(&mut self, running: Running, outcome: Outcome<M>) {
        let conn = match outcome {
            Outcome::Connected(conn, _) => conn,
            Outcome::Pinged(entry, result) => {
                self.after.litter.push(Box::new(result));
                self.forget(*entry, CloseReason::Abandoned)
            }
            Outcome::ConnectFailed(fault, _) => {
                self.on_late_connect_error(fault);
                return self.state.slots.free(Phase::Overdue);
            }
            Outcome::Closed => return self.state.slots.free(Phase::Overdue),
        };
        let call = Call::Close;
        self.run(Running { call, ..running }, Task::Close(conn));
    }

    /// Marks calls that are slow, and abandons those that have overrun their timeout.
    pub(super) fn watch_calls(&mut self) {
        let (now, engine) = (self.now, self.engine);
        let (mut overdue, mut next) = (Vec::new(), Time::NEVER);
        self.state.calls.mark_slow(now);
        for (&id, running) in &self.state.calls.running {
            let deadline = running.started + engine.timeout(running.call);
            match running.phase {
                Phase::Overdue => {}
                _ if now >= deadline => overdue.push(id),
                _ => next = next.min(deadline).min(running.slow_at.unwrap_or(deadline)),
            }
        }
        self.wake_by(next);
        for id in overdue {
            self.abandon(id);
        }
    }

    fn abandon(&mut self, id: u64) {
        let running = self.state.calls.remove(id);
        let overdue = Running {
            phase: Phase::Overdue,
            slow_at: None,
            ..running
        };
        self.state.calls.running.insert(id, overdue);
        self.state.slots.shift(running.phase, Phase::Overdue);
        self.state.meter.counts.abandoned += 1;
        self.emit(move |observer, pool| observer.on_abandon(pool, running.call));
        match running.call {
            Call::Connect => self.on_connect_failed(None, Failure::Transient, running),
            Call::Check | Call::Reset => self.on_ping_failed(running),
            Call::Close => {}
        }
    }
}
