//! Connecting as libpq does: with the environment, the user's files and TLS from the string alone.

mod files;
mod login;
mod passfile;
mod service;
mod tls;
mod verifier;

use std::env;
use std::ffi::OsString;
use std::path::Path;

use postgres::Config;
use postgres::config::Host;

use self::files::Home;
use self::login::Login;
use self::passfile::Passfile;
pub use self::tls::Tls;
use super::conninfo::{self, Params, ParseError, SslMode, refuse};
use super::startup::StartupSettings;
use super::{PostgresManager, SessionAttrs};

impl PostgresManager<Tls> {
    /// Connects as `psql` would with this URL or `key=value` string.
    ///
    /// The `PG*` variables, the service file and the default socket fill in what the string leaves
    /// out. The password file and the certificates are read again for each connect, so they can be
    /// replaced while the pool runs.
    ///
    /// ```no_run
    /// use ebbpool::{Pool, postgres::PostgresManager};
    ///
    /// let url = "postgres://app@db.example/shop?sslmode=verify-full&sslrootcert=system";
    /// let pool = Pool::builder(PostgresManager::from_url(url)?).build()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The string or a variable is malformed or asks for something unsupported, or a file that the
    /// connection needs cannot be used.
    pub fn from_url(text: &str) -> Result<Self, ParseError> {
        Self::from_params(conninfo::read(text)?)
    }

    /// Connects as `psql` would with no arguments: see [`from_url`](Self::from_url).
    ///
    /// # Errors
    ///
    /// Those of `from_url`.
    pub fn from_env() -> Result<Self, ParseError> {
        Self::from_params(Params::default())
    }

    fn from_params(params: Params) -> Result<Self, ParseError> {
        let Settings {
            config,
            attrs,
            startup,
            login,
            tls,
        } = Settings::resolve(params, &Home::find(), |name| env::var_os(name))?;
        let mut manager = Self::new(config, tls).target_session_attrs(attrs);
        manager.hosts.startup = startup;
        manager.hosts.libpq = Some(Box::new(move |connector, config, target, timeout| {
            login.open(connector, config, target, timeout)
        }));
        Ok(manager)
    }
}

/// All that the string and the environment decide.
struct Settings {
    config: Config,
    attrs: SessionAttrs,
    startup: StartupSettings,
    login: Login,
    tls: Tls,
}

impl Settings {
    /// The string wins over its service, and that over the variables, which `lookup` reads.
    fn resolve(
        mut params: Params,
        home: &Home,
        lookup: impl Fn(&str) -> Option<OsString>,
    ) -> Result<Self, ParseError> {
        service::fill(&mut params, home, &lookup)?;
        params.fill_from_environment(lookup)?;
        if params.text("sslrootcert") == Some(tls::SYSTEM) {
            // Anyone can get a certificate from a public authority, so only the name proves anything.
            params.fill("sslmode", "sslmode", "verify-full")?;
            if params.ssl_mode()? != SslMode::VerifyFull {
                return refuse("`sslrootcert=system` needs `sslmode=verify-full`");
            }
        }

        let mut config = params.config(Some(default_host()))?;
        if config.get_user().is_none() {
            let user = whoami::username()
                .or_else(|error| refuse(format!("no `user` is named, and {error}")))?;
            config.user(&user);
        }
        let passfile = match config.get_password() {
            Some(_) => None,
            None => Passfile::find(&params, home)?,
        };
        let ssl_mode = params.ssl_mode()?;
        let uses_tcp = (config.get_hosts().iter()).any(|host| matches!(host, Host::Tcp(_)));
        let tls = match ssl_mode {
            SslMode::Disable => Tls::unused(),
            _ if !uses_tcp => Tls::unused(),
            _ => Tls::new(&params, home)?,
        };
        Ok(Self {
            config,
            attrs: params.session_attrs()?,
            startup: params.startup_settings(),
            login: Login { ssl_mode, passfile },
            tls,
        })
    }
}

/// libpq's is fixed when it is built: Linux distributions choose the first folder, others `/tmp`.
///
/// Only one is tried, since any local user could listen in `/tmp` while the real server is down.
fn default_host() -> &'static str {
    const PACKAGED: &str = "/var/run/postgresql";
    match () {
        () if cfg!(not(unix)) => "localhost",
        () if Path::new(PACKAGED).is_dir() => PACKAGED,
        () => "/tmp",
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    /// Nothing here connects: the default socket may belong to a real server.
    fn resolve(text: &str, variables: &[(&str, &str)]) -> Config {
        let lookup = |name: &str| Some(variables.iter().find(|(n, _)| *n == name)?.1.into());
        let settings = Settings::resolve(conninfo::read(text).unwrap(), &Home(None), lookup);
        settings.unwrap().config
    }

    #[test]
    fn with_no_host_the_default_socket_and_the_systems_user_are_taken() {
        let socket = Host::Unix(default_host().into());
        let config = resolve("postgres:///shop?sslmode=verify-full", &[]);
        assert_eq!(config.get_hosts(), std::slice::from_ref(&socket));
        assert_eq!(config.get_user(), Some(&*whoami::username().unwrap()));
        assert_eq!(config.get_dbname(), Some("shop"));

        let loopback = Host::Tcp("127.0.0.1".into());
        let variables = [("PGHOST", "127.0.0.1")];
        for (text, hosts) in [
            ("postgres:///shop", vec![loopback.clone()]),
            ("host=''", vec![socket.clone()]),
            ("host=127.0.0.1,", vec![loopback, socket]),
        ] {
            assert_eq!(resolve(text, &variables).get_hosts(), hosts, "{text}");
        }
    }
}
