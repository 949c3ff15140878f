//! How many round trips a call takes, and the cases in which one round trip could go wrong.

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use ebbpool::Manager;
use ebbpool::postgres::{Connection, GenericClient};
use postgres::NoTls;
use postgres::types::{Kind, ToSql, Type};
use server_tests::{PATIENCE, Postgres, eventually};

use crate::support::*;

fn echo(db: &mut impl GenericClient, n: i32) {
    let row = db.query_one("SELECT $1::int", &[&n]).unwrap();
    assert_eq!(row.get::<_, i32>(0), n);
}

#[test]
fn a_known_statement_takes_one_round_trip_in_any_later_loan() {
    SERVER.sql("CREATE TABLE trips (n int, tags text[]); GRANT ALL ON trips TO PUBLIC");
    let (proxy, manager) = proxied();
    let mut conn = connect(&manager);
    let cases: [(&str, &[&(dyn ToSql + Sync)]); 5] = [
        ("SELECT $1::int; -- why", &[&1]),
        ("INSERT INTO trips VALUES ($1, $2);", &[&1, &vec!["a"]]),
        ("UPDATE trips SET n = 2 WHERE n = $1 -- why", &[&1]),
        ("DELETE FROM trips WHERE n = ANY($1)", &[&vec![2]]),
        ("WITH t AS (TABLE trips) SELECT FROM t LIMIT $1", &[&1_i64]),
    ];
    for (sql, params) in cases {
        let counts = [(); 3].map(|()| {
            manager.on_release(&mut conn);
            trips(&proxy, || drop(conn.query(sql, params).unwrap()))
        });
        assert_eq!(counts, [2, 1, 1], "{sql}");
    }
    assert_eq!(
        trips(&proxy, || drop(conn.query("SELECT 1", &[]).unwrap())),
        1
    );
}

#[test]
fn a_transaction_of_three_queries_takes_four_round_trips() {
    let (proxy, manager) = proxied();
    let mut conn = connect(&manager);
    echo(&mut conn, 0);
    manager.on_release(&mut conn);
    let work = || {
        let mut transaction = conn.transaction().unwrap();
        (1..=3).for_each(|n| echo(&mut transaction, n));
        transaction.commit().unwrap();
    };
    assert_eq!(trips(&proxy, work), 4);
}

#[test]
fn a_repository_takes_any_kind_of_client() {
    let mut conn = single(manager()).get().unwrap();
    echo(&mut conn, 1);
    echo(&mut *conn, 2);
    echo(conn.client(), 3);
    echo(
        &mut conn.build_transaction().read_only(true).start().unwrap(),
        4,
    );
    echo(&mut conn.transaction().unwrap().savepoint("s").unwrap(), 5);
    echo(&mut conn.transaction().unwrap().into_inner(), 6);
}

/// Runs `check` on each path, in and out of a transaction, after `learn` and then `migration`.
fn after_migration(
    kind: &str,
    learn: impl Fn(&mut Runner<'_>),
    migration: &str,
    check: impl Fn(&mut Runner<'_>),
) {
    for (is_cached, begin) in [(false, ""), (false, "BEGIN"), (true, ""), (true, "BEGIN")] {
        let conn = &mut connect(&manager());
        let table = format!("t{}", pid(conn));
        let create = format!("SET TimeZone = 'America/New_York'; CREATE TABLE {table} (v {kind})");
        conn.batch_execute(&create).unwrap();
        let mut runner = Runner {
            conn,
            table,
            is_cached,
        };
        (0..3).for_each(|_| learn(&mut runner));
        let table = &runner.table;
        SERVER.sql(&format!(
            "TRUNCATE {table}; ALTER TABLE {table} ALTER v TYPE {migration}"
        ));
        runner.conn.batch_execute(begin).unwrap();
        check(&mut runner);
    }
}

struct Runner<'a> {
    conn: &'a mut Connection,
    table: String,
    is_cached: bool,
}

impl Runner<'_> {
    fn run(&mut self, sql: &str, value: &(dyn ToSql + Sync)) -> Result<u64, postgres::Error> {
        let sql = sql.replace("{t}", &self.table);
        match self.is_cached {
            true => self.conn.cached().execute(&sql, &[value]),
            false => self.conn.execute(&sql, &[value]),
        }
    }

    fn stored(&mut self, what: &str) -> String {
        value(self.conn, &format!("SELECT {what} FROM {}", self.table))
    }
}

const INSERT: &str = "INSERT INTO {t} VALUES ($1)";

