//! What the wire does with each of the driver's requests.

use bytes::Buf;
use postgres::error::SqlState;
use postgres_protocol::message::backend::{
    CLOSE_COMPLETE_TAG, COMMAND_COMPLETE_TAG, PARSE_COMPLETE_TAG, ROW_DESCRIPTION_TAG,
};

use super::{Due, Intent, Kind, Outcome, Protocol, Purpose, Reads, Request, Status, Step, Work};
use crate::postgres::wire::message::request::*;
use crate::postgres::wire::message::{
    put, put_error, put_ready, request_size, split_first, split_string,
};
use crate::postgres::wire::statements::Prepared;

/// What the driver's `transaction` sends.
const BEGIN: &str = "START TRANSACTION";

const SAVEPOINT: &str = "SAVEPOINT ebbpool_guard";
const RELEASE: &str = "RELEASE ebbpool_guard";
const ROLLBACK_TO: &str = "ROLLBACK TO ebbpool_guard";

/// The name of no statement and no portal.
const MISSING: &[u8] = b"ebbpool_missing";

impl Protocol {
    /// Takes bytes from the driver.
    pub(in crate::postgres::wire) fn write(&mut self, bytes: &[u8]) {
        if self.status == Status::LoggingIn {
            self.to_server.extend_from_slice(bytes);
        } else if self.from_driver.is_empty() {
            // This saves a copy of a large value.
            let rest = self.dispatch(bytes);
            self.from_driver.extend_from_slice(rest);
        } else {
            self.from_driver.extend_from_slice(bytes);
            self.dispatch_waiting();
        }
    }

    pub(super) fn dispatch_waiting(&mut self) {
        let mut waiting = std::mem::take(&mut self.from_driver);
        let left = self.dispatch(&waiting).len();
        waiting.advance(waiting.len() - left);
        self.from_driver = waiting;
    }

