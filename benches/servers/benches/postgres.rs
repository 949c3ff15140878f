//! A point query on real PostgreSQL, beside r2d2_postgres. Both pools have their defaults.

use std::cell::LazyCell;
use std::env;
use std::process::Command;
use std::time::Duration;

use criterion::Criterion;
use ebbpool::Pool;
use ebbpool::postgres::{PostgresManager, Reset};
use postgres::{Client, Config, NoTls, Row};
use r2d2_postgres::PostgresConnectionManager;
use server_benches::{compare, time_per_op};
use server_tests::{Postgres, Proxy, Server};

const QUERY: &str = "SELECT name FROM items WHERE id = $1";
const ROUND: Duration = Duration::from_millis(250);

fn id() -> i32 {
    fastrand::i32(1..=10_000)
}

fn check(row: Result<Row, postgres::Error>) {
    assert!(row.unwrap().get::<_, &str>(0).starts_with("item"));
}

fn point_query(client: &mut Client) {
    check(client.query_one(QUERY, &[&id()]));
}

/// r2d2 always makes the plain call: it has no statement cache.
fn race(criterion: &mut Criterion, link: &str, config: &Config, threads: usize, level: Reset) {
    for call in ["query", "cached"] {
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
            time_per_op(threads, ROUND, || match (pool.get().unwrap(), call) {
                (mut conn, "cached") => check(conn.cached().query_one(QUERY, &[&id()])),
                (mut conn, _) => point_query(&mut conn),
            })
        };
        let mut theirs = || {
            let pool = &*r2d2;
            time_per_op(threads, ROUND, || point_query(&mut pool.get().unwrap()))
        };
        compare(
            criterion,
            &format!("{link}, {threads} threads, {level:?} reset, {call}"),
            &mut [("ebbpool", &mut ours), ("r2d2", &mut theirs)],
        );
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
            point_query(&mut pool.get().unwrap());
        }
        "r2d2" => {
            let manager = PostgresConnectionManager::new(url.parse().unwrap(), NoTls);
            let pool = r2d2::Pool::new(manager).unwrap();
            point_query(&mut pool.get().unwrap());
        }
        _ => point_query(&mut Client::connect(url, NoTls).unwrap()),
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
    server.sql(
        "CREATE TABLE items (id int PRIMARY KEY, name text);
         INSERT INTO items SELECT n, 'item ' || n FROM generate_series(1, 10000) n;
         GRANT SELECT ON items TO PUBLIC;
         ANALYZE items",
    );
    let proxy = Proxy::with_delay(server.address(), Duration::from_millis(1));

    race(
        criterion,
        "1 ms link",
        &server.config_via(proxy.address()),
        4,
        Reset::Full,
    );
    for level in [Reset::Full, Reset::Rollback] {
        race(criterion, "loopback", &server.config(), 4, level);
    }
    race_tools(criterion, "loopback", &server.url());
    race_tools(criterion, "1 ms link", &server.url_via(proxy.address()));
    criterion.final_summary();
}