#[test]
fn a_time_is_not_shifted_when_its_column_gains_a_zone() {
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_900_000_000);
    let insert = |runner: &mut Runner<'_>| assert_eq!(runner.run(INSERT, &time).unwrap(), 1);
    after_migration("timestamp", insert, "timestamptz", |runner| {
        insert(runner);
        let stored = runner.stored("string_agg(extract(epoch FROM v)::int::text, ' ')");
        assert_eq!(stored, "1900000000");
    });
}

#[test]
fn a_comparison_follows_a_column_that_stops_minding_case() {
    SERVER.sql("CREATE EXTENSION citext");
    let find = |runner: &mut Runner<'_>| runner.run("SELECT FROM {t} WHERE v = $1", &"A").unwrap();
    let learn = |runner: &mut Runner<'_>| assert_eq!(find(runner), 0);
    after_migration("text", learn, "citext", |runner| {
        runner.run(INSERT, &"a").unwrap();
        assert_eq!(find(runner), 1);
    });
}

#[test]
fn a_value_that_the_driver_would_refuse_is_not_stored() {
    for (kind, value) in [("float4", Some(7)), ("int[] USING NULL", None)] {
        let learn = |runner: &mut Runner<'_>| assert_eq!(runner.run(INSERT, &value).unwrap(), 1);
        after_migration("int", learn, kind, |runner| {
            let error = runner.run(INSERT, &value).unwrap_err();
            assert_eq!(error.to_string(), "error serializing parameter 0");
            assert_eq!(runner.stored("count(*)"), "0");
        });
    }
}

#[test]
fn a_lock_timeout_is_not_waited_out_twice() {
    SERVER.sql("CREATE TABLE locked (n int); GRANT ALL ON locked TO PUBLIC");
    let (proxy, manager) = proxied();
    let (mut conn, sql) = (connect(&manager), "SELECT FROM locked WHERE n = $1");
    conn.execute(sql, &[&1]).unwrap();
    conn.batch_execute("SET lock_timeout = 20").unwrap();
    let mut holder = SERVER.connect();
    holder.batch_execute("BEGIN; LOCK locked").unwrap();
    let call = || assert_eq!(code(conn.execute(sql, &[&1])), "55P03");
    assert_eq!(trips(&proxy, call), 1);
}

#[test]
fn many_rows_of_a_type_that_the_driver_has_not_met_all_arrive() {
    SERVER.sql(
        "CREATE TYPE shade AS ENUM ('dark'); CREATE SEQUENCE shades; GRANT ALL ON shades TO PUBLIC",
    );
    let mut conn = connect(&manager());
    let sql = "SELECT 'dark'::shade, nextval('shades') FROM generate_series(1, 50000)";
    let rows = conn.query(sql, &[]).unwrap();
    assert_eq!(rows[0].columns()[0].type_().name(), "shade");
    assert!(rows.iter().map(|row| row.get::<_, i64>(1)).eq(1..=50_000));
}

#[test]
fn a_type_that_gains_a_value_is_looked_up_again() {
    SERVER.sql("CREATE TYPE size AS ENUM ('s')");
    let pool = single(manager());
    let labels = || {
        let row = pool
            .get()
            .unwrap()
            .query_one("SELECT 's'::size", &[])
            .unwrap();
        row.columns()[0].type_().kind().clone()
    };
    assert_eq!(labels(), Kind::Enum(vec!["s".into()]));
    SERVER.sql("ALTER TYPE size ADD VALUE 'm'");
    let (altered, both) = (Instant::now(), Kind::Enum(vec!["s".into(), "m".into()]));
    eventually("the new value shows", || {
        let (age, is_new) = (altered.elapsed(), labels() == both);
        assert!(is_new || age < Duration::from_secs(5));
        is_new
    });
}

#[test]
fn a_type_is_looked_up_again_though_query_typed_streams_it() {
    SERVER.sql("CREATE TYPE tint AS ENUM ('red')");
    let mut conn = connect(&manager());
    // The driver would hang if it had to look the type up behind this many rows.
    conn.set_deadline(Instant::now() + PATIENCE);
    let mut labels = |rows: i32| {
        let sql = "SELECT 'red'::tint FROM generate_series(1, $1)";
        let rows = conn.query_typed(sql, &[(&rows, Type::INT4)]).unwrap();
        rows[0].columns()[0].type_().kind().clone()
    };
    assert_eq!(labels(1), Kind::Enum(vec!["red".into()]));
    SERVER.sql("ALTER TYPE tint ADD VALUE 'blue'");
    thread::sleep(Duration::from_secs(4));
    assert_eq!(
        labels(50_000),
        Kind::Enum(vec!["red".into(), "blue".into()])
    );
}

