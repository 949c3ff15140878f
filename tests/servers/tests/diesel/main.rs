//! diesel's traits on `Pooled`, with SQLite and PostgreSQL.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use diesel::connection::{DefaultLoadingMode, InstrumentationEvent, TransactionManager};
use diesel::prelude::*;
use diesel::r2d2::{ConnectionManager, R2D2Connection};
use diesel::result::Error::RollbackTransaction;
use diesel_migrations::{EmbeddedMigrations, MigrationHarness, embed_migrations};
use ebbpool::r2d2::Adapter;
use ebbpool::{Pool, Pooled};
use server_tests::Postgres;

const MIGRATIONS: EmbeddedMigrations = embed_migrations!("tests/diesel/migrations");

diesel::table! {
    tides {
        id -> Integer,
        height -> Integer,
    }
}

#[derive(Debug, PartialEq, Queryable, Insertable, Identifiable, AsChangeset)]
#[diesel(treat_none_as_default_value = false)]
struct Tide {
    id: i32,
    height: i32,
}

const fn tide(id: i32) -> Tide {
    Tide { id, height: 0 }
}

type Diesel<C> = Adapter<ConnectionManager<C>>;

/// With one slot, each checkout gets the last borrower's connection, or its replacement.
fn pool_of_one<C: R2D2Connection + 'static>(url: &str) -> Pool<Diesel<C>> {
    let adapter = Adapter::new(ConnectionManager::new(url));
    Pool::builder(adapter).max_size(1).build().unwrap()
}

fn on_sqlite() -> (impl Sized, Pool<Diesel<SqliteConnection>>) {
    let folder = tempfile::tempdir().unwrap();
    let pool = pool_of_one(folder.path().join("tides.db").to_str().unwrap());
    (folder, pool)
}

fn on_postgres() -> (impl Sized, Pool<Diesel<PgConnection>>) {
    let server = Postgres::new();
    let pool = pool_of_one(&server.url());
    (server, pool)
}

/// diesel's bounds make a function that is generic over the backend longer than the tests.
macro_rules! suite {
    ($backend:ident: $connection:ty) => {
        mod $backend {
            use super::*;

            type Conn = Pooled<Diesel<$connection>>;

            fn migrated() -> (impl Sized, Pool<Diesel<$connection>>) {
                let (database, pool) = super::$backend();
                let mut conn = pool.get().unwrap();
                assert_eq!(migrate(&mut conn), 1);
                (database, pool)
            }

            fn insert(conn: &mut Conn, id: i32) -> QueryResult<usize> {
                tide(id).insert_into(tides::table).execute(conn)
            }

            fn ids(conn: &mut Conn) -> Vec<i32> {
                let query = tides::table.select(tides::id).order(tides::id);
                query.load(conn).unwrap()
            }

            #[test]
            fn queries_and_migrations_take_the_guard() {
                let (_database, pool) = migrated();
                let mut conn = pool.get().unwrap();
                assert_eq!(migrate(&mut conn), 0);
                insert(&mut conn, 1).unwrap();
                let high = Tide { id: 1, height: 9 };
                assert_eq!(high.save_changes::<Tide>(&mut conn).unwrap(), high);
                let rows = tides::table.load_iter::<Tide, DefaultLoadingMode>(&mut conn);
                assert_eq!(Vec::from_iter(rows.unwrap()), [Ok(high)]);
                conn.revert_last_migration(MIGRATIONS).unwrap();
                insert(&mut conn, 2).unwrap_err();
            }

            #[test]
            fn transactions_commit_roll_back_and_nest() {
                let (_database, pool) = migrated();
                let undone =
                    |conn: &mut Conn| insert(conn, 2).and(Err::<(), _>(RollbackTransaction));
                let outcome = pool.get().unwrap().transaction(|conn| {
                    insert(conn, 1)?;
                    assert_eq!(conn.transaction(undone), Err(RollbackTransaction));
                    insert(conn, 3)
                });
                assert_eq!(outcome, Ok(1));
                pool.get().unwrap().transaction(undone).unwrap_err();
                assert_eq!(ids(&mut pool.get().unwrap()), [1, 3]);
                assert_eq!(pool.stats().counts.connects, 1);
            }

            #[test]
            fn an_unfinished_transaction_does_not_reach_the_next_borrower() {
                let (_database, pool) = migrated();
                let mut conn = pool.get().unwrap();
                <Conn as Connection>::TransactionManager::begin_transaction(&mut conn).unwrap();
                insert(&mut conn, 1).unwrap();
                drop(conn);
                let panics = |conn: &mut Conn| insert(conn, 2).map(|_| panic!("a borrower's bug"));
                std::panic::catch_unwind(|| pool.get().unwrap().transaction::<(), _, _>(panics))
                    .unwrap_err();
                assert_eq!(ids(&mut pool.get().unwrap()), [0; 0]);
            }

            #[test]
            fn a_test_transaction_and_instrumentation_stay_with_the_connection() {
                let (_database, pool) = migrated();
                let mut conn = pool.get().unwrap();
                conn.begin_test_transaction().unwrap();
                insert(&mut conn, 1).unwrap();
                let queries = Arc::new(AtomicUsize::new(0));
                let counter = Arc::clone(&queries);
                conn.set_instrumentation(move |event: InstrumentationEvent<'_>| {
                    if let InstrumentationEvent::StartQuery { query, .. } = event {
                        counter.fetch_add(query.to_string().contains("tides").into(), SeqCst);
                    }
                });
                drop(conn);
                assert_eq!(ids(&mut pool.get().unwrap()), [1]);
                assert_eq!(queries.load(SeqCst), 1);
                pool.invalidate();
                assert_eq!(ids(&mut pool.get().unwrap()), [0; 0]);
            }
        }
    };
}

/// Takes the guard itself, where a method call could reach the connection through `Deref`.
fn migrate<B: diesel::backend::Backend>(conn: &mut impl MigrationHarness<B>) -> usize {
    conn.run_pending_migrations(MIGRATIONS).unwrap().len()
}

suite!(on_sqlite: SqliteConnection);
suite!(on_postgres: PgConnection);

#[test]
fn postgresqls_own_features_work_through_the_guard() {
    let (_server, pool) = on_postgres();
    let mut conn = pool.get().unwrap();
    migrate(&mut conn);
    let copy = diesel::copy_from(tides::table).from_insertable(vec![tide(1), tide(2)]);
    assert_eq!(copy.execute(&mut conn), Ok(2));
    let copied = diesel::copy_to(tides::table).load_raw(&mut *conn).unwrap();
    assert_eq!(std::io::read_to_string(copied).unwrap(), "1\t0\n2\t0\n");
    let rows = tides::table.load_iter::<Tide, diesel::pg::PgRowByRowLoadingMode>(&mut conn);
    assert_eq!(rows.unwrap().count(), 2);
    let mut read_only = conn.build_transaction().read_only();
    let deleted = read_only.run(|conn| diesel::delete(tides::table).execute(conn));
    assert!(deleted.unwrap_err().to_string().contains("read-only"));
}
