//! The event loop that joins callers, pools and the server.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use slab::Slab;

use super::callers::{Action, Caller, Request};
use super::scenario::{Phase, Spread};
use super::server::Server;
use super::{Outcome, Scenario, Snapshot, Strategy, at, millis, seconds};
use crate::core::{self, Ledger, Slot, Task, Ticket, Wake};
use crate::error::Fault;
use crate::manager::{Failure, Release};
use crate::policy::Time;
use crate::virtual_pool::{Entry, Virtual, VirtualPool, clocks};

/// How many snapshots a run takes.
const SNAPSHOTS: usize = 600;

/// Pools, requests and calls are named by their index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Phase(usize),
    Poisson {
        pool: usize,
        phase: usize,
    },
    /// With the seed of its request.
    Arrival(usize, Caller, u64),
    QueryEnd,
    Proceed(usize),
    Fail(usize),
    /// With whether its time is up.
    Wake(usize, Ticket, bool),
    CallEnd(usize),
    Timer(usize),
    Prompt(usize),
    Snapshot,
}

struct World<'a> {
    scenario: &'a Scenario,
    /// When the script begins, which is after any warm-up.
    start: Time,
    scored: Range<Time>,
    now: Time,
    phase: usize,
    events: BinaryHeap<Reverse<(Time, Event)>>,
    server: Server<usize>,
    pools: Vec<VirtualPool>,
    timers: Vec<Time>,
    requests: Slab<Request>,
    calls: Slab<(usize, Slot, Task<Virtual>)>,
    /// The request that has the lock, and those that wait for it.
    lock: VecDeque<usize>,
    barrier: Vec<usize>,
    /// Each connection is the number of outages before it opened. Another one kills it.
    outages: u64,
    /// How many connections the server has, of all pools.
    connections: usize,
    arrivals: Rng,
    /// One for each scored call of `get`, in milliseconds.
    waits: Vec<f32>,
    scored_requests: usize,
    scored_good: usize,
    first_pool_good: usize,
    outcome: Outcome,
}

/// Runs a scenario once. The same seed gives the same outcome.
pub fn simulate(scenario: &Scenario, strategy: Strategy, seed: u64) -> Outcome {
    let mut world = World::new(scenario, strategy, seed);
    if scenario.warm || matches!(strategy, Strategy::Fixed(_)) {
        world.warm_up();
    }
    world.schedule_script();
    world.run_until(world.scored.end);
    let open_at_end = world.open();
    world.run_until(world.scored.end + scenario.deadline);

    let span = scenario.scored.end - scenario.scored.start;
    world.waits.sort_unstable_by(f32::total_cmp);
    let p99_wait = world.waits.get(world.waits.len() * 99 / 100);
    Outcome {
        goodput: 100.0 * world.scored_good as f64 / world.scored_requests as f64,
        throughput: world.scored_good as f64 / span,
        open: world.outcome.open / span,
        open_at_end,
        p99_wait: p99_wait.copied().map_or(0.0, f64::from),
        ..world.outcome
    }
}

impl<'a> World<'a> {
    fn new(scenario: &'a Scenario, strategy: Strategy, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let limit = (scenario.limit).map(|max| Rc::new(RefCell::new(Ledger::new(max))));
        Self {
            scenario,
            start: Time::ZERO,
            scored: Time::NEVER..Time::NEVER,
            now: Time::ZERO,
            phase: 0,
            events: BinaryHeap::new(),
            server: Server::new(scenario.curve),
            pools: (0..scenario.pools)
                .map(|pool| {
                    let limit = limit.clone().map(|limit| (limit, pool));
                    VirtualPool::new(scenario.config(strategy), limit, rng.u64(..))
                })
                .collect(),
            timers: vec![Time::NEVER; scenario.pools],
            requests: Slab::new(),
            calls: Slab::new(),
            lock: VecDeque::new(),
            barrier: Vec::new(),
            outages: 0,
            connections: 0,
            arrivals: rng,
            waits: Vec::new(),
            scored_requests: 0,
            scored_good: 0,
            first_pool_good: 0,
            outcome: Outcome::default(),
        }
    }

