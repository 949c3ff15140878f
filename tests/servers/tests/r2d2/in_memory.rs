//! A database that lives inside its connection never turns into an empty one silently.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use ebbpool::r2d2::{Adapter, Error};
use ebbpool::{Builder, Manager, Pool, Pooled};
use r2d2_sqlite::SqliteConnectionManager;
use server_tests::eventually;

use crate::on_sqlite::{CREATE, rows};
use crate::panic_while_borrowing;

type Sqlite = Adapter<SqliteConnectionManager>;

const MOMENT: Duration = Duration::from_millis(10);

fn adapter() -> Sqlite {
    Adapter::new(SqliteConnectionManager::file(":memory:"))
}

fn filled(builder: Builder<Sqlite>) -> Pool<Sqlite> {
    let pool = builder.build().unwrap();
    pool.get().unwrap().execute_batch(CREATE).unwrap();
    pool
}

pub fn is_gone(pool: &Pool<impl Manager<Error = Error>>) -> bool {
    match pool.get().map(drop) {
        Ok(()) => false,
        Err(ebbpool::Error::Connect(cause)) if matches!(*cause, Error::NotReplaced) => true,
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn the_data_survives_contention_and_a_quiet_spell() {
    let pool = filled(adapter().single_connection().shrink_after(MOMENT));
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..50).for_each(|_| assert_eq!(rows(&pool.get().unwrap()), 1)));
        }
    });
    // Longer than the default `check_after`, and than many times `shrink_after`.
    thread::sleep(Duration::from_millis(1200));
    assert_eq!(rows(&pool.get().unwrap()), 1);
    assert_eq!(pool.stats().check.count(), 0);
}

#[test]
fn once_the_connection_is_gone_every_checkout_says_so() {
    let losses: [fn(&Pool<Sqlite>); 4] = [
        |pool| panic_while_borrowing(pool),
        |pool| Pooled::discard(pool.get().unwrap()),
        |pool| drop(Pooled::detach(pool.get().unwrap())),
        Pool::invalidate,
    ];
    for lose in losses {
        let pool = filled(adapter().single_connection());
        lose(&pool);
        assert!(is_gone(&pool));
        pool.invalidate();
        assert!(is_gone(&pool));
    }
}

#[test]
fn settings_that_retire_the_connection_lead_to_an_error_and_no_second_one() {
    let preset = || adapter().single_connection();
    for builder in [
        preset().max_lifetime(Some(50 * MOMENT)),
        preset().max_uses(Some(5)),
    ] {
        let pool = filled(builder);
        eventually("the connection is retired", || {
            pool.get().map(|conn| assert_eq!(rows(&conn), 1)).is_err()
        });
        assert!(is_gone(&pool));
    }
}

#[test]
fn a_larger_size_still_shares_the_one_connection() {
    let pool = filled(adapter().single_connection());
    pool.resize(1, 4).unwrap();
    let held = pool.get().unwrap();
    pool.get_timeout(10 * MOMENT).unwrap_err();
    drop(held);
    assert_eq!(rows(&pool.get().unwrap()), 1);
}

#[test]
fn without_the_preset_the_loss_is_logged_once() {
    struct Warnings(AtomicUsize);

    impl log::Log for Warnings {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }

        fn log(&self, record: &log::Record<'_>) {
            let is_ours = record
                .args()
                .to_string()
                .contains("`Adapter::single_connection`");
            if is_ours && thread::current().name() == Some("forgetful") {
                self.0.fetch_add(1, SeqCst);
            }
        }

        fn flush(&self) {}
    }

    static WARNINGS: Warnings = Warnings(AtomicUsize::new(0));
    log::set_logger(&WARNINGS).unwrap();
    log::set_max_level(log::LevelFilter::Warn);

    // The logger hears every test, so this one calls the manager from a thread with a known name.
    let forgetful = thread::Builder::new().name("forgetful".into()).spawn(|| {
        let adapter = adapter();
        let open = || adapter.connect(MOMENT).unwrap();
        let (first, second) = (open(), open());
        adapter.close(first, MOMENT);
        adapter.close(open(), MOMENT);
        assert_eq!(WARNINGS.0.load(SeqCst), 0);
        adapter.close(second, MOMENT);
        for _ in 0..2 {
            adapter.close(open(), MOMENT);
            assert_eq!(WARNINGS.0.load(SeqCst), 1);
        }
    });
    forgetful.unwrap().join().unwrap();
}
