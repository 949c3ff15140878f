//! Awkward loads on a server with no limit, where a congestion guard can only do harm.
//!
//! A scenario is made from a list of numbers from 0 to 1, so that a search can mutate it.

use fastrand::Rng;

use super::callers::Script;
use super::scenario::Spread;
use super::{Outcome, Scenario, Strategy, millis, scale, simulate};

const SECONDS: f64 = 30.0;
/// Keeps a run short.
const MOST_REQUESTS_A_SECOND: f64 = 2000.0;

#[derive(Clone, Debug)]
pub struct Genes {
    values: [f64; 20],
    seed: u64,
}

impl Genes {
    pub fn random(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let values = [(); 20].map(|()| rng.f64());
        Self { values, seed }
    }

    pub fn mutated(&self, rng: &mut Rng) -> Self {
        let mut mutant = self.clone();
        for _ in 0..rng.usize(1..4) {
            let value = &mut mutant.values[rng.usize(..20)];
            let reach = [0.05, 0.3, 1.0][rng.usize(..3)];
            *value = (*value + reach * (2.0 * rng.f64() - 1.0)).clamp(0.0, 0.999);
        }
        mutant
    }

    /// Two kinds of phase take turns. Holds may differ a thousandfold between them.
    pub fn scenario(&self) -> Scenario {
        let mut values = self.values.into_iter();
        let mut next = |range| scale(values.next().expect("there are enough"), range);
        let max = next(4.0..128.0);
        let script = match next(1.0..64.0) {
            ..8.0 => Script::Plain,
            ..16.0 => Script::Nested,
            ..32.0 => Script::LockHolder,
            share => Script::Barrier((max * (share - 24.0) / 40.0).ceil() as usize),
        };
        let slow = Spread::Mix {
            share: next(0.01..0.5),
            factor: next(5.0..500.0),
        };
        let spreads = [
            Spread::Flat,
            Spread::Near,
            Spread::Exponential,
            Spread::HeavyTail,
            slow,
        ];
        let spread = spreads[next(1.0..32.0).log2() as usize];
        let (is_closed, threads) = (next(1.0..4.0) < 2.0, max * next(0.5..10.0));
        let outside = next(1.0..4.0) > 3.0;
        let mut scenario = Scenario {
            threads: if is_closed { threads as usize } else { 0 },
            script,
            spread,
            min: next(1.0..5.0) as usize - 1,
            max: max as usize,
            connect: millis(next(1.0..3000.0)),
            ping: Some(millis(next(0.01..4.0))).filter(|ping| *ping > millis(0.1)),
            deadline: 2 * millis(next(50.0..30_000.0)),
            ..Scenario::new(&format!("healthy-{}", self.seed), 0.0, 1.0, 0.0..SECONDS)
        };
        let kinds = [(); 2].map(|()| (next(2.0..3000.0), next(0.05..2.0), next(0.3..SECONDS)));
        let mut start = 0.0;
        for &(hold_ms, utilization, length) in kinds.iter().cycle() {
            let rate = (utilization * max / hold_ms * 1e3).min(MOST_REQUESTS_A_SECOND);
            scenario = scenario.from(start, |phase| {
                let outside_ms = if outside { hold_ms - 1.0 } else { 0.0 };
                (phase.work, phase.delay) = (millis(hold_ms - outside_ms), millis(outside_ms));
                phase.think = millis((threads / rate * 1e3 - hold_ms).max(0.0));
                phase.rate = if is_closed { 0.0 } else { rate };
            });
            start += length;
            if start >= SECONDS {
                break;
            }
        }
        scenario
    }

    pub fn harm(&self) -> Harm {
        Harm::of(&self.scenario(), self.seed)
    }
}

/// A pool with the guard on, beside the same with it off.
#[derive(Clone, Copy, Debug)]
pub struct Harm {
    /// The requests that it served, as a percentage of the other's.
    pub served: f64,
    /// Its timeouts, if the other had none and kept its p99 wait under half the timeout.
    pub needless_timeouts: f64,
    /// Its p99 wait, as a multiple of 1.5 times the other's plus `target_wait`.
    pub p99_excess: f64,
}

impl Harm {
    pub fn of(scenario: &Scenario, seed: u64) -> Self {
        let run = |strategy| simulate(scenario, strategy, seed);
        let [on, off]: [Outcome; 2] = [Strategy::Guarded, Strategy::Unguarded].map(run);
        let timeout_ms = scenario.timeout().as_secs_f64() * 1e3;
        let was_easy = off.turned_away == 0.0 && off.p99_wait < timeout_ms / 2.0;
        Self {
            // In a run of a few requests, one more or less says nothing.
            served: 100.0 * (on.served + 20.0) / (off.served + 20.0),
            needless_timeouts: if was_easy { on.turned_away } else { 0.0 },
            p99_excess: on.p99_wait / (1.5 * off.p99_wait + 20.0),
        }
    }
}

/// Mutates `genes` towards the greatest `badness`.
pub fn search(mut genes: Genes, steps: usize, badness: fn(Harm) -> f64) -> (Genes, Harm) {
    let (mut rng, mut harm) = (Rng::with_seed(genes.seed), genes.harm());
    for _ in 0..steps {
        let mutant = genes.mutated(&mut rng);
        let mutant_harm = mutant.harm();
        if badness(mutant_harm) >= badness(harm) {
            (genes, harm) = (mutant, mutant_harm);
        }
    }
    (genes, harm)
}
