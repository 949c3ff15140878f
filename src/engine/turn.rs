//! The state under the pool's lock, and the one way to change it.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::calls::Calls;
use super::checkout::Answer;
use super::entry::{Entry, Seat};
use super::idle::Gate;
use super::slots::{Phase, Slots};
use super::waiters::{Ticket, Waiters};
use super::{Engine, free_if_empty};
use crate::config::Shape;
use crate::error::Fault;
use crate::insight::{Meter, Observer, Outbox};
use crate::manager::Manager;
use crate::policy::{Backoff, Decision, Load, OVERTAKE, Sizer, Time};
use crate::runtime::{self, Job};
use crate::sync::{self, Condvar, Ordering};

/// Invariants, which hold between turns (see also [`Slots`]):
/// 1. The gate is open only if nobody waits, nothing drains and a sweep is scheduled.
/// 2. No connection that could be lent is idle while someone waits, unless a waiter is nudged.
/// 3. `reserve` holds the `Reserved` connections, all proven in the current epoch.
pub(super) struct State<M: Manager> {
    pub(super) slots: Slots,
    pub(super) min_size: usize,
    /// Sorted: the last has the freshest proof.
    pub(super) reserve: VecDeque<Box<Entry<M>>>,
    /// Every established connection, by id.
    pub(super) seats: BTreeMap<u64, Arc<Seat<M>>>,
    pub(super) waiters: Waiters<Answer<M>>,
    pub(super) calls: Calls<M>,
    /// Connections born in an earlier epoch are invalid.
    pub(super) valid_from: u64,
    /// When the current epoch began.
    pub(super) epoch_began: Time,
    pub(super) closed: bool,
    /// Whether to keep `min_size` open.
    pub(super) warm: bool,
    /// Connections that die are not replaced before this, unless a caller needs them.
    pub(super) refill_at: Time,
    /// How many threads are in `warm_up`.
    pub(super) warming: usize,
    /// Why the last connect failed, until one succeeds. `None` if it timed out.
    pub(super) fault: Option<Fault<M::Error>>,
    /// Whether a thread did not start, so that the timer may have to be asked again.
    pub(super) starved: bool,
    /// When the timer rings next.
    pub(super) alarm: Time,
    /// When to empty the idle queue into the reserve. `NEVER` while the pool is quiet.
    pub(super) next_sweep: Time,
    pub(super) sizer: Sizer,
    pub(super) backoff: Backoff,
    pub(super) meter: Meter,
    pub(super) outbox: Outbox,
    pub(super) rng: fastrand::Rng,
}

impl<M: Manager> State<M> {
    pub(super) fn new(shape: &Shape) -> Self {
        let now = sync::now();
        Self {
            slots: Slots::new(shape.max_size, shape.max_abandoned),
            min_size: shape.min_size(),
            reserve: VecDeque::new(),
            seats: BTreeMap::new(),
            waiters: Waiters::new(shape.discipline),
            calls: Calls::new(),
            valid_from: 0,
            epoch_began: now,
            closed: false,
            warm: false,
            refill_at: Time::ZERO,
            warming: 0,
            fault: None,
            starved: false,
            alarm: Time::NEVER,
            next_sweep: Time::NEVER,
            sizer: Sizer::new(shape.sizing(), now),
            backoff: Backoff::new(sync::seed()),
            meter: Meter::new(shape.target_wait, now),
            outbox: Outbox::default(),
            rng: fastrand::Rng::with_seed(sync::seed()),
        }
    }

    /// Gives back the memory that busier times needed.
    fn shrink_to_fit(&mut self) {
        self.reserve.shrink_to(2 * self.reserve.len());
        free_if_empty(&mut self.seats);
        self.waiters.shrink_to_fit();
        self.calls.shrink_to_fit();
    }
}

/// One stay under the lock. No user code runs in it, not even a destructor.
pub(super) struct Turn<'a, M: Manager> {
    pub(super) engine: &'a Arc<Engine<M>>,
    pub(super) state: &'a mut State<M>,
    pub(super) now: Time,
    /// The waiter whose turn this is, if any.
    pub(super) awake: Option<Ticket>,
    /// Whether a connection is left in the idle queue, for a nudged waiter or a newcomer.
    pub(super) yielding: bool,
    pub(super) after: Effects,
}

/// What a turn leaves to be done once the lock is released.
#[derive(Default)]
pub(super) struct Effects {
    pub(super) bells: Vec<Arc<Condvar>>,
    pub(super) jobs: Vec<Job>,
    /// Values whose destructors are user code.
    pub(super) litter: Vec<Box<dyn Any>>,
    alarm: Option<Time>,
    slots_changed: bool,
}

