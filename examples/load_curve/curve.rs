//! What the steps add up to: a table, the knee, and a size to choose.

use std::fmt;
use std::time::Duration;

use crate::step::{Served, Step};

/// The knee is the smallest size with this share of the best throughput.
const KNEE: f64 = 0.95;

/// All repeats of one size. Times are in milliseconds, and NaN where nothing was served.
pub struct Point {
    pub size: usize,
    pub throughput: f64,
    /// The throughput of each repeat.
    pub repeats: Vec<f64>,
    /// The 99th percentile of latency in the worst repeat.
    pub latency: f64,
    errors: usize,
    /// The median and the 99th percentile.
    wait: [f64; 2],
    hold: [f64; 2],
    /// The mean share of the connections that were lent.
    lent: f64,
    lock_waits: f64,
}

impl Point {
    pub fn new<'a>(size: usize, steps: impl Iterator<Item = &'a Step>) -> Self {
        let steps: Vec<_> = steps.collect();
        let each = |figure: fn(&Step) -> f64| steps.iter().map(move |step| figure(step));
        let mean = |figure| each(figure).sum::<f64>() / steps.len() as f64;
        let served: Vec<_> = steps.iter().flat_map(|step| step.served.clone()).collect();
        let held: f64 = served.iter().map(|one| one.hold.as_secs_f64()).sum();
        let throughput = mean(|step| step.throughput);
        Self {
            size,
            throughput,
            repeats: each(|step| step.throughput).collect(),
            latency: each(|step| percentiles(&step.served, |one| one.wait + one.hold)[1])
                .fold(f64::NAN, f64::max),
            errors: steps.iter().map(|step| step.errors.len()).sum(),
            wait: percentiles(&served, |one| one.wait),
            hold: percentiles(&served, |one| one.hold),
            lent: throughput * held / served.len() as f64 / size as f64,
            lock_waits: mean(|step| step.lock_waits),
        }
    }

    /// The range of the repeats' throughput, as a share of their mean.
    fn spread(&self) -> f64 {
        let extreme = |pick| self.repeats.iter().copied().fold(f64::NAN, pick);
        let [low, high] = [f64::min, f64::max].map(extreme);
        (high - low) / self.throughput
    }
}

fn percentiles(served: &[Served], time: fn(&Served) -> Duration) -> [f64; 2] {
    let mut times: Vec<_> = served.iter().map(time).collect();
    times.sort_unstable();
    [50, 99].map(|percent| {
        let rank = (times.len() * percent).div_ceil(100).saturating_sub(1);
        times.get(rank).copied().map_or(f64::NAN, millis)
    })
}

pub fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

pub struct Curve {
    /// By rising size.
    pub points: Vec<Point>,
    pub rate: f64,
    pub goal: Duration,
    pub headroom: f64,
}

impl Curve {
    fn knee(&self) -> Option<&Point> {
        let throughputs = self.points.iter().map(|point| point.throughput);
        let enough = KNEE * throughputs.fold(f64::MIN_POSITIVE, f64::max);
        self.points.iter().find(|point| point.throughput >= enough)
    }

    fn choice(&self) -> Option<&Point> {
        let usable = 1.0 - self.headroom;
        self.points.iter().find(|point| {
            point.errors == 0 && point.latency <= usable * millis(self.goal) && point.lent <= usable
        })
    }
}

impl fmt::Display for Curve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "size    per s  spread  errors  wait p50      p99  hold p50      p99  \
             latency p99  lent  lock waits"
        )?;
        for point in &self.points {
            let ([wait_p50, wait_p99], [hold_p50, hold_p99]) = (point.wait, point.hold);
            writeln!(
                f,
                "{:4} {:8.0} {:6.0}% {:7} {wait_p50:9.1} {wait_p99:8.1} {hold_p50:9.1} \
                 {hold_p99:8.1} {:12.1} {:4.0}% {:11.1}",
                point.size,
                point.throughput,
                100.0 * point.spread(),
                point.errors,
                point.latency,
                100.0 * point.lent,
                point.lock_waits,
            )?;
        }
        writeln!(f, "Times are in ms. Offered: {} a second.\n", self.rate)?;

        match self.knee() {
            Some(Point { size, .. }) if self.points.last().is_some_and(|p| p.size == *size) => {
                writeln!(f, "knee: {size} or more, as no larger size was tried")
            }
            Some(Point { size, .. }) => writeln!(f, "knee: {size}; more adds little throughput"),
            None => writeln!(f, "knee: none, as no request succeeded"),
        }?;
        let (goal, headroom) = (self.goal, 100.0 * self.headroom);
        let goal = format!("a p99 of {goal:?} with {headroom:.0}% headroom");
        match self.choice() {
            Some(Point { size, .. }) => write!(f, "size: {size} is the smallest that meets {goal}"),
            None => write!(f, "size: none of these meets {goal}"),
        }
    }
}
