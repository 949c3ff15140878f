//! Queries on real PostgreSQL, beside r2d2_postgres. Both pools have their defaults, unless a row
//! names a level of reset.

use std::cell::LazyCell;
use std::io::Write;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use criterion::Criterion;
use ebbpool::Pool;
use ebbpool::postgres::{Connection, GenericClient, PostgresManager, Reset};
use postgres::fallible_iterator::FallibleIterator;
use postgres::{Client, Config, NoTls, Row};
use r2d2_postgres::PostgresConnectionManager;
use server_benches::{compare, time_per_op};
use server_tests::{Postgres, Proxy, Server};

const SCHEMA: &str = "
    CREATE TABLE items (id int PRIMARY KEY, name text, maker int);
    CREATE TABLE makers (id int PRIMARY KEY, country int);
    CREATE TABLE countries (id int PRIMARY KEY, name text);
    CREATE TABLE sales (item int, note text);
    INSERT INTO items SELECT n, 'item ' || n, n % 1000 FROM generate_series(1, 10000) n;
    INSERT INTO makers SELECT n, n % 100 FROM generate_series(0, 999) n;
    INSERT INTO countries SELECT n, 'country ' || n FROM generate_series(0, 99) n;
    GRANT ALL ON items, makers, countries, sales TO PUBLIC;
    ANALYZE items, makers, countries";
const POINT: &str = "SELECT name FROM items WHERE id = $1";
const JOIN: &str = "SELECT i.name, c.name FROM items i JOIN makers m ON m.id = i.maker
                    JOIN countries c ON c.id = m.country WHERE i.id = $1";
const ROUND: Duration = Duration::from_millis(150);

fn id() -> i32 {
    fastrand::i32(1..=10_000)
}

fn check(row: Result<Row, postgres::Error>) {
    assert!(row.unwrap().get::<_, &str>(0).starts_with("item"));
}

// On the driver's own client, `GenericClient` makes the driver's own calls.
fn point(db: &mut impl GenericClient) {
    check(db.query_one(POINT, &[&id()]));
}

fn join(db: &mut impl GenericClient) {
    check(db.query_one(JOIN, &[&id()]));
}

fn insert(db: &mut impl GenericClient) {
    let sql = "INSERT INTO sales VALUES ($1, $2)";
    assert_eq!(db.execute(sql, &[&id(), &"a note"]).unwrap(), 1);
}

fn three_queries(db: &mut impl GenericClient) {
    let mut transaction = db.transaction().unwrap();
    (0..3).for_each(|_| point(&mut transaction));
    transaction.commit().unwrap();
}

fn copy_in(db: &mut impl GenericClient) {
    let mut transaction = db.transaction().unwrap();
    let create = "CREATE TEMP TABLE lines (line text)";
    transaction.batch_execute(create).unwrap();
    let mut writer = transaction.copy_in("COPY lines FROM STDIN").unwrap();
    let line = "x".repeat(999) + "\n";
    (0..100_000).for_each(|_| writer.write_all(line.as_bytes()).unwrap());
    assert_eq!(writer.finish().unwrap(), 100_000);
}

fn copy_out(db: &mut impl GenericClient) {
    let sql = "COPY (SELECT repeat('x', 999) FROM generate_series(1, 100000)) TO STDOUT";
    let copied = io::copy(&mut db.copy_out(sql).unwrap(), &mut io::sink());
    assert_eq!(copied.unwrap(), 100_000_000);
}

fn million_rows(db: &mut impl GenericClient) {
    let rows = db.query("SELECT generate_series(1, $1)", &[&1_000_000]);
    assert_eq!(rows.unwrap().len(), 1_000_000);
}

fn million_streamed_rows(db: &mut impl GenericClient) {
    let rows = db.query_raw("SELECT generate_series(1, $1)", [1_000_000]);
    assert_eq!(rows.unwrap().count().unwrap(), 1_000_000);
}

/// What a loan does in each pool.
type Job = (fn(&mut Connection), fn(&mut Client));

/// Runs an operation for a round, and returns the seconds that each took.
type Measure<'a> = &'a dyn Fn(&(dyn Fn() + Sync)) -> f64;

fn on_threads(threads: usize) -> impl Fn(&(dyn Fn() + Sync)) -> f64 {
    move |operation| time_per_op(threads, ROUND, operation)
}

/// The CPU time of the server's sessions for each operation, on 4 threads.
fn server_cpu(server: &Postgres, operation: &(dyn Fn() + Sync)) -> f64 {
    let spent = || -> f64 {
        let stats = server.sessions().into_iter().map(|id| {
            let stats = fs::read_to_string(format!("/proc/{id}/schedstat")).unwrap();
            stats.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
        });
        stats.sum()
    };
    let (before, count) = (spent(), AtomicU32::new(0));
    time_per_op(4, ROUND, || {
        operation();
        count.fetch_add(1, Relaxed);
    });
    (spent() - before) / f64::from(count.into_inner())
}

fn race(
    criterion: &mut Criterion,
    title: &str,
    (config, level): (&Config, Reset),
    measure: Measure<'_>,
    (our_job, their_job): Job,
) {
    // Built in the warm-up round, so that a row that is filtered out costs nothing.
    let ebbpool = LazyCell::new(|| {
        let manager = PostgresManager::new(config.clone(), NoTls).reset_level(level);
        Pool::builder(manager).build().unwrap()
    });
    let r2d2 = LazyCell::new(|| {
        r2d2::Pool::new(PostgresConnectionManager::new(config.clone(), NoTls)).unwrap()
    });
    let mut ours = || {
        let pool = &*ebbpool;
        measure(&|| our_job(&mut pool.get().unwrap()))
    };
    let mut theirs = || {
        let pool = &*r2d2;
        measure(&|| their_job(&mut pool.get().unwrap()))
    };
    let contenders = &mut [("ebbpool", &mut ours as _), ("r2d2", &mut theirs as _)];
    compare(criterion, title, contenders);
}

