//! `cached()`: what it keeps, and how it recovers.

use std::thread;
use std::time::{Duration, SystemTime};

use ebbpool::Manager;
use ebbpool::postgres::{Connection, Reset};
use postgres::NoTls;
use postgres::types::ToSql;
use server_tests::{Postgres, Server};

use crate::support::*;

fn prepared(conn: &mut Connection) -> String {
    let sql = "SELECT string_agg(statement, ', ' ORDER BY statement)
               FROM pg_prepared_statements WHERE NOT from_sql";
    value(conn, sql)
}

fn number(conn: &mut Connection, sql: &str) -> i32 {
    conn.cached().query_one(sql, &[]).unwrap().get(0)
}

#[test]
fn it_answers_as_the_client_does() {
    let mut conn = single(manager()).get().unwrap();
    let sql = "SELECT generate_series(1, $1)";
    let cases: [&[&(dyn ToSql + Sync)]; 5] = [&[&0], &[&1], &[&2], &[&"text"], &[]];
    for params in cases {
        macro_rules! compare {
            ($($method:ident),*) => {$(
                let cached = format!("{:?}", conn.cached().$method(sql, params));
                assert_eq!(cached, format!("{:?}", conn.$method(sql, params)));
            )*};
        }
        compare!(query, query_one, query_opt, execute);
    }
}

#[test]
fn it_takes_whatever_derefs_to_text() {
    let mut conn = connect(&manager());
    let (shared, borrowed) = (std::sync::Arc::<str>::from("SELECT"), &"SELECT");
    assert_eq!(conn.cached().execute(&shared, &[]).unwrap(), 1);
    assert_eq!(conn.cached().execute(borrowed, &[]).unwrap(), 1);
}

#[test]
fn a_plan_lasts_for_the_loan_or_at_a_lesser_level_beyond_it() {
    for (level, kept) in [(Reset::Full, "NULL"), (Reset::Rollback, "SELECT 1")] {
        let (proxy, manager) = proxied();
        let manager = manager.reset_level(level);
        let mut conn = connect(&manager);
        let uses = [(); 3].map(|()| trips(&proxy, || assert_eq!(number(&mut conn, "SELECT 1"), 1)));
        assert_eq!(uses, [1, 3, 1]);
        assert_eq!(prepared(&mut conn), "SELECT 1");

        manager.on_release(&mut conn);
        assert_eq!(prepared(&mut conn), kept);
        let next_use = || assert_eq!(number(&mut conn, "SELECT 1"), 1);
        assert_eq!(trips(&proxy, next_use), 1);
    }
}

#[test]
fn the_least_recently_used_statement_is_closed_on_the_server() {
    for (capacity, kept) in [(2, "SELECT 1, SELECT 3"), (0, "NULL")] {
        let mut conn = connect(&manager().cache_capacity(capacity));
        for n in [1, 1, 2, 2, 1, 3, 3] {
            assert_eq!(number(&mut conn, &format!("SELECT {n}")), n);
        }
        assert_eq!(prepared(&mut conn), kept);
    }
}

#[test]
fn a_changed_result_is_prepared_again() {
    let mut conn = single(manager()).get().unwrap();
    conn.batch_execute("CREATE TABLE widened (a int)").unwrap();
    let insert = "INSERT INTO widened VALUES (1) RETURNING *";
    assert_eq!(conn.cached().query_one(insert, &[]).unwrap().len(), 1);

    SERVER.sql("ALTER TABLE widened ADD b int");
    assert_eq!(conn.cached().query_one(insert, &[]).unwrap().len(), 2);
    assert_eq!(value(&mut conn, "SELECT count(*) FROM widened"), "2");
}

#[test]
fn a_changed_parameter_type_is_prepared_again() {
    let mut conn = single(manager()).get().unwrap();
    conn.batch_execute("CREATE TABLE retyped AS SELECT 1 AS id")
        .unwrap();
    let mut find = |id: &(dyn ToSql + Sync)| {
        let sql = "SELECT FROM retyped WHERE id = $1";
        conn.cached().execute(sql, &[id]).unwrap()
    };
    assert_eq!(find(&1_i32), 1);
    SERVER.sql("ALTER TABLE retyped ALTER id TYPE bigint");
    assert_eq!(find(&1_i64), 1);
    SERVER.sql("ALTER TABLE retyped ALTER id TYPE text");
    assert_eq!(find(&"1"), 1);
}

