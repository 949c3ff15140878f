//! What works through PgBouncer.

use std::{io, thread};

use ebbpool::postgres::{Connection, PostgresManager, Reset};
use ebbpool::{Failure, Manager};
use postgres::NoTls;
use postgres::types::Type;
use server_tests::{Options, PASSWORD, PgBouncer, Server, eventually};

use crate::connecting::assert_refused;
use crate::support::*;

/// A PgBouncer that gives each transaction another of its three sessions.
fn rotating() -> PgBouncer {
    let options = Options::new().setting("server_round_robin", 1);
    let bouncer = PgBouncer::with(options.setting("default_pool_size", 3));
    let mut clients = [(); 3].map(|()| bouncer.config().connect(NoTls).unwrap());
    for sql in ["BEGIN", "COMMIT"] {
        clients
            .iter_mut()
            .for_each(|client| client.batch_execute(sql).unwrap());
    }
    bouncer
}

fn through(bouncer: &PgBouncer) -> Plain {
    PostgresManager::new(bouncer.config(), NoTls)
}

fn use_every_form(conn: &mut Connection, n: i32) {
    const ECHO: &str = "SELECT $1::int";
    assert_eq!(value(conn, &format!("SELECT {n}")), n.to_string());
    let statement = conn.prepare(ECHO).unwrap();
    let mut rows = vec![
        conn.query_typed_one("SELECT $1", &[(&n, Type::INT4)]),
        conn.query_one(ECHO, &[&n]),
        conn.cached().query_one(ECHO, &[&n]),
        conn.cached().query_one(ECHO, &[&n]),
        conn.client().query_one(ECHO, &[&n]),
        conn.query_one(&statement, &[&n]),
        conn.query_one("SELECT $1::int, NULL::pg_catalog.pg_am", &[&n]),
    ];
    let mut transaction = conn.transaction().unwrap();
    rows.push(transaction.query_one(ECHO, &[&n]));
    let portal = transaction.bind(&statement, &[&n]).unwrap();
    rows.push(transaction.query_one(&statement, &[&n]));
    rows.push(Ok(transaction.query_portal(&portal, 1).unwrap().remove(0)));
    transaction.commit().unwrap();
    for row in rows {
        assert_eq!(row.unwrap().get::<_, i32>(0), n);
    }
    let copy = conn
        .copy_out(&format!("COPY (SELECT {n}) TO STDOUT"))
        .unwrap();
    assert_eq!(io::read_to_string(copy).unwrap(), format!("{n}\n"));
}

#[test]
fn every_form_of_query_works_at_every_level() {
    let in_session_mode = Options::new().setting("pool_mode", "session");
    for bouncer in [rotating(), PgBouncer::with(in_session_mode)] {
        bouncer.with_each_tracking(|| use_every_form_at_every_level(&bouncer));
    }
}

fn use_every_form_at_every_level(bouncer: &PgBouncer) {
    for level in [Reset::Full, Reset::Rollback, Reset::None] {
        let pool = patient(through(bouncer).reset_level(level), 4)
            .build()
            .unwrap();
        let work = || (0..25).for_each(|n| use_every_form(&mut pool.get().unwrap(), n));
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(work))));
    }
}

#[test]
fn the_full_reset_settles_down_to_keeping_its_connection_in_silence() {
    let bouncer = rotating();
    let pool = single(through(&bouncer));
    let cycle = || {
        (0..10).for_each(|n| use_every_form(&mut pool.get().unwrap(), n));
        let _lent = pool.get().unwrap();
        (
            bouncer.log().matches("login attempt").count(),
            bouncer.postgres().log(),
        )
    };
    let settled = cycle();
    assert!(settled.0 > 0);
    assert_eq!(cycle(), settled);
}

#[test]
fn an_abandoned_transaction_is_rolled_back_and_frees_its_session() {
    let bouncer = rotating();
    let server = bouncer.postgres();
    server.sql("CREATE TABLE t (); GRANT ALL ON t TO PUBLIC");
    for level in [Reset::Full, Reset::Rollback] {
        let pool = single(through(&bouncer).reset_level(level));
        for ending in ["", "; SELECT 1/0"] {
            let sql = format!("BEGIN; INSERT INTO t DEFAULT VALUES{ending}");
            assert_eq!(
                pool.get().unwrap().batch_execute(&sql).is_ok(),
                ending.is_empty()
            );
            let open = "SELECT pid FROM pg_stat_activity WHERE state LIKE 'idle in%'";
            eventually("the transaction ends", || server.sql(open).is_empty());
            assert_eq!(
                value(&mut pool.get().unwrap(), "SELECT count(*) FROM t"),
                "0"
            );
        }
    }
}

#[test]
fn set_up_sql_does_not_follow_the_borrower() {
    let bouncer = rotating();
    let mut conn = single(through(&bouncer).setup("SET work_mem = '5MB'"))
        .get()
        .unwrap();
    let mut seen = [(); 3].map(|()| value(&mut conn, "SHOW work_mem"));
    seen.sort();
    assert_eq!(seen, ["4MB", "4MB", "5MB"]);
}

