//! A session in the pool, and how it is pinged, reset and closed.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use parking_lot::MutexGuard;

use super::Error;
use super::error::StillSelected;
use super::refusal::classify;
use super::socket::{Deadline, Link, Mode};
use super::stream::Stream;
use crate::{Failure, Release};

/// The type of session that [`imap::ClientBuilder`] leads to, so code written for it works as is.
pub type Session = imap::Session<imap::Connection>;

/// A logged-in session. It derefs to [`Session`].
///
/// Once a read or write fails or times out, or a reply is left half read, every later command
/// fails, and the pool discards the session on its return.
pub struct Connection {
    session: Session,
    stream: Stream,
}

impl Connection {
    /// Takes over a session that has just been set up.
    pub(super) fn new(session: Session, stream: Stream, deadline: Deadline) -> imap::Result<Self> {
        let mut conn = Self { session, stream };
        conn.as_pool(deadline, |conn| {
            // Servers list UNSELECT only after the login.
            unless_refused(conn.send("CAPABILITY"))?;
            conn.deselect()
        })?;
        Ok(conn)
    }

    fn link(&self) -> MutexGuard<'_, Link> {
        self.stream.link.lock()
    }

    fn is_usable(&self) -> bool {
        self.link().is_usable()
    }

    /// Whether the server has neither said `BYE` nor closed the socket. It does not block.
    pub(super) fn looks_alive(&mut self) -> bool {
        self.stream.drain().is_ok() && self.is_usable()
    }

    /// Ends a loan, with no I/O.
    pub(super) fn release(&mut self) -> Release {
        self.clear_client();
        let link = self.link();
        let dialogue = &link.dialogue;
        let hung_up = dialogue.has_ended() && dialogue.irreversible() != Some("LOGOUT");
        if link.has_failed() || hung_up {
            Release::Broken
        } else if !dialogue.is_in_sync() || dialogue.irreversible().is_some() {
            Release::Retire
        } else if dialogue.needs_reset() {
            Release::Reset
        } else {
            Release::ResetIfIdle
        }
    }

    /// Deselects the mailbox, or pings if none is selected.
    pub(super) fn reset(&mut self, timeout: Duration) -> Result<(), Error> {
        if let Some(command) = self.link().dialogue.irreversible() {
            return Err(Error::Altered(command));
        }
        let outcome = self.as_pool(Deadline::after(timeout), |conn| {
            if conn.may_have_selection() {
                conn.deselect()
            } else {
                conn.send("NOOP")
            }
        });
        outcome.map_err(Error::Check)
    }

    /// Runs the pool's own commands, and leaves the session ready for a borrower.
    fn as_pool(
        &mut self,
        deadline: Deadline,
        commands: impl FnOnce(&mut Self) -> imap::Result<()>,
    ) -> imap::Result<()> {
        self.clear_client();
        self.link().mode = Mode::Pool(deadline);
        let outcome = commands(self);
        let mut link = self.link();
        link.mode = Mode::Borrower;
        link.dialogue.begin_loan();
        outcome
    }

    /// Clears what the crate keeps on this side.
    fn clear_client(&mut self) {
        self.session.debug = false;
        drop(self.session.take_all_unsolicited());
    }

    fn may_have_selection(&self) -> bool {
        self.link().dialogue.may_have_selection()
    }

    /// Never uses `CLOSE`, which expunges.
    fn deselect(&mut self) -> imap::Result<()> {
        if !self.may_have_selection() {
            return Ok(());
        }
        let offers = |name| self.link().dialogue.capabilities.has(name);
        if offers("UNSELECT") || offers("IMAP4rev2") {
            return self.send("UNSELECT");
        }
        self.examine_nothing()?;
        if !self.may_have_selection() {
            return Ok(());
        }
        // Without `[CLOSED]`, a `NO` can come from a server that was too busy to try. Only an `OK`
        // proves that the borrower's mailbox is gone, so the pool first selects one of its own.
        self.send("EXAMINE INBOX")?;
        self.examine_nothing()?;
        // CHECK needs a selected mailbox.
        if unless_refused(self.send("CHECK"))?.is_some() {
            return Err(StillSelected.into());
        }
        self.link().dialogue.on_deselected();
        Ok(())
    }

    /// A failed `EXAMINE` deselects, and expunges nothing (RFC 3501, 6.3.1 and 6.4.2).
    fn examine_nothing(&mut self) -> imap::Result<()> {
        match self.send("EXAMINE ebbpool-no-such-mailbox") {
            Err(imap::Error::No(_)) if !self.may_have_selection() || !self.was_throttled() => {
                Ok(())
            }
            Ok(()) | Err(imap::Error::No(_)) => Err(StillSelected.into()),
            Err(error) => Err(error),
        }
    }

    /// Whether the server said that it cannot take the last command for now.
    fn was_throttled(&self) -> bool {
        let link = self.link();
        classify(link.dialogue.refusal_reasons().unwrap_or_default()) != Failure::Permanent
    }

    fn send(&mut self, command: &str) -> imap::Result<()> {
        self.session.run_command_and_check_ok(command)
    }

    pub(super) fn close(mut self, timeout: Duration) {
        if self.is_usable() {
            // The socket closes either way.
            let _ = self.as_pool(Deadline::after(timeout), |conn| conn.send("LOGOUT"));
        }
    }
}

/// Turns the server's `NO` or `BAD` into `None`.
pub(super) fn unless_refused<T>(outcome: imap::Result<T>) -> imap::Result<Option<T>> {
    match outcome {
        Err(imap::Error::No(_) | imap::Error::Bad(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Deref for Connection {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl DerefMut for Connection {
    fn deref_mut(&mut self) -> &mut Session {
        &mut self.session
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("usable", &self.is_usable())
            .finish_non_exhaustive()
    }
}