    fn warm_up(&mut self) {
        for pool in 0..self.pools.len() {
            self.pools[pool].core.begin_warm_up(clocks(Time::ZERO));
            self.settle(pool);
        }
        while !self.calls.is_empty() {
            let Reverse((time, event)) = self.events.pop().expect("each call ends");
            self.now = time;
            self.handle(event);
        }
        for pool in &mut self.pools {
            let warmed = pool.core.end_warm_up(clocks(self.now), Time::ZERO);
            warmed.expect("the server is up at first");
        }
    }

    fn schedule_script(&mut self) {
        let scenario = self.scenario;
        self.start = self.now;
        self.scored = self.at(scenario.scored.start)..self.at(scenario.scored.end);
        self.schedule(self.at(0.0), Event::Phase(0));
        self.schedule(self.at(0.0), Event::Snapshot);
        for pool in 0..scenario.pools {
            for _ in 0..scenario.threads * usize::from(pool >= scenario.quiet_pools) {
                self.schedule_arrival(0.0, pool, Caller::Looping);
            }
            for burst in &scenario.bursts {
                let caller = burst.squat.map_or(Caller::Once, Caller::Squatter);
                let Range { start, end } = burst.within;
                for _ in 0..burst.size {
                    let time = start + self.arrivals.f64() * (end - start);
                    self.schedule_arrival(time, pool, caller);
                }
            }
        }
    }

    fn run_until(&mut self, end: Time) {
        loop {
            let scheduled = self.events.peek().map_or(Time::NEVER, |next| next.0.0);
            let timers = self.timers.iter().enumerate();
            let (time, unscheduled) = timers
                .map(|(pool, &time)| (time, Event::Timer(pool)))
                .fold((self.server.next_end(), Event::QueryEnd), Ord::min);
            self.now = time.min(scheduled).min(end).max(self.now);
            if self.now == end {
                return;
            } else if time < scheduled {
                self.handle(unscheduled);
            } else if let Some(Reverse((_, event))) = self.events.pop() {
                self.handle(event);
            }
        }
    }

    fn handle(&mut self, event: Event) {
        let now = self.now;
        match event {
            Event::Phase(index) => self.enter_phase(index),
            Event::Poisson { pool, phase } if phase == self.phase => {
                self.schedule_poisson(pool);
                let seed = self.arrivals.u64(..);
                self.handle(Event::Arrival(pool, Caller::Once, seed));
            }
            Event::Poisson { .. } => {}
            Event::Arrival(pool, caller, seed) => self.arrive(pool, caller, seed),
            Event::QueryEnd => {
                if let Some(id) = self.server.end(now) {
                    self.schedule(now + self.phase().delay, Event::Proceed(id));
                }
            }
            Event::Proceed(id) => self.proceed(id),
            Event::Fail(id) => self.end(id, false),
            Event::Wake(id, ticket, timed_out) => {
                let waiting = self.requests.get(id).filter(|r| r.ticket == Some(ticket));
                if let Some(&Request { pool, .. }) = waiting {
                    let reason = if timed_out {
                        Wake::TimedOut
                    } else {
                        Wake::Woken
                    };
                    self.pools[pool].core.poll(clocks(now), ticket, reason);
                    self.settle(pool);
                }
            }
            Event::CallEnd(call) => {
                let (pool, slot, task) = self.calls.remove(call);
                let outcome = self.outcome_of(task);
                self.pools[pool].core.finish(clocks(now), slot, outcome);
                self.settle(pool);
            }
            Event::Timer(pool) => {
                self.pools[pool].core.tick(clocks(now));
                self.settle(pool);
            }
            Event::Prompt(pool) => {
                self.pools[pool].core.prompt(clocks(now));
                self.settle(pool);
            }
            Event::Snapshot => self.snapshot(),
        }
    }

    fn enter_phase(&mut self, index: usize) {
        self.phase = index;
        self.outages += u64::from(self.phase().down);
        self.server.set_capacity(self.now, self.phase().capacity);
        for pool in 0..self.pools.len() {
            self.schedule_poisson(pool);
        }
        if let Some(next) = self.scenario.phases.get(index + 1) {
            self.schedule(self.at(next.start), Event::Phase(index + 1));
        }
    }

