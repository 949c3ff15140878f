//! What a pool takes from the heap. Run with `--nocapture` to see the figures.

use std::alloc::System;
use std::convert::Infallible;

use ebbpool::{Builder, Manager};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

use super::in_own_process;
use crate::prelude::*;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Large, so that it shows if a queue keeps room for some.
type Connection = [u8; 4096];

/// A manager that allocates nothing, unlike the fake.
struct Weightless(Release);

impl Manager for Weightless {
    type Connection = Connection;
    type Error = Infallible;

    fn connect(&self, _: Duration) -> Result<Connection, Infallible> {
        Ok([0; 4096])
    }

    fn check(&self, _: &mut Connection, _: Duration) -> Result<(), Infallible> {
        Ok(())
    }

    fn on_release(&self, _: &mut Connection) -> Release {
        self.0
    }
}

fn weightless(release: Release) -> Builder<Weightless> {
    Pool::builder(Weightless(release))
}

fn bytes_in_use() -> usize {
    let stats = HEAP.stats();
    stats.bytes_allocated - stats.bytes_deallocated
}

/// What dropping them frees, which leaves out the threads that all pools share.
fn bytes_each(pools: Vec<Pool<Weightless>>) -> usize {
    pause();
    let (count, before) = (pools.len(), bytes_in_use());
    drop(pools);
    pause();
    (before - bytes_in_use()) / count
}

#[test]
fn the_fast_path_allocates_nothing() {
    in_own_process(|| {
        let pool = weightless(Release::Reuse).build().unwrap();
        let allocations = || HEAP.stats().allocations + HEAP.stats().reallocations;
        // Once a second the pool pings and sweeps, so not every batch is all on the fast path.
        eventually(|| {
            let before = allocations();
            for _ in 0..1000 {
                let nested = (pool.get(), pool.try_get(), pool.get_timeout(HOUR));
                assert!(matches!(nested, (Ok(_), Ok(_), Ok(_))));
            }
            allocations() == before
        });
    });
}

#[test]
fn a_new_pool_takes_under_16_kb() {
    in_own_process(|| {
        let build = |_| weightless(Release::Reset).build().unwrap();
        let bytes = bytes_each((0..100).map(build).collect());
        eprintln!("a new pool: {bytes} bytes");
        assert!((1..16 * 1024).contains(&bytes));
    });
}

#[test]
fn a_quiet_pool_that_has_been_busy_takes_under_16_kb() {
    in_own_process(|| {
        let pools = crowd(4, |number| {
            let pool = weightless(RELEASES[number % 2])
                .min_size(0)
                .shrink_after(MOMENT);
            let pool = pool.build().unwrap();
            crowd(16, |seed| {
                let mut rng = fastrand::Rng::with_seed(seed as u64);
                for _ in 0..100 {
                    // Holds from nothing to 10 ms, spread evenly over the orders of magnitude.
                    let _loan = pool.get().unwrap();
                    thread::sleep(Duration::from_micros(10_000_f64.powf(rng.f64()) as u64 - 1));
                }
            });
            eventually(|| pool.status().size == 0);
            pool
        });
        let bytes = bytes_each(pools);
        eprintln!("a quiet pool that has been busy: {bytes} bytes");
        assert!((1..16 * 1024).contains(&bytes));
    });
}

#[test]
fn memory_does_not_grow_with_loans_connections_or_timeouts() {
    in_own_process(|| {
        let pool = weightless(Release::Reset).max_size(1).build().unwrap();
        let bytes_after = |rounds| {
            for _ in 0..rounds {
                drop(pool.get().unwrap());
                let loan = pool.get().unwrap();
                pool.get_timeout(Duration::ZERO).unwrap_err();
                Pooled::discard(loan);
            }
            pause();
            bytes_in_use()
        };
        // The histograms still gain a few buckets; one pointer a round would be twice as much.
        let (early, late) = (bytes_after(500), bytes_after(3000));
        assert!(late < early + 3000 * 4, "from {early} to {late}");
    });
}
