//! The query methods that ask the server to keep their plans.

use super::Connection;
use super::generic_client::sealed::Parts;
use super::generic_client::{GenericClient, query_methods};

/// The query methods of a connection or a transaction, with the server keeping each plan.
///
/// A plan lasts for the loan under [`Reset::Full`](super::Reset::Full), and across loans at the
/// lesser levels. A statement that a schema change made stale is prepared again, in a transaction
/// too. A statement that began to execute is never sent again.
#[derive(Debug)]
pub struct Cached<'a, C = Connection>(pub(super) &'a mut C);

impl<C: GenericClient> Cached<'_, C> {
    query_methods!(pub, Kept, Self::parts, str, []);

    #[track_caller]
    fn parts(&mut self) -> Parts<'_, C::Driver> {
        self.0.__parts()
    }
}