    /// Carries out the effects of a pool's last step.
    fn settle(&mut self, pool: usize) {
        let effects = self.pools[pool].core.take_effects();
        for (slot, task) in effects.calls {
            let takes = match task {
                Task::Connect => self.scenario.connect,
                Task::Check(_) | Task::Reset(_) => self.scenario.ping.unwrap_or(millis(0.5)),
                Task::Close(_) => Duration::ZERO,
            };
            let is_scored = matches!(task, Task::Connect) && self.scored.contains(&self.now);
            self.outcome.connects += f64::from(is_scored);
            let call = self.calls.insert((pool, slot, task));
            self.schedule(self.now + takes, Event::CallEnd(call));
        }
        for peer in effects.prompts {
            self.schedule(self.now, Event::Prompt(peer));
        }
        self.timers[pool] = self.pools[pool].core.next_deadline();
        for (id, answer) in effects.wakes {
            let ticket = self.requests[id].ticket.expect("it waits");
            match answer {
                Some(answer) => self.answer(id, ticket.arrived, answer.ok().map(|l| l.entry)),
                None => self.schedule(self.now, Event::Wake(id, ticket, false)),
            }
        }
    }

    fn outcome_of(&mut self, task: Task<Virtual>) -> core::Outcome<Virtual> {
        let error = || Arc::new(io::Error::other("as the scenario says"));
        let refused = |kind| core::Outcome::ConnectFailed(Fault::Driver(error()), kind);
        match task {
            Task::Connect if self.phase().down => refused(Failure::Transient),
            Task::Connect if self.connections >= self.scenario.max_connections => {
                self.outcome.refused_connects += 1.0;
                refused(Failure::ServerFull)
            }
            Task::Connect => {
                self.connections += 1;
                core::Outcome::Connected(self.outages, ())
            }
            Task::Check(entry) | Task::Reset(entry) if entry.conn == self.outages => {
                core::Outcome::Pinged(entry)
            }
            Task::Check(entry) | Task::Reset(entry) => core::Outcome::PingFailed {
                entry,
                error: error(),
                isolated: false,
            },
            Task::Close(_) => {
                self.connections -= 1;
                core::Outcome::Closed
            }
        }
    }

    fn snapshot(&mut self) {
        let step = self.scenario.scored.end / SNAPSHOTS as f64;
        if self.scored.contains(&self.now) {
            self.outcome.open += self.open() * step;
        }
        let (first, now) = (&mut self.pools[0].core, clocks(self.now));
        let status = first.status(now);
        let verdict = self.scenario.probed.then(|| first.diagnose(now).verdict());
        self.settle(0);
        self.outcome.trace.push(Snapshot {
            seconds: seconds(self.now) - seconds(self.start),
            status,
            verdict,
            good: self.first_pool_good,
        });
        let next = self.at(self.outcome.trace.len() as f64 * step);
        self.schedule(next, Event::Snapshot);
    }

    fn schedule_poisson(&mut self, pool: usize) {
        let (phase, rate) = (self.phase, self.phase().rate);
        let rate = rate / (pool as f64 + 1.0).powf(self.scenario.skew);
        if rate > 0.0 {
            let gap = Spread::Exponential.draw(&mut self.arrivals) / rate;
            let time = self.now + Duration::from_secs_f64(gap);
            self.schedule(time, Event::Poisson { pool, phase });
        }
    }

    fn schedule_arrival(&mut self, seconds: f64, pool: usize, caller: Caller) {
        let seed = self.arrivals.u64(..);
        self.schedule(self.at(seconds), Event::Arrival(pool, caller, seed));
    }

    fn schedule(&mut self, time: Time, event: Event) {
        self.events.push(Reverse((time, event)));
    }

    fn at(&self, seconds: f64) -> Time {
        Time(self.start.0 + at(seconds).0)
    }

    fn phase(&self) -> &'a Phase {
        &self.scenario.phases[self.phase]
    }

    fn open(&self) -> f64 {
        let open = |pool: &VirtualPool| pool.core.status(clocks(self.now)).open;
        self.pools.iter().map(open).sum::<usize>() as f64 / self.pools.len() as f64
    }
}

