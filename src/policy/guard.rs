//! The congestion guard: a ceiling on the connections lent at once, moved by trials.
//!
//! While callers queue, the guard measures throughput, tries a lower or a higher ceiling, and
//! measures again. The lower of the two stays only on clear evidence that it serves as many. A move
//! that wins is repeated. One that loses is undone, and the next goes the other way.
//!
//! So a ceiling must keep proving itself, and a healthy server pays only for the cuts that lose.
//! Those are limited in depth, in length and in how soon they recur.

use std::time::Duration;

use super::window::{Recorder, Window};
use super::{Decision, Load, Time};

/// The ratio between the two ceilings of a trial, and of one that follows a win.
const STEP: f64 = 1.5;
const REPEATED_STEP: f64 = 2.0;
const LONGEST_TRIAL: Duration = Duration::from_secs(8);
/// After a trial has lost, there is none in its direction for this many times its length.
const SHORTEST_REST: u32 = 6;
/// The rest triples, up to this, while cuts keep losing and nothing hints at congestion.
const LONGEST_REST: u32 = 100;
/// More connections pay if throughput grows by this power of their number: 6% for half as many
/// again. Where the server's curve has no knee, at least this share of throughput is lost.
const MIN_GAIN: f64 = 0.15;
/// For this long after the pool has grown, quick loans from before would inflate its throughput.
const AFTER_GROWTH: Duration = Duration::from_millis(100);
/// The longest that a ceiling stands while no connection returns.
const LONGEST_STALL: Duration = Duration::from_millis(250);
/// The ceiling lifts once nobody has queued for this long.
const MEMORY: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct Guard {
    min: usize,
    max: usize,
    ceiling: usize,
    recorder: Recorder,
    /// The last whole window, which is what a trial is compared with.
    reference: Window,
    trial: Option<Trial>,
    /// Whether the next trial under a ceiling is a cut.
    cuts_next: bool,
    lost_cut: Loss,
    lost_raise: Loss,
    /// The rest after the last cut, in multiples of its length.
    rest: u32,
    /// Until then the pool counts as growing, and nothing is measured.
    grown_at: Time,
    last_queued: Time,
    last_progress: Time,
}

#[derive(Clone, Copy, Debug)]
struct Trial {
    /// The ceiling before it.
    from: usize,
    began: Time,
}

/// A trial that was undone.
#[derive(Debug, Default)]
struct Loss {
    ended: Time,
    length: Duration,
    /// The mean hold before it, in seconds.
    hold: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Winner {
    Lower,
    Higher,
}

impl Guard {
    pub(super) fn new(min: usize, max: usize) -> Self {
        Self {
            min: min.max(1),
            max,
            ceiling: max,
            recorder: Recorder::default(),
            reference: Window::default(),
            trial: None,
            cuts_next: true,
            lost_cut: Loss::default(),
            lost_raise: Loss::default(),
            rest: SHORTEST_REST,
            grown_at: Time::ZERO,
            last_queued: Time::ZERO,
            last_progress: Time::ZERO,
        }
    }

    pub(super) fn resize(&mut self, min: usize, max: usize) {
        let proven = self.trial.take().map_or(self.ceiling, |trial| trial.from);
        let ceiling = if proven < self.max { proven } else { max };
        (self.min, self.max) = (min.max(1), max);
        self.move_to(ceiling);
    }

    pub(super) fn ceiling(&self) -> usize {
        self.ceiling
    }

    pub(super) fn is_limiting(&self) -> bool {
        self.ceiling < self.max
    }

    /// When a ceiling rises on time alone.
    pub(super) fn next_deadline(&self) -> Time {
        let trial_ends = self.trial.map(|trial| trial.began + LONGEST_TRIAL);
        (self.last_queued + MEMORY).min(trial_ends.unwrap_or(Time::NEVER))
    }

    pub(super) fn decision(&self) -> Decision {
        Decision::Ceiling {
            size: self.ceiling,
            busy: self.reference.busy(),
            throughput: self.reference.throughput(),
        }
    }

    /// Notes the state of the pool, whose `long_held` connections do not count.
    pub(super) fn observe(&mut self, now: Time, load: &Load, long_held: usize) {
        let lent = load.lent.saturating_sub(long_held);
        self.recorder.observe(now, load, lent);
        if self.recorder.is_queueing() {
            self.last_queued = now;
        } else {
            self.last_progress = now;
        }
    }

    pub(super) fn on_tick(&mut self, now: Time, long_hold: Duration) {
        // If nothing comes back, every borrower may be waiting for a second connection.
        let stalled =
            self.is_limiting() && now >= self.last_progress + long_hold.min(LONGEST_STALL);
        if stalled || now >= self.next_deadline() {
            self.end_trial(now, Winner::Higher);
        }
        if now >= self.last_queued + MEMORY {
            self.move_to(self.max);
        } else if stalled {
            self.last_progress = now;
            self.move_to(self.ceiling.saturating_mul(2));
        }
    }

