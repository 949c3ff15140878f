//! A database that lives inside its connections is not lost to the pool.

use std::time::Duration;
use std::{panic, thread};

use ebbpool::r2d2::{Adapter, Error};
use ebbpool::{Builder, CloseReason, Manager, Pool, Pooled};
use r2d2_sqlite::SqliteConnectionManager;
use server_tests::eventually;

use crate::on_sqlite::{CREATE, rows};
use crate::panic_while_borrowing;

type Sqlite = Adapter<SqliteConnectionManager>;

const MOMENT: Duration = Duration::from_millis(10);

fn adapter() -> Sqlite {
    Adapter::new(SqliteConnectionManager::file(":memory:"))
}

fn filled(builder: Builder<Sqlite>) -> Pool<Sqlite> {
    let pool = builder.build().unwrap();
    pool.get().unwrap().execute_batch(CREATE).unwrap();
    pool
}

pub fn is_gone(pool: &Pool<impl Manager<Error = Error>>) -> bool {
    match pool.get().map(drop) {
        Ok(()) => false,
        Err(ebbpool::Error::Connect(cause)) if matches!(*cause, Error::NotReplaced) => true,
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn the_data_survives_contention_and_a_quiet_spell() {
    let pool = filled(adapter().single_connection().shrink_after(MOMENT));
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..50).for_each(|_| assert_eq!(rows(&pool.get().unwrap()), 1)));
        }
    });
    // Longer than the default `check_after`, and than many times `shrink_after`.
    thread::sleep(Duration::from_millis(1200));
    assert_eq!(rows(&pool.get().unwrap()), 1);
    assert_eq!(pool.stats().check.count(), 0);
}

#[test]
fn once_the_connection_is_gone_every_checkout_says_so() {
    let losses: [fn(&Pool<Sqlite>); 3] = [
        |pool| Pooled::discard(pool.get().unwrap()),
        |pool| drop(Pooled::detach(pool.get().unwrap())),
        Pool::invalidate,
    ];
    for lose in losses {
        let pool = filled(adapter().single_connection());
        lose(&pool);
        assert!(is_gone(&pool));
        pool.invalidate();
        assert!(is_gone(&pool));
    }
}

#[test]
fn a_larger_size_still_shares_the_one_connection() {
    let pool = filled(adapter().single_connection());
    pool.resize(1, 4).unwrap();
    let held = pool.get().unwrap();
    pool.get_timeout(10 * MOMENT).unwrap_err();
    drop(held);
    assert_eq!(rows(&pool.get().unwrap()), 1);
}

/// Settings under which any other pool would soon close every connection.
fn restless(builder: Builder<Sqlite>) -> Builder<Sqlite> {
    let builder = builder.max_lifetime(Some(MOMENT)).max_uses(Some(2));
    builder.min_size(0).shrink_after(MOMENT)
}

fn shared_cache(name: &str) -> Sqlite {
    let uri = format!("file:{name}?mode=memory&cache=shared");
    Adapter::new(SqliteConnectionManager::file(uri))
}

#[test]
fn a_private_database_that_is_declared_survives_a_borrowers_panic() {
    for builder in [
        Pool::builder(adapter().in_memory(true)),
        Pool::builder(adapter().in_memory(true)).max_size(1),
        adapter().single_connection(),
    ] {
        let pool = filled(builder);
        panic_while_borrowing(&pool);
        assert_eq!(rows(&pool.get().unwrap()), 1);
    }
}

#[test]
fn a_borrowers_panic_loses_no_committed_row_and_passes_on_no_transaction() {
    let folder = tempfile::tempdir().unwrap();
    for size in [1, 10] {
        let file = SqliteConnectionManager::file(folder.path().join(format!("{size}.db")));
        for adapter in [
            Adapter::new(file),
            Adapter::new(SqliteConnectionManager::memory()),
            shared_cache(&format!("panic-{size}")),
        ] {
            let pool = filled(Pool::builder(adapter).max_size(size));
            let borrower = || {
                let conn = pool.get().unwrap();
                conn.execute_batch("BEGIN; INSERT INTO tides VALUES (2)")
                    .unwrap();
                panic!("a borrower's bug")
            };
            panic::catch_unwind::<_, ()>(borrower).unwrap_err();
            eventually("the connection closes", || pool.status().closing == 0);
            let next = pool.get().unwrap();
            assert_eq!((next.is_autocommit(), rows(&next)), (true, 1));
        }
    }
}

#[test]
fn a_quiet_pool_shrinks_but_keeps_the_connection_that_holds_the_data() {
    let pool = filled(restless(Pool::builder(shared_cache("shrinking"))));
    pool.resize(0, 4).unwrap();
    drop([(); 4].map(|()| pool.get().unwrap()));
    eventually("the pool shrinks", || pool.status().size == 1);
    thread::sleep(10 * MOMENT);
    assert_eq!(rows(&pool.get().unwrap()), 1);
}

#[test]
fn the_data_survives_the_pools_housekeeping() {
    for builder in [
        Pool::builder(adapter()).max_size(1),
        Pool::builder(shared_cache("housekeeping")),
        adapter().single_connection(),
    ] {
        let pool = filled(restless(builder));
        for _ in 0..4 {
            thread::sleep(10 * MOMENT);
            assert_eq!(rows(&pool.get().unwrap()), 1);
        }
        assert_eq!(pool.stats().counts.connects, 1);
    }
}

#[test]
fn borrowers_who_take_turns_share_one_database_in_a_default_pool() {
    let pool = Pool::builder(adapter()).build().unwrap();
    pool.warm_up(Duration::MAX).unwrap();
    pool.get().unwrap().execute_batch(CREATE).unwrap();
    // The second pause is longer than the usual `check_after`.
    for pause in [0, 1200, 0] {
        thread::sleep(Duration::from_millis(pause));
        (0..100).for_each(|_| assert_eq!(rows(&pool.get().unwrap()), 1));
    }
}

#[test]
fn a_database_that_is_said_to_be_on_disk_has_its_connections_replaced() {
    let builder = || Pool::builder(adapter().in_memory(false)).max_size(1);
    let pool = builder().build().unwrap();
    panic_while_borrowing(&pool);
    let _next = pool.get().unwrap();
    assert_eq!(pool.stats().counts.connects, 2);

    let pool = builder().max_lifetime(Some(MOMENT)).build().unwrap();
    eventually("a connection is retired", || {
        drop(pool.get().unwrap());
        pool.stats().counts.closes(CloseReason::MaxLifetime) > 0
    });
}
