//! What the `postgres` crate documents holds for a pooled client, in a loan that follows a reset.

use std::io::{self, Write};
use std::sync::mpsc;
use std::time::Duration;

use ebbpool::Pooled;
use ebbpool::postgres::PostgresManager;
use postgres::binary_copy::{BinaryCopyInWriter, BinaryCopyOutIter};
use postgres::config::ChannelBinding;
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::{Kind, Type};
use postgres::{Config, IsolationLevel, NoTls};
use server_tests::{DATABASE, Options, PATIENCE, Port, Postgres, Server, USER};

use crate::support::*;

fn second_loan(manager: Plain) -> Pooled<Plain> {
    let pool = single(manager);
    pool.get().unwrap().batch_execute("SELECT 1").unwrap();
    pool.get().unwrap()
}

#[test]
fn copy_goes_both_ways_and_survives_bad_data() {
    let mut conn = second_loan(manager());
    conn.batch_execute("CREATE TEMP TABLE t (n int)").unwrap();
    let writer = conn.copy_in("COPY t FROM STDIN BINARY").unwrap();
    let mut writer = BinaryCopyInWriter::new(writer, &[Type::INT4]);
    (0..100_000).for_each(|n| writer.write(&[&n]).unwrap());
    assert_eq!(writer.finish().unwrap(), 100_000);

    let mut writer = conn.copy_in("COPY t FROM STDIN").unwrap();
    writer.write_all(b"1\nnonsense\n").unwrap();
    assert_eq!(code(writer.finish()), "22P02");
    assert_eq!(code(conn.copy_in("COPY missing FROM STDIN")), "42P01");

    let reader = conn.copy_out("COPY t TO STDOUT BINARY").unwrap();
    let rows = BinaryCopyOutIter::new(reader, &[Type::INT4]);
    let numbers: Vec<i32> = rows.map(|row| Ok(row.get(0))).collect().unwrap();
    assert!(numbers.into_iter().eq(0..100_000));
    let text = conn.copy_out("COPY (SELECT 'é') TO STDOUT").unwrap();
    assert_eq!(io::read_to_string(text).unwrap(), "é\n");
}

#[test]
fn a_portal_gives_its_rows_in_batches_between_other_queries() {
    let mut conn = second_loan(manager());
    let mut transaction = conn.transaction().unwrap();
    let sql = "SELECT generate_series(1, $1)";
    let portal = transaction.bind(sql, &[&5]).unwrap();
    for batch in [&[1, 2][..], &[3, 4], &[5]] {
        let rows = transaction.query_portal(&portal, 2).unwrap();
        assert_eq!(
            Vec::<i32>::from_iter(rows.iter().map(|row| row.get(0))),
            batch
        );
        assert_eq!(transaction.query(sql, &[&3]).unwrap().len(), 3);
    }
}

#[test]
fn transactions_and_savepoints_commit_and_roll_back() {
    let mut conn = second_loan(manager());
    conn.batch_execute("CREATE TEMP TABLE t (n int)").unwrap();
    let insert = "INSERT INTO t VALUES ($1)";
    conn.transaction().unwrap().execute(insert, &[&1]).unwrap();
    conn.transaction().unwrap().commit().unwrap();

    let mut outer = conn.transaction().unwrap();
    outer
        .batch_execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
        .unwrap();
    outer.execute(insert, &[&2]).unwrap();
    outer
        .savepoint("a")
        .unwrap()
        .execute(insert, &[&3])
        .unwrap();
    let mut inner = outer.transaction().unwrap();
    inner.execute(insert, &[&4]).unwrap();
    inner.commit().unwrap();
    outer.commit().unwrap();
    assert_eq!(
        value(&mut conn, "SELECT array_agg(n ORDER BY n) FROM t"),
        "{2,4}"
    );

    let builder = conn.build_transaction().deferrable(true);
    let builder = builder.isolation_level(IsolationLevel::RepeatableRead);
    let mut transaction = builder.start().unwrap();
    let level = transaction.query_one("SHOW transaction_isolation", &[]);
    assert_eq!(level.unwrap().get::<_, &str>(0), "repeatable read");
}

#[test]
fn a_statement_that_cannot_run_in_a_transaction_can_follow_the_reset() {
    second_loan(manager())
        .execute("VACUUM (SKIP_LOCKED) pg_am", &[])
        .unwrap();
}