    /// Sends or answers each request whose turn has come, and returns the rest.
    fn dispatch<'a>(&mut self, mut requests: &'a [u8]) -> &'a [u8] {
        // The wire's own answer must not land inside a message from the server.
        while !self.from_server.is_mid_message() {
            let Some(size) = request_size(requests) else {
                break;
            };
            self.facts.note_size(size);
            let (request, rest) = requests.split_at(size);
            if matches!(request[0], COPY_DATA | COPY_DONE | COPY_FAIL) {
                self.copy(request);
            } else if self.is_busy() || self.must_await_script(request[0]) {
                self.abandon_copy();
                break;
            } else if !self.answer_here(request) {
                self.send(request);
            }
            requests = rest;
        }
        requests
    }

    /// Whether a request could run although the set-up SQL in front of it has failed.
    fn must_await_script(&self, tag: u8) -> bool {
        let is_answered_here = matches!(
            (tag, &self.intent),
            (CLOSE, _) | (SYNC, Some(Intent::Look)) | (QUERY, Some(Intent::DeferBegin))
        );
        let blocks = |step: &Step| match step.purpose() {
            // A simple query could roll the aborted transaction back, and go on.
            Some(Purpose::Script { fails_closed }) => !fails_closed || tag == QUERY,
            _ => false,
        };
        !is_answered_here && self.awaited.iter().any(blocks)
    }

    /// Returns whether the request needs no more than this.
    fn answer_here(&mut self, request: &[u8]) -> bool {
        let (body, rest) = split_first(request);
        let is_too_late = self.is_expired && !self.holds_reply();
        match (request[0], &mut self.intent) {
            (TERMINATE, _) => return false,
            (CLOSE, _) => self.defer_close(&request[..request.len() - rest.len()]),
            (SYNC, Some(Intent::Look)) => self.intent = None,
            (PARSE, Some(Intent::Replay(reply))) => {
                self.to_driver.unsplit(std::mem::take(reply));
                self.intent = None;
                return true;
            }
            _ if is_too_late => {
                let why = "the statement was not sent, since the loan's deadline has passed";
                put_error(&mut self.to_driver, SqlState::QUERY_CANCELED.code(), why);
                self.outcome = Outcome::Answered;
            }
            (QUERY, Some(Intent::DeferBegin)) if split_string(body).0 == BEGIN.as_bytes() => {
                self.intent = None;
                if self.is_in_transaction() {
                    return false;
                }
                self.due = Some(Due::Begin);
                let tag = [BEGIN.as_bytes(), &[0]];
                put(&mut self.to_driver, COMMAND_COMPLETE_TAG, &tag);
            }
            _ => return false,
        }
        put_ready(&mut self.to_driver);
        true
    }

    fn defer_close(&mut self, close: &[u8]) {
        let is_in_session = match split_first(close).0.split_first() {
            Some((b'S', name)) => (self.statements.remove(split_string(name).0))
                .is_some_and(|statement| statement.is_in_session),
            _ => true,
        };
        if is_in_session {
            self.closes.push(close.into());
        }
        put(&mut self.to_driver, CLOSE_COMPLETE_TAG, &[]);
    }

    fn send(&mut self, request: &[u8]) {
        if request[0] == TERMINATE {
            return self.to_server.extend_from_slice(request);
        }
        self.facts.traces.was_used = true;
        if self.awaited.back().and_then(Step::purpose) == Some(Purpose::Discard) {
            // The reset's reply must come first, or a stalled server would look like a slow query.
            put(&mut self.to_server, FLUSH, &[]);
        }
        self.send_deferred();
        match request[0] {
            PARSE => self.send_parse(request),
            BIND => self.send_bind(request),
            QUERY => {
                let work = self.work_of(split_string(split_first(request).0).0);
                self.forward(request, work, Kind::Simple);
            }
            SYNC => self.forward(request, Work::Nothing, Kind::Plain),
            _ => self.forward(request, Work::Write, Kind::Plain),
        }
    }

    fn send_deferred(&mut self) {
        for close in std::mem::take(&mut self.closes) {
            self.to_server.extend_from_slice(&close);
            self.expect(CLOSE_COMPLETE_TAG, Purpose::Deferred);
        }
        let statements: &[&str] = match self.due.take() {
            Some(Due::Begin) => &[BEGIN],
            Some(Due::UndoGuard) => &[ROLLBACK_TO, RELEASE],
            None => return,
        };
        for sql in statements {
            self.run(sql, Purpose::Deferred);
        }
        self.status = Status::InTransaction;
    }

    fn send_parse(&mut self, request: &[u8]) {
        let (name, definition) = split_string(split_first(request).0);
        let sql = split_string(definition).0;
        let work = self.work_of(sql);
        if name.is_empty() {
            let reads = self.send_guard(None);
            return self.forward(request, work, Kind::Unnamed(reads));
        }
        let statement = Prepared {
            sql: sql.into(),
            only_reads: work != Work::Write,
            ..Prepared::default()
        };
        let kind = Kind::Prepare(name.into(), statement);
        if self.is_behind_pooler {
            put(&mut self.to_server, PARSE, &[&[0], definition]);
            put(&mut self.to_server, DESCRIBE, &[b"S\0"]);
            put(&mut self.to_server, SYNC, &[]);
            self.forward(&[], Work::Read, kind);
        } else {
            self.forward(request, Work::Read, kind);
        }
    }

    fn send_bind(&mut self, bind: &[u8]) {
        let name = split_string(split_string(split_first(bind).0).1).0;
        let Some(statement) = self.statements.get(name) else {
            // It belongs to another connection. A pooler's session might have one of that name.
            return self.forward_renamed(bind, MISSING, Work::Read);
        };
        if statement.is_in_session {
            let work = Work::of(statement);
            self.send_guard(Some(name));
            return self.forward(bind, work, Kind::Plain);
        }
        if self.intent.take_if(|intent| intent.is_guarded()).is_some() {
            self.outcome = Outcome::Refused;
            put(&mut self.to_server, SYNC, &[]);
            put_error(&mut self.to_driver, "26000", "the statement is gone");
            return self.forward(&[], Work::Nothing, Kind::Plain);
        }

        // A Flush, unlike a Sync, keeps the statement's locks and a pooler's session.
        let alias = if self.is_behind_pooler { &[] } else { name };
        let parse = [alias, &[0], &statement.sql, &[0], &statement.parameters];
        put(&mut self.to_server, CLOSE, &[b"S", alias, &[0]]);
        put(&mut self.to_server, PARSE, &parse);
        put(&mut self.to_server, DESCRIBE, &[b"S", alias, &[0]]);
        put(&mut self.to_server, FLUSH, &[]);
        let (name, bind) = (name.into(), bind.into());
        self.awaited.push_back(Step::Restore { name, bind });
    }

    /// Sends a Bind whose statement has been prepared again, unless the driver would misread its rows.
    pub(super) fn finish_restore(&mut self, name: &[u8], bind: &[u8], is_unchanged: bool) {
        match self.statements.get(name) {
            Some(statement) if is_unchanged => {
                statement.is_in_session = !self.is_behind_pooler;
                let alias = if self.is_behind_pooler { &[] } else { name };
                let work = Work::of(statement);
                self.forward_renamed(bind, alias, work);
            }
            _ => {
                // A real error aborts an open transaction, as the server's own would.
                put(&mut self.to_server, EXECUTE, &[MISSING, &[0; 5]]);
                put(&mut self.to_server, SYNC, &[]);
                self.forward(&[], Work::Nothing, Kind::Stale);
            }
        }
    }

    /// Sends the checks of [`Intent::Guarded`], if that is the intent, and returns its `reads`.
    fn send_guard(&mut self, statement: Option<&[u8]>) -> Option<Reads> {
        let Intent::Guarded { guard, reads } = self.intent.take_if(|it| it.is_guarded())? else {
            return None;
        };
        self.outcome = Outcome::Answered;
        if self.status == Status::Aborted || (guard.is_none() && statement.is_none()) {
            return Some(reads);
        }
        let has_savepoint = self.status == Status::InTransaction;
        if has_savepoint {
            self.run(SAVEPOINT, Purpose::Savepoint);
        }
        if let Some(guard) = guard {
            self.to_server.extend_from_slice(&guard.parse);
            self.expect(PARSE_COMPLETE_TAG, Purpose::Guard { has_savepoint });
            if let Some(sql) = guard.query {
                self.run(&sql, Purpose::Guard { has_savepoint });
            }
        }
        if let Some(name) = statement {
            // This fails if the statement's columns have changed.
            put(&mut self.to_server, DESCRIBE, &[b"S", name, &[0]]);
            self.expect(ROW_DESCRIPTION_TAG, Purpose::Guard { has_savepoint });
        }
        if has_savepoint {
            self.run(RELEASE, Purpose::Savepoint);
        }
        Some(reads)
    }

    fn forward_renamed(&mut self, request: &[u8], statement: &[u8], work: Work) {
        let (bind, rest) = split_first(request);
        let (portal, after_portal) = split_string(bind);
        let values = split_string(after_portal).1;
        let bind = [portal, &[0], statement, &[0], values];
        put(&mut self.to_server, BIND, &bind);
        self.forward(rest, work, Kind::Plain);
    }

    pub(super) fn forward(&mut self, request: &[u8], work: Work, kind: Kind) {
        self.to_server.extend_from_slice(request);
        self.awaited.push_back(Step::Request(Request {
            work,
            kind,
            copy_in: None,
        }));
    }

    fn work_of(&mut self, sql: &[u8]) -> Work {
        match sql {
            [] => Work::Nothing,
            _ if self.facts.note_sql(sql) => Work::Read,
            _ => Work::Write,
        }
    }

    /// Passes on part of a `COPY`. The driver also ends one that never began, which is left out.
    fn copy(&mut self, part: &[u8]) {
        if let Some(Step::Request(request)) = self.awaited.back_mut() {
            if request.copy_in.is_some() {
                self.to_server.extend_from_slice(part);
            }
            request.copy_in.take_if(|_| part[0] != COPY_DATA);
        }
    }

    /// Ends a `COPY FROM STDIN` that the driver has walked away from.
    fn abandon_copy(&mut self) {
        let Some(Step::Request(request)) = self.awaited.back_mut() else {
            return;
        };
        if let Some(copy_in) = request.copy_in.take() {
            put(&mut self.to_server, COPY_FAIL, &[&[0]]);
            if copy_in.needs_sync {
                put(&mut self.to_server, SYNC, &[]);
            }
        }
    }
}

impl Intent {
    fn is_guarded(&self) -> bool {
        matches!(self, Self::Guarded { .. })
    }
}

impl Work {
    fn of(statement: &Prepared) -> Self {
        if statement.only_reads {
            Self::Read
        } else {
            Self::Write
        }
    }
}
