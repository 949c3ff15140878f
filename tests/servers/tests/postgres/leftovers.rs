//! What the reset does while nobody waits for it, and what it cannot clear.

use std::sync::{Mutex, Once};
use std::thread;
use std::time::Duration;

use ebbpool::postgres::{Connection, PostgresManager, Reset};
use ebbpool::{Manager, Release};
use postgres::NoTls;
use server_tests::{PATIENCE, eventually};

use crate::support::*;

#[test]
fn a_lock_is_freed_though_nobody_touches_the_connection_again() {
    let manager = manager();
    let mut conn = connect(&manager);
    conn.batch_execute("SELECT pg_advisory_lock(4242)").unwrap();
    manager.on_release(&mut conn);
    let held = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND objid = 4242";
    eventually("the lock is free", || SERVER.sql(held).is_empty());
}

#[test]
fn a_connection_that_stays_idle_shows_as_idle() {
    let pool = single(manager());
    let session = pid(&mut pool.get().unwrap());
    let state = format!("SELECT state FROM pg_stat_activity WHERE pid = {session}");
    let is_idle = || SERVER.sql(&format!("{state} AND query = ''")) == ["idle"];
    eventually("a worker has pinged it", is_idle);
}

type Write = fn(&mut Connection, &str) -> Result<(), postgres::Error>;

const WRITES: [Write; 4] = [
    |conn, sql| conn.execute(sql, &[]).map(drop),
    |conn, sql| conn.batch_execute(&format!("ROLLBACK; {sql}")),
    |conn, sql| conn.client().execute_typed(sql, &[]).map(drop),
    |conn, sql| {
        let mut transaction = conn.transaction()?;
        transaction.batch_execute(sql)?;
        transaction.commit()
    },
];

#[test]
fn if_the_reset_fails_the_next_borrowers_statement_does_not_run() {
    SERVER.sql("CREATE TABLE after_reset (); GRANT ALL ON after_reset TO PUBLIC");
    let manager = manager();
    for write in WRITES {
        let mut conn = connect(&manager);
        // DISCARD ALL waits for the lock on this table, and is cancelled.
        conn.batch_execute("CREATE TEMP TABLE child ()").unwrap();
        let schema = value(&mut conn, "SELECT pg_my_temp_schema()::regnamespace");
        let mut holder = SERVER.admin();
        let lock = format!("BEGIN; LOCK {schema}.child");
        holder.batch_execute(&lock).unwrap();
        let session = pid(&mut conn);
        manager.on_release(&mut conn);
        let cancel = format!(
            "SELECT pg_cancel_backend(pid) FROM pg_stat_activity
             WHERE pid = {session} AND wait_event_type = 'Lock'"
        );
        let error = thread::scope(|scope| {
            scope.spawn(|| eventually("the reset waits", || SERVER.sql(&cancel) == ["t"]));
            write(&mut conn, "INSERT INTO after_reset DEFAULT VALUES").unwrap_err()
        });
        let cause = std::error::Error::source(&error).unwrap().to_string();
        assert!(cause.contains("reset was interrupted"), "{cause}");
        assert_eq!(manager.on_release(&mut conn), Release::Broken);
    }
    assert_eq!(SERVER.sql("SELECT count(*) FROM after_reset"), ["0"]);
}

#[test]
fn if_the_set_up_sql_fails_the_next_borrowers_statement_does_not_run() {
    SERVER.sql(
        "CREATE TABLE after_setup (); CREATE SEQUENCE setups MINVALUE 0 MAXVALUE 1 CYCLE;
         GRANT ALL ON after_setup, setups TO PUBLIC",
    );
    // It fails every second time, once the next statement is on its way.
    let flaky = "SELECT pg_sleep(0.05); SELECT 1 / (1 - nextval('setups'))";
    for setup in [flaky.to_owned(), format!("BEGIN; COMMIT; {flaky}")] {
        let manager = manager().setup(setup);
        for write in WRITES {
            let mut conn = connect(&manager);
            pid(&mut conn);
            manager.on_release(&mut conn);
            write(&mut conn, "INSERT INTO after_setup DEFAULT VALUES").unwrap_err();
            assert_eq!(manager.on_release(&mut conn), Release::Broken);
        }
    }
    assert_eq!(SERVER.sql("SELECT count(*) FROM after_setup"), ["0"]);
}

