//! Keeps a pool's figures: totals for its statistics, and recent ones for its diagnosis.

use std::mem;
use std::time::Duration;

use super::diagnosis::{Evidence, Recent};
use super::{CloseReason, Counts, Diagnosis, Histogram, HoldSampler, Scene, Stats};
use crate::policy::{Load, Time};

/// "Recent" is the current window and the one before.
const WINDOW: Duration = Duration::from_secs(5);

/// How many holds the current and the usual hold time are averaged over.
const CURRENT_HOLDS: f64 = 32.0;
const USUAL_HOLDS: f64 = 1024.0;

pub(crate) struct Meter {
    /// Its `checkouts` are only those of connections that are gone. Open ones count their own.
    pub(crate) counts: Counts,
    pub(crate) connect: Histogram,
    pub(crate) check: Histogram,
    /// Only checkouts that queued. The rest are added as zeros.
    wait: Histogram,
    hold: Histogram,
    built: Time,
    target_wait: Duration,
    window: Recent,
    window_ends: Time,
    last_window: Recent,
    /// The load since the last turn, and how many could be lent then.
    load: (Time, Load, usize),
    current_hold: Mean,
    /// Learns only while callers are served on time, so it remembers the time before a slowdown.
    usual_hold: Mean,
}

/// A mean, in seconds, that forgets all but about the last `memory` values.
#[derive(Clone, Copy, Default)]
struct Mean {
    value: f64,
    weight: f64,
}

impl Mean {
    fn add(&mut self, time: Duration, count: u64, memory: f64) {
        let count = count as f64;
        self.weight = self.weight.min(memory) + count;
        self.value += (time.as_secs_f64() - self.value) * count / self.weight;
    }

    fn get(self) -> Duration {
        Duration::from_secs_f64(self.value.max(0.0))
    }
}

impl Meter {
    pub(crate) fn new(target_wait: Duration, now: Time) -> Self {
        Self {
            counts: Counts::default(),
            connect: Histogram::default(),
            check: Histogram::default(),
            wait: Histogram::default(),
            hold: Histogram::default(),
            built: now,
            target_wait,
            window: Recent::default(),
            window_ends: now + WINDOW,
            last_window: Recent::default(),
            load: (now, Load::default(), 1),
            current_hold: Mean::default(),
            usual_hold: Mean::default(),
        }
    }

    /// Brings the windows up to `now`. Each turn begins with this.
    pub(crate) fn advance(&mut self, now: Time) {
        if now >= self.window_ends {
            let ended = mem::take(&mut self.window);
            let adjacent = now < self.window_ends + WINDOW;
            self.last_window = if adjacent { ended } else { Recent::default() };
            self.window_ends = if adjacent { self.window_ends } else { now } + WINDOW;
        }
        let (since, load, lendable) = &mut self.load;
        if load.waiting > 0 {
            self.window.observe(now - *since, load, *lendable);
        }
        *since = now;
    }

    /// Each turn ends with this.
    pub(crate) fn set_load(&mut self, load: Load, lendable: usize) {
        (self.load.1, self.load.2) = (load, lendable);
    }

    pub(crate) fn on_wait(&mut self, waited: Duration) {
        self.wait.record(waited, u64::from(!waited.is_zero()));
        self.window.late += u64::from(waited > self.target_wait);
    }

    pub(crate) fn on_turned_away(&mut self, load: &Load, lendable: usize) {
        self.window.turned_away += 1;
        // A caller who is refused at once never queues, but must leave a trace of what it met.
        self.window
            .observe(Duration::from_micros(1), load, lendable);
    }

    pub(crate) fn on_holds(&mut self, sampler: &mut HoldSampler) {
        let on_time = self.load.1.oldest_wait <= self.target_wait;
        for (held, count) in sampler.drain() {
            self.hold.record(held, count);
            self.window.loans += count;
            self.current_hold.add(held, count, CURRENT_HOLDS);
            if on_time || self.usual_hold.weight < CURRENT_HOLDS / 4.0 {
                self.usual_hold.add(held, count, USUAL_HOLDS);
            }
        }
    }

    pub(crate) fn on_connect_failure(&mut self) {
        self.window.connect_failures += 1;
    }

    pub(crate) fn on_close(&mut self, reason: CloseReason, loans: u64) {
        use CloseReason::{Drained, Invalidated, PoolClosed};
        self.counts.closes.0[reason as usize] += 1;
        self.counts.checkouts += loans;
        self.window.losses += u64::from(!matches!(reason, Drained | Invalidated | PoolClosed));
    }

    /// The figures that are not gauges. The open connections have been lent `loans` times.
    pub(crate) fn stats(&self, now: Time, loans: u64) -> Stats {
        let checkouts = self.counts.checkouts + loans;
        let mut wait = self.wait.clone();
        wait.record(Duration::ZERO, checkouts - wait.count());
        Stats {
            elapsed: now - self.built,
            wait,
            hold: self.hold.clone(),
            connect: self.connect.clone(),
            check: self.check.clone(),
            counts: Counts {
                checkouts,
                ..self.counts
            },
            ..Stats::default()
        }
    }

    pub(crate) fn diagnose(&self, scene: &Scene<'_>) -> Diagnosis {
        let evidence = Evidence {
            recent: self.window + self.last_window,
            target_wait: self.target_wait,
            current_hold: self.current_hold.get(),
            usual_hold: (self.usual_hold.weight > 0.0).then(|| self.usual_hold.get()),
        };
        Diagnosis::new(evidence, scene)
    }
}
