//! diesel's `ConnectionManager`.

use diesel::connection::{AnsiTransactionManager, SimpleConnection, TransactionManager};
use diesel::prelude::*;
use diesel::r2d2::{ConnectionManager, TestCustomizer};
use ebbpool::Pool;
use ebbpool::r2d2::Adapter;
use tempfile::TempDir;

use crate::in_memory::is_gone;
use crate::on_sqlite::CREATE;
use crate::panic_while_borrowing;

diesel::table! {
    tides (height) {
        height -> Integer,
    }
}

type Diesel = Adapter<ConnectionManager<SqliteConnection>>;

/// A database in a file, with one row.
fn database() -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let url = folder.path().join("tides.db").display().to_string();
    let mut conn = SqliteConnection::establish(&url).unwrap();
    conn.batch_execute(CREATE).unwrap();
    (folder, url)
}

fn adapter(url: &str) -> Diesel {
    Adapter::new(ConnectionManager::new(url))
}

fn insert(conn: &mut SqliteConnection) -> QueryResult<usize> {
    let row = tides::height.eq(2);
    diesel::insert_into(tides::table).values(row).execute(conn)
}

fn rows(pool: &Pool<Diesel>) -> i64 {
    let mut conn = pool.get().unwrap();
    tides::table.count().get_result(&mut *conn).unwrap()
}

fn leave_a_transaction_open(pool: &Pool<Diesel>) {
    let mut conn = pool.get().unwrap();
    AnsiTransactionManager::begin_transaction(&mut *conn).unwrap();
    insert(&mut conn).unwrap();
}

#[test]
fn a_finished_transaction_is_kept_and_one_left_open_is_not() {
    let (_folder, url) = database();
    let pool = Pool::builder(adapter(&url)).max_size(1).build().unwrap();
    let inserted = pool.get().unwrap().transaction(|conn| insert(conn));
    assert_eq!(inserted, Ok(1));
    assert_eq!(rows(&pool), 2);
    leave_a_transaction_open(&pool);
    assert_eq!(rows(&pool), 2);
    panic_while_borrowing(&pool);
    assert_eq!(rows(&pool), 2);
}

#[test]
fn a_test_transaction_spans_checkouts_and_is_never_committed() {
    let (_folder, url) = database();
    let tested = adapter(&url).connection_customizer(Box::new(TestCustomizer));
    let pool = tested.single_connection().build().unwrap();
    insert(&mut pool.get().unwrap()).unwrap();
    assert_eq!(rows(&pool), 2);
    drop(pool);
    assert_eq!(rows(&Pool::builder(adapter(&url)).build().unwrap()), 1);
}

#[test]
fn an_in_memory_database_that_diesel_calls_broken_is_not_replaced() {
    let pool = adapter(":memory:").single_connection().build().unwrap();
    pool.get().unwrap().batch_execute(CREATE).unwrap();
    assert_eq!(rows(&pool), 1);
    leave_a_transaction_open(&pool);
    assert!(is_gone(&pool));
}

#[test]
fn a_shared_in_memory_database_outlives_its_last_connection_if_that_breaks() {
    let url = "file:broken?mode=memory&cache=shared";
    let pool = Pool::builder(adapter(url)).max_size(1).build().unwrap();
    pool.get().unwrap().batch_execute(CREATE).unwrap();
    leave_a_transaction_open(&pool);
    assert_eq!(rows(&pool), 1);

    let panics = |conn: &mut SqliteConnection| -> QueryResult<()> {
        insert(conn)?;
        panic!("a borrower's bug")
    };
    std::panic::catch_unwind(|| (*pool.get().unwrap()).transaction(panics)).unwrap_err();
    assert_eq!(rows(&pool), 1);

    panic_while_borrowing(&pool);
    assert_eq!(rows(&pool), 1);

    // Nothing holds the database once the pool has closed.
    pool.close(server_tests::PATIENCE);
    let mut fresh = SqliteConnection::establish(url).unwrap();
    fresh.batch_execute(CREATE).unwrap();
}
