//! Why a connect, check or reset failed, and what that says about the next connect.

use std::error::Error as StdError;
use std::{fmt, io};

use postgres::error::{DbError, SqlState};

use super::wire::Refusal;
use crate::Failure;
use crate::insight::Chain;

pub(super) type BoxError = Box<dyn StdError + Send + Sync>;

pub(super) const TIMEOUT: &str = "timeout waiting for the server";

const UNSUPPORTED_PARAMETER: &str = "unsupported startup parameter";

/// A failure of a [`PostgresManager`](super::PostgresManager).
///
/// It displays what the manager was doing, and its `source()` is the cause. `{:#}` gives both, down
/// to the server's own words.
#[derive(Debug)]
pub struct Error {
    step: Step,
    source: BoxError,
}

/// What the manager was doing.
#[derive(Debug, thiserror::Error)]
pub(super) enum Step {
    #[error("cannot get the connection settings")]
    Configure,
    #[error("invalid connection settings")]
    Validate,
    #[error("cannot connect to PostgreSQL at {0}")]
    Connect(String),
    #[error("cannot apply the connection string's settings")]
    Apply,
    #[error("the set-up SQL failed")]
    SetUp,
    #[error("the ping failed")]
    Check,
    #[error("the reset failed")]
    Reset,
    #[error("the session cannot be lent again")]
    Retire,
}

impl Step {
    pub(super) fn failed(self, source: impl Into<BoxError>) -> Error {
        Error {
            step: self,
            source: source.into(),
        }
    }
}

impl Error {
    /// The driver's error, if it was the driver that failed.
    pub fn as_postgres(&self) -> Option<&postgres::Error> {
        self.source.downcast_ref()
    }

    /// The SQLSTATE code, if the server sent the error.
    pub fn code(&self) -> Option<&SqlState> {
        self.as_postgres()?.code()
    }

    pub(super) fn failure(&self) -> Failure {
        match self.as_postgres() {
            Some(error) => error
                .as_db_error()
                .map_or_else(|| client_failure(error), server_failure),
            None if matches!(self.step, Step::Validate) => Failure::Permanent,
            None => Failure::Transient,
        }
    }

    /// What went wrong, without the step in which it did.
    pub(super) fn reason(&self) -> &(dyn StdError + 'static) {
        &*self.source
    }

    /// Whether a pooler refused the login for one of its start-up parameters.
    pub(super) fn is_unsupported_parameter(&self) -> bool {
        let refusal = self.as_postgres().and_then(postgres::Error::as_db_error);
        refusal.is_some_and(|refusal| refusal.message().contains(UNSUPPORTED_PARAMETER))
    }

    /// Whether the failure concerns only this session, and not the server.
    pub(super) fn is_isolated(&self) -> bool {
        let io_error = self.source.source().and_then(|it| it.downcast_ref());
        let cause = io_error.and_then(io::Error::get_ref);
        matches!(self.step, Step::Retire) || cause.is_some_and(|cause| cause.is::<Refusal>())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match f.alternate() {
            true => Chain(self).fmt(f),
            false => self.step.fmt(f),
        }
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self.reason())
    }
}

fn server_failure(error: &DbError) -> Failure {
    match error.code() {
        &SqlState::TOO_MANY_CONNECTIONS => Failure::ServerFull,
        &SqlState::PROTOCOL_VIOLATION => pgbouncer_failure(error.message()),
        code => match code.code().get(..2) {
            // The link, a standby, a conflict, resources, a lock, a restart, the system, a bug.
            Some("08" | "25" | "40" | "53" | "55" | "57" | "58" | "XX") => Failure::Transient,
            _ => Failure::Permanent,
        },
    }
}

/// PgBouncer gives all of its errors one code.
fn pgbouncer_failure(message: &str) -> Failure {
    const PERMANENT: [&str; 6] = [
        "authentication failed",
        "login rejected",
        "no such database",
        "no such user",
        "SSL required",
        UNSUPPORTED_PARAMETER,
    ];
    if message.contains("no more connections allowed") {
        Failure::ServerFull
    } else {
        permanent_if_any(&PERMANENT, message)
    }
}

/// Goes by the text: the driver keeps its kinds of error private, and each TLS library has its own.
fn client_failure(error: &postgres::Error) -> Failure {
    const PERMANENT: [&str; 8] = [
        "authentication error",
        "certificate",
        "error encoding message",
        "invalid configuration",
        "no hostname provided",
        "no TLS implementation",
        "server does not support TLS",
        "sslnegotiation",
    ];
    permanent_if_any(&PERMANENT, &Chain(error).to_string())
}

fn permanent_if_any(signs: &[&str], text: &str) -> Failure {
    if signs.iter().any(|sign| text.contains(sign)) {
        Failure::Permanent
    } else {
        Failure::Transient
    }
}