#[test]
fn the_full_reset_keeps_the_drivers_encoding() {
    let bouncer = PgBouncer::new();
    bouncer
        .postgres()
        .sql("ALTER ROLE app SET client_encoding = LATIN1");
    let pool = single(through(&bouncer));
    for _ in 0..3 {
        assert_eq!(value(&mut pool.get().unwrap(), "SELECT length('é')"), "1");
    }
}

#[test]
fn its_refusals_are_classified_though_they_share_a_code() {
    let bouncer = PgBouncer::new();
    let with = |change: &str| PostgresManager::parse(&(bouncer.url() + change), NoTls).unwrap();
    let wrong_password = with(&format!("&password={PASSWORD}x"));
    assert_refused(&wrong_password, Failure::Permanent, "authentication failed");
    assert_refused(
        &with("&user=nobody"),
        Failure::Permanent,
        "authentication failed",
    );
    assert_refused(&with("&dbname=nowhere"), Failure::Permanent, "nowhere");
    assert_refused(
        &with("&options=-cgeqo%3Doff"),
        Failure::Permanent,
        "options",
    );
    bouncer.limit_connections(Some(0));
    assert_refused(&with(""), Failure::ServerFull, "max_client_conn");
}

#[test]
fn statements_of_the_same_name_in_two_processes_stay_apart() {
    let bouncer = PgBouncer::with(Options::new().setting("default_pool_size", 1));
    let server = bouncer.postgres();
    server.sql("CREATE TABLE t AS SELECT 1 AS id; GRANT ALL ON t TO PUBLIC");
    let mut conn = connect(&through(&bouncer));
    let select = "SELECT id FROM t WHERE id = $1";
    let statement = conn.prepare(select).unwrap();
    let description = format!("{statement:?}");
    let name = description.split('"').nth(1).unwrap();
    let mut other = bouncer.config().connect(NoTls).unwrap();
    let delete = format!("PREPARE {name} AS DELETE FROM t WHERE id = $1");
    other.batch_execute(&delete).unwrap();

    assert_eq!(conn.query(&statement, &[&1]).unwrap().len(), 1);
    for _ in 0..3 {
        assert_eq!(conn.cached().query(select, &[&1]).unwrap().len(), 1);
    }
    assert_eq!(server.sql("SELECT count(*) FROM t"), ["1"]);
}

#[test]
fn what_the_pooler_set_holds_for_every_loan_and_for_its_other_clients() {
    let set = "SET ROLE pg_monitor; SET search_path = 'it''s'; SET statement_timeout = '77s'";
    let show = "SELECT concat_ws(' ', current_user, current_setting('search_path'),
                current_setting('statement_timeout'), current_setting('application_name'))";
    for mode in ["session", "transaction"] {
        let options = Options::new().setting("pool_mode", mode);
        let bouncer = PgBouncer::with_connect_query(options.setting("default_pool_size", 1), set);
        bouncer.postgres().sql("GRANT pg_monitor TO app");
        let url = bouncer.url() + "&application_name=shop";
        let pool = single(PostgresManager::parse(&url, NoTls).unwrap());
        for _ in 0..3 {
            let mut conn = pool.get().unwrap();
            assert_eq!(value(&mut conn, show), "pg_monitor \"it's\" 77s shop");
            use_every_form(&mut conn, 1);
            conn.batch_execute("RESET ROLE; SET search_path = x")
                .unwrap();
        }
        if mode == "transaction" {
            pid(&mut pool.get().unwrap());
            let mut other = bouncer.config().connect(NoTls).unwrap();
            assert!(value(&mut other, show).starts_with("pg_monitor \"it's\" 77s"));
        }
    }
}

#[test]
fn set_up_sql_puts_back_a_custom_setting_of_the_poolers() {
    let set = "SET app.tenant = 7";
    let bouncer =
        PgBouncer::with_connect_query(Options::new().setting("default_pool_size", 1), set);
    let pool = single(through(&bouncer).setup(set));
    for _ in 0..3 {
        assert_eq!(value(&mut pool.get().unwrap(), "SHOW app.tenant"), "7");
    }
}

#[test]
fn a_released_connection_holds_no_server_session() {
    let bouncer = PgBouncer::with(Options::new().setting("default_pool_size", 1));
    let manager = through(&bouncer);
    let mut conn = connect(&manager);
    use_every_form(&mut conn, 1);
    manager.on_release(&mut conn);
    use_every_form(&mut connect(&manager), 2);
}

#[test]
fn a_cancel_request_finds_its_query() {
    let bouncer = PgBouncer::with(Options::new().setting("default_pool_size", 1));
    let pool = single(through(&bouncer));
    for n in 0..2 {
        let mut conn = pool.get().unwrap();
        use_every_form(&mut conn, n);
        crate::deadlines::assert_token_cancels(bouncer.postgres(), &mut conn);
    }
}
