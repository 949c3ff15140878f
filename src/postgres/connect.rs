//! Opens one session to one host.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use postgres::Config;
use postgres::config::{Host, LoadBalanceHosts};
use postgres::error::DbError;

use super::cancel::Canceller;
use super::endpoint::Endpoint;
use super::error::{BoxError, Error, Step};
use super::session::Session;
use super::transport::{LinkError, Security, Tls};
use super::wire::{Stream, Wire};

pub(super) type NoticeCallback = Arc<dyn Fn(DbError) + Send + Sync>;

/// One of the hosts of a [`Config`].
#[derive(Clone, Debug)]
pub(super) struct Target {
    pub(super) host: Option<Host>,
    /// If there is one, it is connected to, and `host` is only the name in the certificate.
    pub(super) hostaddr: Option<IpAddr>,
    pub(super) port: u16,
}

/// What a connect needs besides its [`Config`].
#[derive(Clone)]
pub(super) struct Connector {
    pub(super) tls: Tls,
    pub(super) notice_callback: Option<NoticeCallback>,
}

impl Connector {
    /// Opens a session to `target` with the other settings of `config`. The TCP connect, TLS and
    /// the login all end within `timeout`, which a name's addresses share.
    pub(super) fn open(
        &self,
        config: &Config,
        target: &Target,
        timeout: Duration,
    ) -> Result<Session, Error> {
        let start = Instant::now();
        let failed = |error: BoxError| Step::Connect(target.to_string()).failed(error);
        let endpoints = (self.endpoints(config, target)).map_err(|error| failed(error.into()))?;
        let mut config = for_one_host(config);
        if let Some(callback) = self.notice_callback.clone() {
            config.notice_callback(move |notice| callback(notice));
        }
        let mut last_error = "the name has no address".into();
        for (tried, endpoint) in endpoints.iter().enumerate() {
            let share = share_of(timeout, start, endpoints.len() - tried);
            match log_in(config.clone(), endpoint, share) {
                Ok(session) => return Ok(session),
                Err(error) => last_error = unwrap_link_error(error),
            }
        }
        Err(failed(last_error))
    }

    fn endpoints(&self, config: &Config, target: &Target) -> io::Result<Vec<Endpoint>> {
        let name = match &target.host {
            Some(Host::Tcp(name)) => Some(name.as_str()),
            _ => None,
        };
        let mut addresses: Vec<_> = match (&target.host, target.hostaddr) {
            (_, Some(ip)) => vec![SocketAddr::new(ip, target.port)],
            (Some(Host::Tcp(name)), _) => (&**name, target.port).to_socket_addrs()?.collect(),
            #[cfg(unix)]
            (Some(Host::Unix(folder)), _) => {
                return Ok(vec![Endpoint::Unix(folder.clone(), target.port)]);
            }
            (None, None) => Vec::new(),
        };
        if config.get_load_balance_hosts() == LoadBalanceHosts::Random {
            fastrand::shuffle(&mut addresses);
        }
        let security = Security::new(config, self.tls.clone(), name);
        let endpoint = |address| Endpoint::Tcp(address, security.clone());
        Ok(addresses.into_iter().map(endpoint).collect())
    }
}

/// An equal part, for each of `attempts`, of what is left of a `timeout` that began at `start`.
pub(super) fn share_of(timeout: Duration, start: Instant, attempts: usize) -> Duration {
    let attempts = u32::try_from(attempts).unwrap_or(u32::MAX);
    timeout.saturating_sub(start.elapsed()) / attempts.max(1)
}

fn log_in(
    config: Config,
    endpoint: &Endpoint,
    timeout: Duration,
) -> Result<Session, postgres::Error> {
    let start = Instant::now();
    let deadline = start.checked_add(timeout);
    let wire = Wire::default();
    wire.lock().timers.close_at = deadline;
    let canceller = Arc::new(Canceller::new(endpoint.clone()));
    let parts = (wire.clone(), canceller.clone());
    let client = endpoint.dial(config, deadline, |transport| {
        Box::pin(async { Ok(Stream::new(parts.0, transport, parts.1)) })
    })?;
    Session::new(client, wire, canceller, start.elapsed())
}

fn unwrap_link_error(error: postgres::Error) -> BoxError {
    if std::error::Error::source(&error).is_some_and(|source| source.is::<LinkError>()) {
        error.into_source().expect("it has a source")
    } else {
        error.into()
    }
}

/// `config` with its only host, or with none. A [`Config`] cannot drop a host, and does not reveal
/// its notice callback, so only a clone keeps that.
fn for_one_host(config: &Config) -> Config {
    let has_one_host = match (config.get_hosts(), config.get_hostaddrs()) {
        ([_], []) | ([] | [Host::Tcp(_)], [_]) => config.get_ports().len() <= 1,
        _ => false,
    };
    if has_one_host {
        return config.clone();
    }
    let mut copy = Config::new();
    macro_rules! copy {
        ($($set:ident = $value:expr),* $(,)?) => {
            $(if let Some(value) = $value {
                copy.$set(value);
            })*
        };
    }
    copy! {
        user = config.get_user(),
        password = config.get_password(),
        dbname = config.get_dbname(),
        options = config.get_options(),
        application_name = config.get_application_name(),
        tcp_user_timeout = config.get_tcp_user_timeout().copied(),
        keepalives = Some(config.get_keepalives()),
        keepalives_idle = Some(config.get_keepalives_idle()),
        keepalives_interval = config.get_keepalives_interval(),
        keepalives_retries = config.get_keepalives_retries(),
        target_session_attrs = Some(config.get_target_session_attrs()),
        channel_binding = Some(config.get_channel_binding()),
    }
    copy
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.host, self.hostaddr) {
            (_, Some(ip)) => write!(f, "{ip}")?,
            (Some(Host::Tcp(name)), _) => write!(f, "{name}")?,
            #[cfg(unix)]
            (Some(Host::Unix(folder)), _) => write!(f, "{}", folder.display())?,
            (None, None) => {}
        }
        write!(f, ":{}", self.port)
    }
}
