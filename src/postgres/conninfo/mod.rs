//! Connection strings as libpq reads them and as people paste them.
//!
//! The driver's parser knows only part of libpq's parameters, splits a password at its first `@`,
//! and quotes what it cannot read, which may be a piece of the password. So it is not used:
//! `syntax` cuts a string into [`Params`], `dialects` puts other clients' parameters into libpq's
//! terms, and `config` builds the driver's [`Config`] from the result.

mod config;
mod dialects;
mod params;
mod syntax;

use postgres::Config;

#[cfg(feature = "postgres-tls")]
pub(super) use self::{config::SslMode, params::libpq_keyword};
pub(super) use self::{params::Params, syntax::is_space};
use super::SessionAttrs;
use super::startup::StartupSettings;

pub(super) const DEFAULT_PORT: u16 = 5432;

/// Why connection settings were refused. The only value that it ever quotes is a file's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid connection settings: {0}")]
pub struct ParseError(pub(super) String);

pub(super) fn refuse<T>(why: impl Into<String>) -> Result<T, ParseError> {
    Err(ParseError(why.into()))
}

/// Reads a `postgres://` URL or a `key=value` string.
///
/// Whitespace and quotes around the string are ignored, and a password in a URL may hold `@`, `/`,
/// `?` or `#` unescaped where that leaves one reading. `sslmode=verify-ca` and `verify-full` require
/// TLS, and leave verifying to the connector. The `PG*` variables and `.pgpass` are not read.
///
/// A `Config` has no `target_session_attrs` for a server's role. So `primary` is read as
/// `read-write`, and `standby` and `prefer-standby` are refused: see [`SessionAttrs`].
///
/// ```
/// let config = ebbpool::postgres::parse_config("'postgres://app:p@ss@db/shop'\n")?;
/// assert_eq!(config.get_password(), Some(&b"p@ss"[..]));
/// # Ok::<(), ebbpool::postgres::ParseError>(())
/// ```
///
/// # Errors
///
/// The string is malformed, names no host, or asks for something that a `Config` cannot hold.
pub fn parse_config(text: &str) -> Result<Config, ParseError> {
    use postgres::config::TargetSessionAttrs as Driver;

    let (mut config, attrs, startup) = parse(text)?;
    startup.add_to(&mut config);
    config.target_session_attrs(match attrs {
        SessionAttrs::Any => Driver::Any,
        SessionAttrs::ReadWrite | SessionAttrs::Primary => Driver::ReadWrite,
        SessionAttrs::ReadOnly => Driver::ReadOnly,
        SessionAttrs::Standby | SessionAttrs::PreferStandby => {
            return refuse(
                "a `Config` cannot ask for a standby; give the string to `PostgresManager::parse`, \
                 or set `target_session_attrs` on the manager",
            );
        }
    });
    Ok(config)
}

/// Reads a string for a program that brings its own TLS connector.
pub(super) fn parse(text: &str) -> Result<(Config, SessionAttrs, StartupSettings), ParseError> {
    let params = read(text)?;
    params.refuse_any(
        &["passfile", "service"],
        "needs `PostgresManager::from_url`",
    )?;
    params.refuse_any(
        &[
            "sslrootcert",
            "sslcert",
            "sslkey",
            "sslpassword",
            "sslcrl",
            "sslcertmode",
            "ssl_min_protocol_version",
            "ssl_max_protocol_version",
        ],
        FOR_THE_CONNECTOR,
    )?;
    if params.flag("sslsni")? == Some(false) {
        params.refuse_any(&["sslsni"], FOR_THE_CONNECTOR)?;
    }
    Ok((
        params.config(None)?,
        params.session_attrs()?,
        params.startup_settings(),
    ))
}

const FOR_THE_CONNECTOR: &str =
    "belongs to the TLS connector; set it there, or use `PostgresManager::from_url`";

/// The parameters that a string sets, in libpq's terms.
pub(super) fn read(text: &str) -> Result<Params, ParseError> {
    let text = unquote(text.trim_start_matches('\u{feff}').trim());
    let mut params = Params::default();
    let mut is_jdbc = false;
    match text.split_once("://") {
        _ if text.is_empty() => return refuse("the string is empty"),
        Some((scheme, rest)) if !scheme.contains('=') => {
            // Other ecosystems write `jdbc:postgresql` and `postgresql+psycopg`.
            let scheme = scheme.to_ascii_lowercase();
            is_jdbc = scheme.starts_with("jdbc:");
            let scheme = scheme.trim_start_matches("jdbc:").split('+').next();
            if !matches!(scheme, Some("postgres" | "postgresql")) {
                return refuse("a URL must start with postgres:// or postgresql://");
            }
            syntax::read_url(rest, &mut params)?;
        }
        _ => syntax::read_pairs(text, &mut params)?,
    }
    dialects::translate(&mut params, is_jdbc)?;
    Ok(params)
}

fn unquote(text: &str) -> &str {
    ['"', '\'']
        .into_iter()
        .find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
        .map_or(text, str::trim)
}
