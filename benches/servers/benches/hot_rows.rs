//! A load that suffers from concurrency, on real PostgreSQL: transfers between a few accounts.
//!
//! A pool that may grow to 64 is measured beside fixed sizes and r2d2 at 64. Each run has a fresh
//! table and a fresh pool, and each round takes them in a new order. It takes about a minute.

use std::time::Duration;

use ebbpool::Pool;
use ebbpool::postgres::PostgresManager;
use postgres::{Client, NoTls};
use r2d2_postgres::PostgresConnectionManager;
use server_benches::{spread, time_per_op};
use server_tests::{PATIENCE, Postgres, Server, eventually};

const THREADS: usize = 96;
const MAX_SIZE: usize = 64;
const ACCOUNTS: u32 = 4;
const ROUNDS: usize = 3;
const MEASURED: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Contender {
    Adaptive,
    Fixed(usize),
    R2d2,
}

/// Locks in the order of the ids, so it never deadlocks.
fn transfer(client: &mut Client) {
    let from = fastrand::u32(1..ACCOUNTS);
    let to = fastrand::u32(from + 1..=ACCOUNTS);
    let mut transaction = client.transaction().unwrap();
    for (id, amount) in [(from, -1), (to, 1)] {
        let sql = format!("UPDATE accounts SET balance = balance + {amount} WHERE id = {id}");
        transaction.batch_execute(&sql).unwrap();
    }
    transaction.commit().unwrap();
}

/// Transfers a second, after `settle` under the same load.
fn throughput(settle: Duration, operation: impl Fn() + Sync) -> f64 {
    time_per_op(THREADS, settle, &operation);
    time_per_op(THREADS, MEASURED, &operation).recip()
}

fn run(server: &Postgres, contender: Contender) -> f64 {
    eventually("the last pool has left", || server.connections() == 0);
    server.sql(&format!(
        "DROP TABLE IF EXISTS accounts;
         CREATE TABLE accounts (id int PRIMARY KEY, balance bigint DEFAULT 0);
         INSERT INTO accounts SELECT generate_series(1, {ACCOUNTS});
         GRANT ALL ON accounts TO PUBLIC"
    ));
    let builder = Pool::builder(PostgresManager::new(server.config(), NoTls));
    let briefly = Duration::from_millis(200);
    match contender {
        Contender::Adaptive => {
            let builder = builder.congestion_guard(true);
            let pool = builder.max_size(MAX_SIZE).build().unwrap();
            let rate = throughput(Duration::from_secs(5), || {
                transfer(&mut pool.get().unwrap())
            });
            let status = pool.status();
            println!("adaptive: {} open, ceiling {}", status.open, status.ceiling);
            rate
        }
        Contender::Fixed(size) => {
            let builder = builder.min_size(size).max_size(size);
            let pool = builder.congestion_guard(false).build().unwrap();
            pool.warm_up(PATIENCE).unwrap();
            throughput(briefly, || transfer(&mut pool.get().unwrap()))
        }
        Contender::R2d2 => {
            let manager = PostgresConnectionManager::new(server.config(), NoTls);
            let pool = r2d2::Pool::builder()
                .max_size(MAX_SIZE as u32)
                .build(manager)
                .unwrap();
            throughput(briefly, || transfer(&mut pool.get().unwrap()))
        }
    }
}

fn main() {
    let server = Postgres::new();
    let fixed = [1, 2, 4, 8, 16, MAX_SIZE].map(Contender::Fixed);
    let contenders = [Contender::Adaptive, Contender::R2d2]
        .into_iter()
        .chain(fixed);
    let mut results: Vec<_> = contenders
        .map(|contender| (contender, Vec::new()))
        .collect();
    for _ in 0..ROUNDS {
        let mut order: Vec<_> = results.iter_mut().collect();
        fastrand::shuffle(&mut order);
        for (contender, rates) in order {
            rates.push(run(&server, *contender));
        }
    }

    let summary = |(contender, rates): (_, Vec<f64>)| (contender, spread(rates.into_iter()));
    let results: Vec<_> = results.into_iter().map(summary).collect();
    let best = (results.iter())
        .filter(|(contender, _)| fixed.contains(contender))
        .map(|(_, [_, median, _])| *median)
        .fold(0.0, f64::max);
    println!("= hot rows, {THREADS} threads: transfers a second, and share of the best fixed size");
    for (contender, [low, median, high]) in results {
        let (name, share) = (format!("{contender:?}"), 100.0 * median / best);
        println!("=     {name:10} {median:6.0} ({low:.0} to {high:.0}): {share:.0}%");
    }
}
