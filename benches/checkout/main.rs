//! The cost of borrowing and returning, beside r2d2 and pool-mod. Needs no server.

mod peers;
#[path = "../support/mod.rs"]
mod support;
#[path = "../support/table.rs"]
mod table;

use std::cell::Cell;
use std::hint::black_box;
use std::ops::DerefMut;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use ebbpool::Release;
use peers::{Memory, pause};
use support::{Rounds, compare, time_per_op};
use table::{Table, ratio};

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

    fn race(self, criterion: &mut Criterion, kind: &str) -> Option<Rounds> {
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
        )
    }
}

/// A count as the tables write it.
fn count(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", number / 1000, number % 1000),
    }
}

/// Shapes from one end of the range to the other.
fn reuse(criterion: &mut Criterion) {
    let mut table = Table::new("Threads | Connections | ebbpool | × r2d2 | × pool-mod");
    #[rustfmt::skip]
    let shapes = [
        (1, 1, 1), (1, 16, 1), (1, 1000, 1), (2, 16, 1), (8, 16, 1), (32, 4, 1), (512, 1000, 1),
        (512, 10, 1), (1, 2, 1000), (8, 2, 30), (2, 1, 1), (64, 1, 1), (512, 1, 1),
    ];
    for (threads, size, pools) in shapes {
        let shape = Shape::new(threads, size);
        let kind = format!("reuse, {pools} pools");
        if let Some(rounds) = (Shape { pools, ..shape }).race(criterion, &kind) {
            let connections = match pools {
                1 => count(size),
                _ => format!("{} pools of {size}, in turn", count(pools)),
            };
            table.push_result(&format!("{threads} | {connections}"), &rounds, 0, &[1, 2]);
        }
    }
    print!("{table}");
}

fn holds(criterion: &mut Criterion) {
    let mut table = Table::new("Threads | Connections | Hold | × r2d2 | × pool-mod");
    for (threads, size, hold, name) in [
        (24, 6, MS / 20, "50 µs"),
        (200, 50, MS * 5, "5 ms"),
        (512, 400, MS * 100, "100 ms"),
    ] {
        let shape = Shape::new(threads, size);
        let kind = format!("holds of {name}");
        if let Some(rounds) = (Shape { hold, ..shape }).race(criterion, &kind) {
            let [r2d2, pool_mod] = [1, 2].map(|peer| ratio(&rounds, 0, peer));
            table.push(format!("{threads} | {size} | {name} | {r2d2} | {pool_mod}"));
        }
    }
    print!("{table}");
}

/// The borrower's work and every pool's ping take equally long. When that is no time at all, what
/// remains is the cost of passing each returned connection to a worker.
fn resets(criterion: &mut Criterion) {
    let mut table = Table::new("Work | Threads | ebbpool | × r2d2");
    for (kind, work, hold, counts) in [
        (
            "round trip",
            "A 1 ms round trip and a 1 ms ping",
            MS,
            [8, 64],
        ),
        (
            "hand-off",
            "No work and an empty ping",
            Duration::ZERO,
            [1, 8],
        ),
    ] {
        for threads in counts {
            let shape = Shape {
                hold,
                manager: Memory::new(hold, Release::Reset),
                ..Shape::new(threads, 16)
            };
            if let Some(rounds) = shape.race(criterion, kind) {
                table.push_result(&format!("{work} | {threads}"), &rounds, 0, &[1]);
            }
        }
    }
    print!("{table}");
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

criterion_group!(benches, reuse, holds, worst_wait, refusal, resets);
criterion_main!(benches);
