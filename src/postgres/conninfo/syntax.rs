//! Cuts a URL or a `key=value` string into parameters.
//!
//! A password that is not escaped can look like the rest of the string. Where that leaves two
//! readings the string is refused, since the wrong one would look up or print part of the password.

use percent_encoding::percent_decode_str;

use super::params::{Params, keyword, mentions_password};
use super::{ParseError, refuse};

const AMBIGUOUS: &str = "an `@` can be read in two ways; write it as %40 in a password or a name, \
                         and in a password write `/` as %2F and `?` as %3F";

/// Reads what follows a URL's `://`.
pub(super) fn read_url(url: &str, params: &mut Params) -> Result<(), ParseError> {
    let (credentials, rest) = split_credentials(url)?;
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (hosts, dbname) = location.split_once('/').unwrap_or((location, ""));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    if dbname.contains('@') || user.contains('/') {
        return refuse(AMBIGUOUS);
    }
    let (hosts, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(split_port).unzip();
    for (key, value) in [
        ("user", user),
        ("password", password),
        ("host", &hosts.join(",")),
        ("port", &ports.join(",")),
        ("dbname", dbname),
    ] {
        if !value.is_empty() {
            params.set(key, key, percent_decode_str(value).collect())?;
        }
    }

    let mut may_be_password = query.contains('@');
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let Some((key, value)) = pair.split_once('=') else {
            return refuse(
                "a parameter has no `=`; in a password, write `@` as %40 and `&` as %26",
            );
        };
        let key = percent_decode_str(key).decode_utf8_lossy();
        let key = recognise(&key, &mut may_be_password)?;
        // In `user:x@y?user=z@host/db`, all that precedes the last `@` may be one password.
        let ends_like_url = value
            .rsplit_once('@')
            .is_some_and(|(_, end)| end.contains('/'));
        let is_only_password = key == "password" && password.is_empty();
        if ends_like_url && !value.starts_with('/') && !is_only_password {
            return refuse(AMBIGUOUS);
        }
        params.set(key, key, percent_decode_str(value).collect())?;
    }
    Ok(())
}

pub(super) fn read_pairs(mut text: &str, params: &mut Params) -> Result<(), ParseError> {
    let mut may_be_password = false;
    while !text.is_empty() {
        let pair = text.split_once('=').map(|(key, rest)| (key.trim(), rest));
        let Some((key, rest)) = pair.filter(|(key, _)| !key.contains(is_space)) else {
            return refuse(
                "expected a postgres:// URL or key=value pairs, \
                 with 'single quotes' around a value that holds spaces",
            );
        };
        let key = recognise(key, &mut may_be_password)?;
        let (value, rest) = split_value(rest.trim_start_matches(is_space))?;
        params.set(key, key, value.into_bytes())?;
        text = rest.trim_start();
    }
    Ok(())
}

/// Looks a name up. An unknown one is quoted only if it cannot be the tail of a password.
fn recognise(name: &str, may_be_password: &mut bool) -> Result<&'static str, ParseError> {
    let is_word = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    match keyword(name) {
        Some(key) => {
            *may_be_password |= key.ends_with("password");
            Ok(key)
        }
        None if *may_be_password => refuse(
            "a parameter is unknown; if it is part of the password, quote or escape the password",
        ),
        None if is_word => refuse(format!("unknown parameter `{name}`")),
        None => refuse("a parameter's name is not a word"),
    }
}

/// Cuts `user:password` off a URL, at the last `@` before the host ends.
fn split_credentials(url: &str) -> Result<(&str, &str), ParseError> {
    let Some(first) = url.find('@') else {
        return Ok(("", url));
    };
    let host_end = url[first..]
        .find(['/', '?'])
        .map_or(url.len(), |n| first + n);
    let at = url[..host_end].rfind('@').unwrap_or(first);
    let (before, after) = (&url[..at], &url[at + 1..]);

    // What precedes the `@` may instead be `host:port`, and then a path or a query.
    let (start, tail) = before.split_at(before.find(['/', '?']).unwrap_or(before.len()));
    let has_numeric_port = |host| split_port(host).1.bytes().all(|b| b.is_ascii_digit());
    let is_address = start.split(',').all(has_numeric_port);
    let has_path = tail.starts_with('/');
    let has_query = tail.split_once('?').is_some_and(|(_, q)| q.contains('='));
    let path_follows = url[host_end..].starts_with('/');

    if has_query && is_address && (has_path || !start.contains(':')) {
        Ok(("", url))
    } else if mentions_password(before)
        || (has_query && (is_address || has_path))
        || (has_path && is_address && !path_follows)
    {
        refuse(AMBIGUOUS)
    } else {
        Ok((before, after))
    }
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
            (Some(c), None) if is_space(c) => break,
            (Some(c), _) => value.push(c),
            (None, Some(_)) => return refuse("a quoted value has no closing quote"),
        }
    }
    Ok((value, chars.as_str()))
}

/// C's `isspace`, with which libpq ends a value. A no-break space may be part of one.
pub(in crate::postgres) fn is_space(c: char) -> bool {
    c.is_ascii() && c.is_whitespace()
}
