//! Scenarios drawn at random, to show whether the sizer is fitted to the named ones.

use super::scenario::Spread;
use super::server::Curve;
use super::{Scenario, between, millis, pick};

/// A random pool, load and server, one of which changes after about 10, 35 and 60 s.
pub fn scenario(seed: u64) -> Scenario {
    let rng = &mut fastrand::Rng::with_seed(seed);
    let max = between(rng, 8.0..128.0);
    let pools = pick(rng, [1, 1, 1, 1, 1, 1, 2, 4]);
    let capacity = between(rng, 2.0..2.0 * max);
    let work_ms = between(rng, 4.0..100.0).max(capacity.min(max) / 2.0);
    let full_rate = capacity.min(max) / work_ms * 1e3;
    let capacity = capacity * pools as f64;
    let threads = pick(rng, [0.0, 0.0, 0.0, max]) * between(rng, 0.7..3.0);
    let rate = if threads > 0.0 { 0.0 } else { full_rate };
    let ping = millis(work_ms * between(rng, 0.01..0.5));
    let first_rate = rate * between(rng, 0.2..1.2);

    let mut scenario = Scenario {
        threads: threads as usize,
        spread: pick(rng, [Spread::Flat, Spread::Exponential, Spread::HeavyTail]),
        curve: pick(rng, [Curve::Thrashing, Curve::Level, Curve::Gradual]),
        pools,
        min: rng.usize(0..=4),
        max: max as usize,
        connect: millis(between(rng, 5.0..200.0)),
        ping: pick(rng, [None, Some(ping), Some(ping)]),
        deadline: millis(work_ms * between(rng, 30.0..150.0)),
        ..Scenario::new(&format!("random-{seed}"), first_rate, work_ms, 10.0..90.0)
    }
    .capacity(0.0, capacity);
    for start in [10.0, 35.0, 60.0] {
        scenario = scenario.from(start + 5.0 * rng.f64(), |phase| match rng.u8(0..5) {
            0 => phase.capacity = (capacity * between(rng, 0.2..2.0)).max(1.0),
            1 => phase.delay = millis(work_ms * between(rng, 0.3..8.0)),
            2 => phase.work = millis(work_ms * between(rng, 0.5..4.0)),
            _ => phase.rate = rate * between(rng, 0.4..2.5),
        });
    }
    scenario
}
