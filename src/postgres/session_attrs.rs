//! Which kind of session a pool wants, and noticing when one is no longer of that kind.

use std::fmt;
use std::time::{Duration, Instant};

use crossbeam_utils::atomic::AtomicCell;
use parking_lot::Mutex;
use postgres::Config;
use postgres::config::TargetSessionAttrs;

use super::error::{Error, Step};
use super::session::Session;

const IS_READ_ONLY: &str = "SHOW transaction_read_only";
const IS_STANDBY: &str = "SELECT pg_catalog.pg_is_in_recovery()";

/// How often a returned session is asked for its kind, where the server does not report it.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// libpq's `target_session_attrs`: which of several hosts will do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SessionAttrs {
    /// Any server.
    Any,
    /// A session whose transactions can write by default.
    ReadWrite,
    /// A session whose transactions cannot.
    ReadOnly,
    /// A server that is not in recovery, even if it is set to be read-only.
    Primary,
    /// A server in recovery.
    Standby,
    /// A standby if one can be reached, and otherwise any server.
    PreferStandby,
}

impl SessionAttrs {
    pub(super) const ALL: [Self; 6] = [
        Self::Any,
        Self::ReadWrite,
        Self::ReadOnly,
        Self::Primary,
        Self::Standby,
        Self::PreferStandby,
    ];

    /// libpq's word for it.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Any => "any",
            Self::ReadWrite => "read-write",
            Self::ReadOnly => "read-only",
            Self::Primary => "primary",
            Self::Standby => "standby",
            Self::PreferStandby => "prefer-standby",
        }
    }

    pub(super) fn of(config: &Config) -> Self {
        match config.get_target_session_attrs() {
            TargetSessionAttrs::ReadWrite => Self::ReadWrite,
            TargetSessionAttrs::ReadOnly => Self::ReadOnly,
            _ => Self::Any,
        }
    }

    /// Whether `session` is of this kind. It takes a round trip if the server does not report that.
    pub(super) fn fits(self, session: &mut Session) -> Result<bool, postgres::Error> {
        if let Some(fits) = self.fits_as_reported(session) {
            return Ok(fits);
        }
        let (sql, wanted) = match self {
            Self::Any => return Ok(true),
            Self::ReadWrite => (IS_READ_ONLY, "off"),
            Self::ReadOnly => (IS_READ_ONLY, "on"),
            Self::Primary => (IS_STANDBY, "f"),
            Self::Standby | Self::PreferStandby => (IS_STANDBY, "t"),
        };
        Ok(session.column(sql)? == [wanted])
    }

    /// `None` before PostgreSQL 14, and behind a pooler, which repeats what some earlier server
    /// session reported.
    fn fits_as_reported(self, session: &Session) -> Option<bool> {
        let is_on = |name| {
            let value = session
                .parameter(name)
                .filter(|_| !session.is_behind_pooler());
            value.map(|value| value == "on")
        };
        let is_standby = || is_on("in_hot_standby");
        let is_read_only = || Some(is_standby()? || is_on("default_transaction_read_only")?);
        Some(match self {
            Self::Any => true,
            Self::ReadWrite => !is_read_only()?,
            Self::ReadOnly => is_read_only()?,
            Self::Primary => !is_standby()?,
            Self::Standby | Self::PreferStandby => is_standby()?,
        })
    }
}

/// A session is not of this kind.
#[derive(Debug, thiserror::Error)]
pub(super) struct Mismatch(pub(super) SessionAttrs);

impl Mismatch {
    pub(super) fn is_cause_of(error: &Error) -> bool {
        error.reason().is::<Self>()
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let finding = match self.0 {
            SessionAttrs::ReadWrite => "the session is read-only",
            SessionAttrs::ReadOnly => "the session is not read-only",
            SessionAttrs::Primary => "the server is a standby",
            _ => "the server is not a standby",
        };
        write!(
            f,
            "{finding}, and target_session_attrs is {}",
            self.0.name()
        )
    }
}

/// Checks that a manager's open sessions are still of the kind that its latest connect asked for.
pub(super) struct Watch {
    attrs: AtomicCell<SessionAttrs>,
    next_poll: Mutex<Instant>,
}

impl Watch {
    pub(super) fn new() -> Self {
        Self {
            attrs: AtomicCell::new(SessionAttrs::Any),
            next_poll: Mutex::new(Instant::now()),
        }
    }

    /// Takes note of a new session, which was opened as `attrs` and has since run any set-up SQL.
    pub(super) fn start(
        &self,
        attrs: SessionAttrs,
        session: &mut Session,
        has_set_up: bool,
    ) -> Result<(), Error> {
        // Any session will do for a mere preference, and set-up SQL may change the kind on purpose.
        let is_binding = attrs != SessionAttrs::PreferStandby
            && (!has_set_up || attrs.fits(session).map_err(|e| Step::SetUp.failed(e))?);
        self.attrs
            .store(if is_binding { attrs } else { SessionAttrs::Any });
        Ok(())
    }

    /// Whether a returned session needs [`verify`](Self::verify). What it reports may be the
    /// borrower's own `SET`, so only its state after the reset counts.
    pub(super) fn is_due(&self, session: &Session) -> bool {
        if let Some(fits) = self.attrs.load().fits_as_reported(session) {
            return !fits;
        }
        let (now, mut next_poll) = (Instant::now(), self.next_poll.lock());
        let is_due = now >= *next_poll;
        if is_due {
            *next_poll = now + POLL_INTERVAL;
        }
        is_due
    }

    /// Fails with a [`Mismatch`] if `session`, which has just made a round trip, no longer fits.
    pub(super) fn verify(&self, session: &mut Session) -> Result<(), Error> {
        let attrs = self.attrs.load();
        // Under `Reset::None` this is a borrower's transaction, with a mode of its own.
        let is_in_transaction = session.wire.lock().protocol.is_in_transaction();
        if is_in_transaction || attrs.fits(session).map_err(|e| Step::Check.failed(e))? {
            Ok(())
        } else {
            Err(Step::Retire.failed(Mismatch(attrs)))
        }
    }
}
