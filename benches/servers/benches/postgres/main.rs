//! Queries on real PostgreSQL, beside r2d2_postgres. Both pools have their defaults, unless a row
//! names a size or a level of reset.

mod case;
mod jobs;
mod locks;
mod short_program;

use std::env;

use case::{case, race};
use criterion::Criterion;
use ebbpool::postgres::Reset;
use jobs::*;
use server_benches::shop::{Shop, cached_join, cached_point, join, point, three_queries};
use server_tests::Options;

/// A job in which both pools run the same source.
macro_rules! both {
    ($job:expr) => {
        ($job, $job)
    };
}

fn main() {
    let arguments: Vec<_> = env::args().collect();
    if let [_, flag, pool, url] = &arguments[..]
        && flag == short_program::FLAG
    {
        return short_program::run(pool, url);
    }

    let criterion = &mut Criterion::default().configure_from_args();
    // Two pools of 90 may open while the last row's are still closing.
    let plain = Shop::new(Options::new().setting("max_connections", 400));
    let secure = Shop::new(Options::new().tls());
    plain.server.sql(SCHEMA);
    secure.server.sql(SCHEMA);
    let links @ [near, far] = &plain.links("");
    let [near_tls, far_tls] = &secure.links(", TLS");

    #[rustfmt::skip]
    let tables = [
        race(criterion, "everyday", &[
            case(far, "A point query", 4, both!(point)),
            case(far, "A point query", 32, both!(point)),
            case(far, "An `INSERT`", 4, both!(insert)),
            case(far, "A transaction of three queries", 4, both!(three_queries)),
            case(far, "A point query through `conn.client()`", 4, (|conn| point(conn.client()), point)),
            case(near, "A point query", 1, both!(point)),
            case(near, "A point query", 4, both!(point)),
            case(near, "A point query", 32, both!(point)),
            case(near, "The server's CPU time for a point query", 4, both!(point)).server_cpu(),
            case(near, "A point query through `conn.client()`", 1, (|conn| point(conn.client()), point)),
            case(near, "A point query through `conn.client()`", 4, (|conn| point(conn.client()), point)),
            case(near, "A three-table join", 4, both!(join)),
        ]),
        // r2d2 makes the plain call: it has no statement cache.
        race(criterion, "cached", &[
            case(near, "A cached point query", 4, (cached_point, point)).level(Reset::Rollback),
            case(near, "A cached three-table join", 4, (cached_join, join)).level(Reset::Rollback),
        ]),
        race(criterion, "large", &[
            case(near, "A 100 MB `COPY` in", 1, both!(copy_in)),
            case(near, "A 100 MB `COPY` out", 1, both!(copy_out)),
            case(near, "A million rows from `query`", 1, both!(million_rows)),
            case(near, "A million rows from `query_raw`", 1, both!(million_streamed_rows)),
            case(near, "Reading a 1 KB value", 1, both!(read_value::<KB>)),
            case(near, "Reading a 1 MB value", 1, both!(read_value::<MB>)),
            case(near, "Reading a 10 MB value", 1, both!(read_value::<{ 10 * MB }>)),
            case(near, "Reading a 100 MB value", 1, both!(read_value::<{ 100 * MB }>)).long_rounds(),
            case(near, "Writing a 1 KB value", 1, both!(write_value::<KB>)),
            case(near, "Writing a 1 MB value", 1, both!(write_value::<MB>)),
            case(near, "Writing a 10 MB value", 1, both!(write_value::<{ 10 * MB }>)),
            case(near, "Writing a 100 MB value", 1, both!(write_value::<{ 100 * MB }>)).long_rounds(),
        ]),
        race(criterion, "tls", &[
            case(far_tls, "A point query", 4, both!(point)),
            case(near_tls, "A point query", 1, both!(point)),
            case(near_tls, "A point query", 4, both!(point)),
            case(near_tls, "Reading a 1 MB value", 1, both!(read_value::<MB>)),
            case(near_tls, "A million rows from `query`", 1, both!(million_rows)),
        ]),
        race(criterion, "sizes", &[
            case(far, "A point query, 1 connection", 4, both!(point)).size(1),
            case(far, "A point query, 90 connections", 128, both!(point)).size(90),
            case(far, "A point query, 10 connections", 512, both!(point)),
            case(near, "A point query, 1 connection", 4, both!(point)).size(1),
            case(near, "A point query, 90 connections", 128, both!(point)).size(90),
            case(near, "A point query, 10 connections", 512, both!(point)),
        ]),
        race(criterion, "statements", &[
            case(far, "One of 5,000 statements", 4, both!(one_of_5000_statements)),
            case(far, "100 parameters", 4, both!(hundred_parameters)),
            case(far, "An enum column", 4, both!(enum_column)),
            case(near, "One of 5,000 statements", 4, both!(one_of_5000_statements)),
            case(near, "100 parameters", 4, both!(hundred_parameters)),
            case(near, "An enum column", 4, both!(enum_column)),
        ]),
        short_program::race(criterion, links),
        locks::time(criterion, links),
    ];
    criterion.final_summary();
    tables.iter().for_each(|table| print!("{table}"));
}
