//! The named scenarios, each with its goals.

use std::f64::consts::TAU;
use std::fmt;
use std::time::Duration;

use super::scenario::{Burst, Spread};
use super::server::Curve;
use super::{Outcome, Scenario, millis};
use crate::policy::Discipline;

/// A bound on one figure of an [`Outcome`]: the least goodput, or the most of anything else.
#[derive(Clone, Copy, Debug)]
pub enum Goal {
    Goodput(f64),
    Open(f64),
    OpenAtEnd(f64),
    Connects(f64),
    P99Wait(f64),
}

impl Goal {
    pub fn is_met(self, outcome: &Outcome) -> bool {
        match self {
            Self::Goodput(least) => outcome.goodput >= least,
            Self::Open(most) => outcome.open <= most,
            Self::OpenAtEnd(most) => outcome.open_at_end <= most,
            Self::Connects(most) => outcome.connects <= most,
            Self::P99Wait(most) => outcome.p99_wait <= most,
        }
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Goodput(least) => write!(f, "≥ {least}%"),
            Self::Open(most) => write!(f, "≤ {most} open"),
            Self::OpenAtEnd(most) => write!(f, "ends at {most}"),
            Self::Connects(most) => write!(f, "≤ {most} connects"),
            Self::P99Wait(most) => write!(f, "p99 ≤ {most} ms"),
        }
    }
}

pub fn scenario(name: &str) -> Scenario {
    let mut all = scenarios().into_iter().map(|(scenario, _)| scenario);
    all.find(|scenario| scenario.name == name)
        .expect("a known name")
}

pub fn scenarios() -> Vec<(Scenario, Vec<Goal>)> {
    use Goal::{Connects, Goodput, Open, OpenAtEnd, P99Wait};
    let new = Scenario::new;
    let steady = new("steady", 500.0, 20.0, 30.0..150.0);
    let silence = new("silence", 2000.0, 20.0, 0.0..300.0).rate(5.0, 0.0);
    let latency = new("latency", 600.0, 10.0, 30.0..60.0).from(30.0, |p| p.delay = millis(100.0));
    let near_knee = new("near-knee", 720.0, 10.0, 30.0..150.0).capacity(0.0, 8.0);
    let mut table = vec![
        (steady, vec![Open(26.0), Connects(10.0), P99Wait(5.0)]),
        (spike(), vec![Connects(4.0), P99Wait(20.0)]),
        (silence, vec![Open(25.0), OpenAtEnd(3.0)]),
        (day(), vec![Open(23.0), P99Wait(5.0)]),
        (mail(), vec![Open(14.0), P99Wait(40.0)]),
        (step(), vec![Goodput(99.5), P99Wait(120.0)]),
    ];
    let by_goodput = [
        (stuck(), 99.5),
        (latency, 99.0),
        (outage(), 91.0),
        (contend("contend", 1, Curve::Thrashing), 75.0),
        (contend("contend-flat", 1, Curve::Level), 80.0),
        (stall(), 97.0),
        (near_knee, 97.0),
        (overload("overload", Discipline::Fifo), 44.0),
        (overload("overload-newest", Discipline::NewestFirst), 44.0),
        (overload("overload-adaptive", Discipline::ADAPTIVE), 44.0),
        (pool_bound(), 49.4),
        (cut_then_latency("cut-then-latency", 100.0), 90.0),
        (cut_then_latency("cut-then-lag", 20.0), 75.0),
        // Each pool gains by taking from the others, so these ask only that the guard does no harm.
        (contend("fleet", 4, Curve::Thrashing), 50.0),
        (fleet_long(), 0.3),
    ];
    table.extend(by_goodput.map(|(scenario, least)| (scenario, vec![Goodput(least)])));
    table
}

