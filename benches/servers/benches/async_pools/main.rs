//! Queries on real PostgreSQL, beside deadpool-postgres and sqlx. The peers run on tokio's
//! multi-threaded runtime, with one task for each of ebbpool's threads.

mod peers;

use std::cell::LazyCell;

use criterion::Criterion;
use ebbpool::postgres::{Connection, Reset};
use peers::{Peer, Session, time_tasks};
use server_benches::shop::{self, Link, POOL_SIZE, ROUND, Shop};
use server_benches::{Rounds, Table, compare, time_per_op};
use server_tests::Options;
use tokio::runtime::Runtime;

/// What a loan does.
#[derive(Clone, Copy)]
struct Work {
    name: &'static str,
    plain: fn(&mut Connection),
    cached: fn(&mut Connection),
    peer: peers::Job,
}

const POINT: Work = Work {
    name: "A point query",
    plain: shop::point,
    cached: shop::cached_point,
    peer: peers::Job::Query(shop::POINT),
};
const JOIN: Work = Work {
    name: "A three-table join",
    plain: shop::join,
    cached: shop::cached_join,
    peer: peers::Job::Query(shop::JOIN),
};
const TRANSACTION: Work = Work {
    name: "A transaction of three queries",
    plain: shop::three_queries,
    cached: shop::cached_three_queries,
    peer: peers::Job::ThreeQueries,
};

/// No pool connects before its first round, so a row that is filtered out costs nothing.
fn race(criterion: &mut Criterion, link: &Link<'_>, work: Work, threads: usize) -> Option<Rounds> {
    let runtime = &Runtime::new().unwrap();
    let _context = runtime.enter();
    let ebbpool = |level, job: fn(&mut Connection)| {
        let pool = LazyCell::new(move || link.ebbpool(POOL_SIZE, level));
        move || {
            let pool = &*pool;
            time_per_op(threads, ROUND, || job(&mut pool.get().unwrap()))
        }
    };
    let deadpool = |session| {
        let pool = deadpool_postgres::Pool::open(&link.url, POOL_SIZE, session);
        move || time_tasks(runtime, threads, &pool, work.peer)
    };
    let sqlx = |session| {
        let pool = sqlx::PgPool::open(&link.url, POOL_SIZE, session);
        move || time_tasks(runtime, threads, &pool, work.peer)
    };
    compare(
        criterion,
        &format!("async: {}, {}, {threads} threads", link.name, work.name),
        &mut [
            ("ebbpool", &mut ebbpool(Reset::Full, work.plain)),
            ("deadpool", &mut deadpool(Session::Kept)),
            ("sqlx", &mut sqlx(Session::Kept)),
            ("deadpool, reset", &mut deadpool(Session::Reset)),
            ("sqlx, reset", &mut sqlx(Session::Reset)),
            (
                "ebbpool, cached",
                &mut ebbpool(Reset::Rollback, work.cached),
            ),
        ],
    )
}

fn main() {
    let criterion = &mut Criterion::default().configure_from_args();
    let shop = Shop::new(Options::new());
    let [near, far] = &shop.links("");
    let runtime = Runtime::new().unwrap();
    runtime.block_on(peers::check_sqlx_reset(&near.url));
    drop(runtime);

    let mut defaults = Table::new(
        "Link | Work | Threads | ebbpool | × deadpool | × sqlx \
         | × deadpool with a reset | × sqlx with a reset",
    );
    let mut cached = Table::new("Link | Work | Threads | ebbpool, cached | × deadpool | × sqlx");
    for (link, work, threads) in [
        (far, POINT, 4),
        (far, POINT, 32),
        (far, TRANSACTION, 4),
        (near, POINT, 1),
        (near, POINT, 4),
        (near, POINT, 32),
        (near, TRANSACTION, 4),
        (near, JOIN, 4),
    ] {
        if let Some(rounds) = race(criterion, link, work, threads) {
            let label = format!("{} | {} | {threads}", link.name, work.name);
            defaults.push_result(&label, &rounds, 0, &[1, 2, 3, 4]);
            cached.push_result(&label, &rounds, 5, &[1, 2]);
        }
    }
    criterion.final_summary();
    print!("{defaults}{cached}");
}
