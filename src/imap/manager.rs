//! The settings of an IMAP pool, and how it opens a session.

use std::fmt;
use std::net::Ipv6Addr;
use std::sync::Arc;
use std::time::Duration;

use rustls::{ClientConfig, ClientConnection};

use super::connection::unless_refused;
use super::framing::has_status;
use super::socket::{Deadline, Link, Mode, SharedLink};
use super::stream::Stream;
use super::{Connection, Credentials, Error, Phase, Refusal, Session, handshake, tls};
use crate::{Failure, Manager, Release};

/// How a connection is protected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Security {
    /// TLS from the first byte, usually on port 993.
    Tls,
    /// A switch to TLS before the login, usually on port 143. If the server declines, the connect
    /// fails.
    StartTls,
    /// None: anyone on the path can read the password and the mail.
    Plaintext,
}

type Setup = dyn Fn(&mut Session) -> imap::Result<()> + Send + Sync;

/// Opens and resets the sessions of one IMAP account.
#[derive(Clone)]
pub struct ImapManager {
    host: String,
    port: u16,
    security: Security,
    credentials: Credentials,
    io_timeout: Duration,
    /// `None` trusts the system's roots.
    tls: Option<Arc<ClientConfig>>,
    setup: Option<Arc<Setup>>,
}

impl ImapManager {
    /// Describes an account. `host` is a name or an IP address, and must match the server's
    /// certificate, which is verified against the system's roots.
    pub fn new(
        host: impl Into<String>,
        port: u16,
        security: Security,
        credentials: Credentials,
    ) -> Self {
        Self {
            host: host.into().trim().trim_matches(['[', ']']).to_owned(),
            port,
            security,
            credentials,
            io_timeout: Duration::from_secs(60),
            tls: None,
            setup: None,
        }
    }

    /// Sets how long the server may stay silent during a borrower's command. The default is 60 s.
    ///
    /// A long transfer goes on while bytes move, and an `IDLE` waits for as long as it was told
    /// to. [`Duration::MAX`] sets no limit; zero fails each connect with [`Error::Invalid`].
    #[must_use]
    pub fn io_timeout(mut self, timeout: Duration) -> Self {
        self.io_timeout = timeout;
        self
    }

    /// Trusts the certificate authorities in `pem`, the contents of a PEM file, in place of the
    /// system's roots.
    ///
    /// # Errors
    ///
    /// [`Error::Roots`] if `pem` holds no certificate, or a malformed one.
    pub fn ca_pem(self, pem: impl AsRef<[u8]>) -> Result<Self, Error> {
        Ok(self.tls_config(tls::trust_pem(pem.as_ref())?))
    }

    /// Replaces the whole TLS configuration, as for a client certificate.
    #[must_use]
    pub fn tls_config(mut self, config: impl Into<Arc<ClientConfig>>) -> Self {
        self.tls = Some(config.into());
        self
    }

    /// Runs `setup` on each new session after its login, within the connect timeout.
    ///
    /// This is the place for `ID` and `ENABLE`. A session on which a borrower sends `ENABLE`, or
    /// is the first to use `CONDSTORE`, is not lent again, since nothing undoes either.
    ///
    /// A `SELECT` or `EXAMINE` here is undone: every loan starts with no mailbox selected.
    #[must_use]
    pub fn setup(
        mut self,
        setup: impl Fn(&mut Session) -> imap::Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.setup = Some(Arc::new(setup));
        self
    }

    fn validate(&self) -> Result<(), Error> {
        let is_name = !self.host.is_empty() && !self.host.contains([':', '/', '@', ' ']);
        let address = self.host.split('%').next().unwrap_or_default();
        if !is_name && address.parse::<Ipv6Addr>().is_err() {
            return Err(Error::Invalid(
                "the host must be a name or an IP address, with no scheme, user or port",
            ));
        }
        if self.io_timeout.is_zero() {
            return Err(Error::Invalid("io_timeout must be above zero"));
        }
        Ok(())
    }

    fn tls_client(&self) -> Result<ClientConnection, Error> {
        let config = self.tls.clone().map_or_else(tls::trust_system, Ok)?;
        tls::client(config, &self.host)
    }

    fn open_stream(&self, link: &SharedLink) -> Result<Stream, Error> {
        let dial = || handshake::dial(&self.host, self.port, link);
        let greeted = match self.security {
            Security::Tls => handshake::greet(tls::handshake(self.tls_client()?, dial()?)?, link),
            Security::StartTls => handshake::start_tls(self.tls_client()?, dial()?),
            Security::Plaintext => handshake::greet(dial()?, link),
        }?;
        Ok(Stream::new(greeted, Arc::clone(link)))
    }
}

impl Manager for ImapManager {
    type Connection = Connection;
    type Error = Error;

    fn connect(&self, timeout: Duration) -> Result<Connection, Error> {
        self.validate()?;
        let deadline = Deadline::after(timeout);
        let link = Link::new(deadline, self.io_timeout);
        let login = self.credentials.prepare()?;
        let in_login = |error| explain(error, Phase::Login, &link, &login.secret_forms());
        let in_setup = |error| explain(error, Phase::Setup, &link, &login.secret_forms());

        let stream = self.open_stream(&link)?;
        let mut client = imap::Client::new(Box::new(stream.clone()) as imap::Connection);
        client.greeting_read = true;
        // The dialogue records the list. A server that gives none may still take a login.
        unless_refused(client.capabilities()).map_err(in_login)?;
        let command = login.command(&link.lock().dialogue.capabilities)?;
        let mut session = login.send(command, client).map_err(in_login)?;
        if let Some(setup) = &self.setup {
            link.lock().mode = Mode::Setup(deadline);
            setup(&mut session).map_err(in_setup)?;
        }
        Connection::new(session, stream, deadline).map_err(in_setup)
    }

    fn check(&self, conn: &mut Connection, timeout: Duration) -> Result<(), Error> {
        conn.reset(timeout)
    }

    fn close(&self, conn: Connection, timeout: Duration) {
        conn.close(timeout);
    }

    fn classify(&self, error: &Error) -> Failure {
        error.failure()
    }

    fn is_isolated(&self, error: &Error) -> bool {
        error.is_isolated()
    }

    fn looks_alive(&self, conn: &mut Connection, _: Duration) -> bool {
        conn.looks_alive()
    }

    fn on_release(&self, conn: &mut Connection) -> Release {
        conn.release()
    }
}

/// Reports the server's own words. The crate's errors lose those that have no tag and any text
/// beyond ASCII, and keep whatever the server echoed.
fn explain(error: imap::Error, phase: Phase, link: &SharedLink, secrets: &[String]) -> Error {
    let dialogue = &link.lock().dialogue;
    let last = dialogue.last_response();
    match (dialogue.refusal_reasons(), error) {
        (Some(reason), _) => Error::Refused(Refusal::new(phase, reason, secrets)),
        (None, imap::Error::Io(source)) if !has_status(last, "*", "BYE") => {
            Error::io(phase, source)
        }
        (None, error) if phase == Phase::Setup && dialogue.ended_in_ok() => Error::Setup(error),
        (None, _) => Error::Refused(Refusal::new(phase, last, secrets)),
    }
}

impl fmt::Debug for ImapManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ImapManager")
            .field("host", &self.host)
            .field("port", &self.port)
            .field("security", &self.security)
            .field("credentials", &self.credentials)
            .field("io_timeout", &self.io_timeout)
            .finish_non_exhaustive()
    }
}
