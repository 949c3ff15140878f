//! A point query through r2d2_sqlite's manager, in `Adapter` and in r2d2, with default settings.

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use ebbpool::Pool;
use ebbpool::r2d2::Adapter;
use r2d2_sqlite::SqliteConnectionManager;
use r2d2_sqlite::rusqlite::Connection;
use server_benches::{Table, compare, ratio, time_per_op};

const ROUND: Duration = Duration::from_millis(200);

const TABLE: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE tides (id INTEGER PRIMARY KEY, height INTEGER);
    WITH RECURSIVE ids (id) AS (VALUES (1) UNION ALL SELECT id + 1 FROM ids WHERE id < 1000)
    INSERT INTO tides SELECT id, id * 7 FROM ids";

fn query(conn: &Connection) {
    let statement = conn.prepare_cached("SELECT height FROM tides WHERE id = ?1");
    let height = statement.unwrap().query_row([500], |row| row.get(0));
    let _: i64 = black_box(height.unwrap());
}

fn point_query(criterion: &mut Criterion) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tides.db");
    Connection::open(&path)
        .unwrap()
        .execute_batch(TABLE)
        .unwrap();
    let manager = || SqliteConnectionManager::file(&path);
    let mut table = Table::new("Threads | × r2d2");
    for threads in [1, 2, 8, 64, 256] {
        let ours = Pool::builder(Adapter::new(manager())).build().unwrap();
        let theirs = r2d2::Pool::new(manager()).unwrap();
        let rounds = compare(
            criterion,
            &format!("sqlite, point query, {threads} threads"),
            &mut [
                ("ebbpool", &mut || {
                    time_per_op(threads, ROUND, || query(&ours.get().unwrap()))
                }),
                ("r2d2", &mut || {
                    time_per_op(threads, ROUND, || query(&theirs.get().unwrap()))
                }),
            ],
        );
        if let Some(rounds) = rounds {
            table.push(format!("{threads} | {}", ratio(&rounds, 0, 1)));
        }
    }
    print!("{table}");
}

criterion_group!(benches, point_query);
criterion_main!(benches);
