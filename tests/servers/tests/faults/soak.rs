//! Random faults, resizes and invalidations, for `SOAK_SECONDS` (10) from `SOAK_SEED` (1).

use std::time::{Duration, Instant};
use std::{env, thread};

use server_tests::faults::{Contender, Fault, LARGEST_SIZE, MAX_SIZE, Rig};

use crate::on_each_server;
use crate::promises::*;

/// A `postgres` client has this many, and an IMAP session fewer.
const DESCRIPTORS_EACH: usize = 4;
/// Each borrower reads a clock through one.
const OTHER_DESCRIPTORS: usize = 6;
/// The borrowers, the two threads that come with them, and the pool's own besides its workers.
const OTHER_THREADS: usize = 6 + 2 + 2;
/// What each pool's lists may add to the heap as they meet new peaks, however long the soak.
const HEAP_NOISE: usize = 4 * 1024;
/// The allocator keeps what each thread's arena once needed, so resident memory shows a leak only
/// if it is large. The heap shows a small one.
const RESIDENT_KIB_EACH: usize = 1024;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| {
        let number = text.trim().parse();
        number.unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}"))
    })
}

/// Every slot, and as many abandoned calls.
fn most_connections(rig: &Rig) -> usize {
    match rig.contender {
        Contender::Sharing { .. } => 2 * MAX_SIZE,
        _ => 2 * LARGEST_SIZE,
    }
}

/// Suffers one fault after another, and returns how many.
fn suffer_until(rig: &Rig, end: Instant, rng: &mut fastrand::Rng) -> usize {
    let mut faults = 0;
    while Instant::now() < end {
        let outcome = rig.suffer(rng.choice(Fault::ALL).unwrap());
        assert_on_time(&outcome);
        assert!(outcome.recovery().is_some(), "{outcome}");
        assert!(outcome.most_clients <= most_connections(rig), "{outcome}");
        faults += 1;
    }
    faults
}

#[test]
fn memory_threads_and_descriptors_stay_flat() {
    let seed = setting("SOAK_SEED", 1);
    // Side by side, since a soak mostly waits.
    thread::scope(|scope| {
        for contender in [Contender::Restless { seed }, Contender::Sharing { seed }] {
            let thread = thread::Builder::new().name(format!("soak of {contender:?}"));
            let soak_each = move || on_each_server(contender, &[true], |rig| soak(&rig, seed));
            thread.spawn_scoped(scope, soak_each).unwrap();
        }
    });
}

fn soak(rig: &Rig, seed: u64) {
    let length = Duration::from_secs(setting("SOAK_SECONDS", 10));
    let most_connections = most_connections(rig);
    let mut rng = fastrand::Rng::with_seed(seed);
    let (baseline, first_heap) = (rig.baseline(), rig.heap_at_rest());
    assert!(first_heap > 0, "the client counts no allocations");
    let (start, case) = (Instant::now(), (rig.contender, rig.kind));
    println!("{case:?} at first: {baseline:?}, heap {first_heap}");

    for quarter in 1..=4 {
        let faults = suffer_until(rig, start + length * quarter / 4, &mut rng);
        let peak = rig.take_peak_usage();
        println!("{case:?} in quarter {quarter}: {faults} faults, {peak:?}");

        assert!(peak.memory_kib <= baseline.memory_kib + RESIDENT_KIB_EACH * most_connections);
        assert!(peak.threads <= baseline.threads + OTHER_THREADS + most_connections);
        assert!(
            peak.descriptors
                <= baseline.descriptors + OTHER_DESCRIPTORS + DESCRIPTORS_EACH * most_connections
        );
    }
    let heap = rig.heap_at_rest();
    println!("{case:?} at last: heap {heap}");
    let growth = heap.saturating_sub(first_heap);
    let noise = HEAP_NOISE * rig.contender.pools();
    assert!(growth <= noise, "the heap grew by {growth} bytes");
    println!("{case:?}: {} writes", assert_writes_are_sound(rig));
    assert_nothing_is_left(rig);
}
