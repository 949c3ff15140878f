//! A client with the wire under it, and what the pool does to one between loans.

use std::sync::Arc;
use std::time::{Duration, Instant};

use postgres::fallible_iterator::FallibleIterator;
use postgres::types::{Kind, Type};
use postgres::{Client, Error, SimpleQueryMessage};

use super::cancel::Canceller;
use super::wire::{Cleanup, Intent, Timers, Traces, Wire, Work};

/// How long the server has to answer a cancel request. The request needs a connection of its own,
/// so the time that the login took is added, up to as much again.
const CANCEL_GRACE: Duration = Duration::from_millis(250);

/// How long a read that its borrower left may run on before it is cancelled.
const READ_GRACE: Duration = Duration::from_millis(100);

/// A look takes microseconds, unless a leaked `RowIter` keeps the driver from reading.
const LOOK_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Session {
    pub(super) client: Client,
    pub(super) wire: Wire,
    pub(super) canceller: Arc<Canceller>,
    login_time: Duration,
}

impl Session {
    /// Takes a client that has just logged in, and ends the time limit of that.
    pub(super) fn new(
        client: Client,
        wire: Wire,
        canceller: Arc<Canceller>,
        login_time: Duration,
    ) -> Result<Self, Error> {
        let mut session = Self {
            client,
            wire,
            canceller,
            login_time,
        };
        let key = session.wire.lock().protocol.facts.key;
        session.canceller.key.get_or_init(|| key);
        let probe = "SELECT pg_catalog.pg_backend_pid(); SHOW default_transaction_isolation";
        let mut answers = session.column(probe)?.into_iter();
        let mut state = session.wire.lock();
        // A pooler makes up a key of its own.
        state.protocol.is_behind_pooler = answers.next() != Some(key.process_id.to_string());
        state.protocol.facts.may_default_to_snapshots =
            answers.any(|it| !it.ends_with("committed"));
        state.timers = Timers::default();
        drop(state);
        Ok(session)
    }

    /// The value that the server last reported for a parameter, such as `in_hot_standby`.
    pub(super) fn parameter(&self, name: &str) -> Option<String> {
        let state = self.wire.lock();
        state.protocol.facts.parameter(name).map(str::to_owned)
    }

    pub(super) fn is_behind_pooler(&self) -> bool {
        self.wire.lock().protocol.is_behind_pooler
    }

    /// The first column of what `sql` returns, as text.
    pub(super) fn column(&mut self, sql: &str) -> Result<Vec<String>, Error> {
        let first = |reply: &SimpleQueryMessage| match reply {
            SimpleQueryMessage::Row(row) => Some(row.try_get(0).ok()??.to_owned()),
            _ => None,
        };
        let replies = self.client.simple_query(sql)?;
        Ok(replies.iter().filter_map(first).collect())
    }

    /// Has the driver forget its definitions of types, and look up at once those that it streams.
    /// Returns `false`, having done nothing, if a look-up could not run now.
    pub(super) fn refresh_types(&mut self) -> bool {
        let mut state = self.wire.lock();
        let protocol = &mut state.protocol;
        let is_taken = protocol.is_in_transaction() || protocol.is_busy() || protocol.is_expired;
        if is_taken && !protocol.facts.streamed_types.is_empty() {
            return false;
        }
        let mut streamed = std::mem::take(&mut protocol.facts.streamed_types);
        drop(state);
        self.client.clear_type_cache();
        // Only the number is sent. The look-up of a type that has been dropped fails.
        streamed.retain(|&oid| {
            let kind = Type::new(String::new(), oid, Kind::Simple, String::new());
            self.client.prepare_typed("SELECT", &[kind]).is_ok()
        });
        self.wire.lock().protocol.facts.streamed_types = streamed;
        true
    }

