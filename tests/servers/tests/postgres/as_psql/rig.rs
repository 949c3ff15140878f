//! Two servers, and one login tried by both clients.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::LazyLock;

use rcgen::{CertificateParams, DnType};
use server_tests::{Certificates, Options, PASSWORD, Port, Postgres, Server};
use tempfile::TempDir;

pub const SSL_MODES: [&str; 6] = [
    "disable",
    "allow",
    "prefer",
    "require",
    "verify-ca",
    "verify-full",
];

/// The role whose name and password need every kind of escape.
pub const ODD_USER: &str = "o'dd @:/é";
pub const ODD_PASSWORD: &str = r"Zq1@Zq2:Zq3/Zq4?Zq5 Zq6'Zq7\Zq8&Zq9=%41#é";

/// It offers TLS. Its roles are named for how they may log in.
pub static SECURE: LazyLock<Postgres> = LazyLock::new(|| {
    let options = Options::new().tls().setting("ssl_ca_file", "../ca.pem");
    let server = with_roles(Postgres::with(options));
    server.set_access(
        "local     all all                     scram-sha-256
         hostssl   all certified  127.0.0.1/32 cert
         hostnossl all certified  127.0.0.1/32 reject
         hostnossl all tls_only   127.0.0.1/32 reject
         hostssl   all plain_only 127.0.0.1/32 reject
         host      all trusted    127.0.0.1/32 trust
         host      all all        127.0.0.1/32 scram-sha-256",
    );
    server
});

/// It has no TLS, and is read-only.
pub static PLAIN: LazyLock<Postgres> = LazyLock::new(|| {
    let server = with_roles(Postgres::new());
    server.set_read_only(true);
    server
});

static CLOSED: LazyLock<Port> = LazyLock::new(Port::reserve);

fn with_roles(server: Postgres) -> Postgres {
    for role in ["certified", "tls_only", "plain_only", "trusted"] {
        server.sql(&format!("CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'"));
    }
    server.sql(&format!(
        r#"CREATE ROLE "{ODD_USER}" LOGIN PASSWORD $${ODD_PASSWORD}$$"#
    ));
    server
}

/// Where a session ended up, as whom, under what protection and with what settings.
const IDENTITY: &str = "
    SELECT concat_ws(' ', 'port=' || current_setting('port'),
        CASE WHEN inet_client_addr() IS NULL THEN 'socket' ELSE coalesce(version, 'plain') END,
        'user=' || session_user, 'db=' || current_database(), 'dn=' || client_dn,
        'name=' || nullif(nullif(current_setting('application_name'), 'psql'), ''),
        'path=' || current_setting('search_path'), 'zone=' || current_setting('timezone'),
        'dates=' || current_setting('datestyle'), 'memory=' || current_setting('work_mem'))
    FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

/// A string, variables and a home folder. [`Login::expand`] lists the placeholders in them.
#[derive(Debug)]
pub struct Login {
    text: Option<String>,
    variables: Vec<(String, String)>,
    files: Vec<(String, String)>,
    home: TempDir,
}

pub fn login(text: &str) -> Login {
    let mut login = no_string();
    login.text = Some(login.expand(text));
    login
}

/// Unless a case says otherwise, the variables lead to a port of ours that refuses connections.
pub fn no_string() -> Login {
    let login = Login {
        text: None,
        variables: Vec::new(),
        files: Vec::new(),
        home: TempDir::new().unwrap(),
    };
    login.env("HOME={home} PGHOST=127.0.0.1 PGPORT={closed}")
}

impl Login {
    fn expand(&self, text: &str) -> String {
        let folder = SECURE.socket_folder().display().to_string();
        let placeholders = [
            ("{login}", "user=app password={password} dbname=app".into()),
            (
                "{url}",
                "postgres://app:{password}@127.0.0.1:{secure}/app".into(),
            ),
            ("{secure}", SECURE.port().to_string()),
            ("{plain}", PLAIN.port().to_string()),
            ("{closed}", CLOSED.address().port().to_string()),
            ("{escaped-folder}", folder.replace('/', "%2F")),
            ("{folder}", folder),
            ("{ca}", SECURE.ca_file().display().to_string()),
            ("{home}", self.home.path().display().to_string()),
            ("{password}", PASSWORD.into()),
        ];
        (placeholders.iter()).fold(text.into(), |text, (name, value)| text.replace(name, value))
    }

