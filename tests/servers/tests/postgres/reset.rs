//! What one borrower can leave for the next, at each level of reset.

use std::io::{Read, Write};

use ebbpool::postgres::{Connection, PostgresManager, Reset};
use ebbpool::{Manager, Release};
use postgres::fallible_iterator::FallibleIterator;
use postgres::{Error, NoTls};
use server_tests::{PATIENCE, Postgres, Server, eventually};

use crate::support::*;

/// State that a borrower leaves, a query that shows it, and what a new session answers.
const LEFTOVERS: [(&str, &str, &str); 10] = [
    (
        "SET search_path = x",
        "SHOW search_path",
        "\"$user\", public",
    ),
    (
        "SET TimeZone = 'Asia/Tokyo'",
        "SELECT current_setting('TimeZone') = 'Asia/Tokyo'",
        "f",
    ),
    (
        "SET client_encoding = LATIN1",
        "SHOW client_encoding",
        "UTF8",
    ),
    (
        "SET default_transaction_read_only = on",
        "SHOW transaction_read_only",
        "off",
    ),
    (
        "SET app.tenant = 7",
        "SELECT coalesce(current_setting('app.tenant', true), '')",
        "",
    ),
    (
        "CREATE TEMP TABLE scratch ()",
        "SELECT to_regclass('pg_temp.scratch')",
        "NULL",
    ),
    (
        "SELECT pg_advisory_lock_shared(1), pg_advisory_lock_shared(1)",
        "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()",
        "0",
    ),
    (
        "DECLARE c CURSOR WITH HOLD FOR SELECT 1",
        "SELECT count(*) FROM pg_cursors",
        "0",
    ),
    (
        "LISTEN news",
        "SELECT count(*) FROM pg_listening_channels()",
        "0",
    ),
    (
        r#"PREPARE mine AS SELECT 1; PREPARE "mine""; SELECT é" AS SELECT 2"#,
        "SELECT count(*) FROM pg_prepared_statements WHERE name LIKE 'mine%'",
        "0",
    ),
];

#[test]
fn the_full_reset_clears_session_state_however_the_borrower_ended() {
    let pool = single(manager());
    for (leave, probe, fresh) in LEFTOVERS {
        for ending in [
            "",
            "; BEGIN; COMMIT; BEGIN",
            "; BEGIN; COMMIT; BEGIN; SELECT 1/0",
        ] {
            let mut next = after(&pool, &format!("{leave}{ending}"));
            assert_eq!(value(&mut next, probe), fresh, "after {leave}{ending}");
        }
    }
}

#[test]
fn the_lesser_levels_pass_session_state_on() {
    for level in [Reset::Rollback, Reset::None] {
        for (leave, probe, fresh) in LEFTOVERS {
            let mut next = after(&single(manager().reset_level(level)), leave);
            assert_ne!(value(&mut next, probe), fresh, "{level:?} after {leave}");
        }
    }
}

#[test]
fn a_sequence_value_is_forgotten() {
    let mut next = after(
        &single(manager()),
        "CREATE SEQUENCE ids; SELECT nextval('ids')",
    );
    assert_eq!(code(next.batch_execute("SELECT lastval()")), "55000");
}

#[test]
fn the_role_and_settings_return_to_those_of_the_login() {
    SERVER
        .sql("CREATE ROLE boss LOGIN SUPERUSER PASSWORD 'x'; CREATE ROLE clerk; CREATE ROLE guest");
    let mut config = SERVER.config();
    config.user("boss").password("x");
    config.options("-c role=clerk -c work_mem=7MB");
    let pool = single(PostgresManager::new(config, NoTls));
    for change in [
        "SET ROLE guest",
        "SET ROLE NONE",
        "SET SESSION AUTHORIZATION guest",
    ] {
        let mut next = after(&pool, &format!("SET work_mem = '9MB'; {change}"));
        let who = "SELECT concat_ws(' ', session_user, current_user, current_setting('work_mem'))";
        assert_eq!(value(&mut next, who), "boss clerk 7MB", "after {change}");
    }
}