    /// Runs `work` for the pool, and closes the socket if it takes longer than `timeout`.
    pub(super) fn within<T>(&mut self, timeout: Duration, work: impl FnOnce(&mut Self) -> T) -> T {
        self.close_in(timeout);
        let result = work(self);
        self.lift_limits();
        result
    }

    pub(super) fn lift_limits(&self) {
        self.wire.lock().timers = Timers::default();
    }

    pub(super) fn close_in(&self, timeout: Duration) {
        self.wire.lock().timers.close_at = Instant::now().checked_add(timeout);
    }

    pub(super) fn set_deadline(&self, deadline: Instant) {
        let grace = CANCEL_GRACE + self.login_time.min(CANCEL_GRACE);
        self.wire.lock().timers.deadline = Some((deadline, grace));
    }

    /// Lifts the borrower's deadline and disarms its cancel tokens. Returns whether either acted.
    pub(super) fn end_loan(&self) -> bool {
        let mut state = self.wire.lock();
        state.timers = Timers::default();
        self.canceller.end_loan() | std::mem::take(&mut state.protocol.is_expired)
    }

    /// Has the driver read what has arrived and write what waits. It waits for nothing but the end
    /// of a request that is under way.
    fn look(&mut self) -> Result<(), Error> {
        let client = &mut self.client;
        self.wire.with(Intent::Look, || client.check_connection()).0
    }

    fn brief_look(&mut self) -> Result<(), Error> {
        let limit = Some(Instant::now() + LOOK_TIMEOUT);
        let outer_limit = std::mem::replace(&mut self.wire.lock().timers.close_at, limit);
        let result = self.look();
        self.wire.lock().timers.close_at = outer_limit;
        result
    }

    pub(super) fn looks_alive(&mut self) -> bool {
        self.brief_look().is_ok() && !self.is_dead()
    }

    pub(super) fn is_dead(&self) -> bool {
        self.client.is_closed() || self.wire.lock().protocol.facts.is_ending
    }

    /// Waits for the end of a request that the borrower left, and cancels one that takes long. A
    /// write gets half of `timeout`, since the driver alone would have let it commit.
    pub(super) fn finish_request(&mut self, timeout: Duration) -> Result<(), Error> {
        let mut state = self.wire.lock();
        let work = state.protocol.work();
        let grace = match work {
            Work::Write => timeout / 2,
            Work::Read | Work::Nothing => READ_GRACE.min(timeout / 2),
        };
        let cancel_at = Instant::now().checked_add(grace);
        state.timers.cancel_at = cancel_at;
        drop(state);
        let result = self.look();
        // The timer moves on when it fires.
        if self.wire.lock().timers.cancel_at.take() != cancel_at && work != Work::Nothing {
            log::warn!(
                target: "ebbpool",
                "a statement was still running {grace:?} after its connection was returned, and \
                 was cancelled with anything that it wrote"
            );
        }
        result
    }

    /// Sends `cleanup` without waiting for its reply, for a session that is neither busy nor in a
    /// transaction.
    pub(super) fn clean(&mut self, cleanup: &Cleanup) -> Result<(), Error> {
        self.wire.lock().protocol.clean(cleanup);
        if cleanup.statements.is_empty() {
            return self.brief_look();
        }
        // Asking for one notification more than the driver has also makes it write.
        self.client.notifications().iter().count().map(drop)
    }

    /// Makes a round trip that leaves the session as clean as it was.
    pub(super) fn ping(&mut self) -> Result<(), Error> {
        let traces = self.traces();
        self.client.batch_execute("")?;
        self.wire.lock().protocol.facts.traces = traces;
        Ok(())
    }

    pub(super) fn traces(&self) -> Traces {
        self.wire.lock().protocol.facts.traces
    }

    pub(super) fn close(mut self, timeout: Duration) {
        self.end_loan();
        self.close_in(timeout);
        // The server would run a query to its end before it noticed the close.
        if self.wire.lock().protocol.is_busy() {
            let _ = self.finish_request(timeout);
        }
    }
}
