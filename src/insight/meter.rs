//! Keeps a pool's figures: totals for its statistics, and recent ones for its diagnosis.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use super::diagnosis::{Evidence, Holds, Recent};
use super::{CloseReason, Counts, Diagnosis, Histogram, Snapshot, Stats};
use crate::policy::{Load, Time};

/// "Recent" is the current window and the one before.
const WINDOW: Duration = Duration::from_secs(5);

/// The size of each sample of holds: the current ones, and the usual ones.
const HOLDS_KEPT: usize = 64;
/// The least time between two of the usual holds, so that they reach half a minute back.
const USUAL_SPACING: Duration = Duration::from_millis(500);

pub(crate) struct Meter {
    /// `checkouts` here covers only closed connections. Each open one keeps its own count.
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
    /// The load since the last step, and how many could be lent then.
    load: (Time, Load, usize),
    current_holds: LastHolds,
    /// Taken only while callers are served on time, so they are from before a slowdown.
    usual_holds: LastHolds,
    next_usual: Time,
}

/// The last few holds, in seconds.
#[derive(Default)]
struct LastHolds {
    seconds: VecDeque<f32>,
    seen: u64,
}

impl LastHolds {
    fn add(&mut self, held: Duration) {
        if self.seconds.len() == HOLDS_KEPT {
            self.seconds.pop_front();
        }
        self.seconds.push_back(held.as_secs_f32());
        self.seen += 1;
    }

    fn summary(&self) -> Option<Holds> {
        let mut sorted = Vec::from(self.seconds.clone());
        sorted.sort_unstable_by(f32::total_cmp);
        let (longest, count) = (*sorted.last()?, sorted.len());
        Some(Holds {
            lower_quartile: Duration::from_secs_f32(sorted[count / 4]),
            median: Duration::from_secs_f32(sorted[count / 2]),
            mean: Duration::from_secs_f32(sorted.iter().sum::<f32>() / count as f32),
            longest: Duration::from_secs_f32(longest),
        })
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
            current_holds: LastHolds::default(),
            usual_holds: LastHolds::default(),
            next_usual: now,
        }
    }

    /// Brings the windows up to `now`. Each step begins with this.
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

    /// Each step ends with this.
    pub(crate) fn set_load(&mut self, load: Load, lendable: usize) {
        (self.load.1, self.load.2) = (load, lendable);
    }

    pub(crate) fn on_wait(&mut self, waited: Duration) {
        self.wait.record(waited, u64::from(!waited.is_zero()));
        self.window.late += u64::from(waited > self.target_wait);
    }

    pub(crate) fn on_turned_away(&mut self, load: &Load, lendable: usize) {
        self.window.turned_away += 1;
        // A caller who is refused at once never queues, so record the load that it met.
        self.window
            .observe(Duration::from_micros(1), load, lendable);
    }

    /// `count` loans ended, each after about `held`.
    pub(crate) fn on_holds(&mut self, held: Duration, count: u64) {
        if count == 0 {
            return;
        }
        self.hold.record(held, count);
        self.window.loans += count;
        self.current_holds.add(held);
        let ((now, load, _), seen) = (self.load, self.current_holds.seen);
        // The first loans to end are the short ones, so keep sampling for a few more rounds.
        let is_learning = seen <= (HOLDS_KEPT + 3 * load.lent) as u64;
        let on_time = load.oldest_wait <= self.target_wait;
        if is_learning || (on_time && now >= self.next_usual) {
            self.next_usual = now + USUAL_SPACING;
            self.usual_holds.add(held);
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

    pub(crate) fn diagnose(&self, snapshot: &Snapshot) -> Diagnosis {
        let evidence = Evidence {
            recent: self.window + self.last_window,
            target_wait: self.target_wait,
            current_holds: self.current_holds.summary().unwrap_or_default(),
            usual_holds: self.usual_holds.summary(),
        };
        Diagnosis::new(evidence, snapshot)
    }
}
