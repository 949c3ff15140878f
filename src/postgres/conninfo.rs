//! Connection strings as libpq reads them and as people paste them.
//!
//! The driver's parser knows only part of libpq's parameters, splits a password at its first `@`,
//! and quotes what it cannot read, which may be a piece of the password. So both forms are cut
//! into parameters here, and the driver reads only their values.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use postgres::Config;

use super::error::reason;

/// Why a connection string was refused. It never quotes a value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid connection string: {0}")]
pub struct ParseError(String);

fn refuse<T>(why: impl Into<String>) -> Result<T, ParseError> {
    Err(ParseError(why.into()))
}

/// Reads a `postgres://` URL or a `key=value` string.
///
/// Whitespace and quotes around the string are ignored, and a password in a URL may hold `@`, `/`,
/// `?` or `#` unescaped where that leaves one reading. `sslmode=verify-ca` and `verify-full` require
/// TLS, and leave verifying to the connector. The `PG*` variables and `.pgpass` are not read.
///
/// ```
/// let config = ebbpool::postgres::parse_config("'postgres://app:p@ss@db/shop'\n")?;
/// assert_eq!(config.get_password(), Some(&b"p@ss"[..]));
/// # Ok::<(), ebbpool::postgres::ParseError>(())
/// ```
///
/// # Errors
///
/// The string is malformed, names no host, or asks for something that the driver cannot do.
pub fn parse_config(text: &str) -> Result<Config, ParseError> {
    let text = unquote(text.trim_start_matches('\u{feff}').trim());
    let mut params = Params::default();
    match text.split_once("://") {
        _ if text.is_empty() => return refuse("it is empty"),
        Some((scheme, rest)) if !scheme.contains('=') => params.read_url(scheme, rest)?,
        _ => params.read_pairs(text)?,
    }
    params.into_config()
}

fn unquote(text: &str) -> &str {
    ['"', '\'']
        .into_iter()
        .find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
        .map_or(text, str::trim)
}

/// Parameters under the driver's names. As in libpq, the last of a name wins.
#[derive(Default)]
struct Params {
    values: BTreeMap<String, String>,
    password: Option<Vec<u8>>,
    /// Whether the next parameter could be the tail of a badly quoted password.
    follows_password: bool,
}

impl Params {
    fn read_url(&mut self, scheme: &str, rest: &str) -> Result<(), ParseError> {
        // Other ecosystems write `jdbc:postgresql` and `postgresql+psycopg`.
        let scheme = scheme.to_ascii_lowercase();
        let scheme = scheme.trim_start_matches("jdbc:").split('+').next();
        if !matches!(scheme, Some("postgres" | "postgresql")) {
            return refuse("a URL must start with postgres:// or postgresql://");
        }

        let (credentials, rest) = split_credentials(rest);
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, dbname) = location.split_once('/').unwrap_or((location, ""));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        if dbname.contains('@') || user.contains('/') {
            return refuse("an `@` follows the host; in a password or name, write it as %40");
        }
        let (hosts, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(split_port).unzip();
        for (key, value) in [
            ("user", user),
            ("password", password),
            ("host", &hosts.join(",")),
            ("port", &ports.join(",")),
            ("dbname", dbname),
        ] {
            self.set(key, percent_decode_str(value).collect())?;
        }

        self.follows_password = query.contains('@');
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let Some((key, value)) = pair.split_once('=') else {
                return refuse("a parameter has no `=`; in a password, write `@` as %40");
            };
            self.set_typed(key, percent_decode_str(value).collect())?;
        }
        Ok(())
    }

    fn read_pairs(&mut self, mut text: &str) -> Result<(), ParseError> {
        while !text.is_empty() {
            let pair = text.split_once('=').map(|(key, rest)| (key.trim(), rest));
            let Some((key, rest)) = pair.filter(|(key, _)| !key.contains(char::is_whitespace))
            else {
                return refuse(
                    "expected a postgres:// URL or key=value pairs, \
                     with 'single quotes' around a value that holds spaces",
                );
            };
            let (value, rest) = split_value(rest.trim_start())?;
            self.set_typed(key, value.into_bytes())?;
            text = rest.trim_start();
        }
        Ok(())
    }

    /// Sets a parameter whose name the user typed, and so is quoted only where that is safe.
    fn set_typed(&mut self, key: &str, value: Vec<u8>) -> Result<(), ParseError> {
        let is_word = !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || c == '_');
        let result = if is_word {
            self.set(key, value)
        } else {
            refuse("a parameter's name is not a word")
        };
        if result.is_err() && self.follows_password && !is_known(key) {
            return refuse(
                "an unknown parameter follows the password; \
                 if it is part of the password, quote or escape that",
            );
        }
        self.follows_password = key == "password";
        result
    }

    fn set(&mut self, key: &str, value: Vec<u8>) -> Result<(), ParseError> {
        if value.contains(&0) {
            return refuse("a value holds a zero byte");
        }
        if key == "password" {
            self.password = Some(value).filter(|password| !password.is_empty());
            return Ok(());
        }
        let Ok(value) = String::from_utf8(value) else {
            return refuse(format!("`{key}` is not UTF-8"));
        };
        if key != "options" && value.to_ascii_lowercase().contains("password=") {
            return refuse(format!(
                "`{key}` runs into the password; separate parameters with spaces, or `&` in a URL"
            ));
        }
        match translate(key, &value)? {
            Some((key, "")) if is_known(key) => drop(self.values.remove(key)),
            Some(("fallback_application_name", value)) => {
                let name = self.values.entry("application_name".into());
                name.or_insert_with(|| value.into());
            }
            Some((key, value)) => {
                driver_config([(key, value)])?;
                self.values.insert(key.into(), value.into());
            }
            None => {}
        }
        Ok(())
    }

    fn into_config(self) -> Result<Config, ParseError> {
        let pairs = self.values.iter().map(|(key, value)| (&**key, &**value));
        let mut config = driver_config(pairs)?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return refuse("it names no host; give a name, an address or a socket's folder");
        }
        if let Some(password) = self.password {
            config.password(password);
        }
        // The driver reads zero as unset, which would get the manager's default.
        if self.values.contains_key("tcp_user_timeout") && config.get_tcp_user_timeout().is_none() {
            config.tcp_user_timeout(Duration::ZERO);
        }
        Ok(config)
    }
}

