//! A borrowed connection.

use std::fmt;
use std::ops::{Deref, DerefMut};

use crate::engine::Entry;
use crate::manager::Manager;

/// A connection on loan from a [`Pool`](crate::Pool). Dropping it returns it, at once.
///
/// The reset runs afterwards, on a worker, so a lock that the session holds can outlive the drop by
/// a round trip. A connection that is dropped during a panic is closed, unless its manager
/// [holds data](Manager::holds_data).
///
/// Its own functions are called as `Pooled::discard(conn)`, so that they hide none of the
/// connection's.
#[must_use = "dropping a connection returns it to the pool"]
pub struct Pooled<M: Manager>(Option<Box<Entry<M>>>);

const HELD: &str = "a guard has its connection until it is consumed";

impl<M: Manager> Pooled<M> {
    pub(crate) fn new(entry: Box<Entry<M>>) -> Self {
        Self(Some(entry))
    }

    /// Closes the connection, on a worker, instead of returning it.
    pub fn discard(mut conn: Self) {
        conn.0.take().expect(HELD).discard();
    }

    /// Keeps the connection for good. The pool may open another in its place.
    #[must_use = "dropping a detached connection closes it on this thread; see `discard`"]
    pub fn detach(mut conn: Self) -> M::Connection {
        conn.0.take().expect(HELD).detach()
    }
}

impl<M: Manager> Drop for Pooled<M> {
    #[inline]
    fn drop(&mut self) {
        if let Some(entry) = self.0.take() {
            entry.release();
        }
    }
}

impl<M: Manager> Deref for Pooled<M> {
    type Target = M::Connection;

    #[inline]
    fn deref(&self) -> &M::Connection {
        &self.0.as_ref().expect(HELD).conn
    }
}

impl<M: Manager> DerefMut for Pooled<M> {
    #[inline]
    fn deref_mut(&mut self) -> &mut M::Connection {
        &mut self.0.as_mut().expect(HELD).conn
    }
}

/// Leaves the connection out: a driver's `Debug` may show a secret.
impl<M: Manager> fmt::Debug for Pooled<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pooled").finish_non_exhaustive()
    }
}
