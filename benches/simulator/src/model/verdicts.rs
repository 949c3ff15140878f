//! Random scenarios with one known cause of trouble, to score the diagnosis against.

use std::time::Duration;

use fastrand::Rng;

use super::scenario::{Burst, Spread};
use super::{Scenario, Strategy, between, millis, pick, simulate};
use crate::insight::Verdict;

/// The causes that a scenario can have.
pub const CAUSES: [Verdict; 9] = [
    Verdict::Healthy,
    Verdict::Undersized,
    Verdict::ServerSlow,
    Verdict::HeldTooLong,
    Verdict::SlowPings,
    Verdict::SlowConnects,
    Verdict::ServerUnreachable,
    Verdict::ServerFull,
    Verdict::Churning,
];

/// When the trouble begins.
const ONSET: f64 = 15.0;
const END: f64 = 30.0;

/// The verdicts of a probe that asks 20 times a second, from 2 s after the trouble begins. The
/// diagnosis looks back up to 10 s, so a verdict on a share of callers gets that long.
pub fn verdicts(cause: Verdict, seed: u64) -> Vec<Verdict> {
    let from = match cause {
        Verdict::ServerUnreachable => ONSET + 2.0,
        _ => ONSET + 10.0,
    };
    let trace = simulate(&scenario(cause, seed), Strategy::Unguarded, seed).trace;
    let late = trace
        .into_iter()
        .filter(|at| (from..END).contains(&at.seconds));
    late.filter_map(|at| at.verdict).collect()
}

/// A pool that is a third busy at most, until `cause` sets in.
fn scenario(cause: Verdict, seed: u64) -> Scenario {
    let rng = &mut Rng::with_seed(seed);
    let (max, hold_ms) = (between(rng, 8.0..64.0), between(rng, 10.0..200.0));
    let full_rate = max / hold_ms * 1e3;
    let rate = full_rate * between(rng, 0.15..0.33);
    let mix = Spread::Mix {
        share: 0.1,
        factor: between(rng, 10.0..500.0),
    };
    let mut calm = Scenario {
        spread: pick(
            rng,
            [Spread::Near, Spread::Exponential, Spread::HeavyTail, mix],
        ),
        min: 2,
        max: max as usize,
        connect: millis(between(rng, 2.0..15.0)),
        ping: pick(rng, [None, Some(millis(0.5))]),
        deadline: millis(between(rng, 1000.0..20_000.0)),
        probed: true,
        ..Scenario::new(&cause.to_string(), rate, hold_ms, 0.0..END)
    };
    let overload = between(rng, 1.3..4.0);
    let too_slow = millis(max / rate * 1e3 * overload);
    match cause {
        Verdict::Undersized => calm.rate(pick(rng, [0.0, ONSET]), full_rate * overload),
        Verdict::ServerSlow => calm.from(ONSET, |phase| phase.work = too_slow),
        Verdict::HeldTooLong => {
            calm.bursts.push(Burst {
                within: ONSET..ONSET + 1.0,
                size: 2 * calm.max,
                squat: Some(Duration::from_secs(3600)),
            });
            calm
        }
        Verdict::SlowPings => Scenario {
            ping: Some(too_slow),
            ..calm
        },
        // Every burst finds the pool shrunk, and waits for connects.
        Verdict::SlowConnects => Scenario {
            connect: millis(between(rng, 100.0..900.0)),
            min: 0,
            bursts: vec![Burst {
                within: ONSET + 8.0..ONSET + 8.1,
                size: calm.max / 4,
                squat: Some(Duration::from_millis(500)),
            }],
            ..calm.rate(0.0, 0.0)
        },
        // Callers may stop coming once they have failed.
        Verdict::ServerUnreachable => {
            let later = pick(rng, [0.0, rate]);
            (calm.from(ONSET, |phase| phase.down = true)).rate(ONSET + 1.0, later)
        }
        Verdict::ServerFull => Scenario {
            max_connections: (rate * hold_ms / 1e3 / overload).ceil() as usize,
            ..calm
        },
        Verdict::Churning => calm.from(ONSET, |phase| phase.breakage = between(rng, 0.5..1.0)),
        _ => calm,
    }
}