#[test]
fn a_type_that_was_dropped_and_made_again_is_looked_up_again() {
    let mut conn = single(manager()).get().unwrap();
    for _ in 0..2 {
        conn.batch_execute("DROP TYPE IF EXISTS mood; CREATE TYPE mood AS ENUM ('calm')")
            .unwrap();
        let row = conn.cached().query_one("SELECT 'calm'::mood", &[]).unwrap();
        let oid = row.columns()[0].type_().oid().to_string();
        assert_eq!(oid, value(&mut conn, "SELECT 'mood'::regtype::oid"));
    }
}

#[test]
fn a_schema_change_does_not_cost_a_transaction() {
    let mut conn = connect(&manager());
    conn.batch_execute("CREATE TABLE altered AS SELECT 1 AS a")
        .unwrap();
    let mut width = || {
        let mut transaction = conn.transaction().unwrap();
        transaction
            .execute("UPDATE altered SET a = a + 1", &[])
            .unwrap();
        let row = transaction
            .cached()
            .query_one("TABLE altered", &[])
            .unwrap();
        transaction.commit().unwrap();
        (row.len(), row.get::<_, i32>(0))
    };
    assert_eq!([width(), width(), width()], [(1, 2), (1, 3), (1, 4)]);
    SERVER.sql("ALTER TABLE altered ADD b int");
    assert_eq!(width(), (2, 5));
}

#[test]
fn a_statement_that_raises_a_stale_code_itself_runs_once() {
    let pool = single(manager());
    let mut conn = pool.get().unwrap();
    let session = pid(&mut conn);
    // A sequence is not rolled back, so it counts runs.
    conn.batch_execute(
        "CREATE SEQUENCE runs;
         CREATE FUNCTION fail(code text) RETURNS int LANGUAGE plpgsql AS
         $$ BEGIN PERFORM nextval('runs'); RAISE USING ERRCODE = code; END $$",
    )
    .unwrap();
    for (run, raised) in (1..).zip(["0A000", "0A000", "26000", "42883", "XX000"]) {
        assert_eq!(
            code(conn.cached().query("SELECT fail($1)", &[&raised])),
            raised
        );
        assert_eq!(
            value(&mut conn, "SELECT last_value FROM runs"),
            run.to_string()
        );
    }
    drop(reborrow(&pool, conn, &session));
}

#[test]
fn a_stale_plan_met_during_execution_is_not_run_again() {
    let mut conn = single(manager()).get().unwrap();
    conn.batch_execute(
        "CREATE TEMP SEQUENCE runs; CREATE TEMP TABLE t (a int);
         PREPARE nested AS SELECT * FROM t;
         CREATE FUNCTION pg_temp.run() RETURNS void LANGUAGE plpgsql AS
         $$ BEGIN PERFORM nextval('runs'); EXECUTE 'EXECUTE nested'; END $$",
    )
    .unwrap();
    let sql = "SELECT pg_temp.run()";
    conn.cached().execute(sql, &[]).unwrap();
    conn.batch_execute("ALTER TABLE t ADD b int").unwrap();
    assert_eq!(code(conn.cached().execute(sql, &[])), "0A000");
    assert_eq!(value(&mut conn, "SELECT last_value FROM runs"), "2");
}

#[test]
fn a_statement_follows_each_borrowers_search_path_and_role() {
    SERVER.sql(
        "CREATE ROLE outsider; GRANT outsider TO app;
         CREATE SCHEMA tenant AUTHORIZATION app; SET ROLE app;
         CREATE TABLE tenant.whose AS SELECT 1 AS n; CREATE TABLE public.whose AS SELECT 2 AS n;
         RESET ROLE",
    );
    let pool = single(manager());
    let run = |change: &str| {
        let mut conn = pool.get().unwrap();
        conn.batch_execute(change)?;
        let row = conn.cached().query_one("SELECT n FROM whose", &[])?;
        Ok(row.get::<_, i32>(0))
    };
    assert_eq!(run("CREATE TEMP TABLE whose AS SELECT 3 AS n").unwrap(), 3);
    assert_eq!(run("").unwrap(), 2);
    assert_eq!(run("SET search_path = tenant").unwrap(), 1);
    assert_eq!(run("").unwrap(), 2);
    assert_eq!(code(run("SET ROLE outsider")), "42501");
}

