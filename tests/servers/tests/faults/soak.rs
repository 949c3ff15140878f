//! Random faults, resizes and invalidations, for `SOAK_SECONDS` (10) from `SOAK_SEED` (1).

use std::env;
use std::time::{Duration, Instant};

use server_tests::faults::{Contender, Fault, LARGEST_SIZE, Rig};

use crate::on_each_server;
use crate::promises::*;

/// Every slot, and as many abandoned calls.
const MOST_CONNECTIONS: usize = 2 * LARGEST_SIZE;
/// A `postgres` client has this many, and an IMAP session fewer.
const DESCRIPTORS_EACH: usize = 4;
/// Each borrower reads a clock through one.
const OTHER_DESCRIPTORS: usize = 6;
/// The borrowers, the two threads that come with them, and the pool's own besides its workers.
const OTHER_THREADS: usize = 6 + 2 + 2;
/// What the pool's lists may add to the heap as they meet new peaks, however long the soak.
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

/// Suffers one fault after another, and returns how many.
fn suffer_until(rig: &Rig, end: Instant, rng: &mut fastrand::Rng) -> usize {
    let mut faults = 0;
    while Instant::now() < end {
        let outcome = rig.suffer(rng.choice(Fault::ALL).unwrap());
        assert_on_time(&outcome);
        assert!(outcome.recovery().is_some(), "{outcome}");
        assert!(outcome.most_clients <= MOST_CONNECTIONS, "{outcome}");
        faults += 1;
    }
    faults
}

#[test]
fn memory_threads_and_descriptors_stay_flat() {
    let length = Duration::from_secs(setting("SOAK_SECONDS", 10));
    let seed = setting("SOAK_SEED", 1);
    on_each_server(Contender::Restless { seed }, &[true], |rig| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (baseline, first_heap) = (rig.baseline(), rig.heap_at_rest());
        assert!(first_heap > 0, "the client counts no allocations");
        let (start, kind) = (Instant::now(), rig.kind);
        println!("{kind:?} at first: {baseline:?}, heap {first_heap}");

        for quarter in 1..=4 {
            let faults = suffer_until(&rig, start + length * quarter / 4, &mut rng);
            let peak = rig.take_peak_usage();
            println!("{kind:?} in quarter {quarter}: {faults} faults, {peak:?}");

            assert!(peak.memory_kib <= baseline.memory_kib + RESIDENT_KIB_EACH * MOST_CONNECTIONS);
            assert!(peak.threads <= baseline.threads + OTHER_THREADS + MOST_CONNECTIONS);
            assert!(
                peak.descriptors
                    <= baseline.descriptors
                        + OTHER_DESCRIPTORS
                        + DESCRIPTORS_EACH * MOST_CONNECTIONS
            );
        }
        let heap = rig.heap_at_rest();
        println!("{kind:?} at last: heap {heap}");
        let growth = heap.saturating_sub(first_heap);
        assert!(growth <= HEAP_NOISE, "the heap grew by {growth} bytes");
        println!("{kind:?}: {} writes", assert_writes_are_sound(&rig));
        assert_nothing_is_left(&rig);
    });
}