/// Turns a libpq parameter into the driver's, or into none if it asks for what happens anyway.
fn translate<'a>(key: &'a str, value: &'a str) -> Result<Option<(&'a str, &'a str)>, ParseError> {
    Ok(Some(match (key, &*value.to_ascii_lowercase()) {
        ("sslmode", "require" | "verify-ca" | "verify-full") | ("ssl", "true") => {
            ("sslmode", "require")
        }
        ("sslmode", "allow") => ("sslmode", "prefer"),
        ("target_session_attrs", "primary") => (key, "read-write"),
        ("keepalives_count", _) => ("keepalives_retries", value),
        ("client_encoding", "utf8" | "utf-8" | "unicode" | "auto")
        | ("gssencmode", "disable" | "prefer")
        | ("sslcompression", "0")
        | ("sslsni", "1") => return Ok(None),
        ("client_encoding", _) => return refuse("`client_encoding` must be UTF8"),
        ("gssencmode" | "passfile" | "service" | "replication", _) => {
            return refuse(format!("the postgres crate does not support `{key}`"));
        }
        ("sslrootcert" | "sslcert" | "sslkey" | "sslpassword" | "sslcrl" | "sslcrldir", _) => {
            return refuse(format!(
                "`{key}` belongs to the TLS connector; set it there and remove it here"
            ));
        }
        _ => (key, value),
    }))
}

/// Whether `key` names a parameter, and so is not a piece of a password.
fn is_known(key: &str) -> bool {
    let refusal = driver_config([(key, "1")]).err();
    translate(key, "1").is_err() || refusal.is_none_or(|why| why.0.starts_with("invalid value"))
}

fn driver_config<'a>(
    pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Result<Config, ParseError> {
    let escape = |value: &str| value.replace('\\', r"\\").replace('\'', r"\'");
    let text: String = pairs
        .into_iter()
        .map(|(key, value)| format!("{key}='{}' ", escape(value)))
        .collect();
    text.parse().map_err(|error: postgres::Error| {
        ParseError(std::error::Error::source(&error).map_or_else(String::new, reason))
    })
}

/// Cuts `user:password` off a URL, at the last `@` before the host ends.
fn split_credentials(url: &str) -> (&str, &str) {
    let Some((before, after)) = url.split_once('@') else {
        return ("", url);
    };
    let starts_query = |rest: &str| rest.split_once('=').is_some_and(|(key, _)| is_known(key));
    if before.split('?').skip(1).any(starts_query) {
        return ("", url);
    }
    let host_end = before.len() + 1 + after.find(['/', '?']).unwrap_or(after.len());
    let at = url[..host_end].rfind('@').unwrap_or(before.len());
    (&url[..at], &url[at + 1..])
}

fn split_port(address: &str) -> (&str, &str) {
    match address
        .strip_prefix('[')
        .and_then(|rest| rest.split_once(']'))
    {
        Some((ipv6, port)) => (ipv6, port.strip_prefix(':').unwrap_or(port)),
        None => address.split_once(':').unwrap_or((address, "")),
    }
}

/// Cuts a value, bare or in single quotes, off the front of `text`.
fn split_value(text: &str) -> Result<(String, &str), ParseError> {
    let quoted = text.strip_prefix('\'');
    let mut chars = quoted.unwrap_or(text).chars();
    let mut value = String::new();
    loop {
        match (chars.next(), quoted) {
            (Some('\\'), _) => value.extend(chars.next()),
            (Some('\''), Some(_)) | (None, None) => break,
            (Some(c), None) if c.is_whitespace() => break,
            (Some(c), _) => value.push(c),
            (None, Some(_)) => return refuse("a quoted value has no closing quote"),
        }
    }
    Ok((value, chars.as_str()))
}
