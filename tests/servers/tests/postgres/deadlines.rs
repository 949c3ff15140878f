//! Time limits and cancel requests: nothing waits for good, and no other borrower is hit.

use std::thread;
use std::time::{Duration, Instant};

use ebbpool::postgres::{Connection, Reset};
use ebbpool::{Manager, Release};
use postgres::NoTls;
use postgres::fallible_iterator::FallibleIterator;
use server_tests::{PATIENCE, Postgres, Process, Server, eventually};

use crate::support::*;

const SHORT: Duration = Duration::from_millis(100);
const ENDLESS: &str = "SELECT pg_sleep(1000)";

fn is_asleep(server: &Postgres, session: &str) -> bool {
    let sql = format!("SELECT wait_event FROM pg_stat_activity WHERE pid = {session}");
    server.sql(&sql) == ["PgSleep"]
}

pub fn assert_token_cancels(server: &Postgres, conn: &mut Connection) {
    let (session, token) = (pid(conn), conn.cancel_token());
    thread::scope(|scope| {
        scope.spawn(|| {
            eventually("the query runs", || is_asleep(server, &session));
            token.cancel_query(NoTls).unwrap();
        });
        assert_eq!(code(conn.execute(ENDLESS, &[])), "57014");
    });
}

#[test]
fn a_deadline_cancels_the_query_and_ends_with_its_loan() {
    let pool = single(manager());
    // On a busy machine the server's answer can come too late, and the socket is closed instead.
    eventually("a query is cancelled in time", || {
        let mut conn = pool.get().unwrap();
        let (session, deadline) = (pid(&mut conn), Instant::now() + SHORT);
        conn.set_deadline(deadline);
        let error = conn.execute(ENDLESS, &[]).unwrap_err();
        assert!(Instant::now() >= deadline);
        eventually("the query stops", || !is_asleep(&SERVER, &session));
        let is_in_time = error.code().is_some_and(|code| code.code() == "57014");
        if is_in_time {
            let mut next = reborrow(&pool, conn, &session);
            next.batch_execute("SELECT pg_sleep(0.5)").unwrap();
        }
        is_in_time
    });
}

#[test]
fn after_the_deadline_nothing_is_sent_and_the_transaction_is_rolled_back() {
    SERVER.sql("CREATE TABLE late (); GRANT ALL ON late TO PUBLIC");
    let insert = "INSERT INTO late DEFAULT VALUES";
    for level in [Reset::Full, Reset::None] {
        let pool = single(manager().reset_level(level));
        let mut conn = pool.get().unwrap();
        conn.batch_execute(&format!("BEGIN; {insert}")).unwrap();
        conn.set_deadline(Instant::now());
        assert_eq!(code(conn.execute(insert, &[])), "57014");
        conn.set_deadline(Instant::now() + PATIENCE);
        conn.batch_execute("COMMIT").unwrap_err();
        drop(conn);
        assert_eq!(
            value(&mut pool.get().unwrap(), "SELECT count(*) FROM late"),
            "0"
        );
    }
}

#[test]
fn a_deadline_closes_the_socket_of_a_server_that_does_not_answer() {
    let (proxy, manager) = proxied();
    let mut conn = connect(&manager);
    proxy.silence();
    conn.set_deadline(Instant::now() + SHORT);
    let error = conn.execute("SELECT 1", &[]).unwrap_err();
    assert!(format!("{error:?}").contains("TimedOut"), "{error:?}");
    assert_eq!(manager.on_release(&mut conn), Release::Broken);
}

#[test]
fn a_slow_login_does_not_stretch_a_deadline() {
    let (proxy, manager) = proxied();
    proxy.set_delay(Duration::from_secs(1));
    let start = Instant::now();
    let (mut conn, login) = (connect(&manager), start.elapsed());
    proxy.silence();
    let deadline = Instant::now() + SHORT;
    conn.set_deadline(deadline);
    conn.execute("SELECT 1", &[]).unwrap_err();
    assert!(deadline.elapsed() < login * 2 / 3);
}

#[test]
fn a_deadline_ends_a_wait_for_notifications() {
    let mut conn = connect(&manager());
    conn.set_deadline(Instant::now() + SHORT);
    conn.notifications().blocking_iter().next().unwrap_err();
}

#[test]
fn a_token_does_nothing_after_its_loan() {
    let pool = single(manager());
    let mut conn = pool.get().unwrap();
    assert_token_cancels(&SERVER, &mut conn);
    let (session, ours, drivers) = (
        pid(&mut conn),
        conn.cancel_token(),
        conn.client().cancel_token(),
    );
    let mut next = reborrow(&pool, conn, &session);
    thread::scope(|scope| {
        let query = scope.spawn(|| next.batch_execute("SELECT pg_sleep(0.5)"));
        while !query.is_finished() {
            ours.cancel_query(NoTls).unwrap();
            drivers.cancel_query(NoTls).unwrap_err();
            thread::sleep(SHORT / 2);
        }
        query.join().unwrap().unwrap();
    });
}

