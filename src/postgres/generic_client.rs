//! The trait for code that takes a connection or a transaction.

use postgres::types::{BorrowToSql, Type};
use postgres::{CopyInWriter, CopyOutReader, Error, Row, RowIter, SimpleQueryMessage, Statement};

use self::sealed::{Parts, Sealed};
use super::call::sealed::Source;
use super::call::{Call, Params, TypedParams};
use super::fast_path::{FastPath, Plan};
use super::wire::Intent;
use super::{Connection, Transaction};
use crate::{Manager, Pooled};

pub(super) mod sealed {
    use crate::postgres::fast_path::FastPath;

    /// The driver's client or transaction, and the fast path if it is pooled.
    #[derive(Debug)]
    pub struct Parts<'a, D> {
        pub(crate) driver: &'a mut D,
        pub(crate) fast_path: Option<&'a mut FastPath>,
    }

    pub trait Sealed {
        type Driver: postgres::GenericClient;

        #[track_caller]
        fn __parts(&mut self) -> Parts<'_, Self::Driver>;
    }
}

impl<'a, D: postgres::GenericClient> Parts<'a, D> {
    pub(super) fn run<C: Call>(
        self,
        source: Source<'_>,
        params: &Params<'_>,
        plan: Plan,
    ) -> Result<C::Output, Error> {
        match (source, self.fast_path) {
            (Source::Text(sql), Some(fast_path))
                if !fast_path.wire.lock().protocol.would_read_old_snapshot() =>
            {
                fast_path.run::<C>(self.driver, sql, params, plan)
            }
            (Source::Text(sql), _) => {
                let statement = self.driver.prepare(sql)?;
                C::prepared(self.driver, &statement, params)
            }
            (Source::Prepared(statement), _) => C::prepared(self.driver, statement, params),
        }
    }

    pub(super) fn transaction(self) -> Result<Transaction<'a>, Error> {
        let Self { driver, fast_path } = self;
        let begun = match &fast_path {
            Some(FastPath { wire, .. }) => wire.with(Intent::DeferBegin, || driver.transaction()).0,
            None => driver.transaction(),
        };
        Ok(Transaction::new(begun?, fast_path))
    }
}

