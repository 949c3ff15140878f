//! A throw-away PostgreSQL.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use nix::sys::signal::Signal;
use postgres::{Client, Config, NoTls, SimpleQueryRow};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::console::Console;
use crate::daemon::{Daemon, Launch};
use crate::folder::Folder;
use crate::process::{find_program, run, terminate_all};
use crate::{Options, PASSWORD, Process, Server, USER, eventually};

/// The database that [`USER`] owns.
pub const DATABASE: &str = "app";

/// `initdb` takes most of a second, and a copy of its result far less.
static TEMPLATE: LazyLock<Folder> = LazyLock::new(|| {
    let folder = Folder::new();
    run(folder
        .command(find_program("initdb", "postgresql"))
        .args(["-D", "data", "-U", "postgres", "-A", "trust"])
        .args(["-E", "UTF8", "--no-locale", "--no-sync"]));
    folder
});

/// A PostgreSQL server on which [`USER`] logs in with SCRAM. It allows 200 connections.
#[derive(Debug)]
pub struct Postgres {
    console: Console,
    daemon: Daemon,
    tls: bool,
}

impl Postgres {
    /// Starts one without TLS.
    pub fn new() -> Self {
        Self::with(Options::new())
    }

    /// Starts one. Settings go to `postgresql.conf`, and need no quotes.
    pub fn with(options: Options) -> Self {
        let mut server = Self::start_on(&options, |folder| {
            let template = TEMPLATE.path().join("data");
            run(folder.command("cp").arg("-a").arg(template).arg("data"));
        });
        let console = &mut server.console;
        console.run(&format!("CREATE ROLE {USER} LOGIN PASSWORD '{PASSWORD}'"));
        console.run(&format!(
            "ALTER DATABASE template1 RENAME TO {DATABASE};
             ALTER DATABASE {DATABASE} IS_TEMPLATE false;
             ALTER DATABASE {DATABASE} OWNER TO {USER}"
        ));
        console.config.dbname(DATABASE);
        assert!(console.open());
        server
    }

    /// Starts a copy of this server that streams its changes, with no TLS.
    pub fn standby(&self) -> Self {
        let mut standby = Self::start_on(&Options::new(), |folder| {
            run(folder
                .command(program("pg_basebackup"))
                .args(["-D", "data", "-U", "postgres", "-R", "-c", "fast"])
                .args(["--no-sync", "--no-manifest", "-p", &self.port().to_string()])
                .arg("-h")
                .arg(self.socket_folder()));
        });
        standby.console.config.dbname(DATABASE);
        assert!(standby.console.open());
        standby
    }

    /// Starts one on the `data` folder that `fill` makes.
    fn start_on(options: &Options, fill: impl FnOnce(&Folder)) -> Self {
        let daemon = Daemon::new(Launch {
            program: program("postgres"),
            arguments: &["-D", "data"],
            kill_with: Signal::SIGQUIT,
        });
        let (folder, port, tls) = (&daemon.folder, daemon.address().port(), options.tls);
        fill(folder);

        let path = folder.path().display();
        let extra = options.lines(|name, value| format!("{name} = {}", literal(value)));
        let settings = format!(
            "listen_addresses = '127.0.0.1'
             port = {port}
             unix_socket_directories = '{path}'
             max_connections = 200
             shared_buffers = 32MB
             dynamic_shared_memory_type = mmap
             fsync = off
             password_encryption = scram-sha-256
             ssl = {tls}
             ssl_cert_file = '{path}/cert.pem'
             ssl_key_file = '{path}/key.pem'
             {extra}"
        );
        folder.write("data/postgresql.conf", &settings);
        let host = if tls { "hostssl" } else { "host" };
        // This method means SCRAM unless `password_encryption` says otherwise.
        let access = format!("local all all trust\n{host} all all 127.0.0.1/32 md5");
        write_access(folder, &access);

        let console = Console::new(&daemon, "postgres", "postgres");
        daemon.start(|| console.open());
        Self {
            console,
            daemon,
            tls,
        }
    }

    /// The URL with which [`USER`] logs in, with [`PASSWORD`].
    pub fn url(&self) -> String {
        self.url_via(self.address())
    }

    /// The same through a [`Proxy`](crate::Proxy).
    pub fn url_via(&self, address: SocketAddr) -> String {
        url(address, self.tls)
    }

    /// [`url`](Self::url), parsed.
    pub fn config(&self) -> Config {
        self.config_via(self.address())
    }

    /// The same through a [`Proxy`](crate::Proxy).
    pub fn config_via(&self, address: SocketAddr) -> Config {
        self.url_via(address).parse().unwrap()
    }

