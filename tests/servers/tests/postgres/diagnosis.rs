//! The main verdicts, each brought about on a real server.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use ebbpool::postgres::PostgresManager;
use ebbpool::{Pool, Verdict};
use postgres::NoTls;
use server_tests::{PATIENCE, Postgres, Server, eventually};

use crate::support::*;

/// Calls `observe` while `threads` borrowers repeat `sql`.
fn under_load(pool: &Pool<Plain>, threads: usize, sql: &str, observe: impl FnOnce() + Send) {
    let done = AtomicBool::new(false);
    let borrow = || {
        while !done.load(Relaxed) {
            // Failures are what some of these tests are about.
            let _ = pool.get().map(|mut conn| conn.batch_execute(sql));
        }
    };
    thread::scope(|scope| {
        (0..threads).for_each(|_| drop(scope.spawn(borrow)));
        let outcome = scope.spawn(observe).join();
        done.store(true, Relaxed);
        outcome.unwrap();
    });
}

#[track_caller]
fn await_verdict(pool: &Pool<Plain>, verdict: Verdict) {
    let start = Instant::now();
    eventually("the verdict", || {
        let diagnosis = pool.diagnose();
        assert!(start.elapsed() < PATIENCE / 2, "{diagnosis}");
        diagnosis.verdict() == verdict
    });
}

fn await_checkouts(pool: &Pool<Plain>, count: u64) {
    eventually("enough loans", || pool.stats().counts.checkouts >= count);
}

#[test]
fn a_busy_pool_that_keeps_up_is_healthy() {
    let builder = patient(manager(), 2).target_wait(Duration::from_secs(5));
    let pool = builder.build().unwrap();
    under_load(&pool, 4, "SELECT pg_sleep(0.005)", || {
        await_checkouts(&pool, 100);
        assert_eq!(pool.diagnose().verdict(), Verdict::Healthy);
    });
}

#[test]
fn too_many_callers_for_steady_queries_is_undersized() {
    let pool = patient(manager(), 2).build().unwrap();
    under_load(&pool, 8, "SELECT pg_sleep(0.05)", || {
        await_checkouts(&pool, 40);
        await_verdict(&pool, Verdict::Undersized);
    });
}

#[test]
fn queries_that_slow_down_blame_the_server() {
    SERVER.sql("CREATE TABLE pace AS SELECT 0.005 AS seconds; GRANT ALL ON pace TO PUBLIC");
    let pool = patient(manager(), 2).build().unwrap();
    under_load(&pool, 4, "SELECT pg_sleep(seconds) FROM pace", || {
        await_checkouts(&pool, 400);
        SERVER.sql("UPDATE pace SET seconds = 0.3");
        await_verdict(&pool, Verdict::ServerSlow);
    });
}

#[test]
fn a_leak_is_held_too_long_and_the_timeout_says_where() {
    let pool = single(manager());
    let (_leaked, line) = (pool.get().unwrap(), line!());
    let error = pool.get_timeout(Duration::from_millis(1200)).unwrap_err();
    let diagnosis = error.report().unwrap().diagnosis();
    assert_eq!(diagnosis.verdict(), Verdict::HeldTooLong, "{error}");
    let place = format!("{}:{line}", file!());
    assert!(diagnosis.to_string().contains(&place), "{diagnosis}");
}

#[test]
fn slow_set_up_sql_shows_as_slow_pings() {
    let manager = manager().setup("SELECT pg_sleep(0.1)");
    let pool = patient(manager, 2).build().unwrap();
    // An open transaction sends each connection to a worker, which waits for the set-up SQL.
    under_load(&pool, 4, "BEGIN", || {
        await_checkouts(&pool, 10);
        await_verdict(&pool, Verdict::SlowPings);
    });
}

#[test]
fn borrowers_who_ruin_their_sessions_cause_churn() {
    let pool = patient(manager(), 2).build().unwrap();
    let ruin = "SELECT pg_terminate_backend(pg_backend_pid())";
    under_load(&pool, 1, ruin, || await_verdict(&pool, Verdict::Churning));
}

#[test]
fn a_full_server_and_a_stopped_one_get_their_own_verdicts() {
    let server = Postgres::new();
    server.limit_connections(Some(1));
    let builder = patient(PostgresManager::new(server.config(), NoTls), 4);
    let pool = builder
        .acquire_timeout(Duration::from_secs(1))
        .build()
        .unwrap();
    under_load(&pool, 4, "SELECT pg_sleep(0.02)", || {
        await_verdict(&pool, Verdict::ServerFull);
        server.stop();
        await_verdict(&pool, Verdict::ServerUnreachable);
    });
}
