//! Transactions whose queries take the fast path.

use std::fmt;
use std::ops::{Deref, DerefMut};

use postgres::{Error, IsolationLevel};

use super::fast_path::FastPath;
use super::generic_client::query_methods;
use super::generic_client::sealed::{Parts, Sealed};
use super::{Cached, CancelToken};

/// A [`postgres::Transaction`] whose queries take one round trip. It derefs to that type for the
/// other methods, and rolls back when it is dropped.
pub struct Transaction<'a> {
    driver: postgres::Transaction<'a>,
    fast_path: Option<&'a mut FastPath>,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(
        driver: postgres::Transaction<'a>,
        fast_path: Option<&'a mut FastPath>,
    ) -> Self {
        Self { driver, fast_path }
    }

    query_methods!(pub, Fresh, Self::__parts);

    /// Runs statements whose plans the server keeps.
    pub fn cached(&mut self) -> Cached<'_, Self> {
        Cached(self)
    }

    /// Commits, like [`postgres::Transaction::commit`].
    ///
    /// # Errors
    ///
    /// Those of the driver's method.
    pub fn commit(self) -> Result<(), Error> {
        self.driver.commit()
    }

    /// Rolls back, like [`postgres::Transaction::rollback`].
    ///
    /// # Errors
    ///
    /// Those of the driver's method.
    pub fn rollback(self) -> Result<(), Error> {
        self.driver.rollback()
    }

    /// Begins a nested transaction, like [`postgres::Transaction::transaction`].
    ///
    /// # Errors
    ///
    /// Those of the driver's method.
    pub fn transaction(&mut self) -> Result<Transaction<'_>, Error> {
        self.__parts().transaction()
    }

    /// Begins a nested transaction with a name, like [`postgres::Transaction::savepoint`].
    ///
    /// # Errors
    ///
    /// Those of the driver's method.
    pub fn savepoint(&mut self, name: impl Into<String>) -> Result<Transaction<'_>, Error> {
        let Parts { driver, fast_path } = self.__parts();
        Ok(Transaction::new(driver.savepoint(name)?, fast_path))
    }

    /// A token that cancels this loan's running query from another thread.
    pub fn cancel_token(&self) -> CancelToken {
        match &self.fast_path {
            Some(fast_path) => fast_path.canceller.token(),
            None => CancelToken::unpooled(self.driver.cancel_token()),
        }
    }

    /// The driver's own transaction, for code that takes one by value.
    pub fn into_inner(self) -> postgres::Transaction<'a> {
        self.driver
    }
}

impl<'a> Sealed for Transaction<'a> {
    type Driver = postgres::Transaction<'a>;

    fn __parts(&mut self) -> Parts<'_, Self::Driver> {
        Parts {
            driver: &mut self.driver,
            fast_path: self.fast_path.as_deref_mut(),
        }
    }
}

impl<'a> Deref for Transaction<'a> {
    type Target = postgres::Transaction<'a>;

    fn deref(&self) -> &Self::Target {
        &self.driver
    }
}

impl DerefMut for Transaction<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.driver
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}

/// Sets a [`Transaction`]'s options, like [`postgres::TransactionBuilder`].
#[must_use = "a transaction begins only at `start`"]
pub struct TransactionBuilder<'a> {
    pub(super) driver: postgres::TransactionBuilder<'a>,
    pub(super) fast_path: Option<&'a mut FastPath>,
}

impl<'a> TransactionBuilder<'a> {
    /// Sets the isolation level.
    pub fn isolation_level(mut self, level: IsolationLevel) -> Self {
        self.driver = self.driver.isolation_level(level);
        self
    }

    /// Sets the access mode.
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.driver = self.driver.read_only(read_only);
        self
    }

    /// Sets whether a serializable, read-only transaction waits until it cannot fail to serialize.
    pub fn deferrable(mut self, deferrable: bool) -> Self {
        self.driver = self.driver.deferrable(deferrable);
        self
    }

    /// Begins the transaction. This takes a round trip, since the server may refuse an option.
    ///
    /// # Errors
    ///
    /// Those of [`postgres::TransactionBuilder::start`].
    pub fn start(self) -> Result<Transaction<'a>, Error> {
        Ok(Transaction::new(self.driver.start()?, self.fast_path))
    }
}

impl fmt::Debug for TransactionBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TransactionBuilder").finish_non_exhaustive()
    }
}
