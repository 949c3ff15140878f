//! What happens to a pool during one run. Times are seconds unless they are a `Duration`.

use std::f64::consts::TAU;
use std::ops::Range;
use std::time::Duration;

use super::callers::Script;
use super::millis;
use super::server::Curve;
use crate::config::Config;
use crate::policy::Discipline;

/// How a pool chooses its size. All other settings are the defaults, or the scenario's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    /// By itself, with the congestion guard on.
    Guarded,
    Unguarded,
    /// This many connections, open from the start.
    Fixed(usize),
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub name: String,
    /// In order of their start. The first starts at zero.
    pub phases: Vec<Phase>,
    pub bursts: Vec<Burst>,
    /// Callers who each think and ask again once they have an answer.
    pub threads: usize,
    pub script: Script,
    pub spread: Spread,
    pub curve: Curve,
    /// The server refuses any more.
    pub max_connections: usize,
    /// How many pools share the server.
    pub pools: usize,
    /// The nth pool has the arrival rate ÷ n to this power.
    pub skew: f64,
    /// How many of the first pools have no threads.
    pub quiet_pools: usize,
    /// A limit that all pools share.
    pub limit: Option<usize>,
    pub min: usize,
    pub max: usize,
    /// Whether `min` connections are open at the start.
    pub warm: bool,
    pub connect: Duration,
    /// The ping after each release, if there is one.
    pub ping: Option<Duration>,
    /// A request must end within this, and may wait for half of it.
    pub deadline: Duration,
    pub discipline: Discipline,
    /// Whether each snapshot asks for a diagnosis.
    pub probed: bool,
    /// Requests that arrive in this span count.
    pub scored: Range<f64>,
}

/// The load and the state of the server from some instant on.
#[derive(Clone, Copy, Debug)]
pub struct Phase {
    pub start: f64,
    /// Poisson arrivals a second, which do not wait for answers.
    pub rate: f64,
    /// The mean pause between two requests of a thread.
    pub think: Duration,
    /// The mean work of a query on a server with capacity to spare.
    pub work: Duration,
    /// Added to each hold, at no cost to the server.
    pub delay: Duration,
    /// How many queries the server runs at full speed. At zero it is frozen.
    pub capacity: f64,
    /// The share of loans that break their connection.
    pub breakage: f64,
    /// Whether all connections and connects fail.
    pub down: bool,
}

/// Requests that arrive together, at random within a span.
#[derive(Clone, Debug)]
pub struct Burst {
    pub within: Range<f64>,
    pub size: usize,
    /// If set, they keep their connection this long without a query, and are not scored.
    pub squat: Option<Duration>,
}

/// How the work of a query varies around its mean.
#[derive(Clone, Copy, Debug)]
pub enum Spread {
    Flat,
    /// Within a fifth.
    Near,
    Exponential,
    /// Log-normal: one query in a hundred takes eight times the mean or more.
    HeavyTail,
    /// A `share` of queries take `factor` times as long as the others, each within a fifth.
    Mix {
        share: f64,
        factor: f64,
    },
}

impl Spread {
    /// A random factor whose mean is 1.
    pub fn draw(self, rng: &mut fastrand::Rng) -> f64 {
        const SIGMA: f64 = 1.2;
        let mut exponential = || -(1.0 - rng.f64()).ln();
        match self {
            Self::Flat => 1.0,
            Self::Near => 0.8 + 0.4 * rng.f64(),
            Self::Exponential => exponential(),
            Self::Mix { share, factor } => {
                let length = if rng.f64() < share { factor } else { 1.0 };
                length * Self::Near.draw(rng) / (1.0 + share * (factor - 1.0))
            }
            Self::HeavyTail => {
                let normal = (2.0 * exponential()).sqrt() * (TAU * rng.f64()).cos();
                (SIGMA * normal - SIGMA * SIGMA / 2.0).exp()
            }
        }
    }
}

impl Scenario {
    /// A cold pool of 3 to 100 connections to a server without a limit.
    pub fn new(name: &str, rate: f64, work_ms: f64, scored: Range<f64>) -> Self {
        Self {
            name: name.into(),
            phases: vec![Phase {
                start: 0.0,
                rate,
                think: Duration::ZERO,
                work: millis(work_ms),
                delay: Duration::ZERO,
                capacity: f64::INFINITY,
                breakage: 0.0,
                down: false,
            }],
            bursts: Vec::new(),
            threads: 0,
            script: Script::Plain,
            spread: Spread::Exponential,
            curve: Curve::Thrashing,
            max_connections: usize::MAX,
            pools: 1,
            skew: 0.0,
            quiet_pools: 0,
            limit: None,
            min: 3,
            max: 100,
            warm: false,
            connect: millis(30.0),
            ping: Some(millis(0.5)),
            deadline: millis(500.0),
            discipline: Discipline::Fifo,
            probed: false,
            scored,
        }
    }

    /// How long a caller waits for a connection.
    pub fn timeout(&self) -> Duration {
        self.deadline / 2
    }

    pub(super) fn config(&self, strategy: Strategy) -> Config {
        let (min, max) = match strategy {
            Strategy::Fixed(size) => (size, size),
            Strategy::Guarded | Strategy::Unguarded => (self.min, self.max),
        };
        Config {
            min_size: Some(min),
            max_size: max,
            discipline: self.discipline,
            congestion_guard: strategy == Strategy::Guarded,
            ..Config::default()
        }
    }

    /// Adds a phase that differs from the last by `change`.
    pub fn from(mut self, start: f64, change: impl FnOnce(&mut Phase)) -> Self {
        let mut phase = self.phases[self.phases.len() - 1];
        self.phases.retain(|earlier| earlier.start < start);
        phase.start = start;
        change(&mut phase);
        self.phases.push(phase);
        self
    }

    /// Sets the server's capacity from `start` on.
    pub fn capacity(self, start: f64, capacity: f64) -> Self {
        self.from(start, |phase| phase.capacity = capacity)
    }

    /// Sets the arrival rate from `start` on.
    pub fn rate(self, start: f64, rate: f64) -> Self {
        self.from(start, |phase| phase.rate = rate)
    }
}
