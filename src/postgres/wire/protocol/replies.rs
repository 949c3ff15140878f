//! What the wire does with each of the server's messages.

use std::{io, mem};

use bytes::BytesMut;
use postgres::error::SqlState;
use postgres::types::Type;
use postgres_protocol::message::backend::*;

use super::{
    CopyIn, Due, Kind, Outcome, Protocol, Purpose, Reads, Refusal, Request, Route, Status, Step,
    Work,
};
use crate::postgres::wire::message::{
    self, HEADER, ServerError, columns, put, put_error, put_ready, request,
};
use crate::postgres::wire::splitter::Piece;

/// Classes of error that stop any statement: the link, a conflict, resources, a lock, a
/// cancellation, the system. One that meets a guard is the request's own error.
const INTERRUPTIONS: [&str; 6] = ["08", "40", "53", "55", "57", "58"];

/// Classes of error that end a `COPY` only once the server has read from it: bad data, a broken
/// constraint, a cancellation.
const COPY_FAILURES: [&str; 3] = ["22", "23", "57"];

impl Protocol {
    /// Works through the bytes that have come from the server.
    ///
    /// # Errors
    ///
    /// The session must not be used again.
    pub(in crate::postgres::wire) fn read(&mut self) -> io::Result<()> {
        let mut splitter = mem::take(&mut self.from_server);
        while let Some(piece) = splitter.next()? {
            let bytes = match piece {
                Piece::Head(head) => {
                    self.facts.note_size(message::size(head).unwrap_or(0));
                    self.route = self.route_of(head[0], &head[HEADER..])?;
                    head
                }
                Piece::Tail(tail) => tail,
            };
            match (self.route, self.awaited.front_mut()) {
                (Route::Driver, _) => self.to_driver.extend_from_slice(bytes),
                (
                    Route::Held,
                    Some(Step::Request(Request {
                        kind: Kind::Held(reply, _),
                        ..
                    })),
                ) => reply.extend_from_slice(bytes),
                _ => {}
            }
        }
        self.from_server = splitter;
        self.dispatch_waiting();
        Ok(())
    }

    fn route_of(&mut self, tag: u8, body: &[u8]) -> io::Result<Route> {
        let purpose = self.awaited.front().and_then(Step::purpose);
        match tag {
            // The last borrower's.
            NOTIFICATION_RESPONSE_TAG if purpose == Some(Purpose::Discard) => {
                return Ok(Route::Nowhere);
            }
            // The request itself will raise it again.
            NOTICE_RESPONSE_TAG if matches!(purpose, Some(Purpose::Guard { .. })) => {
                return Ok(Route::Nowhere);
            }
            NOTIFICATION_RESPONSE_TAG | NOTICE_RESPONSE_TAG => return Ok(Route::Driver),
            PARAMETER_STATUS_TAG => {
                self.facts.note_parameter(body);
                // The blocking driver has no use for it.
                return Ok(Route::Nowhere);
            }
            BACKEND_KEY_DATA_TAG if self.status == Status::LoggingIn => {
                // The driver's own cancel token outlives a loan, so it must not hold the secret.
                self.facts.note_key(body);
                let process_id = self.facts.key.process_id.to_be_bytes();
                put(&mut self.to_driver, tag, &[&process_id, &[0; 4]]);
                return Ok(Route::Nowhere);
            }
            ERROR_RESPONSE_TAG if ServerError(body).is_fatal() => {
                self.facts.is_ending = true;
                return Ok(Route::Driver);
            }
            READY_FOR_QUERY_TAG => {
                self.status = match body {
                    b"I" => Status::Idle,
                    b"T" => Status::InTransaction,
                    _ => Status::Aborted,
                };
            }
            _ => {}
        }
        match self.awaited.front() {
            // The login, or a message that nobody asked for, at which the driver gives up.
            None => Ok(Route::Driver),
            Some(Step::Request(_)) => Ok(self.reply_to_request(tag, body)),
            Some(Step::Restore { .. }) => Ok(self.reply_to_restore(tag, body)),
            Some(&Step::Own { purpose, .. }) if tag == ERROR_RESPONSE_TAG => {
                self.own_step_failed(purpose, ServerError(body))
            }
            Some(&Step::Own { until, .. }) => {
                if tag == until || (tag, until) == (NO_DATA_TAG, ROW_DESCRIPTION_TAG) {
                    self.awaited.pop_front();
                }
                Ok(Route::Nowhere)
            }
        }
    }

    fn own_step_failed(&mut self, purpose: Purpose, error: ServerError<'_>) -> io::Result<Route> {
        let refusal = match purpose {
            Purpose::Discard if error.is_in(&INTERRUPTIONS) => Refusal::Interrupted,
            Purpose::Discard => Refusal::Discard,
            Purpose::Script { .. } => Refusal::Script,
            Purpose::Deferred => Refusal::Deferred,
            Purpose::Savepoint | Purpose::Guard { .. } => {
                // The server skips the rest, up to the request's Sync.
                self.awaited.clear();
                self.forward(&[], Work::Nothing, Kind::Plain);
                match purpose {
                    Purpose::Guard { has_savepoint } if !error.is_in(&INTERRUPTIONS) => {
                        self.outcome = Outcome::Refused;
                        self.due = has_savepoint.then_some(Due::UndoGuard);
                    }
                    _ => {}
                }
                return Ok(Route::Driver);
            }
        };
        Err(io::Error::other(refusal(error.text())))
    }

