//! Opens, checks and resets PostgreSQL connections.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use postgres::error::DbError;
use postgres::tls::{MakeTlsConnect, TlsConnect};
use postgres::{Config, Socket};

use super::connect::{Connector, NoticeCallback};
use super::error::{BoxError, Step};
use super::hosts::Hosts;
use super::reset::Policy;
use super::session::Session;
use super::session_attrs::{Mismatch, Watch};
use super::transport::Tls;
use super::{Connection, Error, ParseError, Reset, SessionAttrs, conninfo};
use crate::{Failure, Manager, Release};

/// A [`Manager`] of PostgreSQL connections. `T` is [`postgres::NoTls`] or any TLS connector.
///
/// TCP keepalives and `tcp_user_timeout` are set so that a vanished server is noticed within a
/// minute, unless the [`Config`] sets them.
pub struct PostgresManager<T> {
    config: Box<dyn Fn() -> Result<Config, BoxError> + Send + Sync>,
    tls: T,
    pub(super) hosts: Hosts,
    watch: Watch,
    notice_callback: Option<NoticeCallback>,
    policy: Policy,
    cache_capacity: usize,
    abandoned_transactions: AtomicU64,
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
    /// Those of [`parse_config`](super::parse_config), but every `target_session_attrs` works.
    pub fn parse(text: &str, tls: T) -> Result<Self, ParseError> {
        let (config, attrs, startup) = conninfo::parse(text)?;
        let mut manager = Self::new(config, tls).target_session_attrs(attrs);
        manager.hosts.startup = startup;
        Ok(manager)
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
            hosts: Hosts::default(),
            watch: Watch::new(),
            notice_callback: None,
            policy: Policy::default(),
            cache_capacity: 100,
            abandoned_transactions: AtomicU64::new(0),
        }
    }

    /// Sets which kind of server will do, in place of what the string or the [`Config`] says.
    #[must_use]
    pub fn target_session_attrs(mut self, attrs: SessionAttrs) -> Self {
        self.hosts.attrs = Some(attrs);
        self
    }

    /// Sets how much is cleared between borrowers. The default is [`Reset::Full`].
    #[must_use]
    pub fn reset_level(mut self, level: Reset) -> Self {
        self.policy.level = level;
        self
    }

    /// Adds SQL that runs on each new connection and at the end of every reset, such as
    /// `SET search_path = shop`. A connect fails if it does.
    ///
    /// Under [`Reset::Rollback`] it runs over its own effects, so write `IF NOT EXISTS`.
    #[must_use]
    pub fn setup(mut self, sql: impl Into<String>) -> Self {
        self.policy.setup.push(sql.into());
        self
    }

    /// Sets how many statements [`Connection::cached`] keeps on each connection, dropping the
    /// least recently used. The default is 100; zero keeps none.
    #[must_use]
    pub fn cache_capacity(mut self, statements: usize) -> Self {
        self.cache_capacity = statements;
        self
    }

    /// Sets what receives the server's notices, in place of [`Config::notice_callback`]. That one
    /// is lost if the `Config` names several hosts.
    #[must_use]
    pub fn notice_callback(mut self, callback: impl Fn(DbError) + Send + Sync + 'static) -> Self {
        self.notice_callback = Some(Arc::new(callback));
        self
    }

    /// How many connections were returned with a transaction open. Each is logged as a warning.
    pub fn abandoned_transactions(&self) -> u64 {
        self.abandoned_transactions.load(Relaxed)
    }

    /// Ends the borrower's request and transaction, and cleans the session. It takes a round trip.
    fn restore(&self, conn: &mut Connection, timeout: Duration) -> Result<(), Error> {
        let failed = |error| Step::Reset.failed(error);
        let start = Instant::now();
        let session = &mut conn.session;
        session.finish_request(timeout).map_err(failed)?;
        let is_settled = (session.canceller).settle(timeout.saturating_sub(start.elapsed()));

        let was_interrupted = std::mem::take(&mut conn.was_interrupted);
        let is_open = session.wire.lock().protocol.is_in_transaction();
        if is_open && (was_interrupted || self.policy.level != Reset::None) {
            if !was_interrupted {
                self.report_abandoned_transaction(conn);
            }
            conn.session.wire.lock().protocol.roll_back();
        }
        if !is_settled {
            return Err(Step::Retire.failed("a cancel request may still reach it"));
        }
        if self.is_spent(&conn.session) {
            return Err(Step::Retire.failed("it holds state that no reset clears"));
        }
        if conn.large_buffers_expire().is_some() {
            let why = "it is replaced to free the memory of a very large value, which is routine";
            return Err(Step::Retire.failed(why));
        }
        let session = &mut conn.session;
        if session.traces().was_used {
            session.clean(&conn.cleanup).map_err(failed)?;
        }
        session.ping().map_err(failed)?;
        self.watch.verify(session)
    }

    fn report_abandoned_transaction(&self, conn: &Connection) {
        self.abandoned_transactions.fetch_add(1, Relaxed);
        let place = (conn.last_call).map_or("an unknown place".into(), ToString::to_string);
        log::warn!(
            target: "ebbpool",
            "a connection was returned inside a transaction, which is rolled back; it began at {place}"
        );
    }

    fn is_spent(&self, session: &Session) -> bool {
        let facts = &session.wire.lock().protocol.facts;
        facts.is_spent || (facts.traces.outlast_reset && self.policy.level == Reset::Full)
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
        let start = Instant::now();
        let left = || timeout.saturating_sub(start.elapsed());
        let mut config = (self.config)().map_err(|error| Step::Configure.failed(error))?;
        set_socket_timeouts(&mut config);
        let connector = Connector {
            tls: Tls::new(self.tls.clone()),
            notice_callback: self.notice_callback.clone(),
        };
        let attrs = self.hosts.take_attrs(&mut config);
        let mut session = self.hosts.open(&connector, &config, attrs, left())?;
        session.close_in(left());
        // The driver leaves the password out of this text.
        let cleanup = (self.policy.set_up(&mut session, || format!("{config:?}")))
            .map_err(|error| Step::SetUp.failed(error))?;
        (self.watch).start(attrs, &mut session, !self.policy.setup.is_empty())?;
        session.lift_limits();
        Ok(Connection::new(session, cleanup, self.cache_capacity))
    }

    fn check(&self, conn: &mut Connection, timeout: Duration) -> Result<(), Error> {
        conn.session.within(timeout, |session| {
            session.ping().map_err(|error| Step::Check.failed(error))?;
            self.watch.verify(session)
        })
    }

    fn reset(&self, conn: &mut Connection, timeout: Duration) -> Result<(), Error> {
        conn.session.close_in(timeout);
        let result = self.restore(conn, timeout);
        conn.session.lift_limits();
        result
    }

    fn close(&self, conn: Connection, timeout: Duration) {
        conn.session.close(timeout);
    }

    fn classify(&self, error: &Error) -> Failure {
        error.failure()
    }

    fn is_isolated(&self, error: &Error) -> bool {
        // The other sessions would each learn of a failover only by failing a write.
        error.is_isolated() && !Mismatch::is_cause_of(error)
    }

    fn looks_alive(&self, conn: &mut Connection, reset_timeout: Duration) -> bool {
        conn.session.wire.lock().timers.reset_timeout = Some(reset_timeout);
        conn.session.looks_alive()
    }

    fn on_release(&self, conn: &mut Connection) -> Release {
        let buffers_expire = conn.large_buffers_expire();
        let session = &mut conn.session;
        conn.was_interrupted = session.end_loan();
        let needs_worker = {
            let protocol = &session.wire.lock().protocol;
            let must_roll_back = protocol.is_in_transaction() && self.policy.level != Reset::None;
            conn.was_interrupted || protocol.is_busy() || must_roll_back
        };
        if session.is_dead() {
            Release::Broken
        } else if needs_worker || self.watch.is_due(session) {
            Release::Reset
        } else if self.is_spent(session) || buffers_expire.is_some_and(|at| at <= Instant::now()) {
            Release::Retire
        } else if conn.cleanup.is_empty() && buffers_expire.is_none() {
            Release::Reuse
        } else if session.traces().was_used && session.clean(&conn.cleanup).is_err() {
            Release::Broken
        } else {
            Release::ResetIfIdle
        }
    }
}

impl<T> fmt::Debug for PostgresManager<T> {
    // The set-up SQL is left out: it can hold a key.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresManager")
            .field("reset_level", &self.policy.level)
            .field("cache_capacity", &self.cache_capacity)
            .finish_non_exhaustive()
    }
}

/// Fills in what the user left unset. The driver would notice a vanished peer after two hours.
fn set_socket_timeouts(config: &mut Config) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_filled_in_only_where_the_user_set_none() {
        for (text, seconds) in [("host=a", 60), ("host=a tcp_user_timeout=0", 0)] {
            let mut config = conninfo::parse_config(text).unwrap();
            set_socket_timeouts(&mut config);
            assert_eq!(config.get_tcp_user_timeout().unwrap().as_secs(), seconds);
        }
    }
}
