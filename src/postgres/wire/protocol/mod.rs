//! The conversation between the driver and the server. It does no I/O and reads no clock.
//!
//! The server works on one of the driver's requests at a time. In front of that request the wire
//! may send steps of its own, whose replies the driver never sees. `awaited` lists both in order,
//! so its first entry owns the next reply.

mod replies;
mod requests;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use postgres_protocol::message::backend::{COMMAND_COMPLETE_TAG, READY_FOR_QUERY_TAG};

use super::facts::{Facts, Traces};
use super::message::{put, put_statement, request};
use super::splitter::Splitter;
use super::statements::{Name, Prepared, Statements};

/// What the wire sends to make a session ready for its next borrower.
#[derive(Debug, Default)]
pub(crate) struct Cleanup {
    /// Single statements. They get no Sync, so if one fails, the server skips what follows.
    pub(crate) statements: &'static [&'static str],
    /// Any SQL, or none. It follows as a simple query.
    pub(crate) script: String,
    /// Whether a failure of the script leaves the session in an aborted transaction, so that a
    /// statement may be sent before the script's reply has come.
    pub(crate) fails_closed: bool,
    /// What [`Facts::may_default_to_snapshots`] is in a clean session.
    pub(crate) may_default_to_snapshots: bool,
}

impl Cleanup {
    pub(crate) fn is_empty(&self) -> bool {
        self.statements.is_empty() && self.script.is_empty()
    }
}

/// What the server must accept before it runs a statement.
#[derive(Clone)]
pub(crate) struct Guard {
    /// A Parse message.
    pub(crate) parse: Bytes,
    /// A query to run.
    pub(crate) query: Option<Arc<str>>,
}

/// How the wire treats the driver's next request of the matching kind.
pub(crate) enum Intent {
    /// Answer a Sync here.
    Look,
    /// Answer `START TRANSACTION` here, and send it in front of the next request.
    DeferBegin,
    /// Run a statement only if the server accepts `guard`, and still has the statement.
    Guarded { guard: Option<Guard>, reads: Reads },
    /// Answer a statement with the reply of [`Outcome::Held`].
    Replay(BytesMut),
}

/// How much of a result a call reads. To read a row, the driver looks up the types of its columns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reads {
    NoRows,
    /// It fails at a second.
    OneRow,
    AllRows,
}

/// What became of a request under [`Intent::Guarded`].
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// The driver made none.
    #[default]
    Unsent,
    /// It did not run, and an open transaction is unharmed.
    Refused,
    /// The driver has its reply.
    Answered,
    /// It ran, and has columns of custom types. The driver was given no rows, since it cannot
    /// look types up while rows wait. This is the whole reply.
    Held(BytesMut),
}

/// Something for which the server owes a reply.
enum Step {
    /// The wire's own message, whose reply ends with the tag `until`.
    Own { until: u8, purpose: Purpose },
    /// A Bind that waits while its statement is prepared again.
    Restore { name: Name, bind: BytesMut },
    /// The driver's request, whose reply ends with ReadyForQuery.
    Request(Request),
}

impl Step {
    fn purpose(&self) -> Option<Purpose> {
        match self {
            Self::Own { purpose, .. } => Some(*purpose),
            Self::Restore { .. } | Self::Request(_) => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// One of [`Cleanup::statements`].
    Discard,
    /// [`Cleanup::script`].
    Script { fails_closed: bool },
    /// Something that the driver or the pool takes for done.
    Deferred,
    /// The savepoint around a guard.
    Savepoint,
    /// A check that the request means what it did before.
    Guard { has_savepoint: bool },
}

#[derive(Default)]
struct Request {
    work: Work,
    kind: Kind,
    copy_in: Option<CopyIn>,
}

/// What the server is doing for the driver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Work {
    /// Nothing that a cancel request would stop.
    #[default]
    Nothing,
    Read,
    Write,
}

#[derive(Default)]
enum Kind {
    /// The reply passes unread.
    #[default]
    Plain,
    Simple,
    /// The reply describes a new statement.
    Prepare(Name, Prepared),
    /// An unnamed statement. Only under [`Intent::Guarded`] is it known what the call reads.
    Unnamed(Option<Reads>),
    /// The reply so far, from its RowDescription on.
    Held(BytesMut, Reads),
    /// A message that fails on purpose, in place of a statement whose columns have changed.
    Stale,
}

/// A `COPY FROM STDIN` that still expects the driver's last message.
#[derive(Clone, Copy)]
struct CopyIn {
    needs_sync: bool,
}

/// Where a message from the server goes.
#[derive(Clone, Copy, Default)]
enum Route {
    #[default]
    Driver,
    Held,
    Nowhere,
}

/// What must run before the driver's next request. Either leaves a working transaction open.
#[derive(Clone, Copy)]
enum Due {
    Begin,
    UndoGuard,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Status {
    #[default]
    LoggingIn,
    Idle,
    InTransaction,
    Aborted,
}

/// The server refused a message that the session cannot go on without.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("DISCARD ALL failed: {0} (for a server that lacks it, choose Reset::Rollback)")]
    Discard(String),
    #[error("the session's reset was interrupted: {0}")]
    Interrupted(String),
    #[error("the set-up SQL failed after a reset: {0}")]
    Script(String),
    #[error("the server refused a deferred message: {0}")]
    Deferred(String),
}

#[derive(Default)]
pub(crate) struct Protocol {
    pub(super) from_driver: BytesMut,
    pub(super) to_server: BytesMut,
    pub(super) from_server: Splitter,
    pub(super) to_driver: BytesMut,