#[test]
fn a_kept_plan_does_not_open_a_schema_to_another_role() {
    SERVER.sql(
        "CREATE ROLE stranger; GRANT stranger TO app; CREATE SCHEMA safe AUTHORIZATION app;
         CREATE TABLE safe.t AS SELECT 1 AS n; GRANT SELECT ON safe.t TO PUBLIC",
    );
    let (mut conn, sql) = (connect(&manager()), "TABLE safe.t");
    assert_eq!([(); 3].map(|()| number(&mut conn, sql)), [1; 3]);
    conn.batch_execute("SET ROLE stranger").unwrap();
    assert_eq!(code(conn.cached().query(sql, &[])), "42501");
}

#[test]
fn a_kept_plan_does_not_pass_over_a_new_temporary_table() {
    let (mut conn, sql) = (connect(&manager()), "TABLE hidden");
    conn.batch_execute("CREATE TEMP TABLE first (); CREATE TABLE hidden AS SELECT 1")
        .unwrap();
    assert_eq!([(); 3].map(|()| number(&mut conn, sql)), [1; 3]);
    conn.batch_execute("CREATE TEMP TABLE hidden AS SELECT 2")
        .unwrap();
    assert_eq!(number(&mut conn, sql), 2);
}

#[test]
fn a_statement_follows_each_borrowers_row_security() {
    SERVER.sql(
        "CREATE ROLE viewer; GRANT viewer TO app;
         CREATE TABLE notes AS SELECT generate_series(1, 3) AS n; ALTER TABLE notes OWNER TO app;
         GRANT SELECT ON notes TO viewer; ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
         CREATE POLICY first ON notes TO viewer USING (n = 1)",
    );
    let pool = single(manager());
    let seen = ["", "SET ROLE viewer", ""].map(|change| {
        let mut conn = pool.get().unwrap();
        conn.batch_execute(change).unwrap();
        number(&mut conn, "SELECT count(*)::int FROM public.notes")
    });
    assert_eq!(seen, [3, 1, 3]);
}

#[test]
fn a_cursor_or_a_statement_of_the_same_name_gives_each_borrower_its_own_columns() {
    let pool = single(manager());
    for (define, read) in [
        ("BEGIN; DECLARE c CURSOR FOR", "FETCH ALL FROM c"),
        ("PREPARE p AS", "EXECUTE p"),
    ] {
        for columns in ["1 AS id, 500 AS price", "500 AS price, 1 AS id"] {
            let mut conn = pool.get().unwrap();
            conn.batch_execute(&format!("{define} SELECT {columns}"))
                .unwrap();
            let row = conn.cached().query_one(read, &[]).unwrap();
            assert_eq!((row.get("id"), row.get("price")), (1, 500), "{read}");
        }
    }
}

#[test]
fn a_time_literal_is_read_afresh_for_each_borrower() {
    let pool = single(manager().reset_level(Reset::Rollback));
    let in_zone = |zone: &str, sql: &str| {
        let mut conn = pool.get().unwrap();
        conn.batch_execute(&format!("SET TimeZone = '{zone}'"))
            .unwrap();
        let sql = format!("SELECT extract(epoch FROM {sql}::timestamptz)::float8");
        conn.cached().execute(&sql, &[]).unwrap();
        conn.cached().query_one(&sql, &[]).unwrap().get::<_, f64>(0)
    };
    for literal in [
        "'2030-01-01 09:00'",
        "'Jan 1 2030'",
        "/* it's */ 'today'",
        "' NOW'",
        "$$today$$",
        "$day$2030-01-01$day$",
    ] {
        assert_ne!(
            in_zone("UTC", literal),
            in_zone("Asia/Tokyo", literal),
            "{literal}"
        );
    }

    let mut conn = pool.get().unwrap();
    let harmless = "SELECT 'known', now() - interval '30 days', 1000";
    for _ in 0..2 {
        conn.cached().execute(harmless, &[]).unwrap();
    }
    assert_eq!(prepared(&mut conn), harmless);
}