#[test]
fn a_notification_wakes_its_listener() {
    let mut conn = second_loan(manager());
    conn.batch_execute("LISTEN bell").unwrap();
    SERVER.sql("NOTIFY bell, 'ring'");
    let mut notifications = conn.notifications();
    let heard = notifications.timeout_iter(PATIENCE).next().unwrap();
    assert_eq!(heard.unwrap().payload(), "ring");
    let mut more = notifications.timeout_iter(Duration::from_millis(10));
    assert!(more.next().unwrap().is_none());
}

fn unix_config() -> Config {
    let mut config = Config::new();
    config.host(&SERVER.sql("SHOW unix_socket_directories")[0]);
    config.port(SERVER.port()).user(USER).dbname(DATABASE);
    config
}

#[test]
fn notices_reach_the_callback() {
    let (sender, notices) = mpsc::channel();
    let callback = move |notice: postgres::error::DbError| {
        sender.send(notice.message().to_owned()).unwrap();
    };
    let with_callback = |mut config: Config| {
        config.notice_callback(callback.clone());
        PostgresManager::new(config, NoTls)
    };
    let closed = Port::reserve();
    let two_hosts = SERVER
        .url()
        .replace('@', &format!("@{},", closed.address()));
    let failing_over = PostgresManager::parse(&two_hosts, NoTls).unwrap();
    for manager in [
        with_callback(SERVER.config()),
        with_callback(unix_config()),
        failing_over.notice_callback(callback.clone()),
    ] {
        let raise = "DO $$ BEGIN RAISE NOTICE 'hello'; END $$";
        second_loan(manager).batch_execute(raise).unwrap();
        assert_eq!(Vec::from_iter(notices.try_iter()), ["hello"]);
    }
}

#[test]
fn a_unix_socket_carries_queries_and_cancel_requests() {
    let mut conn = second_loan(PostgresManager::new(unix_config(), NoTls));
    assert_eq!(value(&mut conn, "SELECT inet_client_addr()"), "NULL");
    crate::deadlines::assert_token_cancels(&SERVER, &mut conn);
}

#[test]
fn tls_carries_channel_binding_and_cancel_requests() {
    let server = Postgres::with(Options::new().tls());
    let mut config = server.config();
    config.channel_binding(ChannelBinding::Require);
    let manager = PostgresManager::new(config, server.tls());
    let mut conn = ebbpool::Manager::connect(&manager, PATIENCE).unwrap();
    crate::deadlines::assert_token_cancels(&server, &mut conn);
}

#[test]
fn custom_types_are_looked_up_in_every_loan() {
    SERVER.sql("CREATE TYPE pair AS (n int); CREATE TYPE trio AS (p pair[])");
    let pool = single(manager());
    for (name, field) in [("pair", "n"), ("trio", "p")] {
        let sql = format!("SELECT NULL::{name}");
        let statement = pool.get().unwrap().prepare(&sql).unwrap();
        let kind = statement.columns()[0].type_().kind();
        assert!(matches!(kind, Kind::Composite(fields) if fields[0].name() == field));
    }
}

#[test]
fn a_statement_from_an_earlier_loan_works_until_its_columns_change() {
    SERVER.sql("CREATE TABLE kept (n int); GRANT ALL ON kept TO PUBLIC");
    let pool = single(manager());
    let insert = "INSERT INTO kept VALUES ($1) RETURNING *";
    let statement = pool.get().unwrap().prepare(insert).unwrap();
    let row = pool.get().unwrap().query_one(&statement, &[&1]).unwrap();
    assert_eq!(row.get::<_, i32>(0), 1);

    SERVER.sql("ALTER TABLE kept ALTER n TYPE float4");
    let mut conn = pool.get().unwrap();
    assert_eq!(code(conn.query(&statement, &[&2])), "0A000");
    assert_eq!(value(&mut conn, "SELECT count(*) FROM kept"), "1");
    let mut transaction = conn.transaction().unwrap();
    assert_eq!(code(transaction.query(&statement, &[&2])), "0A000");
    assert_eq!(code(transaction.batch_execute("SELECT 1")), "25P02");
}

#[test]
fn a_detached_client_goes_on_working() {
    let mut client = Pooled::detach(second_loan(manager())).into_client();
    let row = client.query_one("SELECT $1::int", &[&7]).unwrap();
    assert_eq!(row.get::<_, i32>(0), 7);
    client.close().unwrap();
}

#[test]
fn a_parameter_is_as_the_server_last_reported_it() {
    let mut conn = second_loan(manager());
    for state in ["on", "off"] {
        let name = "default_transaction_read_only";
        conn.batch_execute(&format!("SET {name} = {state}"))
            .unwrap();
        assert_eq!(conn.parameter(name).unwrap(), state);
    }
}
