//! Times how soon writes resume once a standby is promoted, under the pool's default timeouts.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use ebbpool::Pool;
use ebbpool::postgres::PostgresManager;
use postgres::NoTls;
use server_tests::{Cluster, Frozen, PATIENCE, Server};

const CONNECTIONS: usize = 8;
const WRITERS: usize = 4;
const RUNS: usize = 3;
/// Long enough for the pool's back-off to reach its longest pause.
const OUTAGE: Duration = Duration::from_secs(2);
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);

type Fault = fn(&Cluster) -> Vec<Frozen>;

const FAULTS: [(&str, Fault); 3] = [
    ("Killed", |cluster| {
        cluster.primary.crash();
        Vec::new()
    }),
    ("Made read-only", |cluster| {
        cluster.primary.set_read_only(true);
        Vec::new()
    }),
    ("Hung", Cluster::hang_primary),
];

/// The time from the promotion until every writer has written, and how many writes failed.
fn run(fault: Fault) -> (Duration, usize) {
    let cluster = Cluster::new();
    let manager = PostgresManager::parse(&cluster.url("read-write"), NoTls).unwrap();
    let builder = Pool::builder(manager).min_size(CONNECTIONS);
    let pool = builder.max_size(CONNECTIONS).build().unwrap();
    pool.warm_up(PATIENCE).unwrap();

    let failures = AtomicUsize::new(0);
    let write_until_moved = || loop {
        let mut conn = pool.get().unwrap();
        conn.set_deadline(Instant::now() + WRITE_TIMEOUT);
        match conn.query_one(Cluster::WRITE, &[]) {
            Ok(row) if row.get::<_, i32>(0) == i32::from(cluster.standby.port()) => {
                return Instant::now();
            }
            Ok(_) => {}
            Err(_) => _ = failures.fetch_add(1, Ordering::Relaxed),
        }
        drop(conn);
        thread::sleep(Duration::from_millis(5));
    };
    let resumed = thread::scope(|scope| {
        let writers = [(); WRITERS].map(|()| scope.spawn(write_until_moved));
        thread::sleep(Duration::from_millis(200));
        let _frozen = fault(&cluster);
        thread::sleep(OUTAGE);
        cluster.standby.promote();
        let promoted = Instant::now();
        let last = writers.into_iter().map(|w| w.join().unwrap()).max();
        last.unwrap().saturating_duration_since(promoted)
    });
    (resumed, failures.into_inner())
}

fn main() {
    println!("The worst of {RUNS} runs, with {WRITERS} writers on {CONNECTIONS} connections.\n");
    println!("| The primary is | Writes resume after | Failed writes |\n|---|---|---|");
    for (name, fault) in FAULTS {
        let (times, failures): (Vec<_>, Vec<_>) = (0..RUNS).map(|_| run(fault)).unzip();
        let time = times.iter().max().unwrap().as_secs_f64();
        println!(
            "| {name} | {time:.2} s | {} |",
            failures.iter().max().unwrap()
        );
    }
}
