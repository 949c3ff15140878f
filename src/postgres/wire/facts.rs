//! What the wire has learned about its session.

use std::collections::{HashMap, HashSet};

use super::message::split_string;
use crate::postgres::sql;

/// The driver's buffers never shrink, so a session that carried a larger message is replaced.
const LARGE_MESSAGE: usize = 8 << 20;

/// PostgreSQL reports about 15 parameters. These limits are for a peer that reports without end.
const MOST_PARAMETERS: usize = 128;
const LONGEST_PARAMETER: usize = 4096;
const MOST_STREAMED_TYPES: usize = 1024;

/// What a cancel request must quote.
#[derive(Clone, Copy, Default)]
pub(crate) struct Key {
    pub(crate) process_id: i32,
    pub(crate) secret: i32,
}

/// What has happened in a session since it was last made clean.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Traces {
    /// A request has reached the server.
    pub(crate) was_used: bool,
    /// A statement may have left something that `DISCARD ALL` does not clear.
    pub(crate) outlast_reset: bool,
}

#[derive(Default)]
pub(crate) struct Facts {
    pub(crate) key: Key,
    pub(crate) traces: Traces,
    /// The session works, but should not be lent again.
    pub(crate) is_spent: bool,
    /// A very large message has passed since this was last cleared.
    pub(crate) carried_large_message: bool,
    /// The server has said that it is closing the connection.
    pub(crate) is_ending: bool,
    /// The default isolation level may be above read committed.
    pub(crate) may_default_to_snapshots: bool,
    /// Changes whenever the same SQL may have come to mean something else in this session.
    pub(crate) generation: u64,
    /// The custom types that `query_typed` has returned. The driver deadlocks if it must look one
    /// up in the middle of a long result.
    pub(crate) streamed_types: HashSet<u32>,
    parameters: HashMap<String, String>,
}

impl Facts {
    pub(crate) fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }

    pub(super) fn note_parameter(&mut self, body: &[u8]) {
        self.generation += 1;
        let (name, rest) = split_string(body);
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let name = text(name);
        self.parameters.remove(&name);
        if self.parameters.len() < MOST_PARAMETERS && body.len() <= LONGEST_PARAMETER {
            self.parameters.insert(name, text(split_string(rest).0));
        }
    }

    pub(super) fn note_key(&mut self, body: &[u8]) {
        let number = |at| Some(i32::from_be_bytes(*body.get(at..)?.first_chunk()?));
        if let (Some(process_id), Some(secret)) = (number(0), number(4)) {
            self.key = Key { process_id, secret };
        }
    }

    pub(super) fn note_streamed_type(&mut self, oid: u32) {
        if self.streamed_types.len() < MOST_STREAMED_TYPES {
            self.streamed_types.insert(oid);
        }
    }

    pub(super) fn note_size(&mut self, size: usize) {
        self.carried_large_message |= size > LARGE_MESSAGE;
    }

    /// Returns whether `sql` only reads, as far as its text shows.
    pub(super) fn note_sql(&mut self, sql: &[u8]) -> bool {
        let effects = sql::Effects::of(std::str::from_utf8(sql).unwrap_or_default());
        self.traces.outlast_reset |= effects.outlast_reset;
        self.may_default_to_snapshots |= effects.raise_isolation;
        self.generation += u64::from(effects.redefine_names);
        !effects.write
    }
}
