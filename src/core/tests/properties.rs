//! Random events, in any order that threads could bring them. The core asserts its own invariants
//! after each step, and the rig what callers and the server see.

use std::time::Duration;

use fastrand::Rng;

use super::{MS, Rig};
use crate::config::Config;
use crate::core::Wake;
use crate::insight::{CloseReason, Verdict};
use crate::manager::{Failure, Release};
use crate::policy::tests::for_each_seed;
use crate::policy::{Discipline, Time};
use crate::virtual_pool::clocks;

/// From 10 µs to 10 s, with each order of magnitude equally likely.
fn span(rng: &mut Rng) -> Duration {
    Duration::from_micros(10_f64.powf(1.0 + 6.0 * rng.f64()) as u64)
}

pub(super) fn config(rng: &mut Rng) -> Config {
    let max_size = rng.usize(1..12);
    let mut maybe = |least| rng.bool().then(|| least + span(rng));
    let [keepalive, max_lifetime, long_hold] = [20 * MS, 1000 * MS, MS].map(&mut maybe);
    let disciplines = [
        Discipline::Fifo,
        Discipline::NewestFirst,
        Discipline::ADAPTIVE,
    ];
    Config {
        min_size: Some(rng.usize(..=max_size)),
        max_size,
        max_abandoned: rng.bool().then(|| rng.usize(..3)),
        discipline: disciplines[rng.usize(..3)],
        shrink_after: 300 * MS + span(rng),
        congestion_guard: rng.bool(),
        max_waiters: [0, 2, 1024][rng.usize(..3)],
        fail_fast: rng.bool(),
        connect_timeout: span(rng),
        check_timeout: span(rng),
        check_after: [Duration::ZERO, span(rng), Duration::MAX][rng.usize(..3)],
        keepalive,
        max_lifetime,
        max_uses: rng.bool().then(|| rng.u64(1..100)),
        max_workers: rng.bool().then(|| rng.usize(1..4)),
        long_hold,
        times_loans: rng.bool(),
        ..Config::default()
    }
}

/// One event. A call hangs for as long as it is not picked.
pub(super) fn disturb(rig: &mut Rig, rng: &mut Rng, trouble: f64) {
    use {Failure::*, Release::*};
    let now = clocks(rig.now);
    let caller = rng.choice(rig.waiting.keys().copied());
    match (rng.u8(..100), caller) {
        (0..25, _) => _ = rig.get(),
        (25..45, _) if !rig.loans.is_empty() => {
            let usual = [Reset, Reuse, Reuse, ResetIfIdle][rng.usize(..4)];
            let unusual = (rng.f64() < trouble).then(|| [Broken, Retire][rng.usize(..2)]);
            rig.release(rng.usize(..rig.loans.len()), unusual.unwrap_or(usual));
        }
        (45..72, _) if !rig.calls.is_empty() => {
            let kind = [Transient, Transient, Permanent, ServerFull][rng.usize(..4)];
            let failure = (rng.f64() < trouble).then_some(kind);
            rig.finish(rng.usize(..rig.calls.len()), failure);
        }
        (72..80, Some(any)) => rig.poll(rig.woken.first().copied().unwrap_or(any), Wake::Woken),
        (80..83, Some(caller)) => rig.poll(caller, Wake::TimedOut),
        (83..85, Some(caller)) => rig.poll(caller, Wake::Cancelled),
        (85..94, _) => rig.pass(span(rng).mul_f64(trouble)),
        (94, _) => {
            let max = rng.usize(1..12);
            rig.pool.core.resize(now, rng.usize(..=max), max);
        }
        (95, _) if rng.f64() < trouble => {
            rig.invalid_up_to = rig.connects;
            rig.pool.core.invalidate(now);
        }
        (96, _) if !rig.loans.is_empty() => {
            let conn = rig.pool.core.detach(now, rig.loans.remove(0));
            rig.server.remove(&conn);
        }
        (97, _) => {
            rig.pool.core.begin_warm_up(now);
            rig.take_effects();
            let _ = rig.pool.core.end_warm_up(now, now.exact);
        }
        (98, _) => {
            let (status, verdict) = (rig.status(), rig.pool.core.diagnose(now).verdict());
            assert!(status.stuck == 0 || verdict != Verdict::Healthy);
        }
        _ => _ = rig.pool.core.stats(now),
    }
    rig.take_effects();
}

fn history(rng: &mut Rng) {
    let config = config(rng);
    let max_workers = config.max_workers.unwrap_or(usize::MAX);
    let (mut rig, trouble) = (Rig::new(config), [0.001, 0.05, 0.5][rng.usize(..3)]);
    for _ in 0..400 {
        disturb(&mut rig, rng, trouble);
        let status = rig.status();
        assert_eq!(status.size + status.abandoned, rig.server.len());
        assert_eq!(status.in_use, rig.loans.len());
        assert_eq!(status.waiting, rig.waiting.len());
        assert!(rig.calls.len() - status.stuck - status.abandoned <= max_workers);
    }
    if rng.bool() {
        // No slot is lost, and no waiter forgotten.
        rig.release_all(Release::Reuse);
        rig.run();
        rig.lend(rig.status().max_size);
    }
    rig.pool.core.close(clocks(rig.now));
    rig.take_effects();
    assert!(rig.waiting.is_empty());
    rig.release_all(Release::Reuse);
    rig.run();
    assert!(rig.server.is_empty() && rig.pool.core.next_deadline() == Time::NEVER);

    let stats = rig.pool.core.stats(clocks(rig.now));
    let closes = CloseReason::ALL.iter().map(|&why| stats.counts.closes(why));
    assert_eq!(closes.sum::<u64>(), stats.counts.connects);
    assert_eq!(stats.hold.count(), stats.counts.checkouts);
}

#[test]
fn the_core_keeps_its_promises_through_random_histories() {
    for_each_seed(0..1000, history);
}
