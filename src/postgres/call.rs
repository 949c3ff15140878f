//! The four query methods that have a fast path, and the two kinds of statement that they take.

use postgres::types::{ToSql, Type};
use postgres::{Error, GenericClient, Row, Statement};

use super::wire::Reads;

pub(super) type Params<'a> = [&'a (dyn ToSql + Sync)];
pub(super) type TypedParams<'a> = [(&'a (dyn ToSql + Sync), Type)];

/// One of the driver's query methods, in its prepared and its unnamed form.
pub(super) trait Call {
    type Output;
    const READS: Reads;

    fn prepared(
        driver: &mut impl GenericClient,
        statement: &Statement,
        params: &Params<'_>,
    ) -> Result<Self::Output, Error>;

    fn unnamed(
        driver: &mut impl GenericClient,
        sql: &str,
        params: &TypedParams<'_>,
    ) -> Result<Self::Output, Error>;
}

macro_rules! calls {
    ($($name:ident: $prepared:ident, $unnamed:ident -> $output:ty, $reads:ident;)*) => {$(
        pub(super) struct $name;

        impl Call for $name {
            type Output = $output;
            const READS: Reads = Reads::$reads;

            fn prepared(
                driver: &mut impl GenericClient,
                statement: &Statement,
                params: &Params<'_>,
            ) -> Result<$output, Error> {
                driver.$prepared(statement, params)
            }

            fn unnamed(
                driver: &mut impl GenericClient,
                sql: &str,
                params: &TypedParams<'_>,
            ) -> Result<$output, Error> {
                driver.$unnamed(sql, params)
            }
        }
    )*};
}

calls! {
    Query: query, query_typed -> Vec<Row>, AllRows;
    QueryOne: query_one, query_typed_one -> Row, OneRow;
    QueryOpt: query_opt, query_typed_opt -> Option<Row>, OneRow;
    Execute: execute, execute_typed -> u64, NoRows;
}

/// SQL text or a prepared [`Statement`], like [`postgres::ToStatement`], which keeps the text to
/// itself.
pub trait ToStatement: postgres::ToStatement + sealed::Sealed {}

impl ToStatement for str {}
impl ToStatement for String {}
impl ToStatement for Statement {}

pub(super) mod sealed {
    use postgres::Statement;

    #[derive(Debug)]
    pub enum Source<'a> {
        Text(&'a str),
        Prepared(&'a Statement),
    }

    pub trait Sealed {
        fn __source(&self) -> Source<'_>;
    }

    impl Sealed for str {
        fn __source(&self) -> Source<'_> {
            Source::Text(self)
        }
    }

    impl Sealed for String {
        fn __source(&self) -> Source<'_> {
            Source::Text(self)
        }
    }

    impl Sealed for Statement {
        fn __source(&self) -> Source<'_> {
            Source::Prepared(self)
        }
    }
}
