//! One login as libpq makes it: with the password file, and a second try under a weak `sslmode`.

use std::time::{Duration, Instant};

use postgres::Config;
use postgres::config::{Host, SslMode as DriverMode};
use postgres::error::SqlState;

use super::passfile::Passfile;
use crate::postgres::connect::{Connector, Target};
use crate::postgres::conninfo::SslMode;
use crate::postgres::error::{Error, Step};
use crate::postgres::session::Session;

pub(super) struct Login {
    pub(super) ssl_mode: SslMode,
    /// It is `None` if the settings have a password.
    pub(super) passfile: Option<Passfile>,
}

impl Login {
    pub(super) fn open(
        &self,
        connector: &Connector,
        config: &Config,
        target: &Target,
        timeout: Duration,
    ) -> Result<Session, Error> {
        let start = Instant::now();
        let mut config = config.clone();
        let mut why_no_password = None;
        if let (Some(file), Some(host)) = (&self.passfile, &target.host) {
            match file.password(host, target.port, &config) {
                Ok(Some(password)) => _ = config.password(password),
                Ok(None) => {}
                Err(why) => why_no_password = Some(why.0),
            }
        }

        let mut attempt = |mode| {
            let left = timeout.saturating_sub(start.elapsed());
            connector.open(config.ssl_mode(mode), target, left)
        };
        let first = attempt(match self.ssl_mode {
            SslMode::Disable | SslMode::Allow => DriverMode::Disable,
            SslMode::Prefer => DriverMode::Prefer,
            SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => DriverMode::Require,
        });
        let is_tcp = matches!(target.host, Some(Host::Tcp(_)));
        let result = match (self.ssl_mode, first) {
            (SslMode::Allow, Err(error)) if is_tcp && error.code().is_some() => {
                attempt(DriverMode::Prefer)
            }
            // libpq also retries a failed handshake or password. That would give plaintext where
            // rustls lacks an algorithm, and send a mistyped password unprotected.
            (SslMode::Prefer, Err(error)) if is_tcp && is_barred(&error) => {
                let second = attempt(DriverMode::Disable);
                second.map_err(|second| if is_barred(&second) { error } else { second })
            }
            (_, first) => first,
        };
        let is_wrong = |error: &Error| error.code() == Some(&SqlState::INVALID_PASSWORD);
        if let Some(file) =
            (self.passfile.as_ref()).filter(|_| result.as_ref().is_err_and(is_wrong))
        {
            log::warn!(target: "ebbpool", "{target} refused the password from {:?}", file.path());
        }
        result.map_err(|error| match why_no_password {
            Some(why) if format!("{error:#}").ends_with("password missing") => {
                Step::Validate.failed(format!("the password for {target} is missing: {why}"))
            }
            _ => error,
        })
    }
}

/// Whether the server's rules, as in `pg_hba.conf`, allow no such login.
fn is_barred(error: &Error) -> bool {
    error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
}
