//! Makes a [`Pooled`] diesel connection a diesel connection itself, as r2d2's guard is.
//!
//! ```
//! use diesel::prelude::*;
//! use diesel::r2d2::{ConnectionManager, R2D2Connection};
//! use ebbpool::{Pool, r2d2::Adapter};
//!
//! fn clear<C>(url: &str) -> Result<(), Box<dyn std::error::Error>>
//! where
//!     C: R2D2Connection<Backend = diesel::pg::Pg> + 'static,
//! {
//!     let pool = Pool::builder(Adapter::new(ConnectionManager::<C>::new(url))).build()?;
//!     let mut conn = pool.get()?;
//!     conn.transaction(|conn| diesel::sql_query("DELETE FROM tides").execute(conn))?;
//!     Ok(())
//! }
//! ```
//!
//! Queries, transactions, `save_changes`, `copy_from` and migrations all take `&mut conn`. Only
//! `copy_to` needs `&mut *conn`, because diesel keeps its trait private.

use diesel::connection::{
    CacheSize, Connection, ConnectionSealed, Instrumentation, LoadConnection, SimpleConnection,
    TransactionManager, TransactionManagerStatus,
};
use diesel::expression::QueryMetadata;
use diesel::migration::MigrationConnection;
use diesel::pg::{CopyFromQuery, Pg};
use diesel::prelude::ExecuteCopyFromDsl;
use diesel::query_builder::{Query, QueryFragment, QueryId};
use diesel::query_dsl::UpdateAndFetchResults;
use diesel::{ConnectionError, ConnectionResult, QueryResult};

use crate::{Manager, Pooled};

/// The transaction manager of the connection that a pool lends.
type Inner<M> = <<M as Manager>::Connection as Connection>::TransactionManager;

/// The transaction manager of a [`Pooled`]. It hands each call to the connection's own.
#[derive(Debug)]
#[non_exhaustive]
pub struct Transactions;

impl<M: Manager<Connection: Connection>> TransactionManager<Pooled<M>> for Transactions {
    type TransactionStateData =
        <Inner<M> as TransactionManager<M::Connection>>::TransactionStateData;

    fn begin_transaction(conn: &mut Pooled<M>) -> QueryResult<()> {
        Inner::<M>::begin_transaction(conn)
    }

    fn rollback_transaction(conn: &mut Pooled<M>) -> QueryResult<()> {
        Inner::<M>::rollback_transaction(conn)
    }

    fn commit_transaction(conn: &mut Pooled<M>) -> QueryResult<()> {
        Inner::<M>::commit_transaction(conn)
    }

    fn transaction_manager_status_mut(conn: &mut Pooled<M>) -> &mut TransactionManagerStatus {
        Inner::<M>::transaction_manager_status_mut(conn)
    }
}

impl<M: Manager<Connection: Connection>> ConnectionSealed for Pooled<M> {}

impl<M: Manager<Connection: Connection>> SimpleConnection for Pooled<M> {
    fn batch_execute(&mut self, query: &str) -> QueryResult<()> {
        M::Connection::batch_execute(self, query)
    }
}

impl<M: Manager<Connection: Connection>> Connection for Pooled<M> {
    type Backend = <M::Connection as Connection>::Backend;
    type TransactionManager = Transactions;

    fn establish(_url: &str) -> ConnectionResult<Self> {
        let reason = "a pooled connection comes from `Pool::get`, not from a URL";
        Err(ConnectionError::BadConnection(reason.into()))
    }

    fn begin_test_transaction(&mut self) -> QueryResult<()> {
        M::Connection::begin_test_transaction(self)
    }

    fn execute_returning_count<T>(&mut self, source: &T) -> QueryResult<usize>
    where
        T: QueryFragment<Self::Backend> + QueryId,
    {
        M::Connection::execute_returning_count(self, source)
    }

    fn transaction_state(
        &mut self,
    ) -> &mut <Transactions as TransactionManager<Self>>::TransactionStateData {
        M::Connection::transaction_state(self)
    }

    fn instrumentation(&mut self) -> &mut dyn Instrumentation {
        M::Connection::instrumentation(self)
    }

    fn set_instrumentation(&mut self, instrumentation: impl Instrumentation) {
        M::Connection::set_instrumentation(self, instrumentation);
    }

    fn set_prepared_statement_cache_size(&mut self, size: CacheSize) {
        M::Connection::set_prepared_statement_cache_size(self, size);
    }
}

impl<Mode, M: Manager<Connection: LoadConnection<Mode>>> LoadConnection<Mode> for Pooled<M> {
    type Cursor<'conn, 'query> = <M::Connection as LoadConnection<Mode>>::Cursor<'conn, 'query>;
    type Row<'conn, 'query> = <M::Connection as LoadConnection<Mode>>::Row<'conn, 'query>;

    fn load<'conn, 'query, T>(
        &'conn mut self,
        source: T,
    ) -> QueryResult<Self::Cursor<'conn, 'query>>
    where
        T: Query + QueryFragment<Self::Backend> + QueryId + 'query,
        Self::Backend: QueryMetadata<T::SqlType>,
    {
        M::Connection::load(self, source)
    }
}

impl<M: Manager<Connection: MigrationConnection>> MigrationConnection for Pooled<M> {
    fn setup(&mut self) -> QueryResult<usize> {
        M::Connection::setup(self)
    }
}

impl<Changes, Row, M> UpdateAndFetchResults<Changes, Row> for Pooled<M>
where
    M: Manager<Connection: UpdateAndFetchResults<Changes, Row>>,
{
    fn update_and_fetch(&mut self, changes: Changes) -> QueryResult<Row> {
        M::Connection::update_and_fetch(self, changes)
    }
}

impl<Table, Source, M> ExecuteCopyFromDsl<Pooled<M>> for CopyFromQuery<Table, Source>
where
    M: Manager<Connection: Connection<Backend = Pg>>,
    Self: ExecuteCopyFromDsl<M::Connection>,
{
    type Error = <Self as ExecuteCopyFromDsl<M::Connection>>::Error;

    fn execute(self, conn: &mut Pooled<M>) -> Result<usize, Self::Error> {
        ExecuteCopyFromDsl::<M::Connection>::execute(self, conn)
    }
}
