//! A throw-away Dovecot.

mod tokens;

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use nix::sys::signal::Signal;
use nix::unistd::Group;

use crate::daemon::{Daemon, Launch};
use crate::folder::OWNER;
use crate::process::{find_program, run, terminate_all};
use crate::{Options, PASSWORD, PATIENCE, Port, Process, Server, USER, eventually};

use tokens::TokenService;

const MAX_CONNECTIONS: usize = 200;

/// Each user's password, by name.
type Passwords = Arc<Mutex<BTreeMap<String, String>>>;

/// Dovecot 2.4 renamed many settings, and checks a token with a service and not as a password.
#[derive(Debug)]
enum Version {
    V2_3,
    V2_4(TokenService),
}

/// A Dovecot 2.3 or 2.4 IMAP server. It takes LOGIN, PLAIN, and XOAUTH2 with the password as the
/// token, and does not slow down after a failed login. It allows 200 connections.
#[derive(Debug)]
pub struct Dovecot {
    daemon: Daemon,
    /// The plaintext port, when the main one is for TLS.
    second_port: Port,
    options: Mutex<Options>,
    passwords: Passwords,
    version: Version,
}

impl Dovecot {
    /// Starts one that offers no TLS, nor STARTTLS.
    pub fn new() -> Self {
        Self::with(Options::new())
    }

    /// Starts one. Settings go to `dovecot.conf`. With TLS, its address speaks TLS from the first
    /// byte, and [`plaintext_address`](Self::plaintext_address) offers STARTTLS.
    pub fn with(options: Options) -> Self {
        let program = find_program("dovecot", "dovecot-imapd");
        let daemon = Daemon::new(Launch {
            program: program.clone(),
            arguments: &["-F", "-c", "dovecot.conf"],
            kill_with: Signal::SIGKILL,
        });
        let version = run(daemon.folder.command(program).arg("--version"));
        let passwords = Passwords::new(Mutex::new([(USER.into(), PASSWORD.into())].into()));
        let version = match version.get(..4) {
            Some("2.3.") => Version::V2_3,
            Some("2.4.") => Version::V2_4(TokenService::start(passwords.clone())),
            _ => panic!("these tests can configure Dovecot 2.3 and 2.4, but found {version}"),
        };
        let server = Self {
            daemon,
            second_port: Port::reserve(),
            options: Mutex::new(options),
            passwords,
            version,
        };
        server.write_settings();
        server.start();
        server
    }

    /// Where it greets in plaintext. Without TLS this is its only address.
    pub fn plaintext_address(&self) -> SocketAddr {
        if self.options.lock().unwrap().tls {
            self.second_port.address()
        } else {
            self.address()
        }
    }

    /// Adds a user with an empty INBOX, or changes a password. A name may hold no `:` or `/`.
    pub fn add_user(&self, name: &str, password: &str) {
        (self.passwords.lock().unwrap()).insert(name.into(), password.into());
        self.reload();
    }

    /// Changes a setting for later connections.
    pub fn set(&self, name: &str, value: impl ToString) {
        self.options.lock().unwrap().set(name, value);
        self.reload();
    }

    /// Gives [`USER`] an empty mailbox with an ASCII name.
    pub fn create_mailbox(&self, mailbox: &str) {
        let parts = ["new", "cur", "tmp"].map(|part| self.maildir(mailbox).join(part));
        run(self.daemon.folder.command("mkdir").arg("-p").args(parts));
    }

    /// The messages in a mailbox of [`USER`], in no order, read from the disk.
    pub fn messages(&self, mailbox: &str) -> Vec<String> {
        let maildir = self.maildir(mailbox);
        (["new", "cur"].iter())
            .flat_map(|part| fs::read_dir(maildir.join(part)).into_iter().flatten())
            .map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
            .collect()
    }

    fn maildir(&self, mailbox: &str) -> PathBuf {
        let inbox = self.daemon.folder.path().join("mail").join(USER);
        match mailbox {
            "INBOX" => inbox,
            _ => inbox.join(format!(".{mailbox}")),
        }
    }

    fn reload(&self) {
        let reloads = || self.log().matches("SIGHUP received").count();
        let before = reloads();
        self.write_settings();
        self.process().signal(Signal::SIGHUP);
        eventually("Dovecot reloads", || reloads() > before && self.greets());
    }

    /// The real greeting comes only once logins can be checked.
    fn greets(&self) -> bool {
        TcpStream::connect(self.plaintext_address()).is_ok_and(|stream| {
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
            lines.any(|line| line.contains("ready"))
        })
    }

