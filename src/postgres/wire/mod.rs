//! The wire: a layer between the driver and its socket that sees every message.
//!
//! [`postgres::Client`] hides its socket, but hands it to a TLS connector. The pool's connector
//! returns a [`Stream`], which runs inside the client's own runtime. Through the [`Wire`] that it
//! shares, a connection learns the session's state, adds messages of its own and sets time limits.

mod facts;
mod message;
mod protocol;
mod splitter;
mod statements;
mod stream;
mod timers;

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

pub(super) use facts::{Key, Traces};
pub(super) use protocol::{Cleanup, Guard, Intent, Outcome, Reads, Refusal, Work};
pub(super) use stream::Stream;
pub(super) use timers::Timers;

/// A handle on one session's state. The lock is never contended: the stream runs only inside a
/// call of the driver's, on the thread that has the connection.
#[derive(Clone, Default)]
pub(super) struct Wire(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// A flush has left nothing to write and no timer, and the state has not been locked since.
    /// The driver flushes for every row that it streams.
    is_flushed: AtomicBool,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) protocol: protocol::Protocol,
    pub(super) timers: Timers,
}

impl Wire {
    /// The guard must be dropped before the next call of the driver's.
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.is_flushed.store(false, Relaxed);
        self.0.state.lock()
    }

    /// Applies `intent` to the request that `call` has the driver make.
    pub(super) fn with<T>(&self, intent: Intent, call: impl FnOnce() -> T) -> (T, Outcome) {
        /// A user's `ToSql` can panic, and the intent must not pass to a later request.
        struct Withdraw<'a>(&'a Wire);

        impl Drop for Withdraw<'_> {
            fn drop(&mut self) {
                self.0.lock().protocol.intent = None;
            }
        }

        let _withdraw = Withdraw(self);
        {
            let protocol = &mut self.lock().protocol;
            (protocol.intent, protocol.outcome) = (Some(intent), Outcome::Unsent);
        }
        let result = call();
        let outcome = mem::take(&mut self.lock().protocol.outcome);
        (result, outcome)
    }
}
