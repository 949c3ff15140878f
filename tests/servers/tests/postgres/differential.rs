//! The same random calls, migrations and settings go to a pooled connection and to a bare client,
//! each with a database of its own. They must return and store the same.

use std::error::Error as StdError;
use std::time::{Duration, SystemTime};

use ebbpool::postgres::{GenericClient, PostgresManager, Reset};
use fastrand::Rng;
use postgres::types::private::BytesMut;
use postgres::types::{FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};
use postgres::{Client, Config, Error, NoTls, Row};
use server_tests::{DATABASE, Options, PgBouncer, Postgres};

use crate::support::*;

const SCHEMA: &str = "
    CREATE EXTENSION citext;
    CREATE TYPE mood AS ENUM ('Calm', 'calm');
    CREATE DOMAIN small AS int CHECK (VALUE < 100);
    CREATE SCHEMA a; CREATE SCHEMA b;
    CREATE TABLE a.t (id serial, v int); CREATE TABLE b.t (id serial, v int);
    CREATE SEQUENCE runs;
    GRANT ALL ON SCHEMA a, b, public TO app;
    ALTER TABLE a.t OWNER TO app; ALTER TABLE b.t OWNER TO app; ALTER SEQUENCE runs OWNER TO app;
    GRANT USAGE ON SCHEMA a TO pg_monitor; GRANT SELECT ON a.t, b.t TO pg_monitor;
    GRANT USAGE ON SCHEMA public TO PUBLIC; GRANT pg_monitor TO app";

/// Neighbours are types that are easily taken for each other.
const TYPES: [&str; 13] = [
    "int",
    "float4",
    "oid",
    "int[]",
    "int",
    "small",
    "bigint",
    "timestamp",
    "timestamptz",
    "text",
    "citext",
    "varchar(3)",
    "mood",
];

const STATEMENTS: [&str; 13] = [
    "SELECT count(*) FROM b.t",
    "INSERT INTO t (v) VALUES ($1)",
    "INSERT INTO t (v) VALUES ($1) RETURNING *;",
    "UPDATE t SET v = $1 WHERE id % 3 = 0 RETURNING v -- why",
    "DELETE FROM t WHERE v = $1 AND id % 2 = 0",
    "SELECT * FROM t WHERE v = $1 ORDER BY id",
    "SELECT coalesce($1, v), nextval('runs') FROM t ORDER BY id LIMIT 1",
    "SELECT count(*) FROM b.t WHERE v <> $1; -- why",
    "WITH gone AS (DELETE FROM t WHERE v = $1 RETURNING id) SELECT count(*) FROM gone",
    "WITH new AS (SELECT) INSERT INTO t (v) SELECT $1 FROM new",
    "SELECT *, 1 / (id % 7) FROM t ORDER BY id",
    r"SELECT 'a\nb', '2030-01-02 03:04'::timestamptz",
    "SELECT v::text, '1.2.03'::date FROM t ORDER BY id DESC LIMIT 1",
];

const SETTINGS: [&str; 11] = [
    "SET search_path = a, public",
    "SET search_path = b, public",
    "SET TimeZone = 'America/New_York'",
    "SET TimeZone = 'UTC'",
    "SET DateStyle = 'ISO, DMY'",
    "SET DateStyle = 'ISO, MDY'",
    "SET standard_conforming_strings = off",
    "SET standard_conforming_strings = on",
    "SET ROLE pg_monitor",
    "RESET ROLE",
    "RESET ROLE",
];

/// A value for the enum or the domain.
#[derive(Debug)]
struct Custom;

impl ToSql for Custom {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        match kind.kind() {
            Kind::Enum(labels) => labels[0].to_sql(&Type::TEXT, out),
            _ => 7.to_sql(&Type::INT4, out),
        }
    }

    fn accepts(kind: &Type) -> bool {
        matches!(kind.kind(), Kind::Enum(_) | Kind::Domain(_))
    }

    to_sql_checked!();
}

type BoxError = Box<dyn StdError + Send + Sync>;
type Value = Box<dyn ToSql + Sync>;