    pub(crate) facts: Facts,
    /// Whether a pooler may give each transaction another session.
    pub(crate) is_behind_pooler: bool,
    /// Whether the borrower's deadline has passed, so that requests are refused.
    pub(crate) is_expired: bool,
    pub(super) intent: Option<Intent>,
    pub(super) outcome: Outcome,

    status: Status,
    awaited: VecDeque<Step>,
    route: Route,
    statements: Statements,
    due: Option<Due>,
    /// Close messages that the driver was told are done.
    closes: Vec<BytesMut>,
}

impl Protocol {
    /// Whether the server has yet to finish a request of the driver's.
    pub(crate) fn is_busy(&self) -> bool {
        matches!(
            self.awaited.back(),
            Some(Step::Request(_) | Step::Restore { .. })
        )
    }

    /// Whether a request of the driver's waits for the end of a [`Cleanup`].
    pub(super) fn awaits_reset(&self) -> bool {
        let first = self.awaited.front().and_then(Step::purpose);
        matches!(first, Some(Purpose::Discard | Purpose::Script { .. }))
            && (self.is_busy() || !self.from_driver.is_empty())
    }

    pub(crate) fn work(&self) -> Work {
        match self.awaited.back() {
            _ if self.holds_reply() => Work::Nothing,
            Some(Step::Request(request)) => request.work,
            Some(Step::Restore { .. }) => Work::Read,
            _ => Work::Nothing,
        }
    }

    /// Whether the driver is looking up types for a statement that has run. A deadline must not
    /// fail that, or the caller would take a committed write for a cancelled one.
    fn holds_reply(&self) -> bool {
        matches!(self.outcome, Outcome::Held(_))
    }

    /// Whether the last reply left a transaction open.
    pub(crate) fn is_in_transaction(&self) -> bool {
        self.due.is_some() || matches!(self.status, Status::InTransaction | Status::Aborted)
    }

    /// Whether a statement that is parsed and run in one flight could miss rows. Above read
    /// committed, it would keep the snapshot from before it waited for a migration's lock. The
    /// driver's second round trip takes a new one, unless a transaction is open.
    pub(crate) fn would_read_old_snapshot(&self) -> bool {
        self.facts.may_default_to_snapshots && !self.is_in_transaction()
    }

    /// Queues the end of the open transaction, for a session that is not busy.
    pub(crate) fn roll_back(&mut self) {
        self.due = None;
        if self.is_in_transaction() {
            self.run("ROLLBACK", Purpose::Deferred);
            self.status = Status::Idle;
        }
    }

    /// Queues `cleanup`, for a session that is neither busy nor in a transaction.
    pub(crate) fn clean(&mut self, cleanup: &Cleanup) {
        for sql in cleanup.statements {
            self.run(sql, Purpose::Discard);
        }
        if !cleanup.statements.is_empty() {
            self.closes.clear();
            self.facts.may_default_to_snapshots = cleanup.may_default_to_snapshots;
            self.note_deallocation();
        }
        if !cleanup.script.is_empty() {
            let body = [cleanup.script.as_bytes(), &[0]];
            put(&mut self.to_server, request::QUERY, &body);
            let fails_closed = cleanup.fails_closed;
            self.expect(READY_FOR_QUERY_TAG, Purpose::Script { fails_closed });
        }
        self.facts.traces = Traces::default();
    }

    fn run(&mut self, sql: &str, purpose: Purpose) {
        put_statement(&mut self.to_server, sql);
        self.expect(COMMAND_COMPLETE_TAG, purpose);
    }

    fn expect(&mut self, until: u8, purpose: Purpose) {
        self.awaited.push_back(Step::Own { until, purpose });
    }

    fn note_deallocation(&mut self) {
        self.statements.deallocate();
        self.facts.generation += 1;
    }
}
