//! Random faults, resizes and invalidations, for `SOAK_SECONDS` (5) from `SOAK_SEED` (1).

use std::time::{Duration, Instant};
use std::{env, thread};

use server_tests::faults::{Contender, Fault, LARGEST_SIZE, Usage};

use crate::on_each_server;
use crate::promises::*;

/// Every slot, and as many abandoned calls.
const MOST_CONNECTIONS: usize = 2 * LARGEST_SIZE;
/// A `postgres` client has this many, and an IMAP session fewer.
const DESCRIPTORS_EACH: usize = 4;
/// The borrowers, the two threads that come with them, and the pool's own besides its workers.
const OTHER_THREADS: usize = 6 + 2 + 2;
/// What the allocator may add as it meets new peaks.
const MEMORY_NOISE_KIB: usize = 1024;
/// A worker's stack and arena, and its connection.
const MEMORY_EACH_KIB: usize = 384;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| {
        let number = text.trim().parse();
        number.unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}"))
    })
}

fn peak(history: &[Usage]) -> Usage {
    let most = |of: fn(&Usage) -> usize| history.iter().map(of).max().unwrap();
    Usage {
        threads: most(|usage| usage.threads),
        descriptors: most(|usage| usage.descriptors),
        memory_kib: most(|usage| usage.memory_kib),
    }
}

#[test]
fn memory_threads_and_descriptors_stay_flat() {
    let length = Duration::from_secs(setting("SOAK_SECONDS", 5));
    let seed = setting("SOAK_SEED", 1);
    on_each_server(Contender::Restless { seed }, &[true], |rig| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (start, mut faults) = (Instant::now(), 0);
        while faults == 0 || start.elapsed() < length {
            let fault = rng.choice(Fault::ALL).unwrap();
            let outcome = rig.suffer(fault);
            assert_on_time(&outcome);
            assert!(outcome.recovery().is_some(), "no recovery from {fault:?}");
            assert!(outcome.most_clients <= MOST_CONNECTIONS, "{fault:?}");
            faults += 1;
        }
        let history = rig.usage_history();
        let writes = assert_writes_are_sound(&rig);

        let quarters: Vec<_> = (history.chunks(history.len().div_ceil(4)).map(peak)).collect();
        let case = thread::current();
        let (case, baseline) = (case.name().unwrap(), rig.baseline());
        println!(
            "{case}: {faults} faults, {writes} writes\n  before: {baseline:?}\n  peak by quarter: {quarters:?}"
        );

        let most = peak(&history);
        assert!(most.threads <= baseline.threads + OTHER_THREADS + MOST_CONNECTIONS);
        assert!(most.descriptors <= baseline.descriptors + DESCRIPTORS_EACH * MOST_CONNECTIONS);
        let (early, late) = quarters.split_at(2);
        let (early, late) = (peak(early), peak(late));
        // In a short run, the busiest moment can come late.
        let more_work = MEMORY_EACH_KIB * late.threads.saturating_sub(early.threads);
        assert!(late.memory_kib <= early.memory_kib + more_work + MEMORY_NOISE_KIB);
        assert_nothing_is_left(&rig);
    });
}