impl<M: Manager> Engine<M> {
    /// Applies `event` under the lock, settles the pool, and acts on the result.
    pub(super) fn turn<R>(self: &Arc<Self>, event: impl FnOnce(&mut Turn<'_, M>) -> R) -> R {
        let (result, effects) = self.locked(event);
        if let Err(error) = self.perform(effects) {
            let ((), effects) = self.locked(|turn| turn.on_no_thread(error));
            // The pool is marked as starved, so its next turn tries again.
            let _ = self.perform(effects);
        }
        result
    }

    /// A turn on a thread that all pools rely on. If this was the last reference, the manager's
    /// destructor, which may block, gets a worker of its own.
    pub(super) fn last_turn(self: Arc<Self>, event: impl FnOnce(&mut Turn<'_, M>)) {
        self.turn(event);
        if let Some(engine) = Arc::into_inner(self) {
            let _ = runtime::submit(vec![Box::new(move || {
                drop(engine);
                Box::new(|| ())
            })]);
        }
    }

    fn locked<R>(self: &Arc<Self>, event: impl FnOnce(&mut Turn<'_, M>) -> R) -> (R, Effects) {
        let mut state = self.state.lock();
        let mut turn = Turn {
            engine: self,
            state: &mut state,
            now: sync::now(),
            awake: None,
            yielding: false,
            after: Effects::default(),
        };
        turn.state.meter.advance(turn.now);
        if std::mem::take(&mut turn.state.starved) {
            turn.after.alarm = Some(turn.state.alarm);
        }
        let result = event(&mut turn);
        turn.settle();
        (result, turn.after)
    }

    fn perform(self: &Arc<Self>, effects: Effects) -> io::Result<()> {
        for bell in effects.bells {
            bell.notify_one();
        }
        if effects.slots_changed {
            self.slots_changed.notify_all();
        }
        let mut started = Ok(());
        if !effects.jobs.is_empty() {
            started = runtime::submit(effects.jobs);
        }
        if let Some(time) = effects.alarm {
            started = started.and(runtime::set_alarm(self.me.clone(), time));
        }
        started
    }
}

impl<M: Manager> Turn<'_, M> {
    /// Does all that the state calls for, and restores its invariants.
    fn settle(&mut self) {
        self.follow_sizer();
        self.pay_drain();
        self.serve();
        if !self.yielding {
            self.supply();
            self.refuse_impatient();
            self.follow_sizer();
        }
        self.launch_calls();
        self.deliver_events();
        if self.state.next_sweep == Time::NEVER {
            self.state.shrink_to_fit();
        }

        let load = self.load();
        let state = &mut *self.state;
        state.meter.set_load(load, state.sizer.lendable());
        self.after.slots_changed = state.closed || state.warming > 0;
        if !state.closed {
            let next = state.sizer.next_tick(&load).min(state.next_sweep);
            self.wake_by(next.min(self.state.waiters.shed_at()));
        }
        self.engine.idle.set_gate(self.gate());

        let State { slots, reserve, .. } = &*self.state;
        debug_assert!(slots.is_consistent() && slots[Phase::Reserved] == reserve.len());
    }

    pub(super) fn follow_sizer(&mut self) {
        for decision in self.state.sizer.decisions() {
            if let Decision::Shrink { size, .. } = decision {
                // The target leaves out connections that are away for their release ping.
                let slots = &mut self.state.slots;
                slots.cut_to(size + slots[Phase::Resetting] + slots[Phase::Opening]);
                self.pay_drain();
            }
            self.emit(move |observer, pool| observer.on_decision(pool, &decision));
        }
    }

    pub(super) fn gate(&self) -> Gate {
        let state = &*self.state;
        if state.closed || state.slots.drain() > 0 || state.next_sweep == Time::NEVER {
            Gate::Shut
        } else if let Some(oldest) = state.waiters.oldest() {
            let gate = if self.yielding {
                Gate::Watched
            } else {
                Gate::Ajar
            };
            gate(oldest.arrived + OVERTAKE)
        } else {
            Gate::Open
        }
    }

    /// What the sizer sees. A connection in a lane counts as lent: it was, since the last sweep.
    pub(super) fn load(&self) -> Load {
        let State { slots, waiters, .. } = &*self.state;
        let queued = self.engine.idle.queued();
        let idle = queued + slots[Phase::Reserved] + slots[Phase::Checking];
        Load {
            lent: slots[Phase::Circulating] - queued,
            idle: idle.saturating_sub(slots.drain()),
            resetting: slots[Phase::Resetting],
            opening: slots[Phase::Opening],
            waiting: waiters.len(),
            oldest_wait: self.oldest_wait(),
        }
    }

    pub(super) fn oldest_wait(&self) -> Duration {
        let oldest = self.state.waiters.oldest();
        oldest.map_or(Duration::ZERO, |waiter| self.now - waiter.arrived)
    }

    pub(super) fn epoch(&self) -> u64 {
        self.engine.epoch.load(Ordering::Relaxed)
    }

    /// Has the timer start a turn no later than `time`.
    pub(super) fn wake_by(&mut self, time: Time) {
        if time < self.state.alarm {
            self.state.alarm = time;
            self.after.alarm = Some(time);
        }
    }

    /// Tells the log and the observer, later and on a worker.
    pub(super) fn emit(&mut self, event: impl Fn(&dyn Observer, &str) + Send + 'static) {
        if self.engine.audience.is_listening() && self.state.outbox.has_room() {
            self.state.outbox.push(Box::new(event));
        } else {
            self.after.litter.push(Box::new(event));
        }
    }

    fn deliver_events(&mut self) {
        let Some(events) = self.state.outbox.begin_delivery() else {
            return;
        };
        let engine = Arc::clone(self.engine);
        self.after.jobs.push(Box::new(move || {
            engine.audience.deliver(&engine.config.name, events);
            Box::new(move || engine.last_turn(|turn| turn.state.outbox.end_delivery()))
        }));
    }
}