fn value_of(kind: &str, rng: &mut Rng) -> Value {
    match kind {
        "int" => Box::new((rng.u8(..5) > 0).then(|| rng.i32(1..4))),
        "float4" => Box::new(1.5_f32),
        "oid" => Box::new(rng.u32(1..4)),
        "int[]" => Box::new(rng.bool().then(|| vec![1, 2])),
        "bigint" => Box::new(rng.i64(1..4)),
        "small" | "mood" => Box::new(Custom),
        "timestamp" | "timestamptz" => {
            Box::new(SystemTime::UNIX_EPOCH + Duration::from_secs(1_900_000_000))
        }
        _ => Box::new(pick(rng, &["calm", "Calm", "a", "A", "2"])),
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Any value, as the server sent it.
struct Bytes<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Bytes<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, BoxError> {
        Ok(Self(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

fn show_rows(rows: impl IntoIterator<Item = Row>) -> String {
    let mut text = String::new();
    for row in rows {
        for (index, column) in row.columns().iter().enumerate() {
            let bytes = row.get::<_, Option<Bytes<'_>>>(index).map(|value| value.0);
            text += &format!("{} {} {bytes:?}; ", column.name(), column.type_());
        }
    }
    text
}

fn show(result: Result<String, Error>) -> String {
    result.unwrap_or_else(|error| match error.as_db_error() {
        Some(error) => format!("error {}", error.code().code()),
        None => format!("error {error}"),
    })
}

#[derive(Debug)]
struct Call {
    sql: &'static str,
    values: Vec<Value>,
    method: u8,
    is_cached: bool,
}

macro_rules! call {
    ($target:expr, $call:expr) => {{
        let params: Vec<_> = $call.values.iter().map(|value| &**value).collect();
        show(match $call.method {
            0 => $target.query($call.sql, &params).map(show_rows),
            1 => ($target.query_one($call.sql, &params)).map(|row| show_rows([row])),
            2 => $target.query_opt($call.sql, &params).map(show_rows),
            _ => $target.execute($call.sql, &params).map(|n| n.to_string()),
        })
    }};
}

struct Dice {
    rng: Rng,
    /// The place in [`TYPES`] of each schema's column.
    types: [usize; 2],
}

impl Dice {
    fn call(&mut self) -> Call {
        let rng = &mut self.rng;
        let sql = pick(rng, &STATEMENTS);
        let kind = match rng.u8(..10) {
            0 => pick(rng, &TYPES),
            n => TYPES[self.types[usize::from(n > 6)]],
        };
        let has_value = sql.contains('$') != (rng.u8(..40) == 0);
        Call {
            sql,
            values: Vec::from_iter(has_value.then(|| value_of(kind, rng))),
            method: rng.u8(..4),
            is_cached: rng.bool(),
        }
    }

    fn migration(&mut self) -> String {
        let schema = self.rng.usize(..2);
        let table = ["a.t", "b.t"][schema];
        let place = &mut self.types[schema];
        match self.rng.u8(..6) {
            0 => return format!("ALTER TABLE {table} ADD IF NOT EXISTS extra mood DEFAULT 'calm'"),
            1 => return format!("ALTER TABLE {table} DROP IF EXISTS extra"),
            2 => *place = self.rng.usize(..TYPES.len()),
            _ => *place = (*place + pick(&mut self.rng, &[1, TYPES.len() - 1])) % TYPES.len(),
        }
        let kind = TYPES[*place];
        format!("ALTER TABLE {table} ALTER v TYPE {kind} USING NULL")
    }
}

/// Checks that `ours` and `theirs` agree, and returns whether they succeeded.
#[track_caller]
fn agree(ours: &str, theirs: &str, step: &impl std::fmt::Debug) -> bool {
    println!("{step:?} -> {theirs:.60}");
    assert_eq!(ours, theirs, "{step:?}");
    !ours.starts_with("error")
}

fn batch(db: &mut impl GenericClient, sql: &str) -> String {
    show(db.batch_execute(sql).map(|()| String::new()))
}

/// `pooled` leads to the usual database of `server`, perhaps through a pooler.
fn compare(server: &Postgres, pooled: Config, level: Reset, seed: u64) {
    let twin = format!("twin{seed}");
    server.sql("DROP SCHEMA IF EXISTS a, b, public CASCADE; CREATE SCHEMA public");
    server.sql(&format!("CREATE DATABASE {twin} TEMPLATE template0"));
    let config_of = |database: &str| server.config().dbname(database).clone();
    let mut admins = [DATABASE, &twin].map(|database| server.admin_in(database));
    for admin in &mut admins {
        admin.batch_execute(SCHEMA).unwrap();
    }
    let path = "RESET ROLE; SET search_path = a, public";
    let pool = || single(PostgresManager::new(pooled.clone(), NoTls).reset_level(level));
    let bare = || config_of(&twin).connect(NoTls).unwrap();

    let rng = Rng::with_seed(seed);
    let mut dice = Dice { rng, types: [0; 2] };
    let mut successes = 0;
    // A connection stops guarding a statement whose types keep changing, so each gets few loans.
    for _ in 0..6 {
        let (pool, mut theirs) = (pool(), bare());
        for _ in 0..4 {
            let mut ours = pool.get().unwrap();
            agree(&batch(&mut ours, path), &batch(&mut theirs, path), &path);
            for _ in 0..40 {
                successes += step(&mut dice, &mut ours, &mut theirs, &mut admins);
            }
            if level == Reset::Full {
                theirs = bare();
            }
        }
    }
    assert!(successes > 400, "only {successes} calls succeeded");

    let stored = "SELECT (SELECT array_agg(t ORDER BY id) FROM a.t)::text,
                         (SELECT array_agg(t ORDER BY id) FROM b.t)::text, nextval('runs')";
    let [ours, theirs] = admins.map(|mut admin| show_rows(admin.query(stored, &[]).unwrap()));
    agree(&ours, &theirs, &"the tables");
}

/// Takes one random step, and returns how many calls succeeded.
fn step(
    dice: &mut Dice,
    ours: &mut ebbpool::postgres::Connection,
    theirs: &mut Client,
    admins: &mut [Client; 2],
) -> usize {
    macro_rules! both_call {
        ($ours:expr, $theirs:expr) => {{
            let call = dice.call();
            let result = match call.is_cached {
                true => call!($ours.cached(), call),
                false => call!($ours, call),
            };
            usize::from(agree(&result, &call!($theirs, call), &call))
        }};
    }
    match dice.rng.u8(..30) {
        0 | 1 => {
            let sql = dice.migration();
            let [ours_stored, theirs_stored] = admins.each_mut().map(|admin| {
                let rows = "SELECT v::text FROM a.t UNION ALL SELECT v::text FROM b.t ORDER BY 1";
                let stored = show_rows(admin.query(rows, &[]).unwrap());
                admin.batch_execute(&sql).unwrap();
                stored
            });
            agree(&ours_stored, &theirs_stored, &sql);
            0
        }
        2 | 3 => {
            let sql = pick(&mut dice.rng, &SETTINGS);
            agree(&batch(ours, sql), &batch(theirs, sql), &sql);
            0
        }
        4..10 => {
            let mut ours = ours.transaction().unwrap();
            let mut theirs = theirs.transaction().unwrap();
            let mut successes = 0;
            for _ in 0..dice.rng.u8(..4) {
                successes += both_call!(ours, theirs);
                if let (Ok(mut ours), Ok(mut theirs)) = (ours.transaction(), theirs.transaction()) {
                    successes += both_call!(ours, theirs);
                    if dice.rng.bool() {
                        assert_eq!(ours.commit().is_ok(), theirs.commit().is_ok());
                    }
                }
            }
            if dice.rng.bool() {
                assert_eq!(ours.commit().is_ok(), theirs.commit().is_ok());
            }
            successes
        }
        _ => both_call!(ours, theirs),
    }
}

/// Set `SEEDS` for a longer run.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").map_or(2, |count| count.parse().unwrap())
}

#[test]
fn under_the_full_reset() {
    let server = Postgres::new();
    seeds().for_each(|seed| compare(&server, server.config(), Reset::Full, seed));
}

#[test]
fn with_plans_kept_across_loans() {
    let server = Postgres::new();
    seeds().for_each(|seed| compare(&server, server.config(), Reset::Rollback, 1000 + seed));
}

#[test]
fn behind_pgbouncer() {
    let bouncer = PgBouncer::with(Options::new().setting("pool_mode", "session"));
    let server = bouncer.postgres();
    seeds().for_each(|seed| compare(server, bouncer.config(), Reset::Full, 2000 + seed));
}
