//! A pool's settings, their defaults, and what values they accept.

use std::sync::Arc;
use std::time::Duration;

use crate::policy::{Discipline, Sizing, Tuning};
use crate::sync;

/// The highest `max_size`: more than one client address has ports for.
const SIZE_LIMIT: usize = 65_536;

/// A setting has a value that the pool does not accept.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{setting}` must be {accepted}")]
pub struct ConfigError {
    setting: &'static str,
    accepted: String,
}

impl ConfigError {
    /// The name of the setting.
    #[must_use]
    pub fn setting(&self) -> &'static str {
        self.setting
    }
}

fn require(holds: bool, setting: &'static str, accepted: &str) -> Result<(), ConfigError> {
    holds.then_some(()).ok_or_else(|| ConfigError {
        setting,
        accepted: accepted.to_owned(),
    })
}

pub(crate) fn check_sizes(min: usize, max: usize) -> Result<(), ConfigError> {
    let range = format!("from 1 to {SIZE_LIMIT}, not {max}");
    require((1..=SIZE_LIMIT).contains(&max), "max_size", &range)?;
    let range = format!("from 0 to `max_size` ({max}), not {min}");
    require(min <= max, "min_size", &range)
}

pub(crate) fn check_limit(max: usize) -> Result<(), ConfigError> {
    require(max > 0, "limit", "at least 1")
}

/// [`Builder`](crate::Builder) documents each.
#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub(crate) name: Arc<str>,
    pub(crate) min_size: Option<usize>,
    pub(crate) max_size: usize,
    pub(crate) max_abandoned: Option<usize>,
    pub(crate) discipline: Discipline,
    pub(crate) target_wait: Duration,
    pub(crate) shrink_after: Duration,
    pub(crate) congestion_guard: bool,
    pub(crate) tuning: Tuning,
    pub(crate) acquire_timeout: Duration,
    pub(crate) max_waiters: usize,
    pub(crate) fail_fast: bool,
    pub(crate) connect_timeout: Duration,
    pub(crate) check_timeout: Duration,
    pub(crate) check_after: Duration,
    pub(crate) keepalive: Option<Duration>,
    pub(crate) max_lifetime: Option<Duration>,
    pub(crate) max_uses: Option<u64>,
    pub(crate) max_workers: Option<usize>,
    pub(crate) long_hold: Option<Duration>,
    pub(crate) holds_data: bool,
    pub(crate) times_loans: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: "pool".into(),
            min_size: None,
            max_size: 10,
            max_abandoned: None,
            discipline: Discipline::Fifo,
            target_wait: Duration::from_millis(20),
            shrink_after: Duration::from_secs(30),
            congestion_guard: false,
            tuning: Tuning::default(),
            acquire_timeout: Duration::from_secs(30),
            max_waiters: 1024,
            fail_fast: false,
            connect_timeout: Duration::from_secs(10),
            check_timeout: Duration::from_secs(5),
            check_after: Duration::from_secs(1),
            keepalive: Some(Duration::from_secs(2 * 60)),
            max_lifetime: Some(Duration::from_secs(30 * 60)),
            max_uses: None,
            max_workers: None,
            long_hold: None,
            holds_data: false,
            times_loans: sync::TIMES_LOANS,
        }
    }
}

impl Config {
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        check_sizes(self.sizing().min, self.max_size)?;
        if let Some((setting, range)) = self.tuning.fault() {
            return require(false, setting, range);
        }
        for (setting, time) in [
            ("connect_timeout", self.connect_timeout),
            ("check_timeout", self.check_timeout),
        ] {
            require(!time.is_zero(), setting, "above zero")?;
        }
        for (setting, is_zero) in [
            ("keepalive", self.keepalive == Some(Duration::ZERO)),
            ("max_lifetime", self.max_lifetime == Some(Duration::ZERO)),
            ("long_hold", self.long_hold == Some(Duration::ZERO)),
            ("max_uses", self.max_uses == Some(0)),
        ] {
            require(!is_zero, setting, "above zero, or `None` to turn it off")?;
        }
        require(self.max_workers != Some(0), "max_workers", "at least 1")
    }

    pub(crate) fn sizing(&self) -> Sizing {
        Sizing {
            min: self.min_size.unwrap_or(self.max_size.min(2)),
            max: self.max_size,
            target_wait: self.target_wait,
            shrink_after: self.shrink_after,
            guard: self.congestion_guard,
            tuning: self.tuning,
        }
    }

    /// How often a pool in use looks at its idle queue: often enough for every timed setting.
    pub(crate) fn sweep_period(&self) -> Duration {
        let timed = [self.keepalive, self.max_lifetime, self.long_hold];
        let periods = timed.into_iter().flatten().map(|time| time / 4);
        let period = periods.fold(self.shrink_after / 30, Duration::min);
        period.clamp(Duration::from_millis(1), Duration::from_secs(1))
    }
}
