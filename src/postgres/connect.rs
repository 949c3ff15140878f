//! Opens one session to one address.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use postgres::Config;
use postgres::config::Host;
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
    /// What is connected to. It is `None` for a socket's folder, and until a name is looked up.
    pub(super) address: Option<SocketAddr>,
    pub(super) port: u16,
}

impl Target {
    /// What a certificate must name.
    pub(super) fn name(&self) -> Option<&str> {
        match &self.host {
            Some(Host::Tcp(name)) => Some(name),
            _ => None,
        }
    }
}

/// What a connect needs besides its [`Config`].
#[derive(Clone)]
pub(super) struct Connector {
    pub(super) tls: Tls,
    pub(super) notice_callback: Option<NoticeCallback>,
}

impl Connector {
    /// Opens a session to `target` with the other settings of `config`. The TCP connect, TLS and
    /// the login all end within `timeout`.
    pub(super) fn open(
        &self,
        config: &Config,
        target: &Target,
        timeout: Duration,
    ) -> Result<Session, Error> {
        let failed = |error: BoxError| Step::Connect(target.to_string()).failed(error);
        let endpoint = match (&target.host, target.address) {
            (_, Some(address)) => {
                let security = Security::new(config, self.tls.clone(), target.name());
                Endpoint::Tcp(address, security)
            }
            #[cfg(unix)]
            (Some(Host::Unix(folder)), None) => Endpoint::Unix(folder.clone(), target.port),
            (_, None) => return Err(failed("the name has no address".into())),
        };
        let mut config = for_one_host(config);
        if let Some(callback) = self.notice_callback.clone() {
            config.notice_callback(move |notice| callback(notice));
        }
        log_in(config, &endpoint, timeout).map_err(|error| failed(unwrap_link_error(error)))
    }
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
        match (&self.host, self.address) {
            (Some(Host::Tcp(name)), Some(address)) if name.parse() != Ok(address.ip()) => {
                write!(f, "{name}:{} ({})", self.port, address.ip())
            }
            (_, Some(address)) => address.fmt(f),
            (Some(Host::Tcp(name)), None) => write!(f, "{name}:{}", self.port),
            #[cfg(unix)]
            (Some(Host::Unix(folder)), None) => write!(f, "{}:{}", folder.display(), self.port),
            (None, None) => Ok(()),
        }
    }
}