    pub fn var(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), self.expand(value)));
        self
    }

    /// Sets variables, given as `NAME=value` with spaces between.
    pub fn env(self, settings: &str) -> Self {
        let pairs = settings.split_whitespace().map(|pair| pair.split_once('='));
        pairs
            .flatten()
            .fold(self, |login, (name, value)| login.var(name, value))
    }

    /// Writes a private file in the home folder.
    pub fn file(mut self, name: &str, contents: &str) -> Self {
        let path = self.home.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, self.expand(contents)).unwrap();
        self.files.push((name.into(), contents.into()));
        self.mode(name, 0o600)
    }

    pub fn mode(self, name: &str, mode: u32) -> Self {
        fs::set_permissions(self.home.path().join(name), Permissions::from_mode(mode)).unwrap();
        self
    }

    /// Writes `<stem>.crt` and `<stem>.key`, for the role `certified`.
    pub fn client_certificate(self, stem: &str) -> Self {
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(DnType::CommonName, "certified");
        let (certificate, key) = SECURE.certificates().issue(&params);
        self.file(&format!("{stem}.crt"), &certificate)
            .file(&format!("{stem}.key"), &key)
    }

    /// Writes the certificate of an authority that vouches for no server.
    pub fn stranger(self, name: &str) -> Self {
        self.file(name, Certificates::new().ca_pem())
    }

    fn run(&self, command: &mut Command) -> Result<String, String> {
        let variables = self.variables.iter().cloned();
        let command = command.args(&self.text).env_clear().envs(variables);
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned());
        match output.status.code() {
            Some(0) => Ok(format!("{stdout}\n{stderr}")),
            Some(2) => Err(stderr),
            _ => panic!("{self:?} ended with {}: {stderr}", output.status),
        }
    }

    pub fn psql(&self) -> Result<String, String> {
        let mut psql = Command::new(Postgres::psql());
        self.run(psql.args(["-XAtw", "-c", IDENTITY]))
            .map(first_line)
    }

    /// Also checks that no error or log holds a piece of a password.
    #[track_caller]
    pub fn ours(&self) -> Result<String, String> {
        let result = self.run(Command::new(env!("CARGO_BIN_EXE_query")).arg(IDENTITY));
        let (Ok(shown) | Err(shown)) = &result;
        // The folders' names are random, and could hold the same letters.
        let folders = ["{home}", "{folder}"].map(|folder| self.expand(folder));
        let shown = shown.replace(&folders[0], "").replace(&folders[1], "");
        for secret in ["s3cret", "Zq", "PRIVATE KEY"] {
            assert!(!shown.contains(secret), "{self:?} showed: {shown}");
        }
        result.map(first_line)
    }

    /// We log in, to a session that has each of the words in `marks`.
    #[track_caller]
    pub fn reaches(&self, marks: &str) -> String {
        let session = self.ours().unwrap_or_else(|why| panic!("{self:?}: {why}"));
        for mark in self.expand(marks).split_whitespace() {
            let mut words = session.split_whitespace();
            assert!(words.any(|word| word == mark), "{self:?}: {session}");
        }
        session
    }

    /// Both log in, to the same kind of session.
    #[track_caller]
    pub fn both_reach(&self, marks: &str) {
        assert_eq!(Ok(self.reaches(marks)), self.psql(), "{self:?}");
    }

    #[track_caller]
    pub fn is_refused(&self, reason: &str) {
        match self.ours() {
            Ok(session) => panic!("{self:?} reached {session}"),
            Err(why) => assert!(why.contains(&self.expand(reason)), "{self:?}: {why}"),
        }
    }

    #[track_caller]
    pub fn both_refuse(&self, reason: &str) {
        self.is_refused(reason);
        assert_eq!(self.psql().ok(), None, "{self:?}");
    }

    /// One of the documented differences: `psql` logs in, and we say why we do not.
    #[track_caller]
    pub fn only_we_refuse(&self, reason: &str) {
        self.is_refused(reason);
        assert_eq!(self.psql().err(), None, "{self:?}");
    }
}

fn first_line(text: String) -> String {
    text.lines().next().unwrap_or_default().into()
}
