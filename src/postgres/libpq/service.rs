//! The service file, `pg_service.conf`: named sections of `key=value` lines.

use std::ffi::OsString;
use std::path::Path;

use super::files::{File, Home};
use crate::postgres::conninfo::{Params, ParseError, libpq_keyword};

/// Fills in the parameters of the service, if one is named. The user's file is searched first.
pub(super) fn fill(
    params: &mut Params,
    home: &Home,
    lookup: impl Fn(&str) -> Option<OsString>,
) -> Result<(), ParseError> {
    if let Some(name) = lookup("PGSERVICE") {
        params.fill("service", "PGSERVICE", name.into_encoded_bytes())?;
    }
    let Some(header) = params.text("service").map(|name| format!("[{name}]")) else {
        return Ok(());
    };
    let own = lookup("PGSERVICEFILE").map(File::required);
    let own = own.or_else(|| home.optional(".pg_service.conf"));
    let shared = lookup("PGSYSCONFDIR").map(|folder| Path::new(&folder).join("pg_service.conf"));
    let files = Vec::from_iter(own.into_iter().chain(shared.map(File::optional)));
    for file in &files {
        if fill_from(file, header.as_bytes(), params)? {
            return Ok(());
        }
    }
    let paths: Vec<_> = files.iter().map(|file| &file.path).collect();
    params.invalid("service", &format!("names no section of {paths:?}"))
}

/// Says whether `file` has the section.
fn fill_from(file: &File, header: &[u8], params: &mut Params) -> Result<bool, ParseError> {
    let contents = file.read()?.unwrap_or_default();
    let lines = contents
        .split(|&byte| byte == b'\n')
        .map(<[u8]>::trim_ascii);
    let mut lines = lines.zip(1..);
    if !lines.any(|(line, _)| line.starts_with(header)) {
        return Ok(false);
    }
    for (line, number) in lines.take_while(|(line, _)| !line.starts_with(b"[")) {
        if line.is_empty() || line.starts_with(b"#") {
            continue;
        }
        let Some((key, value)) = split_setting(line) else {
            return Err(file.error(format!(
                "line {number} is not a libpq parameter as key=value"
            )));
        };
        let filled = params.fill(key, key, value);
        filled.map_err(|why| file.error(format!("on line {number}, {}", why.0)))?;
    }
    Ok(true)
}

fn split_setting(line: &[u8]) -> Option<(&'static str, &[u8])> {
    let equals = line.iter().position(|&byte| byte == b'=')?;
    let key = libpq_keyword(std::str::from_utf8(&line[..equals]).ok()?)?;
    // As in libpq, these two work only in a string or a variable.
    (!matches!(key, "service" | "requiressl")).then_some((key, &line[equals + 1..]))
}
