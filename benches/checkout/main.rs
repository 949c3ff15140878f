//! The cost of borrowing and returning, beside r2d2 and pool-mod. Needs no server.

mod peers;
#[path = "../support/mod.rs"]
mod support;

use std::cell::Cell;
use std::hint::black_box;
use std::ops::DerefMut;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use ebbpool::Release;
use peers::{Memory, pause};
use support::{compare, time_per_op};

const MS: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
struct Shape {
    threads: usize,
    size: usize,
    pools: usize,
    hold: Duration,
    manager: Memory,
}

impl Shape {
    fn new(threads: usize, size: usize) -> Self {
        Self {
            threads,
            size,
            pools: 1,
            hold: Duration::ZERO,
            manager: Memory::REUSED,
        }
    }

    /// Each thread goes round the pools. They are built in the warm-up round, so that a shape that
    /// is filtered out costs nothing.
    fn contender<P: Sync, C: DerefMut<Target = u64>>(
        self,
        build: fn(Memory, usize) -> P,
        get: impl Fn(&P) -> C + Sync,
    ) -> impl FnMut() -> f64 {
        thread_local!(static TURN: Cell<usize> = const { Cell::new(0) });
        let time = (self.hold * 10).max(MS * 200);
        let mut pools = Vec::new();
        move || {
            pools.resize_with(self.pools, || build(self.manager, self.size));
            time_per_op(self.threads, time, || {
                let turn = TURN.get();
                TURN.set(if turn + 1 == self.pools { 0 } else { turn + 1 });
                let mut conn = get(&pools[turn]);
                *black_box(&mut *conn) += 1;
                pause(self.hold);
            })
        }
    }

    fn race(self, criterion: &mut Criterion, kind: &str) {
        let Self { threads, size, .. } = self;
        let mut ebbpool = self.contender(Memory::ebbpool, |pool| pool.get().unwrap());
        let mut r2d2 = self.contender(Memory::r2d2, |pool| pool.get().unwrap());
        let mut pool_mod = self.contender(Memory::pool_mod, |pool| pool.get().unwrap());
        compare(
            criterion,
            &format!("{kind}, {threads} threads on {size}"),
            &mut [
                ("ebbpool", &mut ebbpool),
                ("r2d2", &mut r2d2),
                ("pool-mod", &mut pool_mod),
            ],
        );
    }
}

fn reuse(criterion: &mut Criterion) {
    for (threads, size) in [(1, 16), (2, 16), (8, 16), (32, 4)] {
        Shape::new(threads, size).race(criterion, "reuse");
    }
}

/// Shapes from one end of the range to the other.
fn shapes(criterion: &mut Criterion) {
    for (threads, size) in [
        (1, 1),
        (2, 1),
        (1, 1000),
        (64, 1),
        (512, 1),
        (512, 10),
        (512, 1000),
    ] {
        Shape::new(threads, size).race(criterion, "shape");
    }
    for (threads, pools) in [(1, 1000), (8, 30)] {
        let shape = Shape::new(threads, 2);
        Shape { pools, ..shape }.race(criterion, &format!("shape, {pools} pools"));
    }
    for (threads, size, micros) in [(24, 6, 50), (200, 50, 5_000), (512, 400, 100_000)] {
        let (shape, hold) = (Shape::new(threads, size), Duration::from_micros(micros));
        Shape { hold, ..shape }.race(criterion, &format!("shape, holds of {hold:?}"));
    }
}

/// The borrower makes one round trip, and every pool's ping is another.
fn round_trip(criterion: &mut Criterion) {
    for threads in [8, 64] {
        let shape = Shape {
            hold: MS,
            manager: Memory::new(MS, Release::Reset),
            ..Shape::new(threads, 16)
        };
        shape.race(criterion, "round trip");
    }
}

/// What it costs to pass each returned connection to a worker.
fn hand_off(criterion: &mut Criterion) {
    for threads in [1, 8] {
        let shape = Shape::new(threads, 16);
        let manager = Memory::new(Duration::ZERO, Release::Reset);
        Shape { manager, ..shape }.race(criterion, "hand-off");
    }
}

fn worst_wait(criterion: &mut Criterion) {
    fn worst<C>(get: impl Fn() -> C + Sync) -> f64 {
        let nanos = AtomicU64::new(0);
        time_per_op(16, MS * 1000, || {
            let asked = Instant::now();
            let _conn = get();
            nanos.fetch_max(asked.elapsed().as_nanos() as u64, Ordering::Relaxed);
            pause(MS);
        });
        nanos.into_inner() as f64 / 1e9
    }
    let (ebbpool, r2d2) = (Memory::REUSED.ebbpool(4), Memory::REUSED.r2d2(4));
    compare(
        criterion,
        "worst wait, 16 threads on 4",
        &mut [
            ("ebbpool", &mut || worst(|| ebbpool.get().unwrap())),
            ("r2d2", &mut || worst(|| r2d2.get().unwrap())),
        ],
    );
}

/// A refusal says who holds the connections, which must not cost more in a large pool.
fn refusal(criterion: &mut Criterion) {
    let full = |size| {
        let pool = Memory::REUSED.ebbpool(size);
        let held: Vec<_> = (0..size).map(|_| pool.get().unwrap()).collect();
        move || {
            black_box(&held);
            time_per_op(1, MS * 200, || drop(pool.try_get().unwrap_err()))
        }
    };
    let (mut large, mut small) = (full(1000), full(10));
    compare(
        criterion,
        "refusal",
        &mut [("1,000 lent", &mut large), ("10 lent", &mut small)],
    );
}

criterion_group!(
    benches, reuse, round_trip, worst_wait, hand_off, shapes, refusal
);
criterion_main!(benches);
