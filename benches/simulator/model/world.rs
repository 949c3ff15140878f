//! The event loop that joins callers, pools and the server.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::time::Duration;

use super::pool::{Caller, Pool, Request};
use super::scenario::{Phase, Spread};
use super::server::Server;
use super::{Outcome, Scenario, Snapshot, Strategy, at, seconds};
use crate::policy::Time;

/// How many snapshots a run takes.
const SNAPSHOTS: usize = 600;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Loan {
    pool: usize,
    since: Time,
    request: Request,
}

/// Most of these name a pool by its index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Phase(usize),
    Poisson { pool: usize, phase: usize },
    Arrival(usize, Caller),
    QueryEnd,
    Release(Loan),
    PingEnd(usize, Duration),
    ConnectEnd { pool: usize, started: Time },
    Timer(usize),
    Snapshot,
}

struct World<'a> {
    scenario: &'a Scenario,
    scored: Range<Time>,
    now: Time,
    phase: usize,
    events: BinaryHeap<Reverse<(Time, Event)>>,
    server: Server<Loan>,
    pools: Vec<Pool<'a>>,
    timers: Vec<Time>,
    /// Apart from the work, so that every strategy meets the same arrivals.
    arrivals: fastrand::Rng,
    work: fastrand::Rng,
    /// One for each scored request, in milliseconds.
    waits: Vec<f32>,
    scored_good: usize,
    first_pool_good: usize,
    connects: usize,
    open_seconds: f64,
    trace: Vec<Snapshot>,
}

/// Runs a scenario once. The same seed gives the same outcome.
pub fn simulate(scenario: &Scenario, strategy: Strategy, seed: u64) -> Outcome {
    let mut world = World::new(scenario, strategy, seed);
    world.schedule_script();
    world.run_until(world.scored.end);
    let open_at_end = world.open();
    world.run_until(world.scored.end + scenario.deadline);

    let span = scenario.scored.end - scenario.scored.start;
    let requests = world.waits.len();
    let p99 = requests * 99 / 100;
    Outcome {
        goodput: 100.0 * world.scored_good as f64 / requests as f64,
        throughput: world.scored_good as f64 / span,
        open: world.open_seconds / span,
        open_at_end,
        connects: world.connects as f64,
        p99_wait: f64::from(*world.waits.select_nth_unstable_by(p99, f32::total_cmp).1),
        trace: world.trace,
    }
}