#[test]
fn an_abandoned_transaction_is_rolled_back_before_anyone_borrows_again() {
    SERVER.sql("CREATE TABLE abandoned (n int); GRANT ALL ON abandoned TO PUBLIC");
    for level in [Reset::Full, Reset::Rollback] {
        let pool = single(manager().reset_level(level));
        for ending in ["", "; SELECT 1/0", "; SAVEPOINT s; SELECT 1/0"] {
            let mut conn = pool.get().unwrap();
            let session = pid(&mut conn);
            let result =
                conn.batch_execute(&format!("BEGIN; INSERT INTO abandoned VALUES (1){ending}"));
            assert_eq!(result.is_ok(), ending.is_empty());
            drop(conn);

            let state = format!("SELECT state FROM pg_stat_activity WHERE pid = {session}");
            eventually("the transaction ends", || SERVER.sql(&state) == ["idle"]);
            let count = "BEGIN; COMMIT; SELECT count(*) FROM abandoned";
            assert_eq!(value(&mut pool.get().unwrap(), count), "0");
        }
    }
}

#[test]
fn with_no_reset_an_open_transaction_passes_on() {
    let mut next = after(&single(manager().reset_level(Reset::None)), "BEGIN");
    next.batch_execute("SAVEPOINT only_in_a_transaction")
        .unwrap();
}

#[test]
fn notifications_do_not_reach_the_next_borrower() {
    let pool = single(manager());
    let mut conn = pool.get().unwrap();
    let session = pid(&mut conn);
    conn.batch_execute("LISTEN gossip; NOTIFY gossip, 'received'")
        .unwrap();
    assert_eq!(conn.notifications().len(), 1);
    SERVER.sql("NOTIFY gossip, 'on its way'");

    let mut next = reborrow(&pool, conn, &session);
    SERVER.sql("NOTIFY gossip, 'too late'");
    next.batch_execute("SELECT 1").unwrap();
    assert_eq!(next.notifications().iter().count().unwrap(), 0);
}

#[test]
fn half_read_rows_and_half_done_copies_are_cleared() {
    let pool = single(manager());
    let mut conn = pool.get().unwrap();
    let session = pid(&mut conn);
    let many = "SELECT generate_series(1, 100000)";
    conn.batch_execute("CREATE TABLE copied (n int)").unwrap();

    conn.query_raw(many, [0; 0]).unwrap().next().unwrap();
    conn = reborrow(&pool, conn, &session);

    let copy_out = format!("COPY ({many}) TO STDOUT");
    conn.copy_out(&copy_out)
        .unwrap()
        .read_exact(&mut [0])
        .unwrap();
    conn = reborrow(&pool, conn, &session);

    let mut writer = conn.copy_in("COPY copied FROM STDIN").unwrap();
    writer.write_all(b"1\n2\n").unwrap();
    writer.flush().unwrap();
    drop(writer);
    conn = reborrow(&pool, conn, &session);
    assert_eq!(value(&mut conn, "SELECT count(*) FROM copied"), "0");

    // This strands the server in the middle of a copy, which the reset must end.
    conn.batch_execute("COPY copied FROM STDIN").unwrap_err();
    conn = reborrow(&pool, conn, &session);
    assert_eq!(value(&mut conn, "SELECT count(*) FROM copied"), "0");
}

#[test]
fn the_full_reset_shares_the_next_querys_round_trip() {
    let (proxy, manager) = proxied();
    let mut conn = connect(&manager);
    conn.batch_execute("SET work_mem = '9MB'").unwrap();
    let loan = || {
        assert_eq!(manager.on_release(&mut conn), Release::ResetIfIdle);
        assert!(manager.looks_alive(&mut conn, PATIENCE));
        assert_eq!(value(&mut conn, "SHOW work_mem"), "4MB");
    };
    assert_eq!(trips(&proxy, loan), 1);
}

#[test]
fn the_rollback_is_skipped_where_no_transaction_is_open() {
    let manager = manager().reset_level(Reset::Rollback);
    for (sql, release) in [
        ("SELECT 1", Release::Reuse),
        ("BEGIN; COMMIT", Release::Reuse),
        ("/* SELECT */ START TRANSACTION", Release::Reset),
    ] {
        let mut conn = connect(&manager);
        let last = format!(
            "SELECT query FROM pg_stat_activity WHERE pid = {}",
            pid(&mut conn)
        );
        conn.batch_execute(sql).unwrap();
        assert_eq!(manager.on_release(&mut conn), release, "{sql}");
        assert_eq!(SERVER.sql(&last), [sql]);
    }
}

