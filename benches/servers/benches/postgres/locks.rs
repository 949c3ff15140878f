//! The time from `drop(conn)` until a session that waits for the borrower's lock has it.

use std::cell::LazyCell;
use std::thread;
use std::time::{Duration, Instant};

use criterion::Criterion;
use ebbpool::postgres::Reset;
use server_benches::shop::{Link, POOL_SIZE};
use server_benches::{Table, compare};

pub fn time(criterion: &mut Criterion, links: &[Link<'_>]) -> Table {
    let mut table = Table::new("Link | Outside a transaction | In an abandoned one");
    for link in links {
        let title = format!("locks: {}, slowest of 20", link.name);
        let (mut outside, mut inside) = (slowest(link, ""), slowest(link, "BEGIN;"));
        let contenders = &mut [
            ("outside a transaction", &mut outside as _),
            ("in an abandoned one", &mut inside as _),
        ];
        if let Some(rounds) = compare(criterion, &title, contenders) {
            let (outside, inside) = (rounds.time(0), rounds.time(1));
            table.push(format!("{} | {outside} | {inside}", link.name));
        }
    }
    table
}

/// A round of 20 loans, each of which runs `prelude` and then takes the lock.
fn slowest(link: &Link<'_>, prelude: &str) -> impl FnMut() -> f64 {
    let pool = LazyCell::new(|| link.ebbpool(POOL_SIZE, Reset::Full));
    let mut waiter = link.server.connect();
    let mut release = move || {
        let mut conn = pool.get().unwrap();
        let lock = format!("{prelude} SELECT pg_advisory_lock(1)");
        conn.batch_execute(&lock).unwrap();
        thread::scope(|scope| {
            let taken = scope.spawn(|| {
                let wait = "SELECT pg_advisory_xact_lock(1)";
                waiter.batch_execute(wait).unwrap();
                Instant::now()
            });
            thread::sleep(Duration::from_millis(3));
            let dropped = Instant::now();
            drop(conn);
            (taken.join().unwrap() - dropped).as_secs_f64()
        })
    };
    move || (0..20).map(|_| release()).fold(0.0, f64::max)
}