impl<'a> World<'a> {
    fn new(scenario: &'a Scenario, strategy: Strategy, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        Self {
            scenario,
            scored: at(scenario.scored.start)..at(scenario.scored.end),
            now: Time::ZERO,
            phase: 0,
            events: BinaryHeap::new(),
            server: Server::new(scenario.curve),
            pools: (0..scenario.pools)
                .map(|_| Pool::new(scenario, strategy, rng.u64(..)))
                .collect(),
            timers: vec![Time::NEVER; scenario.pools],
            arrivals: rng.fork(),
            work: rng.fork(),
            waits: Vec::new(),
            scored_good: 0,
            first_pool_good: 0,
            connects: 0,
            open_seconds: 0.0,
            trace: Vec::new(),
        }
    }

    fn schedule_script(&mut self) {
        let scenario = self.scenario;
        self.schedule(Time::ZERO, Event::Phase(0));
        self.schedule(Time::ZERO, Event::Snapshot);
        for pool in 0..scenario.pools {
            for _ in 0..scenario.threads {
                self.schedule(Time::ZERO, Event::Arrival(pool, Caller::Looping));
            }
            for burst in &scenario.bursts {
                let caller = burst.squat.map_or(Caller::Once, Caller::Squatter);
                let Range { start, end } = burst.within;
                for _ in 0..burst.size {
                    let time = at(start + self.arrivals.f64() * (end - start));
                    self.schedule(time, Event::Arrival(pool, caller));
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
            self.advance(time.min(scheduled).min(end));
            if self.now == end {
                return;
            } else if time < scheduled {
                self.handle(unscheduled);
            } else if let Some(Reverse((_, event))) = self.events.pop() {
                self.handle(event);
            }
        }
    }

    fn advance(&mut self, to: Time) {
        let scored = to.min(self.scored.end) - self.now.max(self.scored.start);
        self.open_seconds += self.open() * scored.as_secs_f64();
        self.now = to;
    }

    fn handle(&mut self, event: Event) {
        let now = self.now;
        match event {
            Event::Phase(index) => self.enter_phase(index),
            Event::Poisson { pool, phase } if phase == self.phase => {
                self.schedule_poisson(pool);
                self.handle(Event::Arrival(pool, Caller::Once));
            }
            Event::Poisson { .. } => {}
            Event::Arrival(pool, caller) => {
                let arrived = now;
                self.pools[pool].enqueue(Request { arrived, caller });
                self.settle(pool);
            }
            Event::QueryEnd => {
                if let Some(loan) = self.server.end(now) {
                    self.schedule(now + self.phase().delay, Event::Release(loan));
                }
            }
            Event::Release(loan) => self.release(loan),
            Event::PingEnd(pool, took) => {
                self.pools[pool].pinged(now, took);
                self.settle(pool);
            }
            Event::ConnectEnd { pool, started } => {
                if self.phase().down {
                    self.pools[pool].connect_failed(now, started);
                } else {
                    self.pools[pool].connected(now, started);
                }
                self.settle(pool);
            }
            Event::Timer(pool) => {
                while let Some(request) = self.pools[pool].expire(now) {
                    self.record_wait(request);
                    self.finish(pool, request);
                }
                self.pools[pool].tick(now);
                self.settle(pool);
            }
            Event::Snapshot => self.snapshot(),
        }
    }

    fn enter_phase(&mut self, index: usize) {
        self.phase = index;
        self.server.set_capacity(self.now, self.phase().capacity);
        for pool in 0..self.pools.len() {
            self.schedule_poisson(pool);
        }
        if let Some(next) = self.scenario.phases.get(index + 1) {
            self.schedule(at(next.start), Event::Phase(index + 1));
        }
    }

    fn release(&mut self, loan: Loan) {
        let Loan { pool, request, .. } = loan;
        if self.phase().down {
            self.pools[pool].end_loan(loan.since);
        } else {
            self.pools[pool].release(self.now, loan.since);
            if let Some(ping) = self.scenario.ping {
                self.schedule(self.now + ping, Event::PingEnd(pool, ping));
            }
            if self.now <= request.arrived + self.scenario.deadline {
                self.scored_good += usize::from(self.is_scored(request));
                self.first_pool_good += usize::from(pool == 0);
            }
        }
        self.finish(pool, request);
        self.settle(pool);
    }

    /// Lets a pool act on what has just changed.
    fn settle(&mut self, pool: usize) {
        let (now, phase) = (self.now, self.phase());
        if phase.down {
            self.pools[pool].close_idle();
        }
        while let Some(request) = self.pools[pool].lend(now) {
            self.record_wait(request);
            let since = now;
            let loan = Loan {
                pool,
                since,
                request,
            };
            if let Caller::Squatter(hold) = request.caller {
                self.schedule(now + hold, Event::Release(loan));
            } else {
                let factor = self.scenario.spread.draw(&mut self.work);
                self.server.start(now, phase.work.mul_f64(factor), loan);
            }
        }
        for _ in 0..self.pools[pool].start_connects(now) {
            self.connects += usize::from(self.scored.contains(&now));
            let end = now + self.scenario.connect;
            self.schedule(end, Event::ConnectEnd { pool, started: now });
        }
        self.timers[pool] = self.pools[pool].next_timer(now);
    }

    fn finish(&mut self, pool: usize, request: Request) {
        if request.caller == Caller::Looping {
            self.schedule(self.now, Event::Arrival(pool, Caller::Looping));
        }
    }

    fn record_wait(&mut self, request: Request) {
        if self.is_scored(request) {
            let wait = self.now - request.arrived;
            self.waits.push(wait.as_secs_f32() * 1e3);
        }
    }

    fn snapshot(&mut self) {
        let first = &self.pools[0];
        self.trace.push(Snapshot {
            seconds: seconds(self.now),
            open: first.open(),
            lent: first.load(self.now).lent,
            ceiling: first.ceiling(),
            good: self.first_pool_good,
        });
        let step = self.scenario.scored.end / SNAPSHOTS as f64;
        self.schedule(at(self.trace.len() as f64 * step), Event::Snapshot);
    }

    fn schedule_poisson(&mut self, pool: usize) {
        let (phase, rate) = (self.phase, self.phase().rate);
        if rate > 0.0 {
            let gap = Spread::Exponential.draw(&mut self.arrivals) / rate;
            let time = self.now + Duration::from_secs_f64(gap);
            self.schedule(time, Event::Poisson { pool, phase });
        }
    }

    fn schedule(&mut self, time: Time, event: Event) {
        self.events.push(Reverse((time, event)));
    }

    fn is_scored(&self, request: Request) -> bool {
        self.scored.contains(&request.arrived) && !matches!(request.caller, Caller::Squatter(_))
    }

    fn phase(&self) -> &'a Phase {
        &self.scenario.phases[self.phase]
    }

    fn open(&self) -> f64 {
        self.pools.iter().map(Pool::open).sum::<usize>() as f64 / self.pools.len() as f64
    }
}