    pub(super) fn on_return(&mut self, now: Time, held: Duration, count: u64, load: &Load) {
        self.last_progress = now;
        self.recorder.count_returns(held, count);
        let is_growing = load.opening > load.lent / 8;
        if is_growing && !self.is_limiting() {
            self.grown_at = now + AFTER_GROWTH;
        }
        if self.trial.is_none() && (is_growing || now < self.grown_at) {
            return self.recorder.restart(0);
        }
        let window = self.recorder.window();
        if !window.is_usable() {
            return;
        }
        if !window.is_saturated() {
            // Callers set the throughput now, so nothing can be proven.
            self.end_trial(now, Winner::Higher);
            self.move_to(self.ceiling + usize::from(window.had_a_queue()));
            (self.reference, self.cuts_next) = (window, true);
        } else if let Some(trial) = self.trial {
            self.judge(now, window, self.ceiling < trial.from);
        } else {
            self.consider_trial(now, window);
        }
    }

    fn consider_trial(&mut self, now: Time, window: Window) {
        // The cause may be a slower network, which calls for more connections at once.
        let holds_doubled = window.hold() > 2.0 * self.reference.hold();
        let has_rested = |loss: &Loss, rest| now >= loss.ended + loss.length * rest;
        let congested = self.is_limiting() || window.hold() > 2.0 * self.lost_cut.hold;
        let may_cut = (self.cuts_next || !self.is_limiting())
            && has_rested(
                &self.lost_cut,
                if congested { SHORTEST_REST } else { self.rest },
            );
        let may_raise = self.is_limiting() && has_rested(&self.lost_raise, SHORTEST_REST);
        let cut = if self.is_limiting() && holds_doubled {
            Some(false)
        } else if may_cut && (window.is_good_reference() || window.is_conclusive()) {
            Some(true)
        } else if window.is_conclusive() {
            may_raise.then_some(false)
        } else {
            return;
        };
        self.reference = window;
        match cut {
            Some(cut) => self.begin_trial(now, cut, STEP),
            None => self.recorder.restart(0),
        }
    }

    fn begin_trial(&mut self, now: Time, cut: bool, step: f64) {
        let from = self.ceiling;
        // Under a ceiling that is far above what is lent, a cut would change nothing.
        let lent = (self.recorder.lent() + 1).max(self.reference.busy() as usize);
        self.move_to(match cut {
            true => (lent.min(from) as f64 / step).round() as usize,
            false => (from as f64 * step).ceil() as usize,
        });
        self.cuts_next = !cut;
        self.trial = (self.ceiling != from).then_some(Trial { from, began: now });
    }

    fn judge(&mut self, now: Time, window: Window, is_cut: bool) {
        let clear_winner = match is_cut {
            true => compare(&window, &self.reference),
            false => compare(&self.reference, &window),
        };
        let Some(winner) = clear_winner.or(window.is_conclusive().then_some(Winner::Higher)) else {
            return;
        };
        self.end_trial(now, winner);
        self.reference = window;
        if is_cut == (winner == Winner::Lower) {
            self.begin_trial(now, is_cut, REPEATED_STEP);
        }
    }

    fn end_trial(&mut self, now: Time, winner: Winner) {
        let Some(Trial { from, began }) = self.trial.take() else {
            return;
        };
        let loss = Loss {
            ended: now,
            length: now - began,
            hold: self.reference.hold(),
        };
        match (winner, self.ceiling < from) {
            (Winner::Higher, true) => {
                let same_load = from == self.max && loss.hold <= 2.0 * self.lost_cut.hold;
                self.rest = if same_load {
                    (3 * self.rest).min(LONGEST_REST)
                } else {
                    SHORTEST_REST
                };
                self.lost_cut = loss;
            }
            (Winner::Lower, false) => self.lost_raise = loss,
            _ => {}
        }
        self.move_to(match winner {
            Winner::Lower => self.ceiling.min(from),
            // The best ceiling may lie between the few that whole steps would reach.
            Winner::Higher => self.ceiling.max(from + (from + 4) / 8),
        });
    }

    /// Sets the ceiling and starts a new window.
    fn move_to(&mut self, ceiling: usize) {
        let ceiling = ceiling.clamp(self.min, self.max);
        let moved = std::mem::replace(&mut self.ceiling, ceiling) != ceiling;
        // Skip most of the loans that began under the old ceiling.
        let settling = if moved {
            self.recorder.lent() * 7 / 10
        } else {
            0
        };
        self.recorder.restart(settling as u64);
    }
}

/// `None` while noise could explain the difference.
fn compare(lower: &Window, higher: &Window) -> Option<Winner> {
    // On a server with no limit, throughput is in proportion to what is lent: `gain` equals `step`.
    let step = (higher.busy() / lower.busy()).ln();
    let gain = (higher.throughput() / lower.throughput()).ln();
    let noise = lower.noise().hypot(higher.noise());
    if step > 0.0 && gain < MIN_GAIN * step && gain + 2.5 * noise < step {
        Some(Winner::Lower)
    } else {
        (gain - 2.0 * noise > MIN_GAIN * step).then_some(Winner::Higher)
    }
}