/// The life of a request.
impl World<'_> {
    fn arrive(&mut self, pool: usize, caller: Caller, seed: u64) {
        let id = self.requests.insert(Request {
            pool,
            caller,
            arrived: self.now,
            rng: Rng::with_seed(seed),
            step: 0,
            loans: Vec::new(),
            ticket: None,
        });
        self.scored_requests += usize::from(self.is_scored(id));
        self.proceed(id);
    }

    fn proceed(&mut self, id: usize) {
        let (now, work) = (self.now, self.phase().work);
        let request = &mut self.requests[id];
        match request.next_action(self.scenario.script) {
            Some(Action::Borrow) => self.borrow(id),
            Some(Action::Query) => {
                let factor = self.scenario.spread.draw(&mut request.rng);
                self.server.start(now, work.mul_f64(factor), id);
            }
            Some(Action::Lock) => {
                self.lock.push_back(id);
                if self.lock.len() == 1 {
                    self.proceed(id);
                }
            }
            Some(Action::Meet(size)) => {
                self.barrier.push(id);
                if self.barrier.len() == size {
                    for id in std::mem::take(&mut self.barrier) {
                        self.proceed(id);
                    }
                }
            }
            Some(Action::Squat(hold)) => self.schedule(now + hold, Event::Proceed(id)),
            None => {
                let alive = request.loans.iter().all(|loan| loan.conn == self.outages);
                self.end(id, alive);
            }
        }
    }

    fn borrow(&mut self, id: usize) {
        let pool = self.requests[id].pool;
        match self.pools[pool].get(self.now, id) {
            Ok(entry) => self.answer(id, self.now, Some(entry)),
            Err(ticket) => {
                self.requests[id].ticket = Some(ticket);
                self.schedule(
                    self.now + self.scenario.timeout(),
                    Event::Wake(id, ticket, true),
                );
                self.settle(pool);
            }
        }
    }

    fn answer(&mut self, id: usize, asked: Time, entry: Option<Entry>) {
        if self.is_scored(id) {
            if self.requests[id].pool < self.scenario.quiet_pools {
                let waited = (self.now - asked).as_secs_f64() * 1e3;
                self.outcome.worst_quiet_wait = self.outcome.worst_quiet_wait.max(waited);
            }
            self.waits.push((self.now - asked).as_secs_f32() * 1e3);
            self.outcome.turned_away += f64::from(entry.is_none());
        }
        let request = &mut self.requests[id];
        request.ticket = None;
        match entry {
            Some(entry) => {
                request.loans.push(entry);
                self.schedule(self.now, Event::Proceed(id));
            }
            None => self.schedule(self.now, Event::Fail(id)),
        }
    }

    fn end(&mut self, id: usize, served: bool) {
        let is_scored = self.is_scored(id);
        let mut request = self.requests.remove(id);
        let (now, pool) = (self.now, request.pool);
        let on_time = served && now <= request.arrived + self.scenario.deadline;
        self.outcome.served += f64::from(served && is_scored);
        self.scored_good += usize::from(on_time && is_scored);
        self.first_pool_good += usize::from(on_time && pool == 0);
        if self.lock.pop_front_if(|holder| *holder == id).is_some()
            && let Some(&next) = self.lock.front()
        {
            self.schedule(now, Event::Proceed(next));
        }
        for entry in request.loans {
            let breaks = entry.conn != self.outages || request.rng.f64() < self.phase().breakage;
            let release = match self.scenario.ping {
                _ if breaks => Release::Broken,
                Some(_) => Release::Reset,
                None => Release::Reuse,
            };
            self.pools[pool].release(now, entry, release);
            self.settle(pool);
        }
        if request.caller == Caller::Looping {
            let think = self
                .phase()
                .think
                .mul_f64(Spread::Exponential.draw(&mut request.rng));
            let again = Event::Arrival(pool, Caller::Looping, request.rng.u64(..));
            // A thread that is refused at once does not come straight back.
            let pause = millis(if served { 0.0 } else { 1.0 });
            self.schedule(now + think.max(pause), again);
        }
    }

    fn is_scored(&self, id: usize) -> bool {
        let request = &self.requests[id];
        self.scored.contains(&request.arrived) && !matches!(request.caller, Caller::Squatter(_))
    }
}
