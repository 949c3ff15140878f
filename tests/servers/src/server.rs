//! What can be asked of any server, and done to it.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::daemon::Daemon;
use crate::{Certificates, Process};

/// Where every server listens.
pub const HOST: &str = "127.0.0.1";
/// The account for the code under test. It has no special rights.
pub const USER: &str = "app";
/// That account's password at first.
pub const PASSWORD: &str = "tide-s3cret";

/// How a server is set up.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub(crate) tls: bool,
    settings: Vec<(String, String)>,
}

impl Options {
    /// No TLS, and no extra settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes the server's address demand TLS.
    pub fn tls(mut self) -> Self {
        self.tls = true;
        self
    }

    /// Adds a line to the server's own configuration file, or overrides one.
    pub fn setting(mut self, name: &str, value: impl ToString) -> Self {
        self.set(name, value);
        self
    }

    pub(crate) fn set(&mut self, name: &str, value: impl ToString) {
        self.settings.retain(|(other, _)| other != name);
        self.settings.push((name.into(), value.to_string()));
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.settings.iter().any(|(other, _)| other == name)
    }

    /// The extra settings, in the syntax that `line` gives them.
    pub(crate) fn lines(&self, line: impl Fn(&str, &str) -> String) -> String {
        (self.settings.iter())
            .map(|(name, value)| line(name, value) + "\n")
            .collect()
    }
}

/// A throw-away server. Each change is in force when its method returns.
pub trait Server: Send + Sync {
    #[doc(hidden)]
    fn daemon(&self) -> &Daemon;

    /// Starts it again after [`stop`](Self::stop), on the same port and with the same data.
    fn start(&self);

    /// Shuts it down as an operator would, and ends every connection.
    fn stop(&self);

    /// The server's own name for each connection of a logged-in client, the harness's aside.
    /// Empty while it is stopped.
    fn sessions(&self) -> Vec<String>;

    /// The processes that do the work of those connections.
    fn backends(&self) -> Vec<Process>;

    /// Ends every connection, and keeps listening.
    fn kill_connections(&self);

    /// Changes the password of [`USER`]. Open connections stay open.
    fn set_password(&self, password: &str);

    /// Refuses logins beyond `limit` connections. Open connections stay open.
    fn limit_connections(&self, limit: Option<usize>);

    /// Stops it and starts it.
    fn restart(&self) {
        self.stop();
        self.start();
    }

    /// How many [`sessions`](Self::sessions) there are. A server takes a moment to notice that a
    /// client has left.
    fn connections(&self) -> usize {
        self.sessions().len()
    }

    /// Where it listens.
    fn address(&self) -> SocketAddr {
        self.daemon().address()
    }

    /// The port of [`address`](Self::address).
    fn port(&self) -> u16 {
        self.address().port()
    }

    /// Its main process.
    fn process(&self) -> Process {
        self.daemon().process().expect("the server is stopped")
    }

    /// All that it has logged.
    fn log(&self) -> String {
        self.daemon().log()
    }

    /// Its certificate, and the authority behind it.
    fn certificates(&self) -> &Certificates {
        &self.daemon().certificates
    }

    /// A file with that authority's certificate.
    fn ca_file(&self) -> PathBuf {
        self.daemon().folder.path().join("ca.pem")
    }
}