/// Defines the four query methods. `$parts` gives a value's [`Parts`]. They take any
/// [`ToStatement`](super::ToStatement), or only `$query`.
macro_rules! query_methods {
    ($visibility:vis, $plan:ident, $parts:expr) => {
        query_methods!($visibility, $plan, $parts, T, [T: ?Sized + $crate::postgres::ToStatement]);
    };
    ($visibility:vis, $plan:ident, $parts:expr, $query:ty, $generics:tt) => {
        query_methods! {
            @each $visibility, $plan, $parts, $query, $generics;
            /// Returns all rows, like [`postgres::Client::query`].
            query: Query -> Vec<postgres::Row>;
            /// Returns the only row, like [`postgres::Client::query_one`].
            query_one: QueryOne -> postgres::Row;
            /// Returns the only row, if there is one, like [`postgres::Client::query_opt`].
            query_opt: QueryOpt -> Option<postgres::Row>;
            /// Returns the number of rows affected, like [`postgres::Client::execute`].
            execute: Execute -> u64;
        }
    };
    (@each $visibility:vis, $plan:ident, $parts:expr, $query:ty, $generics:tt;) => {};
    (
        @each $visibility:vis, $plan:ident, $parts:expr, $query:ty, [$($generics:tt)*];
        $(#[$doc:meta])* $name:ident: $call:ident -> $output:ty;
        $($rest:tt)*
    ) => {
        $(#[$doc])*
        ///
        /// # Errors
        ///
        /// Those of the driver's method.
        #[track_caller]
        $visibility fn $name<$($generics)*>(
            &mut self,
            query: &$query,
            params: &[&(dyn postgres::types::ToSql + Sync)],
        ) -> Result<$output, postgres::Error> {
            use $crate::postgres::{call, fast_path::Plan};
            let source = call::sealed::Sealed::__source(query);
            $parts(self).run::<call::$call>(source, params, Plan::$plan)
        }

        query_methods!(@each $visibility, $plan, $parts, $query, [$($generics)*]; $($rest)*);
    };
}
pub(super) use query_methods;

/// Defines methods that are the driver's own.
macro_rules! driver_methods {
    ($(
        fn $name:ident[$($generics:tt)*]($($argument:ident: $kind:ty),*) -> $output:ty
        $(where [$($bounds:tt)*])?;
    )*) => {$(
        #[doc = concat!("Like [`postgres::Client::", stringify!($name), "`].")]
        ///
        /// # Errors
        ///
        /// Those of the driver's method.
        #[track_caller]
        fn $name<$($generics)*>(&mut self, $($argument: $kind),*) -> Result<$output, Error>
        $(where $($bounds)*)?
        {
            postgres::GenericClient::$name(self.__parts().driver, $($argument),*)
        }
    )*};
}

/// A connection or a transaction, like [`postgres::GenericClient`], but on the fast path.
///
/// The driver's own client and transaction implement it too, and behave as they always do.
///
/// ```no_run
/// use ebbpool::postgres::{Connection, GenericClient};
///
/// fn stock(db: &mut impl GenericClient, item: i32) -> Result<i32, postgres::Error> {
///     Ok(db.query_one("SELECT stock FROM items WHERE id = $1", &[&item])?.get(0))
/// }
///
/// fn twice(conn: &mut Connection) -> Result<i32, postgres::Error> {
///     Ok(stock(conn, 7)? + stock(&mut conn.transaction()?, 7)?)
/// }
/// ```
pub trait GenericClient: Sealed {
    query_methods!(, Fresh, Self::__parts);

    driver_methods! {
        fn execute_typed[](query: &str, params: &TypedParams<'_>) -> u64;
        fn query_typed[](query: &str, params: &TypedParams<'_>) -> Vec<Row>;
        fn query_typed_one[](query: &str, params: &TypedParams<'_>) -> Row;
        fn query_typed_opt[](query: &str, params: &TypedParams<'_>) -> Option<Row>;
        fn query_typed_raw[P, I](query: &str, params: I) -> RowIter<'_>
            where [P: BorrowToSql, I: IntoIterator<Item = (P, Type)> + Sync + Send];
        fn query_raw[T, P, I](query: &T, params: I) -> RowIter<'_>
            where [
                T: ?Sized + postgres::ToStatement,
                P: BorrowToSql,
                I: IntoIterator<Item = P, IntoIter: ExactSizeIterator>
            ];
        fn prepare[](query: &str) -> Statement;
        fn prepare_typed[](query: &str, types: &[Type]) -> Statement;
        fn copy_in[T: ?Sized + postgres::ToStatement](query: &T) -> CopyInWriter<'_>;
        fn copy_out[T: ?Sized + postgres::ToStatement](query: &T) -> CopyOutReader<'_>;
        fn simple_query[](query: &str) -> Vec<SimpleQueryMessage>;
        fn batch_execute[](query: &str) -> ();
    }

    /// Begins a transaction, or a savepoint within one, like [`postgres::Client::transaction`].
    ///
    /// # Errors
    ///
    /// Those of the driver's method.
    #[track_caller]
    fn transaction(&mut self) -> Result<Transaction<'_>, Error> {
        self.__parts().transaction()
    }
}

impl GenericClient for Connection {}
impl GenericClient for Transaction<'_> {}
impl<M: Manager<Connection = Connection>> GenericClient for Pooled<M> {}
impl GenericClient for postgres::Client {}
impl GenericClient for postgres::Transaction<'_> {}

impl<M: Manager<Connection = Connection>> Sealed for Pooled<M> {
    type Driver = postgres::Client;

    fn __parts(&mut self) -> Parts<'_, Self::Driver> {
        (**self).__parts()
    }
}

impl Sealed for postgres::Client {
    type Driver = Self;

    fn __parts(&mut self) -> Parts<'_, Self> {
        unpooled(self)
    }
}

impl Sealed for postgres::Transaction<'_> {
    type Driver = Self;

    fn __parts(&mut self) -> Parts<'_, Self> {
        unpooled(self)
    }
}

fn unpooled<D>(driver: &mut D) -> Parts<'_, D> {
    Parts {
        driver,
        fast_path: None,
    }
}