#[test]
fn a_backslash_is_read_by_the_setting_of_the_moment() {
    let mut conn = connect(&manager());
    for (setting, text) in [("on", r"a\nb"), ("off", "a\nb"), ("on", r"a\nb")] {
        conn.batch_execute(&format!("SET standard_conforming_strings = {setting}"))
            .unwrap();
        for _ in 0..3 {
            let row = conn.cached().query_one(r"SELECT 'a\nb'", &[]).unwrap();
            assert_eq!(row.get::<_, &str>(0), text);
        }
    }
}

#[test]
fn a_borrower_who_deallocates_harms_no_statement() {
    SERVER.sql("CREATE TYPE first AS ENUM ('a'); CREATE TYPE second AS ENUM ('a')");
    for level in [Reset::Full, Reset::Rollback, Reset::None] {
        for wipe in ["DEALLOCATE ALL", "DISCARD ALL"] {
            let pool = single(manager().reset_level(level));
            let mut conn = pool.get().unwrap();
            let session = pid(&mut conn);
            conn.query("SELECT 'a'::first", &[]).unwrap();
            assert_eq!([(); 2].map(|()| number(&mut conn, "SELECT 1")), [1, 1]);
            conn.batch_execute(wipe).unwrap();
            assert_eq!(number(&mut conn, "SELECT 1"), 1);
            // The driver looks this type up with a statement that it prepared for the first.
            let mut next = reborrow(&pool, conn, &session);
            next.query("SELECT 'a'::second", &[]).unwrap();
        }
    }
}

#[test]
fn a_kept_plan_does_not_pass_over_a_table_that_another_session_makes() {
    SERVER.sql("CREATE SCHEMA front AUTHORIZATION app");
    for (written, begin) in [("Covered", ""), ("\"Covered too\"", "BEGIN"), ("größe", "")] {
        let create = |schema| {
            let table = format!("{schema}.{written}");
            SERVER.sql(&format!(
                "CREATE TABLE {table} (n int); GRANT ALL ON {table} TO app"
            ));
        };
        create("public");
        let mut conn = connect(&manager());
        conn.batch_execute("SET search_path = front, public")
            .unwrap();
        conn.batch_execute(begin).unwrap();
        let insert = format!("INSERT INTO {written} VALUES ($1)");
        let count = format!("SELECT count(*)::int FROM {written}");
        let mut add_row = || {
            conn.cached().execute(&insert, &[&1]).unwrap();
            number(&mut conn, &count)
        };
        assert_eq!([add_row(), add_row(), add_row()], [1, 2, 3]);
        create("front");
        assert_eq!([add_row(), add_row()], [1, 2], "{written}");
        let hidden = format!("SELECT count(*) FROM public.{written}");
        assert_eq!(value(&mut conn, &hidden), "3");
    }
}

#[test]
fn a_statement_that_tenants_share_settles_at_one_round_trip() {
    SERVER.sql(
        "CREATE SCHEMA t0 AUTHORIZATION app; CREATE SCHEMA t1 AUTHORIZATION app; SET ROLE app;
         CREATE TABLE t0.own AS SELECT 0; CREATE TABLE t1.own AS SELECT 1; RESET ROLE",
    );
    let (proxy, manager) = proxied();
    let mut conn = connect(&manager);
    let counts = [0, 1, 0, 1, 0, 1].map(|tenant| {
        conn.batch_execute(&format!("SET search_path = t{tenant}"))
            .unwrap();
        trips(&proxy, || {
            assert_eq!(number(&mut conn, "TABLE own"), tenant)
        })
    });
    assert_eq!(counts[4..], [1, 1]);
}

