//! Set-up SQL holds for every borrower.

use ebbpool::postgres::Reset;
use ebbpool::{Failure, Manager};
use server_tests::PATIENCE;

use crate::support::*;

#[test]
fn it_holds_from_the_first_borrower_and_after_every_reset() {
    for level in [Reset::Full, Reset::Rollback] {
        let pool = single(manager().setup("SET work_mem = '5MB'").reset_level(level));
        assert_eq!(value(&mut pool.get().unwrap(), "SHOW work_mem"), "5MB");
        for sql in [
            "SET work_mem = '9MB'",
            "RESET ALL",
            "BEGIN",
            "BEGIN; SELECT 1/0",
        ] {
            assert_eq!(
                value(&mut after(&pool, sql), "SHOW work_mem"),
                "5MB",
                "{sql}"
            );
        }
    }
}

#[test]
fn with_no_reset_it_runs_once() {
    let pool = single(
        manager()
            .reset_level(Reset::None)
            .setup("CREATE TEMP TABLE t ()"),
    );
    assert_eq!(value(&mut after(&pool, ""), "SELECT count(*) FROM t"), "0");
}

#[test]
fn it_may_end_in_any_way() {
    for ending in [
        "",
        ";",
        ";;\n",
        " -- why",
        "; -- why;",
        " /* why */",
        "; SELECT 'x'",
        "; BEGIN",
    ] {
        let manager = manager()
            .setup(format!("SET work_mem = '5MB'{ending}"))
            .setup(format!("SET lock_timeout = '3s'{ending}"));
        let pool = single(manager);
        let mut conn = after(&pool, "RESET ALL");
        assert_eq!(value(&mut conn, "SHOW work_mem"), "5MB", "{ending}");
        assert_eq!(value(&mut conn, "SHOW lock_timeout"), "3s", "{ending}");
        assert_eq!(code(conn.batch_execute("SAVEPOINT s")), "25P01", "{ending}");
    }
}

#[test]
fn a_borrowers_settings_do_not_change_what_it_means() {
    let hostile = "SET client_encoding = LATIN1; SET standard_conforming_strings = off;
                   SET default_transaction_read_only = on; SET search_path = nowhere";
    for text in ["plain", "crème", r"C:\new"] {
        let pool = single(manager().setup(format!("CREATE TEMP TABLE t AS SELECT '{text}' AS x")));
        assert_eq!(value(&mut after(&pool, hostile), "SELECT x FROM t"), text);
    }
}

#[test]
fn it_may_take_a_role_listen_and_prepare() {
    SERVER.sql("CREATE ROLE reader; GRANT reader TO app");
    let setup = "SET ROLE reader; LISTEN jobs; PREPARE who AS SELECT current_user";
    let mut next = after(&single(manager().setup(setup)), "RESET ROLE; UNLISTEN *");
    assert_eq!(value(&mut next, "EXECUTE who"), "reader");
    assert_eq!(value(&mut next, "SELECT pg_listening_channels()"), "jobs");
}

#[test]
fn a_mistake_in_it_fails_the_connect_with_the_reason() {
    for (level, sql, reason) in [
        (Reset::Full, "SET wrok_mem = 1", "wrok_mem"),
        (Reset::Full, "SELECT 1 /* unended", "unterminated"),
        (Reset::Rollback, "CREATE TEMP TABLE t ()", "already exists"),
    ] {
        let manager = manager().reset_level(level).setup(sql);
        let error = manager.connect(PATIENCE).unwrap_err();
        let text = format!("{error:#}");
        assert!(
            text.contains("set-up SQL") && text.contains(reason),
            "{text}"
        );
        assert_eq!(manager.classify(&error), Failure::Permanent);
    }
}
