//! What the core needs from whoever runs it, and what it asks them to do.

use std::error::Error as StdError;

use super::{Entry, Gate, Ledger, Slot};
use crate::error::{Error, Fault, SharedError};
use crate::insight::Event;
use crate::manager::Failure;
use crate::policy::Time;

/// Whoever runs the core: the engine on threads, or a simulation on virtual time. The core only
/// passes values of these types along.
pub(crate) trait Host: Sized {
    type Connection;
    type Error: StdError + Send + Sync + 'static;
    /// A borrower's way back to the pool.
    type Pool;
    /// Where a caller gets its answer.
    type Waiter: Clone;
    type IdleQueue: IdleQueue<Self>;
    /// A limit that pools share.
    type Limit;
    /// The way to [prompt](super::Core::prompt) a pool that shares it.
    type Peer: Clone;

    /// Runs `visit` while no other pool can use the ledger.
    fn with_ledger<R>(limit: &Self::Limit, visit: impl FnOnce(&mut Ledger<Self::Peer>) -> R) -> R;
}

/// All that the core shares with borrowers who do not take its lock.
pub(crate) trait IdleQueue<H: Host> {
    /// Claims a connection.
    fn take(&self) -> Option<Box<Entry<H>>>;
    /// Leaves a connection where this thread looks first. Hands one back if there is no room.
    fn put(&self, entry: Box<Entry<H>>) -> Result<(), Box<Entry<H>>>;
    /// Queues a connection for any thread. Hands it back if there is no room.
    fn send(&self, entry: Box<Entry<H>>) -> Result<(), Box<Entry<H>>>;
    /// How many are queued for any thread.
    fn queued(&self) -> usize;
    fn gate(&self) -> Gate;
    fn set_gate(&self, gate: Gate);
    fn epoch(&self) -> u64;
    fn set_epoch(&self, epoch: u64);
}

/// Two clocks, each with its own origin. The rough one lags by a kernel tick, and costs less.
pub(crate) trait Clock {
    fn exact(&self) -> Time;
    fn rough(&self) -> Time;
}

/// A reading of both clocks, the rough one first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub(crate) rough: Time,
    pub(crate) exact: Time,
}

impl Clock for Now {
    fn exact(&self) -> Time {
        self.exact
    }

    fn rough(&self) -> Time {
        self.rough
    }
}

/// What the host must do after a step. The core does not wait for any of it.
pub(crate) struct Effects<H: Host> {
    /// Callers to wake. One without an answer must call [`Core::poll`](super::Core::poll).
    pub(crate) wakes: Vec<(H::Waiter, Option<Answer<H>>)>,
    /// Calls into the manager. Each ends with [`Core::finish`](super::Core::finish).
    pub(crate) calls: Vec<(Slot, Task<H>)>,
    /// Pools of the same limit that have a slot to take or to give up.
    pub(crate) prompts: Vec<H::Peer>,
    pub(crate) events: Vec<Event>,
    /// Errors that the core is done with. Their destructors are user code.
    pub(crate) deferred_drops: Vec<SharedError>,
}

impl<H: Host> Default for Effects<H> {
    fn default() -> Self {
        Self {
            wakes: Vec::new(),
            calls: Vec::new(),
            prompts: Vec::new(),
            events: Vec::new(),
            deferred_drops: Vec::new(),
        }
    }
}

pub(crate) type Answer<H> = Result<Loan<H>, Error<<H as Host>::Error>>;

pub(crate) struct Loan<H: Host> {
    pub(crate) entry: Box<Entry<H>>,
    /// Whether it comes straight from a connect, a check or a reset.
    pub(crate) just_verified: bool,
}

/// A call into the manager.
pub(crate) enum Task<H: Host> {
    Connect,
    Check(Box<Entry<H>>),
    Reset(Box<Entry<H>>),
    Close(H::Connection),
}

/// How a [`Task`] ended. A *ping* is a check or a reset.
pub(crate) enum Outcome<H: Host> {
    Connected(H::Connection, H::Pool),
    ConnectFailed(Fault<H::Error>, Failure),
    Pinged(Box<Entry<H>>),
    PingFailed {
        entry: Box<Entry<H>>,
        error: SharedError,
        /// Whether the error concerns this connection alone.
        isolated: bool,
    },
    Closed,
}
