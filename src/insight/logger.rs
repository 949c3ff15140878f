//! The observer that writes to the `log` crate.

use std::error::Error;
use std::mem;
use std::time::Duration;

use log::{Level, log};

use super::{Call, Chain, CloseReason, Holder, Observer};
use crate::manager::Failure;
use crate::policy::{Decision, Time};
use crate::sync::{self, Mutex};

/// A kind of line that can repeat is written at its own level once in this time, and at `debug`
/// otherwise.
const QUIET: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
enum Topic {
    ConnectError,
    Recovery,
    CheckError,
    Abandon,
    Ceiling,
}

#[derive(Default)]
pub(super) struct Logger(Mutex<Memory>);

#[derive(Default)]
struct Memory {
    /// By topic: until when it is quiet, and how many lines it has held back.
    topics: [(Time, u64); 5],
    failed_connects: u64,
}

fn write(level: Level, pool: &str, message: &str) {
    log!(target: "ebbpool", level, "{}: {message}", pool.escape_debug());
}

impl Logger {
    fn write_sparingly(&self, topic: Topic, level: Level, pool: &str, line: &str) {
        let (now, mut memory) = (sync::now(), self.0.lock());
        let (quiet_until, held_back) = &mut memory.topics[topic as usize];
        let (level, earlier) = if now < *quiet_until {
            *held_back += 1;
            (Level::Debug, 0)
        } else {
            *quiet_until = now + QUIET;
            (level, mem::take(held_back))
        };
        drop(memory);
        match earlier {
            0 => write(level, pool, line),
            _ => write(level, pool, &format!("{line} (and {earlier} like it)")),
        }
    }
}

impl Observer for Logger {
    fn on_open(&self, pool: &str, connection: u64, took: Duration) {
        let line = format!("open connection={connection} took={took:.1?}");
        write(Level::Debug, pool, &line);
        let failed = mem::take(&mut self.0.lock().failed_connects);
        if failed > 0 {
            let line = format!("connected after {failed} failed attempts");
            self.write_sparingly(Topic::Recovery, Level::Info, pool, &line);
        }
    }

    fn on_connect_error(&self, pool: &str, error: &(dyn Error + 'static), kind: Failure) {
        self.0.lock().failed_connects += 1;
        let line = format!("connect failed ({kind:?}): {}", Chain(error));
        self.write_sparingly(Topic::ConnectError, Level::Warn, pool, &line);
    }

    fn on_check_error(&self, pool: &str, connection: u64, error: &(dyn Error + 'static)) {
        let line = format!("check failed connection={connection}: {}", Chain(error));
        self.write_sparingly(Topic::CheckError, Level::Warn, pool, &line);
    }

    fn on_close(&self, pool: &str, connection: u64, reason: CloseReason, age: Duration) {
        let line = format!("close connection={connection} reason={reason} age={age:.1?}");
        write(Level::Debug, pool, &line);
    }

    fn on_abandon(&self, pool: &str, call: Call) {
        self.0.lock().failed_connects += u64::from(call == Call::Connect);
        let line = format!("abandoned a call that overran its timeout: {call:?}");
        self.write_sparingly(Topic::Abandon, Level::Warn, pool, &line);
    }

    fn on_decision(&self, pool: &str, decision: &Decision) {
        let line = decision.to_string();
        match decision {
            // The guard probes several times a second under overload.
            Decision::Ceiling { .. } => {
                self.write_sparingly(Topic::Ceiling, Level::Info, pool, &line)
            }
            _ => write(Level::Info, pool, &line),
        }
    }

    fn on_long_hold(&self, pool: &str, holder: &Holder) {
        let line = format!("long hold connection={}: {holder}", holder.connection);
        write(Level::Warn, pool, &line);
    }

    fn on_long_hold_end(&self, pool: &str, holder: &Holder) {
        let line = format!("long hold ended connection={}: {holder}", holder.connection);
        write(Level::Warn, pool, &line);
    }
}