    fn reply_to_restore(&mut self, tag: u8, body: &[u8]) -> Route {
        match tag {
            ERROR_RESPONSE_TAG => {
                self.awaited.pop_front();
                put(&mut self.to_server, request::SYNC, &[]);
                self.forward(&[], Work::Nothing, Kind::Plain);
                return Route::Driver;
            }
            ROW_DESCRIPTION_TAG | NO_DATA_TAG => {
                if let Some(Step::Restore { name, bind }) = self.awaited.pop_front() {
                    let is_unchanged = (self.statements.get(&name))
                        .is_some_and(|old| old.columns == columns(body).collect::<Vec<_>>());
                    self.finish_restore(&name, &bind, is_unchanged);
                }
            }
            _ => {}
        }
        Route::Nowhere
    }

    fn reply_to_request(&mut self, tag: u8, body: &[u8]) -> Route {
        let Some(Step::Request(request)) = self.awaited.front_mut() else {
            return Route::Driver;
        };
        if matches!(&request.kind, Kind::Held(reply, Reads::OneRow) if has_two_rows(reply)) {
            // The call fails whatever the rows hold, so they need no columns and no look-up.
            for tag in [ROW_DESCRIPTION_TAG, DATA_ROW_TAG, DATA_ROW_TAG] {
                put(&mut self.to_driver, tag, &[&[0; 2]]);
            }
            request.kind = Kind::Plain;
        }
        match (tag, &mut request.kind) {
            (READY_FOR_QUERY_TAG, Kind::Held(reply, _)) => {
                let mut reply = mem::take(reply);
                let description = reply.len() - message::split_first(&reply).1.len();
                self.to_driver.extend_from_slice(&reply[..description]);
                put_ready(&mut reply);
                self.outcome = Outcome::Held(reply);
                self.awaited.pop_front();
            }
            (READY_FOR_QUERY_TAG, _) => drop(self.awaited.pop_front()),
            (ERROR_RESPONSE_TAG, Kind::Stale) => {
                let code = SqlState::FEATURE_NOT_SUPPORTED.code();
                let why = "cached plan must not change result type";
                put_error(&mut self.to_driver, code, why);
                return Route::Nowhere;
            }
            (ERROR_RESPONSE_TAG, kind) => {
                (*kind, request.work) = (Kind::Plain, Work::Nothing);
                let error = ServerError(body);
                // A COPY has two Syncs, and the server ignores the first only if it reads on.
                self.facts.is_spent |= request.copy_in.is_some() && !error.is_in(&COPY_FAILURES);
                if error.is_in(&[SqlState::INVALID_SQL_STATEMENT_NAME.code()]) {
                    self.note_deallocation();
                }
            }
            (_, Kind::Held(..)) => return Route::Held,
            (COMMAND_COMPLETE_TAG, _) if matches!(body, b"DISCARD ALL\0" | b"DEALLOCATE ALL\0") => {
                self.note_deallocation();
            }
            (COPY_IN_RESPONSE_TAG, kind) => {
                let needs_sync = !matches!(kind, Kind::Simple);
                request.copy_in = Some(CopyIn { needs_sync });
            }
            (PARAMETER_DESCRIPTION_TAG, Kind::Prepare(_, statement)) => {
                statement.parameters = body.into();
            }
            (ROW_DESCRIPTION_TAG | NO_DATA_TAG, Kind::Prepare(name, statement)) => {
                statement.columns = columns(body).collect();
                statement.is_in_session = !self.is_behind_pooler;
                (self.statements).insert(mem::take(name), mem::take(statement));
                request.kind = Kind::Plain;
            }
            (ROW_DESCRIPTION_TAG, Kind::Unnamed(None)) => {
                custom_types(body).for_each(|oid| self.facts.note_streamed_type(oid));
            }
            (ROW_DESCRIPTION_TAG, &mut Kind::Unnamed(Some(reads)))
                if reads != Reads::NoRows && custom_types(body).next().is_some() =>
            {
                request.kind = Kind::Held(BytesMut::new(), reads);
                return Route::Held;
            }
            _ => {}
        }
        Route::Driver
    }
}

fn custom_types(description: &[u8]) -> impl Iterator<Item = u32> {
    let types = columns(description).map(|column| column.type_oid);
    types.filter(|&oid| Type::from_oid(oid).is_none())
}

/// `reply` starts with its RowDescription.
fn has_two_rows(reply: &[u8]) -> bool {
    let rows = message::split_first(reply).1;
    message::split_first(rows).1.first() == Some(&DATA_ROW_TAG)
}
