//! What a PostgreSQL pool lends.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::panic::Location;
use std::time::{Duration, Instant};

use postgres::{Client, Error};

use super::fast_path::{DEFINITIONS_LAST, FastPath};
use super::generic_client::query_methods;
use super::generic_client::sealed::{Parts, Sealed};
use super::session::Session;
use super::wire::Cleanup;
use super::{Cached, CancelToken, Transaction, TransactionBuilder};

/// How long a busy connection keeps buffers that a very large message made grow, in case another
/// follows. Replacing it costs more than the message.
const LARGE_BUFFERS_LAST: Duration = Duration::from_secs(10);

/// A [`Client`] whose queries take one round trip. It derefs to that type for the other methods.
pub struct Connection {
    pub(super) session: Session,
    /// What follows each loan.
    pub(super) cleanup: Cleanup,
    /// The last call that was made outside a transaction, and so began any that is open.
    pub(super) last_call: Option<&'static Location<'static>>,
    /// Whether a deadline or a cancel request may have kept the borrower from ending a transaction.
    pub(super) was_interrupted: bool,
    fast_path: FastPath,
    definitions_expire: Instant,
    large_buffers_expire: Option<Instant>,
}

impl Connection {
    pub(super) fn new(session: Session, cleanup: Cleanup, kept_plans: usize) -> Self {
        Self {
            fast_path: FastPath::new(&session, kept_plans),
            session,
            cleanup,
            last_call: None,
            was_interrupted: false,
            definitions_expire: Instant::now() + DEFINITIONS_LAST,
            large_buffers_expire: None,
        }
    }

    /// When to replace this connection for its memory, if a very large message made that grow.
    /// A transaction that is passed on to the next borrower must end first.
    pub(super) fn large_buffers_expire(&mut self) -> Option<Instant> {
        let protocol = &mut self.session.wire.lock().protocol;
        if std::mem::take(&mut protocol.facts.carried_large_message) {
            self.large_buffers_expire = Some(Instant::now() + LARGE_BUFFERS_LAST);
        }
        (self.large_buffers_expire).filter(|_| !protocol.is_in_transaction())
    }

    query_methods!(pub, Fresh, Self::__parts);

    /// Runs statements whose plans the server keeps.
    pub fn cached(&mut self) -> Cached<'_> {
        Cached(self)
    }

    /// Begins a transaction, like [`Client::transaction`]. The server hears of it with the first
    /// statement.
    ///
    /// # Errors
    ///
    /// The connection is closed, or its deadline has passed.
    #[track_caller]
    pub fn transaction(&mut self) -> Result<Transaction<'_>, Error> {
        self.__parts().transaction()
    }

    /// Begins a transaction with options, like [`Client::build_transaction`].
    #[track_caller]
    pub fn build_transaction(&mut self) -> TransactionBuilder<'_> {
        let Parts { driver, fast_path } = self.__parts();
        let driver = driver.build_transaction();
        TransactionBuilder { driver, fast_path }
    }

    /// Ends every call of this loan at `deadline`.
    ///
    /// A query that is running then is cancelled on the server, and fails with SQLSTATE 57014. If
    /// the server does not answer within 250 to 500 ms, the socket is closed.
    /// Later calls fail without being sent, and a later deadline no longer changes that.
    pub fn set_deadline(&mut self, deadline: Instant) {
        self.session.set_deadline(deadline);
    }

    /// A token that cancels this loan's running query from another thread. The token of the
    /// driver's own [`Client`] does not work.
    pub fn cancel_token(&self) -> CancelToken {
        self.session.canceller.token()
    }

    /// The value that the server last reported for a parameter, such as `server_version` or
    /// `in_hot_standby`. A change arrives with the next reply.
    pub fn parameter(&self, name: &str) -> Option<String> {
        self.session.parameter(name)
    }

    /// The driver's own client, for code that needs that very type.
    #[track_caller]
    pub fn client(&mut self) -> &mut Client {
        self.__parts().driver
    }

    /// The driver's own client, for a connection that was detached from its pool.
    pub fn into_client(self) -> Client {
        self.session.client
    }
}

impl Sealed for Connection {
    type Driver = Client;

    fn __parts(&mut self) -> Parts<'_, Client> {
        if !self.session.wire.lock().protocol.is_in_transaction() {
            self.last_call = Some(Location::caller());
        }
        let now = Instant::now();
        if now >= self.definitions_expire && self.session.refresh_types() {
            self.definitions_expire = now + DEFINITIONS_LAST;
            self.fast_path.forget_definitions();
        }
        Parts {
            driver: &mut self.session.client,
            fast_path: Some(&mut self.fast_path),
        }
    }
}

impl Deref for Connection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.session.client
    }
}

impl DerefMut for Connection {
    #[track_caller]
    fn deref_mut(&mut self) -> &mut Client {
        self.client()
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("closed", &self.is_closed())
            .field("statements", &self.fast_path)
            .finish()
    }
}