#[test]
fn a_call_for_one_row_of_a_custom_type_stops_at_the_second() {
    SERVER.sql("CREATE TYPE hue AS ENUM ('red')");
    let mut conn = connect(&manager());
    // The driver never reads as far as the error.
    let sql = "SELECT 'red'::hue, 1 / (n - 200000) FROM generate_series(1, 200000) n";
    let expected = SERVER
        .connect()
        .query_opt(sql, &[])
        .unwrap_err()
        .to_string();
    assert_eq!(conn.query_opt(sql, &[]).unwrap_err().to_string(), expected);
    assert_eq!(conn.query_one(sql, &[]).unwrap_err().to_string(), expected);
    conn.query_one("SELECT 'red'::hue", &[]).unwrap();
}

#[test]
fn a_migration_does_not_cost_a_transaction_that_follows_the_set_up_sql() {
    SERVER.sql("CREATE TABLE follows (v int); GRANT ALL ON follows TO PUBLIC");
    // Its reply is still on its way when the transaction begins.
    let manager = manager().setup("SELECT pg_sleep(0.2)");
    let (mut conn, sql) = (connect(&manager), "INSERT INTO follows VALUES ($1)");
    conn.execute(sql, &[&0]).unwrap();
    SERVER.sql("ALTER TABLE follows ALTER v TYPE float4");
    manager.on_release(&mut conn);
    let mut transaction = conn.transaction().unwrap();
    let error = transaction.execute(sql, &[&1]).unwrap_err();
    assert_eq!(error.to_string(), "error serializing parameter 0");
    transaction.execute(sql, &[&1.5_f32]).unwrap();
    transaction.commit().unwrap();
    assert_eq!(SERVER.sql("SELECT sum(v) FROM follows"), ["1.5"]);
}

#[test]
fn a_read_that_waits_for_a_migration_sees_its_rows_at_any_default_isolation() {
    SERVER.sql("CREATE TABLE rewritten AS SELECT 1 AS n; GRANT ALL ON rewritten TO PUBLIC");
    let mut at_login = SERVER.config();
    at_login.options("-c default_transaction_isolation=serializable");
    let set = "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL REPEATABLE READ";
    for manager in [
        Plain::new(at_login, NoTls),
        manager().setup(set),
        manager().setup("SET default_transaction_isolation = serializable"),
    ] {
        let mut conn = connect(&manager);
        let waiting = format!(
            "SELECT 1 FROM pg_locks WHERE NOT granted AND pid = {}",
            pid(&mut conn)
        );
        let mut migrator = SERVER.admin();
        let rewrite = "BEGIN; ALTER TABLE rewritten ALTER n TYPE int USING n + 1";
        migrator.batch_execute(rewrite).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                eventually("the read waits", || SERVER.sql(&waiting) == ["1"]);
                migrator.batch_execute("COMMIT").unwrap();
            });
            assert_eq!(conn.query("TABLE rewritten", &[]).unwrap().len(), 1);
        });
    }
}

#[test]
fn a_write_does_not_commit_if_the_types_of_its_result_cannot_be_looked_up() {
    let server = Postgres::new();
    server.sql(
        "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE moods (n int, mood mood);
         GRANT ALL ON moods TO PUBLIC",
    );
    let manager = Plain::new(server.config(), NoTls);
    let (mut fresh, mut seasoned) = (connect(&manager), connect(&manager));
    let insert = "INSERT INTO moods VALUES ($1) RETURNING *";
    seasoned.query(insert, &[&0]).unwrap();
    server.sql("TRUNCATE moods; REVOKE ALL ON pg_enum FROM PUBLIC");
    assert_eq!(code(fresh.query(&insert.replace('$', ""), &[])), "42501");
    // The connection forgets its definitions.
    thread::sleep(Duration::from_secs(4));
    assert_eq!(code(seasoned.query(insert, &[&1])), "42501");
    assert_eq!(server.sql("SELECT count(*) FROM moods"), ["0"]);
}

#[test]
fn a_borrowers_isolation_level_costs_later_loans_no_round_trip() {
    let (proxy, manager) = proxied();
    let mut conn = connect(&manager);
    echo(&mut conn, 0);
    let set = "SELECT set_config('default_transaction_isolation', $1, false)";
    conn.execute(set, &[&"serializable"]).unwrap();
    assert_eq!(trips(&proxy, || echo(&mut conn, 1)), 2);
    manager.on_release(&mut conn);
    assert_eq!(trips(&proxy, || echo(&mut conn, 2)), 1);
}
