//! The password file, `.pgpass`: lines of `host:port:database:user:password`.

use std::path::Path;

use postgres::Config;
use postgres::config::Host;

use super::default_host;
use super::files::{File, Home};
use crate::postgres::conninfo::{Params, ParseError};

pub(super) struct Passfile(File);

impl Passfile {
    /// The file to use. One that the user named must be readable now.
    pub(super) fn find(params: &Params, home: &Home) -> Result<Option<Self>, ParseError> {
        let file = home.file(params, "passfile", ".pgpass")?;
        if let Some(named) = file.as_ref().filter(|file| file.is_required) {
            named.read()?;
        }
        Ok(file.map(Self))
    }

    pub(super) fn path(&self) -> &Path {
        &self.0.path
    }

    /// The password on the first line that matches, or `None` if there is no file.
    ///
    /// An error says why the file gave none. The login goes ahead, as it may need none.
    pub(super) fn password(
        &self,
        host: &Host,
        port: u16,
        config: &Config,
    ) -> Result<Option<Vec<u8>>, ParseError> {
        self.0.check_private(0)?;
        let Some(contents) = self.0.read()? else {
            return Ok(None);
        };
        let host = match host {
            Host::Tcp(name) => name.as_bytes(),
            #[cfg(unix)]
            Host::Unix(folder) if folder.as_os_str() == default_host() => b"localhost",
            #[cfg(unix)]
            Host::Unix(folder) => folder.as_os_str().as_encoded_bytes(),
        };
        let port = port.to_string();
        let user = config.get_user().unwrap_or_default();
        let database = config.get_dbname().unwrap_or(user);
        let login = [host, port.as_bytes(), database.as_bytes(), user.as_bytes()];
        match find(&contents, login).filter(|password| !password.is_empty()) {
            Some(password) => Ok(Some(password)),
            None => Err(self
                .0
                .error("it has no password for this host, port, database and user")),
        }
    }
}

fn find(contents: &[u8], login: [&[u8]; 4]) -> Option<Vec<u8>> {
    let lines = contents.split(|&byte| byte == b'\n');
    lines
        .filter(|line| !line.starts_with(b"#"))
        .find_map(|mut line| {
            while let [rest @ .., b'\r'] = line {
                line = rest;
            }
            for wanted in login {
                line = (line.strip_prefix(b"*:")).or_else(|| strip_field(line, wanted))?;
            }
            let password =
                unescape(line).take_while(|&(byte, is_escaped, _)| byte != b':' || is_escaped);
            Some(password.map(|(byte, ..)| byte).collect())
        })
}

/// What follows `wanted` and a colon. As in libpq, a colon in `wanted` matches with no backslash,
/// so an IPv6 address may be written plainly.
fn strip_field<'a>(line: &'a [u8], wanted: &[u8]) -> Option<&'a [u8]> {
    let mut bytes = unescape(line);
    let matches = |wanted: &u8| bytes.next().is_some_and(|(byte, ..)| byte == *wanted);
    match (wanted.iter().all(matches), bytes.next()?) {
        (true, (b':', false, rest)) => Some(rest),
        _ => None,
    }
}

/// Each byte, whether a backslash preceded it, and the rest of the line.
fn unescape(mut line: &[u8]) -> impl Iterator<Item = (u8, bool, &[u8])> {
    std::iter::from_fn(move || {
        let (byte, is_escaped, rest) = match line {
            [b'\\', byte, rest @ ..] => (*byte, true, rest),
            [byte, rest @ ..] => (*byte, false, rest),
            [] => return None,
        };
        line = rest;
        Some((byte, is_escaped, rest))
    })
}