fn spike() -> Scenario {
    Scenario {
        bursts: vec![Burst {
            within: 0.0..0.0,
            size: 50,
            squat: None,
        }],
        spread: Spread::Flat,
        min: 5,
        max: 50,
        warm: true,
        connect: millis(150.0),
        ping: None,
        ..Scenario::new("spike", 0.0, 2.0, 0.0..2.0)
    }
}

/// One slow wave from 2 to 50 requests a second and back, in steps of 10 s.
fn day() -> Scenario {
    const LENGTH: f64 = 14_400.0;
    let start = Scenario {
        deadline: Duration::from_secs(5),
        ..Scenario::new("day", 2.0, 400.0, 0.0..LENGTH)
    };
    (1..1440).fold(start, |day, step| {
        let time = f64::from(step) * 10.0;
        day.rate(time, 2.0 + 24.0 * (1.0 - (TAU * time / LENGTH).cos()))
    })
}

fn mail() -> Scenario {
    let burst = |start: f64| Burst {
        within: start..start + 0.05,
        size: 15,
        squat: None,
    };
    Scenario {
        bursts: (0..30).map(|nth| burst(f64::from(nth) * 20.0)).collect(),
        max: 25,
        connect: millis(150.0),
        ping: Some(millis(10.0)),
        deadline: Duration::from_secs(2),
        ..Scenario::new("mail", 0.2, 100.0, 40.0..600.0)
    }
}

fn step() -> Scenario {
    Scenario {
        connect: millis(150.0),
        ..Scenario::new("step", 200.0, 20.0, 30.0..40.0).rate(30.0, 2000.0)
    }
}

fn stuck() -> Scenario {
    Scenario {
        bursts: vec![Burst {
            within: 30.0..30.0,
            size: 12,
            squat: Some(Duration::from_secs(30)),
        }],
        max: 25,
        ..Scenario::new("stuck", 20.0, 5.0, 30.0..60.0)
    }
}

fn outage() -> Scenario {
    Scenario::new("outage", 500.0, 20.0, 30.0..90.0)
        .from(30.0, |phase| phase.down = true)
        .from(35.0, |phase| phase.down = false)
}

/// Other work takes three quarters of the server for 30 s.
fn contend(name: &str, pools: usize, curve: Curve) -> Scenario {
    let whole = 16.0 * pools as f64;
    Scenario {
        pools,
        curve,
        ..Scenario::new(name, 600.0, 10.0, 30.0..90.0)
            .capacity(0.0, whole)
            .capacity(30.0, whole / 4.0)
            .capacity(60.0, whole)
    }
}

/// Pools that share a server have minutes to outbid each other.
fn fleet_long() -> Scenario {
    let mut fleet = contend("fleet-long", 4, Curve::Thrashing);
    fleet.phases.pop();
    fleet.scored = 150.0..270.0;
    fleet
}

fn stall() -> Scenario {
    Scenario::new("stall", 600.0, 10.0, 30.0..90.0)
        .capacity(0.0, 12.0)
        .capacity(30.0, 0.0)
        .capacity(31.0, 12.0)
}

fn overload(name: &str, discipline: Discipline) -> Scenario {
    Scenario {
        discipline,
        ..Scenario::new(name, 400.0, 10.0, 30.0..90.0)
            .capacity(0.0, 8.0)
            .rate(30.0, 1600.0)
    }
}

/// The server could do more, so every probe of the guard is a loss.
fn pool_bound() -> Scenario {
    Scenario {
        max: 20,
        ..Scenario::new("pool-bound", 400.0, 10.0, 30.0..60.0).rate(30.0, 3810.0)
    }
}

/// The ceiling is low when a slow network calls for many connections.
fn cut_then_latency(name: &str, delay_ms: f64) -> Scenario {
    Scenario::new(name, 600.0, 10.0, 30.0..60.0)
        .capacity(0.0, 16.0)
        .capacity(15.0, 4.0)
        .capacity(30.0, f64::INFINITY)
        .from(30.0, |phase| phase.delay = millis(delay_ms))
}