#[test]
fn state_that_no_reset_clears_retires_the_connection() {
    SERVER.sql(
        "CREATE EXTENSION dblink; CREATE ROLE root LOGIN SUPERUSER PASSWORD 'x';
         SELECT pg_replication_origin_create('origin')",
    );
    let folder = &SERVER.sql("SHOW unix_socket_directories")[0];
    let port = &SERVER.sql("SHOW port")[0];
    let link = format!("SELECT dblink_connect('l', 'host={folder} port={port} user=postgres')");
    let mut config = SERVER.config();
    config.user("root").password("x");
    let pool = single(PostgresManager::new(config, NoTls));
    for (sql, is_kept) in [
        ("SELECT SetSeed(0.5)", false),
        ("SELECT 1; SET seed = 0.5", false),
        ("BEGIN; SELECT set_config('seed', '0.5', false)", false),
        ("DO $$ BEGIN SET seed = 0.5; END $$", false),
        (&link, false),
        (
            "SELECT pg_replication_origin_session_setup('origin')",
            false,
        ),
        ("SELECT 'seed' AS seed", true),
        (
            "CREATE TEMP TABLE t (seed int); UPDATE t SET seed = 1",
            true,
        ),
    ] {
        let mut conn = pool.get().unwrap();
        let session = pid(&mut conn);
        conn.batch_execute(sql).unwrap();
        drop(conn);
        assert_eq!(pid(&mut pool.get().unwrap()) == session, is_kept, "{sql}");
    }
}

#[test]
fn a_connection_whose_buffers_grew_large_is_replaced_once_it_has_no_use_for_them() {
    let carry = |conn: &mut Connection, size: i32, is_read: bool| {
        let length = match is_read {
            true => conn.query_one("SELECT $1::int, repeat('x', $1)", &[&size]),
            false => conn.query_one("SELECT length($1::text)", &[&"x".repeat(size as usize)]),
        };
        assert_eq!(length.unwrap().get::<_, i32>(0), size);
    };
    let manager = manager().reset_level(Reset::None);
    let mut busy = Vec::new();
    for is_read in [true, false] {
        let [mut conn, mut idle] = [(); 2].map(|()| connect(&manager));
        carry(&mut conn, 1 << 20, is_read);
        assert_eq!(manager.on_release(&mut conn), Release::Reuse);
        for conn in [&mut conn, &mut idle] {
            carry(conn, 9 << 20, is_read);
            assert_eq!(manager.on_release(conn), Release::ResetIfIdle);
        }
        assert!(manager.is_isolated(&manager.reset(&mut idle, PATIENCE).unwrap_err()));
        busy.push(conn);
    }
    thread::sleep(Duration::from_secs(10));
    carry(&mut busy[0], 9 << 20, true);
    carry(&mut busy[1], 1, true);
    assert_eq!(manager.on_release(&mut busy[0]), Release::ResetIfIdle);
    assert_eq!(manager.on_release(&mut busy[1]), Release::Retire);
}

static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Recorder;

impl log::Log for Recorder {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        WARNINGS.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

fn record_warnings() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| log::set_logger(&Recorder).unwrap());
    log::set_max_level(log::LevelFilter::Warn);
}

#[test]
fn a_statement_that_is_left_running_is_not_cancelled_in_silence() {
    record_warnings();
    let manager = manager();
    let mut conn = connect(&manager);
    let slow = "SELECT repeat('x', 9000), pg_sleep(0.2) FROM generate_series(1, 3000)";
    drop(conn.query_raw(slow, [0; 0]).unwrap());
    manager.reset(&mut conn, PATIENCE).unwrap();
    let warnings = WARNINGS.lock().unwrap().concat();
    assert!(warnings.contains("still running 100ms after"), "{warnings}");
}

#[test]
fn a_transaction_that_is_left_open_is_counted_and_traced_to_its_start() {
    record_warnings();
    let manager = manager();
    let mut conn = connect(&manager);
    let ((), line) = (conn.batch_execute("BEGIN").unwrap(), line!());
    conn.execute("SELECT 1", &[]).unwrap();
    assert_eq!(manager.on_release(&mut conn), Release::Reset);
    manager.reset(&mut conn, PATIENCE).unwrap();

    assert_eq!(manager.abandoned_transactions(), 1);
    let (place, warnings) = (
        format!("{}:{line}:", file!()),
        WARNINGS.lock().unwrap().concat(),
    );
    assert!(warnings.contains(&place), "{warnings}");
}

#[test]
fn a_transaction_is_counted_or_passed_on_though_its_connection_is_due_to_be_replaced() {
    let work = "BEGIN; SELECT repeat('x', 9000000)";
    let (full, none) = (manager(), manager().reset_level(Reset::None));
    let mut conn = connect(&full);
    conn.batch_execute(work).unwrap();
    assert_eq!(full.on_release(&mut conn), Release::Reset);
    full.reset(&mut conn, PATIENCE).unwrap_err();
    assert_eq!(full.abandoned_transactions(), 1);

    let mut conn = connect(&none);
    conn.batch_execute(work).unwrap();
    assert_eq!(none.on_release(&mut conn), Release::Reuse);
    conn.batch_execute("COMMIT").unwrap();
    assert_eq!(none.on_release(&mut conn), Release::ResetIfIdle);
}
