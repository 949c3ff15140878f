//! A server that shares its capacity evenly among the queries that are running.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use crate::policy::Time;

/// How the server's total speed depends on the number of queries running.
#[derive(Clone, Copy, Debug)]
pub enum Curve {
    /// Linear up to its capacity, then falling ever faster.
    Thrashing,
    /// Linear up to its capacity, then level.
    Level,
    /// No knee: each query adds less than the last, and the capacity is never quite reached.
    Gradual,
}

impl Curve {
    /// The work done each second by `running` queries, in seconds.
    pub fn speed(self, running: f64, capacity: f64) -> f64 {
        match self {
            _ if capacity == 0.0 => 0.0,
            Self::Gradual => running / (1.0 + (running - 1.0) / capacity),
            Self::Thrashing if running > capacity => {
                let excess = (running - capacity) / capacity;
                capacity / (1.0 + 0.05 * excess + 0.02 * excess * excess)
            }
            Self::Thrashing | Self::Level => running.min(capacity),
        }
    }
}

/// All queries advance at one speed, so one counter of progress serves them all.
pub struct Server<Q> {
    curve: Curve,
    capacity: f64,
    /// The work, in nanoseconds, that a query running since the start would have had by `updated`.
    progress: f64,
    updated: Time,
    /// Each query, by the progress at which it ends.
    running: BinaryHeap<Reverse<(u64, Q)>>,
}

impl<Q: Ord> Server<Q> {
    pub fn new(curve: Curve) -> Self {
        Self {
            curve,
            capacity: f64::INFINITY,
            progress: 0.0,
            updated: Time::ZERO,
            running: BinaryHeap::new(),
        }
    }

    pub fn set_capacity(&mut self, now: Time, capacity: f64) {
        self.advance(now);
        self.capacity = capacity;
    }

    pub fn start(&mut self, now: Time, work: Duration, query: Q) {
        self.advance(now);
        let end = self.progress as u64 + work.as_nanos() as u64;
        self.running.push(Reverse((end, query)));
    }

    /// When the next query ends, if nothing changes until then.
    pub fn next_end(&self) -> Time {
        match self.running.peek() {
            Some(Reverse((end, _))) if self.capacity > 0.0 => {
                let left = (*end as f64 - self.progress) / self.speed_of_each();
                self.updated + Duration::from_nanos(left as u64)
            }
            _ => Time::NEVER,
        }
    }

    /// Takes the query that is nearest to its end.
    pub fn end(&mut self, now: Time) -> Option<Q> {
        self.advance(now);
        self.running.pop().map(|Reverse((_, query))| query)
    }

    fn speed_of_each(&self) -> f64 {
        let running = self.running.len().max(1) as f64;
        self.curve.speed(running, self.capacity) / running
    }

    fn advance(&mut self, now: Time) {
        self.progress += (now.0 - self.updated.0) as f64 * self.speed_of_each();
        self.updated = now;
    }
}
