//! r2d2_sqlite.

use std::thread;

use ebbpool::r2d2::Adapter;
use ebbpool::{Pool, Pooled};
use r2d2_sqlite::SqliteConnectionManager;
use r2d2_sqlite::rusqlite::Connection;

pub const CREATE: &str = "CREATE TABLE tides (height INTEGER); INSERT INTO tides VALUES (1)";

pub fn rows(conn: &Connection) -> i64 {
    let query = "SELECT count(*) FROM tides";
    conn.query_row(query, [], |row| row.get(0)).unwrap()
}

#[test]
fn many_threads_write_one_file() {
    let folder = tempfile::tempdir().unwrap();
    let manager = SqliteConnectionManager::file(folder.path().join("tides.db"))
        .with_init(|conn| conn.execute_batch("PRAGMA busy_timeout=60000; PRAGMA synchronous=OFF"));
    let pool = Pool::builder(Adapter::new(manager)).max_size(3);
    let pool = pool.build().unwrap();
    pool.get().unwrap().execute_batch(CREATE).unwrap();
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                for height in 0..25 {
                    let insert = "INSERT INTO tides VALUES (?1)";
                    pool.get().unwrap().execute(insert, [height]).unwrap();
                }
            });
        }
    });
    assert_eq!(rows(&pool.get().unwrap()), 1 + 8 * 25);
}

#[test]
fn a_file_that_cannot_be_opened_is_reported_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let manager = SqliteConnectionManager::file(folder.path().join("missing/tides.db"));
    let pool = Pool::builder(Adapter::new(manager)).build().unwrap();
    let Err(ebbpool::Error::Connect(cause)) = pool.get() else {
        panic!("expected the driver's error")
    };
    assert!(cause.to_string().contains("unable to open"), "{cause}");
}

#[test]
fn the_managers_own_memory_database_outlives_every_connection() {
    let pool = Pool::builder(Adapter::new(SqliteConnectionManager::memory())).max_size(1);
    let pool = pool.build().unwrap();
    let conn = pool.get().unwrap();
    conn.execute_batch(CREATE).unwrap();
    Pooled::discard(conn);
    assert_eq!(rows(&pool.get().unwrap()), 1);
}