#[test]
fn a_session_that_a_cancel_request_may_still_reach_is_not_lent_again() {
    let (proxy, manager) = proxied();
    let mut conn = connect(&manager);
    proxy.set_delay(Duration::from_secs(3));
    let token = conn.cancel_token();
    thread::spawn(move || token.cancel_query(NoTls));
    eventually("the request is under way", || proxy.accepted() == 2);
    assert_eq!(manager.on_release(&mut conn), Release::Reset);
    let error = manager
        .reset(&mut conn, Duration::from_secs(1))
        .unwrap_err();
    assert!(format!("{error:#}").contains("cancel request"), "{error:#}");
    assert!(manager.is_isolated(&error));
}

#[test]
fn a_query_that_its_borrower_left_is_stopped() {
    let slow = "SELECT repeat('x', 9000), pg_sleep(0.2) FROM generate_series(1, 3000)";
    let pool = single(manager());
    let leave = || {
        let mut conn = pool.get().unwrap();
        let session = pid(&mut conn);
        conn.query_raw(slow, [0; 0]).unwrap().next().unwrap();
        (conn, session)
    };
    let (conn, session) = leave();
    drop(reborrow(&pool, conn, &session));

    let (conn, session) = leave();
    ebbpool::Pooled::discard(conn);
    let backend = Process::new(session.parse().unwrap());
    eventually("the backend exits", || !backend.is_alive());
    assert!(
        SERVER
            .log()
            .contains(&format!("[{session}] ERROR:  canceling statement"))
    );
}

#[test]
fn a_write_whose_rows_were_left_unread_still_commits() {
    SERVER.sql("CREATE TABLE unread (n int); GRANT ALL ON unread TO PUBLIC");
    let pool = patient(manager(), 1)
        .check_timeout(PATIENCE)
        .build()
        .unwrap();
    let sql = "WITH new AS (INSERT INTO unread VALUES (1) RETURNING n)
               SELECT repeat('x', 9000), pg_sleep(0.1) FROM new, generate_series(1, 8)";
    pool.get().unwrap().query_one(sql, &[]).unwrap_err();
    assert_eq!(
        value(&mut pool.get().unwrap(), "SELECT count(*) FROM unread"),
        "1"
    );
}

#[test]
fn a_handshake_that_stalls_at_any_step_ends_at_its_timeout() {
    for round_trips in 0..4 {
        let (proxy, manager) = proxied();
        proxy.stall_handshakes(round_trips);
        let error = manager.connect(5 * SHORT).unwrap_err();
        assert!(format!("{error:#}").contains("timeout"), "{error:#}");
        eventually("the socket is closed", || proxy.clients() == 0);
    }
}

#[test]
fn a_reset_and_a_close_end_at_their_timeouts() {
    let (proxy, manager) = proxied();
    let [mut open, mut streaming] = [(); 2].map(|()| connect(&manager));
    open.batch_execute("BEGIN").unwrap();
    let many = "SELECT generate_series(1, 100000000)";
    drop(streaming.query_raw(many, [0; 0]).unwrap());
    proxy.silence_open_links();
    let error = manager.reset(&mut open, SHORT).unwrap_err();
    assert!(format!("{error:#}").contains("timeout"), "{error:#}");
    manager.close(streaming, SHORT);
}

#[test]
fn a_borrower_waits_for_a_stalled_reset_no_longer_than_its_timeout() {
    // With no set-up SQL, with some that a statement follows, and with some that it waits for.
    for setup in [None, Some("SELECT 1"), Some("BEGIN; COMMIT")] {
        let (proxy, manager) = proxied();
        let manager = setup.into_iter().fold(manager, Plain::setup);
        let mut conn = connect(&manager);
        pid(&mut conn);
        proxy.silence_open_links();
        manager.on_release(&mut conn);
        assert!(manager.looks_alive(&mut conn, SHORT));
        let error = conn.execute("SELECT 1", &[]).unwrap_err();
        assert!(
            format!("{error:?}").contains("session's reset"),
            "{error:?}"
        );
        assert_eq!(manager.on_release(&mut conn), Release::Broken);
    }
}

#[test]
fn the_resets_timeout_spares_a_late_borrower_and_a_slow_query() {
    let (manager, timeout) = (manager(), Duration::from_secs(1));
    let mut conn = connect(&manager);
    pid(&mut conn);
    manager.on_release(&mut conn);
    assert!(manager.looks_alive(&mut conn, timeout));
    thread::sleep(timeout + SHORT);
    assert_eq!(conn.execute("SELECT pg_sleep(1.1)", &[]).unwrap(), 1);
}

#[test]
fn the_resets_timeout_does_not_run_out_between_two_calls() {
    let (proxy, manager) = proxied();
    let mut conn = connect(&manager);
    pid(&mut conn);
    proxy.set_delay(SHORT);
    manager.on_release(&mut conn);
    assert!(manager.looks_alive(&mut conn, 5 * SHORT));
    conn.is_valid(Duration::from_millis(2)).unwrap_err();
    thread::sleep(15 * SHORT);
    conn.execute("SELECT 1", &[]).unwrap();
}
