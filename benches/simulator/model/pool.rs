//! The pool's mechanism, reduced to counts, around the library's own policies.

use std::collections::VecDeque;
use std::time::Duration;

use super::Scenario;
use crate::manager::Failure;
use crate::policy::{Backoff, Decision, Load, OVERTAKE, Sizer, Sizing, Time, Tuning};

const TARGET_WAIT: Duration = Duration::from_millis(20);
const SHRINK_AFTER: Duration = Duration::from_secs(30);
/// A pool in use ticks this often, whatever the sizer asks for.
const SWEEP: Duration = Duration::from_secs(1);
const LAZY_IDLE_TIMEOUT: Duration = Duration::from_secs(600);

/// How a pool chooses its size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    /// The library's sizer, with default settings.
    Adaptive,
    /// The same without its congestion guard.
    Unguarded,
    /// This many connections, open from the start.
    Fixed(usize),
    /// Opens a connection for every caller who finds none, and closes it after 10 idle minutes.
    Lazy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub arrived: Time,
    pub caller: Caller,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Caller {
    Once,
    /// Asks again as soon as this request is over.
    Looping,
    /// Keeps the connection this long without a query.
    Squatter(Duration),
}

pub struct Pool<'a> {
    scenario: &'a Scenario,
    strategy: Strategy,
    max: usize,
    sizer: Option<Sizer>,
    backoff: Backoff,
    /// When each lent connection was taken, and each idle one came back; oldest first.
    lent: Vec<Time>,
    idle: VecDeque<Time>,
    resetting: usize,
    opening: usize,
    waiters: VecDeque<Request>,
    queue_formed: Time,
    /// The most that were busy since the last sweep. The sizer hears of a checkout that did not
    /// wait only if it raises this.
    swept_peak: usize,
    next_sweep: Time,
}

impl<'a> Pool<'a> {
    pub fn new(scenario: &'a Scenario, strategy: Strategy, seed: u64) -> Self {
        let (open, max) = match strategy {
            Strategy::Fixed(size) => (size, size),
            _ if scenario.warm => (scenario.min, scenario.max),
            _ => (0, scenario.max),
        };
        let sizing = Sizing {
            min: scenario.min,
            max,
            target_wait: TARGET_WAIT,
            shrink_after: SHRINK_AFTER,
            guard: strategy == Strategy::Adaptive,
            tuning: Tuning::default(),
        };
        let sized = matches!(strategy, Strategy::Adaptive | Strategy::Unguarded);
        let mut pool = Self {
            scenario,
            strategy,
            max,
            sizer: sized.then(|| Sizer::new(sizing, Time::ZERO)),
            backoff: Backoff::new(seed),
            lent: Vec::new(),
            idle: VecDeque::new(),
            resetting: 0,
            opening: open,
            waiters: VecDeque::new(),
            queue_formed: Time::ZERO,
            swept_peak: 0,
            next_sweep: Time::NEVER,
        };
        (0..open).for_each(|_| pool.connected(Time::ZERO, Time::ZERO));
        pool
    }

    pub fn open(&self) -> usize {
        self.lent.len() + self.idle.len() + self.resetting
    }

    pub fn ceiling(&self) -> usize {
        self.sizer.as_ref().map_or(self.max, Sizer::ceiling)
    }

    pub fn load(&self, now: Time) -> Load {
        Load {
            lent: self.lent.len(),
            idle: self.idle.len(),
            resetting: self.resetting,
            opening: self.opening,
            waiting: self.waiters.len(),
            oldest_wait: now - self.waiters.front().map_or(now, |oldest| oldest.arrived),
        }
    }

    pub fn enqueue(&mut self, request: Request) {
        if self.waiters.is_empty() {
            self.queue_formed = request.arrived;
        }
        self.waiters.push_back(request);
        self.next_sweep = self.next_sweep.min(request.arrived + SWEEP);
    }

    /// Lends a connection to the next waiter, if there are both and the ceiling allows it.
    pub fn lend(&mut self, now: Time) -> Option<Request> {
        let lendable = self.sizer.as_ref().map_or(self.max, Sizer::lendable);
        if self.idle.is_empty() || self.lent.len() >= lendable {
            return None;
        }
        let oldest_wait = now - self.waiters.front()?.arrived;
        let discipline = self.scenario.discipline;
        let request = if discipline.newest_first(self.queue_formed, now) {
            self.waiters.pop_back()
        } else {
            self.waiters.pop_front()
        };
        self.idle.pop_back();
        self.lent.push(now);
        let busy = self.lent.len() + self.resetting;
        if !oldest_wait.is_zero() || busy > self.swept_peak {
            self.swept_peak = self.swept_peak.max(busy);
            self.report(now, |sizer, load| {
                let load = Load {
                    oldest_wait,
                    ..*load
                };
                sizer.on_checkout(now, &load);
            });
        }
        request
    }

