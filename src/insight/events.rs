//! Events on their way from under the pool's lock to the log and the observers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;
use std::{iter, mem};

use super::logger::Logger;
use super::{Call, CloseReason, Holder, Observer};
use crate::error::SharedError;
use crate::manager::Failure;
use crate::policy::Decision;
use crate::sync::{self, Gauge};

/// One for each method of [`Observer`].
pub(crate) enum Event {
    Open(u64, Duration),
    ConnectError(SharedError, Failure),
    CheckError(u64, SharedError),
    Close {
        connection: u64,
        reason: CloseReason,
        age: Duration,
    },
    Abandon(Call),
    Decision(Decision),
    LongHold(Holder),
    LongHoldEnd(Holder),
}

impl Event {
    /// The part whose destructor is user code.
    pub(crate) fn into_error(self) -> Option<SharedError> {
        match self {
            Self::ConnectError(error, _) | Self::CheckError(_, error) => Some(error),
            _ => None,
        }
    }

    fn tell(&self, observer: &dyn Observer, pool: &str) {
        match *self {
            Self::Open(connection, took) => observer.on_open(pool, connection, took),
            Self::ConnectError(ref error, kind) => observer.on_connect_error(pool, &**error, kind),
            Self::CheckError(connection, ref error) => {
                observer.on_check_error(pool, connection, &**error);
            }
            Self::Close {
                connection,
                reason,
                age,
            } => observer.on_close(pool, connection, reason, age),
            Self::Abandon(call) => observer.on_abandon(pool, call),
            Self::Decision(decision) => observer.on_decision(pool, &decision),
            Self::LongHold(holder) => observer.on_long_hold(pool, &holder),
            Self::LongHoldEnd(holder) => observer.on_long_hold_end(pool, &holder),
        }
    }
}

/// The log and a pool's observers.
pub(crate) struct Observers {
    logger: Logger,
    others: Vec<Box<dyn Observer>>,
    /// The number of the thread that is delivering events.
    running_on: Gauge<usize>,
}

const NO_THREAD: usize = usize::MAX;

impl Observers {
    pub(crate) fn new(others: Vec<Box<dyn Observer>>) -> Self {
        Self {
            logger: Logger::default(),
            others,
            running_on: Gauge::new(NO_THREAD),
        }
    }

    pub(crate) fn are_listening(&self) -> bool {
        !self.others.is_empty() || log::max_level() >= log::Level::Warn
    }

    pub(crate) fn are_running_here(&self) -> bool {
        self.running_on.load() == sync::thread_number()
    }

    pub(crate) fn deliver(&self, pool: &str, events: &[Event]) {
        self.running_on.store(sync::thread_number());
        for event in events {
            let others = self.others.iter().map(|observer| &**observer);
            for observer in iter::once(&self.logger as &dyn Observer).chain(others) {
                let _ = catch_unwind(AssertUnwindSafe(|| event.tell(observer, pool)));
            }
        }
        self.running_on.store(NO_THREAD);
    }
}

/// Events that wait for a worker. One delivery runs at a time, which keeps them in order.
#[derive(Default)]
pub(crate) struct Outbox {
    events: Vec<Event>,
    delivering: bool,
}

impl Outbox {
    const CAPACITY: usize = 4096;

    /// Hands the event back if there is no room.
    pub(crate) fn push(&mut self, event: Event) -> Result<(), Event> {
        if self.events.len() == Self::CAPACITY {
            return Err(event);
        }
        self.events.push(event);
        Ok(())
    }

    pub(crate) fn begin_delivery(&mut self) -> Option<Vec<Event>> {
        if self.delivering || self.events.is_empty() {
            return None;
        }
        self.delivering = true;
        Some(mem::take(&mut self.events))
    }

    pub(crate) fn end_delivery(&mut self) {
        self.delivering = false;
    }

    pub(crate) fn is_idle(&self) -> bool {
        !self.delivering
    }
}
