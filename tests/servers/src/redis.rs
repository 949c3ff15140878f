//! A throw-away Redis.

use std::process::Command;

use nix::sys::signal::Signal;

use crate::daemon::{Daemon, Launch};
use crate::process::{find_program, run};
use crate::{Options, PASSWORD, Process, Server, USER};

const MAX_CLIENTS: usize = 200;

/// A Redis server that keeps nothing across a restart. One process serves all its connections.
#[derive(Debug)]
pub struct Redis {
    daemon: Daemon,
    tls: bool,
}

impl Redis {
    /// Starts one without TLS.
    pub fn new() -> Self {
        Self::with(Options::new())
    }

    /// Starts one. Settings go to `redis.conf`.
    pub fn with(options: Options) -> Self {
        let daemon = Daemon::new(Launch {
            program: find_program("redis-server", "redis-server"),
            arguments: &["./redis.conf"],
            kill_with: Signal::SIGKILL,
        });
        let (port, tls) = (daemon.address().port(), options.tls);
        let listener = match tls {
            true => "tls-cert-file cert.pem\ntls-key-file key.pem\ntls-auth-clients no\ntls-port",
            false => "port",
        };
        let extra = options.lines(|name, value| format!("{name} {value}"));
        let settings = format!(
            "bind 127.0.0.1
             port 0
             {listener} {port}
             unixsocket socket
             save \"\"
             maxclients {MAX_CLIENTS}
             requirepass {PASSWORD}
             user {USER} on >{PASSWORD} ~* &* +@all
             {extra}"
        );
        daemon.folder.write("redis.conf", &settings);
        let server = Self { daemon, tls };
        server.start();
        server
    }

    /// The URL with which [`USER`] logs in, with [`PASSWORD`].
    pub fn url(&self) -> String {
        self.url_via(self.address())
    }

    /// The same through a [`Proxy`](crate::Proxy).
    pub fn url_via(&self, address: std::net::SocketAddr) -> String {
        let scheme = if self.tls { "rediss" } else { "redis" };
        format!("{scheme}://{USER}:{PASSWORD}@{address}")
    }

    /// Runs one command on a connection of its own, and returns the answer as text.
    pub fn command(&self, words: &[&str]) -> String {
        run(self.client().args(words)).trim_end().to_owned()
    }

    fn client(&self) -> Command {
        let program = find_program("redis-cli", "redis-server");
        let mut client = self.daemon.folder.command(program);
        client.args(["-e", "-s", "socket"]);
        client.env("REDISCLI_AUTH", PASSWORD);
        client
    }
}

impl Default for Redis {
    fn default() -> Self {
        Self::new()
    }
}

impl Server for Redis {
    fn daemon(&self) -> &Daemon {
        &self.daemon
    }

    fn start(&self) {
        let answers = || self.client().arg("PING").output().unwrap().status.success();
        self.daemon.start(answers);
    }

    fn stop(&self) {
        self.daemon.stop(Signal::SIGTERM);
    }

    fn sessions(&self) -> Vec<String> {
        if self.daemon.process().is_none() {
            return Vec::new();
        }
        (self.command(&["CLIENT", "LIST"]).lines())
            .filter(|client| client.contains(&format!(" user={USER} ")))
            .filter_map(|client| Some(client.split_once(' ')?.0.to_owned()))
            .collect()
    }

    fn backends(&self) -> Vec<Process> {
        self.daemon.process().into_iter().collect()
    }

    fn kill_connections(&self) {
        self.command(&["CLIENT", "KILL", "USER", USER]);
    }

    fn set_password(&self, password: &str) {
        self.command(&["ACL", "SETUSER", USER, "resetpass", &format!(">{password}")]);
    }

    /// Redis makes no exception for the harness, which cannot reach it while it is full.
    fn limit_connections(&self, limit: Option<usize>) {
        let limit = limit.unwrap_or(MAX_CLIENTS).to_string();
        self.command(&["CONFIG", "SET", "maxclients", &limit]);
    }
}