    /// Takes back a sound connection that was lent at `since`.
    pub fn release(&mut self, now: Time, since: Time) {
        self.end_loan(since);
        match self.scenario.ping {
            Some(_) => self.resetting += 1,
            None => self.idle.push_back(now),
        }
        // Without release pings, the sizer hears of no return while newcomers may overtake.
        if self.scenario.ping.is_some() || self.load(now).oldest_wait >= OVERTAKE {
            self.report(now, |sizer, load| sizer.on_return(now, now - since, load));
        }
    }

    /// Forgets the loan made at `since`, and its connection with it.
    pub fn end_loan(&mut self, since: Time) {
        let index = self.lent.partition_point(|&taken| taken < since);
        self.lent.remove(index);
    }

    pub fn pinged(&mut self, now: Time, took: Duration) {
        self.resetting -= 1;
        self.idle.push_back(now);
        self.report(now, |sizer, load| sizer.on_reset(now, took, load));
    }

    pub fn close_idle(&mut self) {
        self.idle.clear();
    }

    /// Counts the connects that start now.
    pub fn start_connects(&mut self, now: Time) -> usize {
        let load = self.load(now);
        let free = self.max - self.open() - self.opening;
        let unserved = load.waiting.saturating_sub(self.opening);
        let wanted = match (&mut self.sizer, self.strategy) {
            (_, Strategy::Fixed(_)) => free,
            (Some(sizer), _) if load.waiting > 0 => sizer.connects(now, &load, unserved),
            _ => unserved,
        };
        let allowed = if self.backoff.is_proven() {
            free
        } else {
            usize::from(self.opening == 0 && now >= self.backoff.next_attempt(load.waiting))
        };
        let started = wanted.min(free).min(allowed);
        self.opening += started;
        started
    }

    pub fn connected(&mut self, now: Time, started: Time) {
        self.opening -= 1;
        self.idle.push_back(now);
        self.backoff.on_success(started);
        let took = self.scenario.connect;
        self.report(now, |sizer, _| sizer.on_connect(took));
    }

    pub fn connect_failed(&mut self, now: Time, started: Time) {
        self.opening -= 1;
        self.backoff.on_failure(Failure::Transient, started, now);
    }

    /// Takes the oldest waiter, if they give up or are shed now.
    pub fn expire(&mut self, now: Time) -> Option<Request> {
        (self.next_expiry() <= now).then(|| self.waiters.pop_front())?
    }

    /// When the pool next has something to do by itself.
    pub fn next_timer(&self, now: Time) -> Time {
        let retry = Some(self.backoff.next_attempt(self.waiters.len())).filter(|&at| at > now);
        let timer = self.next_expiry().min(self.next_tick(now));
        timer.min(retry.unwrap_or(Time::NEVER)).max(now)
    }

    /// Runs the sizer's tick or the idle timeout, if it is due.
    pub fn tick(&mut self, now: Time) {
        if now < self.next_tick(now) {
            return;
        }
        if now >= self.next_sweep {
            (self.next_sweep, self.swept_peak) = (Time::NEVER, 0);
        }
        let load = self.load(now);
        let Some(sizer) = &mut self.sizer else {
            self.idle.pop_front();
            return;
        };
        let long_hold = sizer.long_hold();
        let long_held = self.lent.partition_point(|&since| now - since > long_hold);
        sizer.on_tick(now, &load, long_held);
        for decision in sizer.decisions() {
            if let Decision::Shrink { size, .. } = decision {
                self.idle.truncate(size.saturating_sub(load.lent));
            }
        }
    }

    fn next_tick(&self, now: Time) -> Time {
        match (&self.sizer, self.idle.front()) {
            (Some(sizer), _) => sizer.next_tick(&self.load(now)).min(self.next_sweep),
            (None, Some(&since))
                if self.strategy == Strategy::Lazy && self.open() > self.scenario.min =>
            {
                since + LAZY_IDLE_TIMEOUT
            }
            (None, _) => Time::NEVER,
        }
    }

    fn next_expiry(&self) -> Time {
        self.waiters.front().map_or(Time::NEVER, |oldest| {
            let discipline = self.scenario.discipline;
            let shed = discipline.shed_at(self.queue_formed, oldest.arrived);
            shed.min(oldest.arrived + self.scenario.deadline / 2)
        })
    }

    fn report(&mut self, now: Time, event: impl FnOnce(&mut Sizer, &Load)) {
        let load = self.load(now);
        if let Some(sizer) = &mut self.sizer {
            event(sizer, &load);
        }
    }
}
