//! Prepared statements that outlive a borrower, and their recovery when they go stale.

use std::fmt;

use hashlink::LruCache;
use postgres::error::SqlState;
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::ToSql;
use postgres::{Error, Row, RowIter, Statement};

use super::Connection;
use super::sql::{is_about_rows, is_safe_to_keep};

type Params<'a> = [&'a (dyn ToSql + Sync)];
type Read<T> = fn(RowIter<'_>) -> Result<T, Error>;

/// One connection's prepared statements, by their text.
pub(super) struct Cache {
    statements: LruCache<Box<str>, Statement>,
    lost: bool,
}

impl Cache {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            statements: LruCache::new(capacity),
            lost: false,
        }
    }

    /// Whether the server has forgotten a statement. Then the driver's own type look-ups are
    /// gone as well, and it never prepares those again.
    pub(super) fn is_lost(&self) -> bool {
        self.lost
    }
}

impl fmt::Debug for Cache {
    // The statements are left out: their text can hold secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache")
            .field("len", &self.statements.len())
            .field("capacity", &self.statements.capacity())
            .finish_non_exhaustive()
    }
}

/// The query methods of a [`postgres::Client`], over its connection's statement cache.
///
/// A statement that a schema change made stale is prepared again, and the call succeeds. Inside a
/// transaction the server aborts first, so the call fails, and succeeds when the transaction is
/// retried. A statement that began to execute is never sent again.
///
/// Each method returns the errors of its namesake on [`postgres::Client`].
#[derive(Debug)]
pub struct Cached<'a>(pub(super) &'a mut Connection);

impl Cached<'_> {
    /// Returns all rows, like [`postgres::Client::query`].
    pub fn query(&mut self, sql: &str, params: &Params<'_>) -> Result<Vec<Row>, Error> {
        self.run(sql, params, |rows| rows.collect())
    }

    /// Returns the only row, like [`postgres::Client::query_one`].
    pub fn query_one(&mut self, sql: &str, params: &Params<'_>) -> Result<Row, Error> {
        self.query_opt(sql, params)?
            .map_or_else(|| self.wrong_row_count(), Ok)
    }

    /// Returns the only row, if there is one, like [`postgres::Client::query_opt`].
    pub fn query_opt(&mut self, sql: &str, params: &Params<'_>) -> Result<Option<Row>, Error> {
        let first_and_more = |rows: RowIter<'_>| {
            // The driver reports a closed connection if it is read past the end.
            let mut rows = rows.fuse();
            Ok((rows.next()?, rows.count()?))
        };
        match self.run(sql, params, first_and_more)? {
            (first, 0) => Ok(first),
            _ => self.wrong_row_count().map(Some),
        }
    }

    /// Returns the number of rows affected, like [`postgres::Client::execute`].
    pub fn execute(&mut self, sql: &str, params: &Params<'_>) -> Result<u64, Error> {
        self.run(sql, params, |mut rows| {
            while rows.next()?.is_some() {}
            Ok(rows.rows_affected().unwrap_or(0))
        })
    }

    /// The driver's error for this has no constructor, so ask for one row of the empty query.
    fn wrong_row_count(&mut self) -> Result<Row, Error> {
        self.0.client.query_typed_one("", &[])
    }

    fn run<T>(&mut self, sql: &str, params: &Params<'_>, read: Read<T>) -> Result<T, Error> {
        let result = self.bind_and_read(sql, params, read);
        // A fatal error can arrive before the driver sees the connection close.
        self.0.is_in_doubt |= result.is_err() || !is_about_rows(sql);
        result
    }

    /// `query_raw` returns once the server has bound the parameters, and errors of execution come
    /// from its rows. That line, not an error's code, decides what may be tried again.
    fn bind_and_read<T>(
        &mut self,
        sql: &str,
        params: &Params<'_>,
        read: Read<T>,
    ) -> Result<T, Error> {
        let Connection { client, cache, .. } = self.0;
        let mut stale = None;
        if let Some(statement) = cache.statements.get(sql) {
            match client.query_raw(statement, params.iter().copied()) {
                Ok(rows) => return read(rows),
                Err(error) if may_be_stale(&error) => stale = Some(error),
                Err(error) => return Err(error),
            }
        }
        if let Some(error) = &stale {
            cache.lost |= is_unknown_statement(error);
            // Others are likely stale too, and each could cost a borrower a transaction.
            cache.statements.clear();
            client.clear_type_cache();
        }

        let statement = client.prepare(sql).map_err(|error| {
            cache.lost |= is_unknown_statement(&error);
            let aborted = error.code() == Some(&SqlState::IN_FAILED_SQL_TRANSACTION);
            stale
                .filter(|_| aborted || error.is_closed())
                .unwrap_or(error)
        })?;
        if is_safe_to_keep(sql) {
            cache.statements.insert(sql.into(), statement.clone());
        }
        read(client.query_raw(&statement, params.iter().copied())?)
    }
}

pub(super) fn is_unknown_statement(error: &Error) -> bool {
    error.code() == Some(&SqlState::INVALID_SQL_STATEMENT_NAME)
}

/// Whether preparing again could cure an error met while binding.
fn may_be_stale(error: &Error) -> bool {
    match error.code() {
        Some(&SqlState::INSUFFICIENT_PRIVILEGE) => false,
        // A changed result, a forgotten statement, an unfit parameter type, a dropped type.
        Some(code) => matches!(code.code().get(..2), Some("0A" | "26" | "42" | "XX")),
        // The driver refuses values that do not fit the parameter types it remembers. After
        // an I/O error it is closed, and sends nothing more.
        None => true,
    }
}