    fn write_settings(&self) {
        let entry = |(name, password): (&String, &String)| {
            let hex: String = password.bytes().map(|b| format!("{b:02x}")).collect();
            // Dovecot escapes a name before it looks it up.
            let name = (name.replace('\\', r"\\").replace('"', "\\\"")).replace('\'', r"\'");
            format!("{name}:{{PLAIN.HEX}}{hex}\n")
        };
        let users: String = self.passwords.lock().unwrap().iter().map(entry).collect();
        self.daemon.folder.write("users", &users);

        let plaintext_port = self.plaintext_address().port();
        let options = self.options.lock().unwrap();
        let (ssl, tls_port) = match options.tls {
            true => ("yes", self.port()),
            false => ("no", 0),
        };
        let path = self.daemon.folder.path().display();
        let (user, group) = (&OWNER.name, Group::from_gid(OWNER.gid));
        let group = group.unwrap().expect("the account's group has a name").name;
        let versioned = self.version.settings(self.daemon.folder.path());
        let extra = options.lines(|name, value| format!("{name} = {value}"));
        let settings = format!(
            "{versioned}
             protocols = imap
             listen = 127.0.0.1
             base_dir = {path}/run
             state_dir = {path}/state
             log_path = {path}/log
             default_internal_user = {user}
             default_internal_group = {group}
             default_login_user = {user}
             default_process_limit = {MAX_CONNECTIONS}
             first_valid_uid = 1
             shutdown_clients = no
             ssl = {ssl}
             auth_mechanisms = plain xoauth2
             auth_failure_delay = 0
             auth_username_chars =
             mail_fsync = never
             mail_max_userip_connections = {MAX_CONNECTIONS}
             service imap-login {{
               chroot =
               inet_listener imap {{
                 port = {plaintext_port}
               }}
               inet_listener imaps {{
                 port = {tls_port}
               }}
             }}
             service anvil {{
               chroot =
               unix_listener anvil-auth-penalty {{
                 mode = 0
               }}
             }}
             {extra}"
        );
        self.daemon.folder.write("dovecot.conf", &settings);
    }
}

impl Version {
    fn settings(&self, folder: &Path) -> String {
        let (path, uid, gid) = (folder.display(), OWNER.uid, OWNER.gid);
        match self {
            Self::V2_3 => format!(
                "ssl_cert = <{path}/cert.pem
                 ssl_key = <{path}/key.pem
                 auth_username_format = %u
                 mail_location = maildir:~
                 passdb {{
                   driver = passwd-file
                   args = {path}/users
                 }}
                 userdb {{
                   driver = static
                   args = uid={uid} gid={gid} home={path}/mail/%u
                 }}"
            ),
            Self::V2_4(tokens) => format!(
                "dovecot_config_version = 2.4.0
                 dovecot_storage_version = 2.4.0
                 ssl_server_cert_file = {path}/cert.pem
                 ssl_server_key_file = {path}/key.pem
                 auth_username_format = %{{user}}
                 mail_driver = maildir
                 mail_path = ~
                 passdb passwd-file {{
                   passwd_file_path = {path}/users
                 }}
                 userdb static {{
                   fields {{
                     uid = {uid}
                     gid = {gid}
                     home = {path}/mail/%{{user}}
                   }}
                 }}
                 oauth2 {{
                   introspection_mode = auth
                   introspection_url = {}
                 }}",
                tokens.url()
            ),
        }
    }
}

impl Default for Dovecot {
    fn default() -> Self {
        Self::new()
    }
}

impl Server for Dovecot {
    fn daemon(&self) -> &Daemon {
        &self.daemon
    }

    fn start(&self) {
        self.daemon.start(|| self.greets());
    }

    fn stop(&self) {
        // Left to itself, the master would exit and leave its clients connected.
        self.process().signal(Signal::SIGSTOP);
        let backends = self.backends();
        for backend in &backends {
            backend.signal(Signal::SIGCONT);
        }
        terminate_all(&backends);
        self.daemon.kill();
    }

    fn sessions(&self) -> Vec<String> {
        let name = |backend: &Process| backend.id().to_string();
        self.backends().iter().map(name).collect()
    }

    fn backends(&self) -> Vec<Process> {
        let mut children = self.daemon.process().map_or(vec![], Process::children);
        children.retain(|child| child.read("comm") == "imap\n" && child.is_alive());
        children
    }

    fn kill_connections(&self) {
        terminate_all(&self.backends());
    }

    fn set_password(&self, password: &str) {
        self.add_user(USER, password);
    }

    fn limit_connections(&self, limit: Option<usize>) {
        assert_ne!(limit, Some(0), "Dovecot takes zero for no limit");
        let limit = limit.unwrap_or(MAX_CONNECTIONS);
        self.set("mail_max_userip_connections", limit);
    }
}