#[test]
fn a_kept_plan_does_not_pass_over_anything_else_that_another_session_makes() {
    let function = |name, result| {
        format!(
            "CREATE FUNCTION {name} RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN {result}; END'"
        )
    };
    let operator = |schema, function| {
        format!(
            "CREATE OPERATOR {schema}.### (LEFTARG = int, RIGHTARG = int, FUNCTION = {function})"
        )
    };
    let search = |copy| format!("CREATE TEXT SEARCH CONFIGURATION far.words (COPY = {copy})");
    // What there is, a statement that returns 1, and what makes it return 2.
    let cases = [
        (
            function("far.f()", 1),
            "SELECT f()",
            function("near.f()", 2),
        ),
        (
            function("far.g(numeric)", 1),
            "SELECT far.G (0)",
            function("far.g(int)", 2),
        ),
        (
            String::new(),
            "SELECT length('a'::varchar)",
            function("far.length(varchar)", 2),
        ),
        (
            operator("far", "int4smaller"),
            "SELECT 1 ### 2",
            operator("near", "int4larger"),
        ),
        (
            "CREATE SEQUENCE far.s MINVALUE 1 MAXVALUE 2 INCREMENT 5 CYCLE".into(),
            "SELECT nextval('s')::int",
            "CREATE SEQUENCE near.s START 2".into(),
        ),
        (
            "CREATE TABLE far.line AS SELECT 1".into(),
            "TABLE line",
            "CREATE TABLE near.line AS SELECT 2".into(),
        ),
        (
            function("far.h()", 1)
                + "; CREATE FUNCTION far.inlined() RETURNS int LANGUAGE sql AS 'SELECT h()'",
            "SELECT inlined/* why */()",
            function("near.h()", 2),
        ),
        (
            "CREATE DOMAIN far.d AS numeric(2, 1)".into(),
            "SELECT scale(1.255::d)",
            "CREATE DOMAIN near.d AS numeric(3, 2)".into(),
        ),
        (
            "CREATE TYPE far.e AS ENUM ('first label')".into(),
            "SELECT cardinality(enum_range(NULL, 'first label'::e))",
            "ALTER TYPE far.e RENAME VALUE 'first label' TO 'old label';
             ALTER TYPE far.e ADD VALUE 'first label'"
                .into(),
        ),
        (
            search("english"),
            "SELECT length(to_tsvector('words', 'the end'))",
            format!(
                "DROP TEXT SEARCH CONFIGURATION far.words; {}",
                search("simple")
            ),
        ),
    ];
    SERVER.sql("CREATE SCHEMA near AUTHORIZATION app; CREATE SCHEMA far AUTHORIZATION app");
    let mut other = SERVER.connect();
    other.batch_execute("SET search_path = far").unwrap();
    for (before, sql, migration) in cases {
        other.batch_execute(&before).unwrap();
        let mut conns = ["", "BEGIN"].map(|begin| (connect(&manager()), begin));
        for (conn, _) in &mut conns {
            conn.batch_execute("SET search_path = near, far").unwrap();
            assert_eq!([(); 3].map(|()| number(conn, sql)), [1; 3], "{sql}");
        }
        other.batch_execute(&migration).unwrap();
        for (least, (conn, begin)) in conns.iter_mut().enumerate() {
            conn.batch_execute(begin).unwrap();
            let expected = if sql.contains("nextval") {
                2 + least
            } else {
                2
            };
            assert_eq!(number(conn, sql) as usize, expected, "{sql}");
        }
    }
}

#[test]
fn a_statement_that_calls_functions_is_kept_only_if_they_can_be_checked() {
    let server = Postgres::new();
    let manager = Plain::new(server.config(), NoTls);
    let sql = "SELECT max(length('a'))";
    for (change, kept) in [("", sql), ("REVOKE ALL ON pg_proc FROM PUBLIC", "NULL")] {
        server.sql(change);
        let mut conn = connect(&manager);
        assert_eq!([(); 4].map(|()| number(&mut conn, sql)), [1; 4]);
        assert_eq!(prepared(&mut conn), kept);
    }
    assert!(!server.log().contains("ERROR"), "{}", server.log());
}

#[test]
fn a_plan_expires_inside_a_transaction_too() {
    let mut conn = connect(&manager());
    let mut transaction = conn.transaction().unwrap();
    let mut prepare_time = || {
        let sql = "SELECT prepare_time FROM pg_prepared_statements";
        let rows = [(); 3].map(|()| transaction.cached().query(sql, &[]).unwrap());
        rows[2][0].get::<_, SystemTime>(0)
    };
    let first = prepare_time();
    thread::sleep(Duration::from_secs(4));
    assert!(prepare_time() > first);
}
