//! Opens, checks and resets PostgreSQL connections.

use std::fmt;
use std::time::Duration;

use postgres::config::Host;
use postgres::tls::{MakeTlsConnect, TlsConnect};
use postgres::{Config, Socket};

use super::cache::{Cache, is_unknown_statement};
use super::error::{BoxError, Step};
use super::reset::Script;
use super::{Connection, Error, ParseError, Reset, parse_config};
use crate::{Failure, Manager, Release};

/// A [`Manager`] of PostgreSQL connections. `T` is [`postgres::NoTls`] or any TLS connector.
///
/// TCP keepalives and `tcp_user_timeout` are set so that a vanished server is noticed within a
/// minute, unless the [`Config`] sets them.
pub struct PostgresManager<T> {
    config: Box<dyn Fn() -> Result<Config, BoxError> + Send + Sync>,
    tls: T,
    setup: Vec<String>,
    script: Script,
    cache_capacity: usize,
}

impl<T> PostgresManager<T> {
    /// Connects with `config`.
    pub fn new(config: Config, tls: T) -> Self {
        Self::from_fn(move || Ok(config.clone()), tls)
    }

    /// Connects with a URL or a `key=value` string.
    ///
    /// # Errors
    ///
    /// Those of [`parse_config`].
    pub fn parse(text: &str, tls: T) -> Result<Self, ParseError> {
        Ok(Self::new(parse_config(text)?, tls))
    }

    /// Calls `config` before each connect, on a worker, so that credentials can rotate.
    ///
    /// Its error counts as [`Failure::Transient`], and reaches callers and the log.
    ///
    /// ```
    /// use ebbpool::postgres::{PostgresManager, parse_config};
    ///
    /// let manager = PostgresManager::from_fn(
    ///     || Ok(parse_config(&std::fs::read_to_string("/run/secrets/database-url")?)?),
    ///     postgres::NoTls,
    /// );
    /// ```
    pub fn from_fn<F>(config: F, tls: T) -> Self
    where
        F: Fn() -> Result<Config, Box<dyn std::error::Error + Send + Sync>> + Send + Sync + 'static,
    {
        Self {
            config: Box::new(config),
            tls,
            setup: Vec::new(),
            script: Script::new(Reset::default(), &[]),
            cache_capacity: 100,
        }
    }

    /// Sets how much is cleared between borrowers. The default is [`Reset::Full`].
    #[must_use]
    pub fn reset_level(mut self, level: Reset) -> Self {
        self.script = Script::new(level, &self.setup);
        self
    }

    /// Adds SQL that runs on each new connection and at the end of every reset, such as
    /// `SET search_path = shop`. A connect fails if it does.
    ///
    /// Under [`Reset::Rollback`] it runs over its own effects, so write `IF NOT EXISTS`.
    #[must_use]
    pub fn setup(mut self, sql: impl Into<String>) -> Self {
        self.setup.push(sql.into());
        let level = self.script.level();
        self.reset_level(level)
    }

    /// Sets how many statements [`Connection::cached`] keeps on each connection, dropping the
    /// least recently used. The default is 100; zero keeps none.
    #[must_use]
    pub fn cache_capacity(mut self, statements: usize) -> Self {
        self.cache_capacity = statements;
        self
    }
}

impl<T> Manager for PostgresManager<T>
where
    T: MakeTlsConnect<Socket> + Clone + Send + Sync + 'static,
    T::TlsConnect: Send,
    T::Stream: Send,
    <T::TlsConnect as TlsConnect<Socket>>::Future: Send,
{
    type Connection = Connection;
    type Error = Error;

    fn connect(&self, timeout: Duration) -> Result<Connection, Error> {
        let mut config = (self.config)().map_err(|error| Step::Configure.failed(error))?;
        set_socket_timeouts(&mut config, timeout);
        let mut client = config
            .connect(self.tls.clone())
            .map_err(|error| Step::Connect(addresses(&config).join(", ")).failed(error))?;
        self.script
            .install(&mut client)
            .map_err(|error| Step::Install.failed(error))?;
        self.script
            .set_up(&mut client)
            .map_err(|error| Step::SetUp.failed(error))?;
        Ok(Connection {
            client,
            cache: Cache::new(self.cache_capacity),
            is_in_doubt: false,
        })
    }

    fn check(&self, conn: &mut Connection, timeout: Duration) -> Result<(), Error> {
        conn.client
            .is_valid(timeout)
            .map_err(|error| Step::Check.failed(error))
    }

    // The driver can time only an empty query. The pool abandons a reset that overruns.
    fn reset(&self, conn: &mut Connection, _timeout: Duration) -> Result<(), Error> {
        conn.is_in_doubt = false;
        self.script.reset(&mut conn.client).map_err(|error| {
            if is_unknown_statement(&error) {
                Step::Deallocated.failed(error)
            } else {
                Step::Reset.failed(error)
            }
        })
    }

    fn classify(&self, error: &Error) -> Failure {
        error.failure()
    }

    fn on_release(&self, conn: &mut Connection) -> Release {
        if conn.is_closed() || conn.cache.is_lost() {
            Release::Broken
        } else if self.script.is_needed(conn.is_in_doubt) {
            Release::Reset
        } else {
            Release::Reuse
        }
    }
}

impl<T> fmt::Debug for PostgresManager<T> {
    // The set-up SQL is left out: it can hold a key.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresManager")
            .field("reset_level", &self.script.level())
            .field("cache_capacity", &self.cache_capacity)
            .finish_non_exhaustive()
    }
}

/// Fills in what the user left unset. The driver would notice a vanished peer after two hours.
fn set_socket_timeouts(config: &mut Config, connect_timeout: Duration) {
    if config.get_connect_timeout().is_none() {
        // It applies to each host in turn, and a silent one must leave time for the next.
        let hosts = u32::try_from(addresses(config).len()).unwrap_or(u32::MAX);
        config.connect_timeout(connect_timeout / hosts.max(1));
    }
    if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
        config.keepalives_idle(Duration::from_secs(15));
    }
    if config.get_keepalives_interval().is_none() {
        config.keepalives_interval(Duration::from_secs(5));
    }
    if config.get_tcp_user_timeout().is_none() {
        config.tcp_user_timeout(Duration::from_secs(60));
    }
}

/// Each `host:port` that a connect tries.
fn addresses(config: &Config) -> Vec<String> {
    let name = |host: &Host| match host {
        Host::Tcp(name) => name.clone(),
        #[cfg(unix)]
        Host::Unix(folder) => folder.display().to_string(),
    };
    let hosts: Vec<_> = match config.get_hostaddrs() {
        [] => config.get_hosts().iter().map(name).collect(),
        numeric => numeric.iter().map(ToString::to_string).collect(),
    };
    let mut ports = config.get_ports().iter().cycle();
    hosts
        .iter()
        .map(|host| format!("{host}:{}", ports.next().unwrap_or(&5432)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timeouts(text: &str) -> [Option<u64>; 2] {
        let mut config = parse_config(text).unwrap();
        set_socket_timeouts(&mut config, Duration::from_secs(10));
        [config.get_connect_timeout(), config.get_tcp_user_timeout()]
            .map(|timeout| timeout.map(Duration::as_secs))
    }

    #[test]
    fn timeouts_are_filled_in_only_where_the_user_set_none() {
        assert_eq!(timeouts("host=a"), [Some(10), Some(60)]);
        assert_eq!(timeouts("host=a,b"), [Some(5), Some(60)]);
        assert_eq!(
            timeouts("host=a connect_timeout=3 tcp_user_timeout=0"),
            [Some(3), Some(0)]
        );
    }
}
