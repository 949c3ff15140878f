//! Why a session could not be opened or kept.

use std::{fmt, io};

use super::Refusal;
use crate::Failure;

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a session could not be opened or kept. It holds no password or token.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting or a credential cannot be used, so nothing was sent.
    #[error("{0}")]
    Invalid(&'static str),
    /// There is no usable certificate to verify the server with.
    #[error("cannot load the certificate authorities to trust")]
    Roots(#[source] BoxError),
    /// The function given to [`Credentials::xoauth2`](super::Credentials::xoauth2) failed.
    #[error("cannot fetch an access token")]
    Token(#[source] BoxError),
    /// The network failed, or time ran out.
    #[error("the IMAP connection failed during {phase}")]
    Io {
        /// What was under way.
        phase: Phase,
        /// The cause, of kind [`TimedOut`](io::ErrorKind::TimedOut) if time ran out.
        source: io::Error,
    },
    /// The server's certificate is not trusted, or the two sides could not agree on TLS.
    #[error("the TLS handshake with the IMAP server failed")]
    Tls(#[source] rustls::Error),
    /// The server turned the session down, or sent something that is not IMAP.
    #[error(transparent)]
    Refused(Refusal),
    /// The server cannot be used safely as configured, so it was sent no credentials.
    #[error("{0}")]
    Unsuitable(&'static str),
    /// Preparing a session failed, though the server refused nothing.
    #[error("the set-up of the IMAP session failed")]
    Setup(#[source] imap::Error),
    /// The server did not answer a ping or a reset as it should.
    #[error("the IMAP session failed its check")]
    Check(#[source] imap::Error),
    /// A borrower left state that no command clears.
    #[error("the IMAP session cannot be reset after {0}")]
    Altered(&'static str),
}

impl Error {
    /// rustls reports its own errors inside I/O errors.
    pub(super) fn io(phase: Phase, source: io::Error) -> Self {
        match source.downcast() {
            Ok(tls) => Self::Tls(tls),
            Err(source) => Self::Io { phase, source },
        }
    }

    pub(super) fn failure(&self) -> Failure {
        use rustls::{AlertDescription::InternalError, Error::AlertReceived, Error::DecryptError};
        match self {
            Self::Refused(refusal) => refusal.failure(),
            Self::Tls(AlertReceived(InternalError) | DecryptError) => Failure::Transient,
            Self::Invalid(_)
            | Self::Roots(_)
            | Self::Tls(_)
            | Self::Unsuitable(_)
            | Self::Setup(_) => Failure::Permanent,
            Self::Token(_) | Self::Io { .. } | Self::Check(_) | Self::Altered(_) => {
                Failure::Transient
            }
        }
    }
}

/// A step in opening a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// Resolving the host's name.
    Lookup,
    /// Opening the TCP connection.
    Connect,
    /// Waiting for the server's first line.
    Greeting,
    /// Asking to switch to TLS.
    StartTls,
    /// Negotiating TLS.
    Handshake,
    /// Logging in.
    Login,
    /// Preparing a session that has logged in.
    Setup,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Lookup => "the name lookup",
            Self::Connect => "the TCP connect",
            Self::Greeting => "the greeting",
            Self::StartTls => "STARTTLS",
            Self::Handshake => "the TLS handshake",
            Self::Login => "the login",
            Self::Setup => "the set-up",
        })
    }
}