#[test]
fn what_a_cached_query_does_to_the_session_is_undone() {
    let with_setup = manager()
        .reset_level(Reset::Rollback)
        .setup("SET work_mem = '4MB'");
    for manager in [manager(), with_setup] {
        let pool = single(manager);
        let change = "SELECT set_config('work_mem', '9MB', false)";
        pool.get().unwrap().cached().execute(change, &[]).unwrap();
        assert_eq!(value(&mut pool.get().unwrap(), "SHOW work_mem"), "4MB");
    }
}

#[test]
fn a_clean_release_writes_nothing_to_the_servers_log() {
    let server = Postgres::new();
    let before = server.log();
    for level in [Reset::Full, Reset::Rollback, Reset::None] {
        let manager = || PostgresManager::new(server.config(), NoTls).reset_level(level);
        for manager in [manager(), manager().setup("SET work_mem = '5MB'")] {
            let pool = single(manager);
            drop(after(&pool, "SELECT 1"));
            drop(after(&pool, "BEGIN; SELECT 1; COMMIT"));
        }
    }
    eventually("all have left", || server.connections() == 0);
    assert_eq!(server.log(), before);

    server.connect().batch_execute("ROLLBACK").unwrap();
    assert_ne!(server.log(), before, "this log would show a warning");
}

/// The two ways in which the server keeps a plan for `sql`: in a statement, and in a function.
fn planned_counts(conn: &mut Connection, sql: &str, function: &str) -> [Result<i64, Error>; 2] {
    [sql, &format!("SELECT {function}()")].map(|sql| Ok(conn.cached().query_one(sql, &[])?.get(0)))
}

fn counting_function(name: &str, sql: &str) -> String {
    format!(
        "CREATE FUNCTION {name}() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN ({sql}); END'"
    )
}

#[test]
fn the_last_borrowers_plans_do_not_open_a_schema_to_another_role() {
    let sql = "SELECT count(*) FROM vault.keys";
    SERVER.sql(&format!(
        "CREATE ROLE visitor; GRANT visitor TO app; CREATE SCHEMA vault AUTHORIZATION app;
         CREATE TABLE vault.keys AS SELECT 1; GRANT SELECT ON vault.keys TO PUBLIC; {}",
        counting_function("count_keys", sql)
    ));
    let pool = single(manager());
    let counts = planned_counts(&mut pool.get().unwrap(), sql, "count_keys");
    assert_eq!(counts.map(Result::unwrap), [1, 1]);

    let mut conn = pool.get().unwrap();
    conn.batch_execute("SET ROLE visitor").unwrap();
    let counts = planned_counts(&mut conn, sql, "count_keys");
    assert_eq!(counts.map(code), ["42501", "42501"]);
}

#[test]
fn the_last_borrowers_plans_do_not_pass_over_a_temporary_table() {
    let sql = "SELECT count(*) FROM orders";
    SERVER.sql(&format!(
        "CREATE TABLE orders AS SELECT 1; GRANT SELECT ON orders TO PUBLIC; {}",
        counting_function("count_orders", sql)
    ));
    let pool = single(manager());
    // A session's first temporary table changes its search path, which the server does notice.
    let hide = "CREATE TEMP TABLE orders ()";
    let seen = [hide, "", hide].map(|change| {
        let mut conn = pool.get().unwrap();
        conn.batch_execute(change).unwrap();
        planned_counts(&mut conn, sql, "count_orders").map(Result::unwrap)
    });
    assert_eq!(seen, [[0, 0], [1, 1], [0, 0]]);
}

#[test]
fn an_abandoned_transaction_and_its_session_are_cleared_in_one_round_trip() {
    let (proxy, manager) = proxied();
    let mut conn = connect(&manager);
    conn.batch_execute("BEGIN; SELECT pg_advisory_lock(77)")
        .unwrap();
    assert_eq!(manager.on_release(&mut conn), Release::Reset);
    let reset = || manager.reset(&mut conn, server_tests::PATIENCE).unwrap();
    assert_eq!(trips(&proxy, reset), 1);
    let held = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND objid = 77";
    assert!(SERVER.sql(held).is_empty());
}

#[test]
fn an_error_in_the_next_borrowers_first_statement_does_not_undo_the_reset() {
    let manager = manager();
    let mut conn = connect(&manager);
    conn.batch_execute("SET work_mem = '9MB'").unwrap();
    manager.on_release(&mut conn);
    assert_eq!(code(conn.execute("SELECT 1/0", &[])), "22012");
    assert_eq!(value(&mut conn, "SHOW work_mem"), "4MB");
}
