//! A session in the pool, and how it is pinged, reset and closed.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use super::Error;
use super::dialogue::Traces;
use super::socket::{Deadline, SharedLink};
use crate::Release;

/// The type of session that [`imap::ClientBuilder`] leads to, so code written for it works as is.
pub type Session = imap::Session<imap::Connection>;

/// A failed `EXAMINE` deselects, and expunges nothing (RFC 3501, 6.3.1 and 6.4.2).
const EXAMINE_NOTHING: &str = "EXAMINE ebbpool-no-such-mailbox";

/// A session with nothing to clear is pinged at most this often. That spares a busy server half of
/// its commands, and keeps the pool's proof of life so fresh that no caller waits for a ping.
const PING_INTERVAL: Duration = Duration::from_millis(100);

/// A logged-in session. It derefs to [`Session`].
///
/// Once a read or write fails or times out, or a reply is left half read, every later command
/// fails, and the pool discards the session on its return.
pub struct Connection {
    session: Session,
    link: SharedLink,
    has_unselect: bool,
    pinged: Instant,
}

impl Connection {
    /// Takes over a session that has just been set up.
    pub(super) fn new(mut session: Session, link: SharedLink) -> imap::Result<Self> {
        // Servers list UNSELECT only after the login.
        let offered = session.capabilities()?;
        let has_unselect = offered.has_str("UNSELECT") || offered.has_str("IMAP4rev2");
        let mut conn = Self {
            session,
            link,
            has_unselect,
            pinged: Instant::now(),
        };
        if conn.forget().selected {
            conn.deselect()?;
        }
        conn.forget();
        conn.link.lock().deadline = None;
        Ok(conn)
    }

    fn is_sound(&self) -> bool {
        self.link.lock().is_sound()
    }

    /// Ends a loan, with no I/O.
    pub(super) fn release(&mut self) -> Release {
        if !self.is_sound() {
            Release::Broken
        } else if self.pinged.elapsed() < PING_INTERVAL && self.link.lock().dialogue.is_pristine() {
            self.forget();
            Release::Reuse
        } else {
            Release::Reset
        }
    }

    /// Proves the session alive and clears it, in one round trip.
    pub(super) fn reset(&mut self, timeout: Duration) -> Result<(), Error> {
        let traces = self.forget();
        if let Some(command) = traces.lasting {
            return Err(Error::Altered(command));
        }
        self.link.lock().deadline = Some(Deadline::after(timeout));
        // A needless UNSELECT is answered BAD, and servers may hang up after many of those.
        let outcome = if traces.selected {
            self.deselect()
        } else {
            self.session.run_command_and_check_ok("NOOP")
        };
        self.link.lock().deadline = None;
        self.forget();
        self.pinged = Instant::now();
        outcome.map_err(Error::Check)
    }

    /// Never uses `CLOSE`, which expunges.
    fn deselect(&mut self) -> imap::Result<()> {
        if self.has_unselect {
            return match self.session.run_command_and_check_ok("UNSELECT") {
                // The borrower's SELECT failed, or it deselected by itself.
                Err(imap::Error::Bad(_)) => Ok(()),
                outcome => outcome,
            };
        }
        match self.session.run_command_and_check_ok(EXAMINE_NOTHING) {
            Err(imap::Error::No(_)) => Ok(()),
            Ok(()) => Err(std::io::Error::other(format!("{EXAMINE_NOTHING} succeeded")).into()),
            Err(error) => Err(error),
        }
    }

    /// Clears what is kept on this side. Returns what may be left on the server.
    fn forget(&mut self) -> Traces {
        self.session.debug = false;
        drop(self.session.take_all_unsolicited());
        self.link.lock().dialogue.take_traces()
    }

    pub(super) fn close(mut self, timeout: Duration) {
        if self.is_sound() {
            self.link.lock().deadline = Some(Deadline::after(timeout));
            // The socket closes either way.
            let _ = self.session.logout();
        }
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
            .field("sound", &self.is_sound())
            .finish_non_exhaustive()
    }
}