/// From `drop(conn)` until a session that waits for the borrower's lock has it.
fn time_lock_release(criterion: &mut Criterion, link: &str, server: &Postgres, config: &Config) {
    let pool = LazyCell::new(|| {
        let manager = PostgresManager::new(config.clone(), NoTls);
        Pool::builder(manager).build().unwrap()
    });
    let mut waiter = server.connect();
    for (ending, sql) in [("", ""), (" in a transaction", "BEGIN;")] {
        let mut release = || {
            let mut conn = pool.get().unwrap();
            let lock = format!("{sql} SELECT pg_advisory_lock(1)");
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
        let mut slowest = || (0..20).map(|_| release()).fold(0.0, f64::max);
        let title = format!("{link}, a lock left{ending}, slowest of 20");
        compare(criterion, &title, &mut [("ebbpool", &mut slowest)]);
    }
}

/// The whole life of a short program, which is this one run again.
fn race_tools(criterion: &mut Criterion, link: &str, url: &str) {
    let program = env::current_exe().unwrap();
    let launch = |pool: &'static str| {
        let program = &program;
        move || {
            time_per_op(1, ROUND, || {
                let status = Command::new(program).args(["--tool", pool, url]).status();
                assert!(status.unwrap().success());
            })
        }
    };
    compare(
        criterion,
        &format!("{link}, a tool that runs one query"),
        &mut [
            ("ebbpool", &mut launch("ebbpool")),
            ("no pool", &mut launch("none")),
            ("r2d2", &mut launch("r2d2")),
        ],
    );
}

fn tool(pool: &str, url: &str) {
    match pool {
        "ebbpool" => {
            let manager = PostgresManager::parse(url, NoTls).unwrap();
            let pool = Pool::builder(manager).build().unwrap();
            point(&mut pool.get().unwrap());
        }
        "r2d2" => {
            let manager = PostgresConnectionManager::new(url.parse().unwrap(), NoTls);
            let pool = r2d2::Pool::new(manager).unwrap();
            point(&mut *pool.get().unwrap());
        }
        _ => point(&mut Client::connect(url, NoTls).unwrap()),
    }
}

fn main() {
    let arguments: Vec<_> = env::args().collect();
    if let [_, flag, pool, url] = &arguments[..]
        && flag == "--tool"
    {
        return tool(pool, url);
    }

    let criterion = &mut Criterion::default().configure_from_args();
    let server = Postgres::new();
    server.sql(SCHEMA);
    let proxy = Proxy::with_delay(server.address(), Duration::from_millis(1));
    let (near, far) = (server.config(), server.config_via(proxy.address()));
    let link = (&far, Reset::Full);
    let loopback = (&near, Reset::Full);
    let rollback = (&near, Reset::Rollback);

    let bare: Job = (|conn| point(conn.client()), point);
    // r2d2 makes the plain call: it has no statement cache.
    let cached_point: Job = (
        |conn| check(conn.cached().query_one(POINT, &[&id()])),
        point,
    );
    let cached_join: Job = (|conn| check(conn.cached().query_one(JOIN, &[&id()])), join);
    #[rustfmt::skip]
    let rows: [(_, _, _, Job); 17] = [
        ("1 ms link, point query", link, 4, (point, point)),
        ("1 ms link, point query", link, 32, (point, point)),
        ("1 ms link, insert", link, 4, (insert, insert)),
        ("1 ms link, transaction", link, 4, (three_queries, three_queries)),
        ("1 ms link, bare client", link, 4, bare),
        ("loopback, point query", loopback, 1, (point, point)),
        ("loopback, point query", loopback, 4, (point, point)),
        ("loopback, point query", loopback, 32, (point, point)),
        ("loopback, join", loopback, 4, (join, join)),
        ("loopback, bare client", loopback, 1, bare),
        ("loopback, bare client", loopback, 4, bare),
        ("loopback, Rollback, cached point query", rollback, 4, cached_point),
        ("loopback, Rollback, cached join", rollback, 4, cached_join),
        ("bulk, COPY in", loopback, 1, (copy_in, copy_in)),
        ("bulk, COPY out", loopback, 1, (copy_out, copy_out)),
        ("bulk, rows", loopback, 1, (million_rows, million_rows)),
        ("bulk, streamed rows", loopback, 1, (million_streamed_rows, million_streamed_rows)),
    ];
    for (name, setting, threads, job) in rows {
        let title = format!("{name}, {threads} threads");
        race(criterion, &title, setting, &on_threads(threads), job);
    }
    let cpu: Measure<'_> = &|operation| server_cpu(&server, operation);
    race(
        criterion,
        "loopback, server's CPU",
        loopback,
        cpu,
        (point, point),
    );
    time_lock_release(criterion, "loopback", &server, &near);
    time_lock_release(criterion, "1 ms link", &server, &far);
    race_tools(criterion, "loopback", &server.url());
    race_tools(criterion, "1 ms link", &server.url_via(proxy.address()));
    criterion.final_summary();
}
