//! What a PostgreSQL pool lends.

use std::fmt;
use std::ops::{Deref, DerefMut};

use postgres::Client;

use super::cache::{Cache, Cached};

/// A [`Client`] with a cache of prepared statements.
pub struct Connection {
    pub(super) client: Client,
    pub(super) cache: Cache,
    /// Whether, since the last reset, a transaction may have begun or the session may have ended.
    pub(super) is_in_doubt: bool,
}

impl Connection {
    /// Runs statements through the cache: one round trip where `query(&str)` takes two.
    ///
    /// The cache keeps statements that read or write rows, and prepares any other each time.
    pub fn cached(&mut self) -> Cached<'_> {
        Cached(self)
    }

    /// Gives up the cache, for a connection that was detached from its pool.
    pub fn into_client(self) -> Client {
        self.client
    }
}

impl Deref for Connection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl DerefMut for Connection {
    fn deref_mut(&mut self) -> &mut Client {
        self.is_in_doubt = true;
        &mut self.client
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("closed", &self.client.is_closed())
            .field("cache", &self.cache)
            .finish()
    }
}
