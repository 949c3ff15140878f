//! Faults that users of other pools have met, one at a time.

use std::sync::Barrier;
use std::time::Duration;
use std::{mem, panic, thread};

use ebbpool::postgres::{PostgresManager, Reset};
use ebbpool::{Error, Manager, Release};
use postgres::NoTls;
use server_tests::{PASSWORD, PATIENCE, Postgres, Process, Server, eventually};

use crate::support::*;

const SHORT: Duration = Duration::from_millis(500);

#[test]
fn a_bad_password_costs_one_login_and_heals_unaided() {
    let server = Postgres::new();
    server.set_password("another");
    let pool = patient(PostgresManager::new(server.config(), NoTls), 5)
        .build()
        .unwrap();
    thread::scope(|scope| {
        for _ in 0..5 {
            scope.spawn(|| match pool.get() {
                Err(Error::Connect(error)) => assert_eq!(error.code().unwrap().code(), "28P01"),
                other => panic!("{other:?}"),
            });
        }
    });
    assert_eq!(
        server
            .log()
            .matches("password authentication failed")
            .count(),
        1
    );

    server.set_password(PASSWORD);
    eventually("a login", || pool.get().is_ok());
}

#[test]
fn callers_share_what_a_full_server_allows_and_the_pool_grows_later() {
    let server = Postgres::new();
    server.limit_connections(Some(3));
    let pool = patient(PostgresManager::new(server.config(), NoTls), 10)
        .build()
        .unwrap();
    let on_ten_threads = |work: &(dyn Fn() + Sync)| {
        thread::scope(|scope| (0..10).for_each(|_| drop(scope.spawn(work))));
    };
    on_ten_threads(&|| {
        for _ in 0..10 {
            pool.get()
                .unwrap()
                .batch_execute("SELECT pg_sleep(0.01)")
                .unwrap();
        }
    });
    let refused = server.log().matches("too many connections").count();
    assert!((1..20).contains(&refused), "{refused} refused logins");

    server.limit_connections(None);
    let all_hold_one = Barrier::new(10);
    on_ten_threads(&|| {
        let conn = pool.get();
        all_hold_one.wait();
        drop(conn.unwrap());
    });
}

#[test]
fn a_panicking_borrowers_transaction_dies_with_its_connection() {
    let pool = single(manager().reset_level(Reset::None));
    let mut conn = pool.get().unwrap();
    let session = pid(&mut conn);
    let borrower = thread::spawn(move || {
        conn.batch_execute("BEGIN; CREATE TABLE never ()").unwrap();
        panic::resume_unwind(Box::new(()));
    });
    borrower.join().unwrap_err();
    let mut next = pool.get().unwrap();
    assert_ne!(pid(&mut next), session);
    assert_eq!(value(&mut next, "SELECT to_regclass('never')"), "NULL");
}

#[test]
fn a_connection_that_died_under_its_borrower_is_not_lent_again() {
    let manager = manager().reset_level(Reset::None);
    let mut conn = manager.connect(PATIENCE).unwrap();
    assert_eq!(manager.on_release(&mut conn), Release::Reuse);
    let backend = Process::new(pid(&mut conn).parse().unwrap());
    backend.terminate();
    eventually("the backend exits", || !backend.is_alive());
    conn.cached().execute("SELECT 1", &[]).unwrap_err();
    assert_eq!(manager.on_release(&mut conn), Release::Broken);
}

#[test]
fn backends_that_were_killed_while_idle_fail_no_query() {
    for level in [Reset::Full, Reset::None] {
        let pool = single(manager().reset_level(level));
        for _ in 0..3 {
            let backend = Process::new(pid(&mut pool.get().unwrap()).parse().unwrap());
            backend.terminate();
            eventually("the backend exits", || !backend.is_alive());
        }
    }
}

#[test]
fn a_ping_of_a_frozen_backend_ends_at_its_timeout() {
    let manager = manager();
    let mut conn = manager.connect(PATIENCE).unwrap();
    let _frozen = Process::new(pid(&mut conn).parse().unwrap()).freeze();
    let error = manager.check(&mut conn, SHORT).unwrap_err();
    assert!(format!("{error:#}").contains("timeout"), "{error:#}");
}

#[test]
fn after_a_laptop_slept_the_first_caller_gets_a_working_connection() {
    let (proxy, manager) = proxied();
    let builder = patient(manager, 4).check_after(Duration::ZERO);
    let pool = builder.check_timeout(SHORT).build().unwrap();
    pool.warm_up(PATIENCE).unwrap();
    proxy.silence_open_links();
    assert_eq!(value(&mut pool.get().unwrap(), "SELECT 1"), "1");
}

#[test]
fn a_forgotten_row_iterator_costs_only_its_connection() {
    let pool = patient(manager(), 1).check_timeout(SHORT).build().unwrap();
    let mut conn = pool.get().unwrap();
    mem::forget(
        conn.query_raw("SELECT generate_series(1, 100000)", [0; 0])
            .unwrap(),
    );
    drop(conn);
    assert_eq!(value(&mut pool.get().unwrap(), "SELECT 1"), "1");
}