    /// A connector that trusts this server. It also serves for one without TLS.
    pub fn tls(&self) -> MakeRustlsConnect {
        self.certificates().postgres_tls()
    }

    /// A new connection as [`USER`].
    pub fn connect(&self) -> Client {
        self.config().connect(self.tls()).unwrap()
    }

    /// A new connection to [`DATABASE`] as the superuser. It counts as no session.
    pub fn admin(&self) -> Client {
        self.admin_in(DATABASE)
    }

    /// The same to another database.
    pub fn admin_in(&self, database: &str) -> Client {
        let mut config = self.console.config.clone();
        config.dbname(database).connect(NoTls).unwrap()
    }

    /// Runs statements in [`DATABASE`] as the superuser, and returns the first column as text.
    pub fn sql(&self, statements: &str) -> Vec<String> {
        let rows = self.console.run(statements);
        let first = |row: &SimpleQueryRow| row.get(0).unwrap_or("NULL").to_owned();
        rows.iter().map(first).collect()
    }

    /// The folder of its Unix socket.
    pub fn socket_folder(&self) -> &Path {
        self.daemon.folder.path()
    }

    /// Restarts it with these lines as `pg_hba.conf`. The harness keeps its own access.
    pub fn set_access(&self, lines: &str) {
        write_access(&self.daemon.folder, lines);
        self.restart();
    }

    /// Restarts it with another certificate and key, both as PEM.
    pub fn set_certificate(&self, certificate: &str, key: &str) {
        self.daemon.folder.write("cert.pem", certificate);
        self.daemon.folder.write("key.pem", key);
        self.restart();
    }

    /// Makes a standby a primary. It accepts writes when this returns.
    pub fn promote(&self) {
        self.sql("SELECT pg_promote(wait => false)");
        eventually("recovery ends", || {
            self.sql("SELECT pg_is_in_recovery()") == ["f"]
        });
    }

    /// Sets whether transactions are read-only by default, in open sessions too.
    pub fn set_read_only(&self, is_read_only: bool) {
        let value = if is_read_only { "on" } else { "off" };
        self.sql(&format!(
            "ALTER SYSTEM SET default_transaction_read_only = {value}"
        ));
        self.sql("SELECT pg_reload_conf()");
        eventually("the setting is in force", || {
            self.sql("SHOW default_transaction_read_only") == [value]
        });
    }

    /// The `psql` of this installation. Debian's on `PATH` is a wrapper with defaults of its own.
    pub fn psql() -> PathBuf {
        program("psql")
    }

    /// Ends the server with no goodbye to its clients. [`Server::start`] recovers it.
    pub fn crash(&self) {
        self.console.close();
        self.daemon.kill();
    }
}

impl Default for Postgres {
    fn default() -> Self {
        Self::new()
    }
}

impl Server for Postgres {
    fn daemon(&self) -> &Daemon {
        &self.daemon
    }

    fn start(&self) {
        self.daemon.start(|| self.console.open());
    }

    fn stop(&self) {
        self.console.close();
        self.daemon.stop(Signal::SIGINT);
    }

    fn sessions(&self) -> Vec<String> {
        // A backend is listed from before its login is accepted, but with no state.
        let sql = "SELECT pid FROM pg_stat_activity WHERE client_port > 0 AND state IS NOT NULL";
        self.console.list(sql, |row| Some(row.get(0)?.to_owned()))
    }

    fn backends(&self) -> Vec<Process> {
        let process = |id: &String| Process::new(id.parse().unwrap());
        self.sessions().iter().map(process).collect()
    }

    fn kill_connections(&self) {
        terminate_all(&self.backends());
    }

    fn set_password(&self, password: &str) {
        self.sql(&format!("ALTER ROLE {USER} PASSWORD {}", literal(password)));
    }

    fn limit_connections(&self, limit: Option<usize>) {
        let limit = limit.map_or("-1".into(), |limit| limit.to_string());
        self.sql(&format!("ALTER ROLE {USER} CONNECTION LIMIT {limit}"));
    }
}

/// A program of the installation that `initdb` belongs to, which may be reached by a link.
fn program(name: &str) -> PathBuf {
    let initdb = find_program("initdb", "postgresql");
    initdb.canonicalize().unwrap().with_file_name(name)
}

fn write_access(folder: &Folder, lines: &str) {
    let own = "local all postgres trust\nlocal replication postgres trust";
    folder.write("data/pg_hba.conf", &format!("{own}\n{lines}\n"));
}

pub(crate) fn url(address: SocketAddr, tls: bool) -> String {
    let mode = if tls { "require" } else { "disable" };
    format!("postgres://{USER}:{PASSWORD}@{address}/{DATABASE}?sslmode={mode}")
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
