//! A throw-away PgBouncer, with a PostgreSQL behind it.

use std::net::SocketAddr;
use std::sync::Mutex;

use nix::sys::signal::Signal;
use postgres::Config;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::console::Console;
use crate::daemon::{Daemon, Launch};
use crate::postgresql::url;
use crate::process::find_program;
use crate::{DATABASE, Options, PASSWORD, Postgres, Process, Server, USER};

const MAX_CLIENTS: usize = 200;

/// Unknown to old versions and on in new ones. It is turned off, so that all behave alike.
const TRACKING: &str = "max_prepared_statements";

/// A PgBouncer in transaction mode. Its sessions are its clients, and its backends are those of
/// its PostgreSQL.
#[derive(Debug)]
pub struct PgBouncer {
    console: Console,
    daemon: Daemon,
    postgres: Postgres,
    options: Mutex<Options>,
    connect_query: String,
}

impl PgBouncer {
    /// Starts one without TLS.
    pub fn new() -> Self {
        Self::with(Options::new())
    }

    /// Starts one. Settings go to the `[pgbouncer]` section, and TLS is for its clients.
    pub fn with(options: Options) -> Self {
        Self::with_connect_query(options, "")
    }

    /// Starts one that runs `sql` in each new server session.
    pub fn with_connect_query(options: Options, sql: &str) -> Self {
        let daemon = Daemon::new(Launch {
            program: find_program("pgbouncer", "pgbouncer"),
            arguments: &["pgbouncer.ini"],
            kill_with: Signal::SIGKILL,
        });
        let server = Self {
            console: Console::new(&daemon, "admin", "pgbouncer"),
            daemon,
            // SCRAM on this hop too would double the cost of a login.
            postgres: Postgres::with(Options::new().setting("password_encryption", "md5")),
            options: Mutex::new(options),
            connect_query: match sql {
                "" => String::new(),
                sql => format!("connect_query='{}'", sql.replace('\'', "''")),
            },
        };
        server.write_users(PASSWORD);
        server.write_settings();
        server.start();
        if server.has_setting(TRACKING) && !server.options.lock().unwrap().has(TRACKING) {
            server.set(TRACKING, 0);
        }
        server
    }

    /// The server behind it.
    pub fn postgres(&self) -> &Postgres {
        &self.postgres
    }

    /// The URL with which [`USER`] logs in, with [`PASSWORD`].
    pub fn url(&self) -> String {
        self.url_via(self.address())
    }

    /// The same through a [`Proxy`](crate::Proxy).
    pub fn url_via(&self, address: SocketAddr) -> String {
        url(address, self.options.lock().unwrap().tls)
    }

    /// [`url`](Self::url), parsed.
    pub fn config(&self) -> Config {
        self.url().parse().unwrap()
    }

    /// A connector that trusts this server. It also serves for one without TLS.
    pub fn tls(&self) -> MakeRustlsConnect {
        self.certificates().postgres_tls()
    }

    /// Changes a setting while it runs.
    pub fn set(&self, name: &str, value: impl ToString) {
        self.options.lock().unwrap().set(name, value);
        self.write_settings();
        self.console.run("RELOAD");
    }

    /// Runs `test` without the tracking of prepared statements and, from 1.21 on, again with it.
    pub fn with_each_tracking(&self, test: impl Fn()) {
        test();
        if self.has_setting(TRACKING) {
            self.set(TRACKING, 200);
            test();
        }
    }

    fn has_setting(&self, name: &str) -> bool {
        (self.console.run("SHOW CONFIG").iter()).any(|row| row.get("key") == Some(name))
    }

    fn write_users(&self, password: &str) {
        let password = password.replace('"', "\"\"");
        let users = format!("\"admin\" \"{PASSWORD}\"\n\"{USER}\" \"{password}\"\n");
        self.daemon.folder.write("users", &users);
    }

    fn write_settings(&self) {
        let options = self.options.lock().unwrap();
        let (port, behind) = (self.port(), self.postgres.port());
        let path = self.daemon.folder.path().display();
        let tls = if options.tls { "require" } else { "disable" };
        let extra = options.lines(|name, value| format!("{name} = {value}"));
        let query = &self.connect_query;
        let settings = format!(
            "[databases]
             {DATABASE} = host=127.0.0.1 port={behind} user={USER} password={PASSWORD} {query}
             [pgbouncer]
             pool_mode = transaction
             listen_addr = 127.0.0.1
             listen_port = {port}
             unix_socket_dir = {path}
             auth_type = scram-sha-256
             auth_file = users
             admin_users = admin
             max_client_conn = {MAX_CLIENTS}
             client_tls_sslmode = {tls}
             client_tls_ca_file = ca.pem
             client_tls_cert_file = cert.pem
             client_tls_key_file = key.pem
             {extra}"
        );
        self.daemon.folder.write("pgbouncer.ini", &settings);
    }
}

impl Default for PgBouncer {
    fn default() -> Self {
        Self::new()
    }
}

impl Server for PgBouncer {
    fn daemon(&self) -> &Daemon {
        &self.daemon
    }

    fn start(&self) {
        self.daemon.start(|| self.console.open());
    }

    fn stop(&self) {
        self.console.close();
        // Its own quick shutdown says no goodbye either, and has a signal that varies by version.
        self.daemon.kill();
    }

    fn sessions(&self) -> Vec<String> {
        self.console.list("SHOW CLIENTS", |row| {
            let port = row.get("port")?;
            (row.get("database")? == DATABASE).then(|| port.to_owned())
        })
    }

    fn backends(&self) -> Vec<Process> {
        self.postgres.backends()
    }

    fn kill_connections(&self) {
        self.console.run(&format!("KILL {DATABASE}"));
        self.console.run(&format!("RESUME {DATABASE}"));
    }

    fn set_password(&self, password: &str) {
        self.write_users(password);
        self.console.run("RELOAD");
    }

    fn limit_connections(&self, limit: Option<usize>) {
        // The console counts as a client.
        self.set("max_client_conn", limit.map_or(MAX_CLIENTS, |n| n + 1));
    }
}
