//! What reaches the log at `info`.

use std::io;

use ebbpool::FnManager;
use log::{LevelFilter, Log, Metadata};
use parking_lot::Mutex;

use super::in_own_process;
use crate::prelude::*;

struct Capture(Mutex<Vec<String>>);

impl Log for Capture {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        assert_eq!(record.target(), "ebbpool");
        self.0
            .lock()
            .push(format!("{} {}", record.level(), record.args()));
    }

    fn flush(&self) {}
}

/// Has `check` look at the lines that `act` causes. It must close its pool, which delivers them.
fn logged(level: LevelFilter, act: impl FnOnce(), check: impl FnOnce(&[String])) {
    static CAPTURE: Capture = Capture(Mutex::new(Vec::new()));
    in_own_process(|| {
        log::set_logger(&CAPTURE).unwrap();
        log::set_max_level(level);
        act();
        check(&CAPTURE.0.lock());
    });
}

#[track_caller]
fn assert_lines(lines: &[String], expected: &[&[&str]]) {
    assert_eq!(lines.len(), expected.len(), "{lines:#?}");
    for (line, parts) in lines.iter().zip(expected) {
        assert_says(line, parts);
    }
}

#[test]
fn routine_traffic_is_logged_at_debug_only() {
    let act = || {
        let rig = Rig::new(1);
        (0..10).for_each(|_| drop(rig.get().unwrap()));
    };
    let open = ["DEBUG pool: open connection=1 took="];
    let close = ["DEBUG pool: close connection=1 reason=pool_closed age="];
    logged(LevelFilter::Trace, act, |lines| {
        assert_lines(lines, &[&open, &close])
    });
}

#[test]
fn each_decision_is_logged_with_its_signal() {
    let act = || {
        let rig = Rig::with(2, |b| b.name("orders").min_size(0).shrink_after(MOMENT));
        drop(rig.lend(2));
        rig.until(|status| status.size == 0);
        rig.close(PATIENCE);
    };
    let grow = ["INFO orders: grow size=2 pressure=0.", " waited=", "ms"];
    let shrink = |size| ["INFO orders: shrink size=", size, " idleness="];
    logged(LevelFilter::Info, act, |lines| {
        assert_lines(lines, &[&grow, &shrink("size=1"), &shrink("size=0")]);
    });
}

#[test]
fn an_outage_is_logged_once_however_many_calls_fail_and_so_is_its_end() {
    let act = || {
        let rig = Rig::new(10).filled();
        rig.fake.script(Connect, TRANSIENT);
        rig.fake.kill_all();
        drop(rig.get().unwrap());
        rig.until(|status| status.size == 0);
        let fail = || drop(rig.time_out());
        repeating(10, fail, || {
            eventually(|| rig.stats().counts.connect_failures >= 12)
        });
    };
    let check = ["WARN pool: check failed connection=", "the server said no"];
    let connect = ["WARN pool: connect failed (Transient): the server said no"];
    let recovery = ["INFO pool: connected after ", " failed attempts"];
    logged(LevelFilter::Info, act, |lines| {
        assert_lines(lines, &[&check, &connect, &recovery])
    });
}

#[test]
fn calls_that_hang_are_logged_once() {
    let act = || {
        let rig = Rig::with(4, |b| b.check_timeout(MOMENT));
        let gate = rig.fake.gate(Reset);
        drop(rig.lend(4));
        gate.await_arrivals(4);
        assert_eq!(rig.close(PATIENCE).abandoned, 4);
    };
    let line = ["WARN pool: abandoned a call", "Reset"];
    logged(LevelFilter::Warn, act, |lines| {
        assert_lines(lines, &[&line])
    });
}

#[test]
fn a_long_hold_is_logged_with_its_place_and_again_when_it_ends() {
    let act = || {
        let rig = Rig::with(1, |b| b.long_hold(Some(MOMENT)));
        let loan = rig.get().unwrap();
        thread::sleep(3 * MOMENT);
        drop(loan);
        rig.close(PATIENCE);
    };
    let start = ["WARN pool: long hold connection=1", file!()];
    let end = ["WARN pool: long hold ended connection=1", file!()];
    logged(LevelFilter::Info, act, |lines| {
        assert_lines(lines, &[&start, &end])
    });
}

#[test]
fn line_breaks_in_a_name_or_an_error_cannot_forge_a_line() {
    let act = || {
        let connect = |_| Err::<(), _>(io::Error::other("no\r\nWARN \u{1b}[2J\u{2028}forged"));
        let pool = Pool::builder(FnManager::new(connect, |_, _| Ok(())));
        let pool = pool.name("a\nb").build().unwrap();
        pool.get().unwrap_err();
        pool.close(PATIENCE);
    };
    let line = [
        r"WARN a\nb: connect failed",
        r"no\r\nWARN \u{1b}[2J\u{2028}forged",
    ];
    logged(LevelFilter::Info, act, |lines| {
        assert_lines(lines, &[&line])
    });
}
