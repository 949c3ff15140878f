//! Why a session could not be opened or kept.

use std::{fmt, io};

use super::Refusal;
use crate::Failure;
use crate::insight::Chain;

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a session could not be opened or kept. It holds no password or token.
///
/// `{:#}` prints its sources too.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting or a credential cannot be used, so nothing was sent.
    Invalid(&'static str),
    /// There is no usable certificate to verify the server with.
    Roots(#[source] BoxError),
    /// The function given to [`Credentials::xoauth2`](super::Credentials::xoauth2) failed.
    Token(#[source] BoxError),
    /// The network failed, or time ran out.
    Io {
        /// What was under way.
        phase: Phase,
        /// The cause, of kind [`TimedOut`](io::ErrorKind::TimedOut) if time ran out.
        source: io::Error,
    },
    /// The server's certificate is not trusted, or the two sides could not agree on TLS.
    Tls(#[source] rustls::Error),
    /// The server turned the session down, or sent something that is not IMAP.
    Refused(Refusal),
    /// The server cannot be used safely as configured, so it was sent no credentials.
    Unsuitable(&'static str),
    /// Preparing a session failed, though the server refused nothing.
    Setup(#[source] imap::Error),
    /// The server did not answer a ping or a reset as it should.
    Check(#[source] imap::Error),
    /// A borrower left state that no command clears.
    Altered(&'static str),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.alternate() {
            return Chain(self).fmt(f);
        }
        match self {
            Self::Invalid(reason) | Self::Unsuitable(reason) => f.write_str(reason),
            Self::Roots(_) => f.write_str("cannot load the certificate authorities to trust"),
            Self::Token(_) => f.write_str("cannot fetch an access token"),
            Self::Io { phase, .. } => write!(f, "the IMAP connection failed during {phase}"),
            Self::Tls(_) => f.write_str("the TLS handshake with the IMAP server failed"),
            Self::Refused(refusal) => refusal.fmt(f),
            Self::Setup(_) => f.write_str("the set-up of the IMAP session failed"),
            Self::Check(_) => f.write_str("the IMAP session failed its check"),
            Self::Altered(command) => write!(f, "the IMAP session cannot be reset after {command}"),
        }
    }
}

impl Error {
    /// rustls reports its own errors inside I/O errors.
    pub(super) fn io(phase: Phase, source: io::Error) -> Self {
        match source.downcast() {
            Ok(tls) => Self::Tls(tls),
            Err(source) => Self::Io { phase, source },
        }
    }

    /// Whether a reset failed on a server that still answers.
    pub(super) fn is_isolated(&self) -> bool {
        match self {
            Self::Check(imap::Error::Io(error)) => {
                (error.get_ref()).is_some_and(|cause| cause.is::<StillSelected>())
            }
            Self::Check(_) | Self::Altered(_) => true,
            _ => false,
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

#[derive(Debug, thiserror::Error)]
#[error("the server has no UNSELECT, and did not deselect its mailbox on a failed EXAMINE")]
pub(super) struct StillSelected;

impl From<StillSelected> for imap::Error {
    fn from(error: StillSelected) -> Self {
        io::Error::other(error).into()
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
