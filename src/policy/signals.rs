//! The measurements that the sizer keeps, each in constant space.

use std::time::Duration;

use super::{Load, Time};

/// How often pressure is sampled while anyone waits.
pub(super) const PRESSURE_TICK: Duration = Duration::from_millis(20);

/// The average of recent waits, on a logarithmic scale from 0 (none) to 1 (the target or more).
#[derive(Debug)]
pub(super) struct Pressure {
    pub(super) value: f64,
    alpha: f64,
    scale: f64,
    sampled: Time,
}

impl Pressure {
    pub(super) fn new(alpha: f64, target_wait: Duration, now: Time) -> Self {
        Self {
            value: 0.0,
            alpha,
            // Even the most patient pool must grow in the end, or nested borrowers would hang.
            scale: log_millis(target_wait.min(Duration::from_secs(3600))).max(f64::MIN_POSITIVE),
            sampled: now,
        }
    }

    /// Counts the time before the oldest waiter came as samples of zero. Checkouts that do not
    /// wait are not reported, so nothing else would bring the average down.
    pub(super) fn decay(&mut self, now: Time, oldest_wait: Duration) {
        let calm = (now - self.sampled).saturating_sub(oldest_wait);
        if !calm.is_zero() {
            self.value *= (1.0 - self.alpha).powf(calm.div_duration_f64(PRESSURE_TICK));
            self.sampled = self.sampled + calm;
        }
    }

    pub(super) fn sample(&mut self, now: Time, oldest_wait: Duration) {
        self.decay(now, oldest_wait);
        let sample = (log_millis(oldest_wait) / self.scale).min(1.0);
        self.value += self.alpha * (sample - self.value);
        self.sampled = now;
    }
}

fn log_millis(wait: Duration) -> f64 {
    (wait.as_secs_f64() * 1e3).ln_1p()
}

/// The average share of connections that are idle. Samples weigh by the time that they cover, so
/// that the request rate does not change how long it remembers.
#[derive(Debug)]
pub(super) struct Idleness {
    pub(super) value: f64,
    weight_per_second: f64,
    sampled: Time,
}

impl Idleness {
    /// A sample that covers one `tick` weighs `alpha`.
    pub(super) fn new(alpha: f64, tick: Duration, now: Time) -> Self {
        Self {
            value: 0.0,
            weight_per_second: alpha / tick.as_secs_f64(),
            sampled: now,
        }
    }

    pub(super) fn sample(&mut self, now: Time, idle: usize, size: usize) {
        let weight = (self.weight_per_second * (now - self.sampled).as_secs_f64()).min(1.0);
        self.value += weight * (idle as f64 / size.max(1) as f64 - self.value);
        self.sampled = now;
    }
}

/// The highest count seen in the last one to one and a half spans.
#[derive(Debug)]
pub(super) struct Peak {
    half_span: Duration,
    /// The highest count in each of the last half spans, newest first.
    highest: [usize; 3],
    /// When the newest of them ends.
    turnover: Time,
}

impl Peak {
    pub(super) fn new(span: Duration, now: Time) -> Self {
        Self {
            half_span: span / 2,
            highest: [0; 3],
            turnover: now + span / 2,
        }
    }

    pub(super) fn sample(&mut self, now: Time, count: usize) {
        while now >= self.turnover {
            let [newest, middle, _] = self.highest;
            self.highest = [0, newest, middle];
            if self.get() == 0 {
                self.turnover = now + self.half_span;
                break;
            }
            self.turnover = self.turnover + self.half_span;
        }
        self.highest[0] = self.highest[0].max(count);
    }

    pub(super) fn get(&self) -> usize {
        self.highest.into_iter().fold(0, usize::max)
    }
}

/// How long something usually takes: the mean of about the last 32 times. Zero at first.
#[derive(Debug, Default)]
pub(crate) struct Usual {
    seconds: f64,
    samples: u8,
}

impl Usual {
    pub(crate) fn sample(&mut self, took: Duration) {
        self.samples = (self.samples + 1).min(32);
        self.seconds += (took.as_secs_f64() - self.seconds) / f64::from(self.samples);
    }

    pub(crate) fn get(&self) -> Duration {
        Duration::from_secs_f64(self.seconds)
    }
}

/// How fast connections have come back since the queue formed. Earlier loans say nothing about
/// those of a new spike.
#[derive(Debug, Default)]
pub(super) struct Turnover {
    /// The number of busy connections, summed over seconds.
    busy_time: f64,
    returns: f64,
    seen: Time,
}

impl Turnover {
    /// `load` has held since the last call, but for `returns` that have just come back.
    pub(super) fn observe(&mut self, now: Time, load: &Load, returns: u64) {
        let span = now - self.seen;
        if span > load.oldest_wait {
            *self = Self::default();
        }
        self.seen = now;
        self.busy_time += span.min(load.oldest_wait).as_secs_f64() * load.busy() as f64;
        self.returns += returns as f64;
        if self.returns > (32 + 4 * load.busy()) as f64 {
            (self.busy_time, self.returns) = (self.busy_time / 2.0, self.returns / 2.0);
        }
    }

    /// The seconds that a loan and its reset take, if all that are busy were about to end.
    pub(super) fn least_hold(&self, load: &Load) -> f64 {
        self.busy_time / (self.returns + load.busy() as f64).max(1.0)
    }
}
