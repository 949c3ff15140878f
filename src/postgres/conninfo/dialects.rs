//! What JDBC, Prisma, other clients and hosting providers put into a URL.

use super::{Params, ParseError};

/// These tune another client's pool, timeouts or caches, or label the URL. They change no result.
const IGNORED: &[&str] = &[
    "connection_limit",
    "defaultRowFetchSize",
    "loginTimeout",
    "max_connection_lifetime",
    "max_idle_connection_lifetime",
    "pgbouncer",
    "pool",
    "pool_max_conns",
    "pool_min_conns",
    "pool_timeout",
    "prepareThreshold",
    "reWriteBatchedInserts",
    "socketTimeout",
    "socket_timeout",
    "statement_cache_size",
    "supa",
    "uselibpqcompat",
    "workaround",
];

/// Other names for a parameter.
const SYNONYMS: &[(&str, &str)] = &[
    ("ApplicationName", "application_name"),
    ("TimeZone", "timezone"),
    ("channelBinding", "channel_binding"),
    ("connectTimeout", "connect_timeout"),
    ("currentSchema", "search_path"),
    ("keepalives_retries", "keepalives_count"),
];

/// Parameters with values of their own, which [`translate`] reads.
const TRANSLATED: &[&str] = &[
    "loadBalanceHosts",
    "schema",
    "search_path",
    "ssl",
    "sslaccept",
    "sslfactory",
    "targetServerType",
    "tcpKeepAlive",
];

pub(super) fn keywords() -> impl Iterator<Item = &'static str> {
    let synonyms = SYNONYMS.iter().map(|(name, _)| name);
    IGNORED.iter().chain(TRANSLATED).chain(synonyms).copied()
}

/// Fills in libpq's parameters from the others. One that the string sets itself wins.
pub(super) fn translate(params: &mut Params, is_jdbc: bool) -> Result<(), ParseError> {
    for &(name, key) in SYNONYMS {
        if let Some(value) = params.text(name).map(str::to_owned) {
            params.fill(key, name, value)?;
        }
    }
    // Prisma's is one name, in its exact letter case.
    if let Some(schema) = params.text("schema") {
        let quoted = format!("\"{}\"", schema.replace('"', "\"\""));
        params.fill("search_path", "schema", quoted)?;
    }
    let server_types = [
        ("any", "any"),
        ("primary", "read-write"),
        ("master", "read-write"),
        ("secondary", "read-only"),
        ("preferSecondary", "prefer-standby"),
    ];
    let balance = [("true", "random"), ("false", "disable")];
    for (name, key, values) in [
        (
            "targetServerType",
            "target_session_attrs",
            &server_types[..],
        ),
        ("loadBalanceHosts", "load_balance_hosts", &balance),
        (
            "tcpKeepAlive",
            "keepalives",
            &[("true", "1"), ("false", "0")],
        ),
    ] {
        if let Some(value) = params.choice(name, values)? {
            params.fill(key, name, value)?;
        }
    }
    translate_tls(params, is_jdbc)
}

/// These only ever raise `sslmode`.
fn translate_tls(params: &mut Params, is_jdbc: bool) -> Result<(), ParseError> {
    let trusts_all = [("org.postgresql.ssl.NonValidatingFactory", ())];
    let trusts_all = params.choice("sslfactory", &trusts_all)?.is_some();
    if params.flag("ssl")? == Some(true) && is_jdbc && !trusts_all {
        // JDBC's driver verifies by default, where libpq reads the same words as `require`.
        params.fill("sslmode", "ssl", "verify-full")?;
    }
    for name in ["ssl", "requiressl"] {
        let asks_for_tls = params.flag(name)? == Some(true) && params.follows(name, "sslmode");
        if asks_for_tls && !params.ssl_mode()?.requires_tls() {
            params.set("sslmode", name, "require".into())?;
        }
    }
    let strictness = [("strict", true), ("accept_invalid_certs", false)];
    if params.choice("sslaccept", &strictness)? == Some(true) {
        params.set("sslmode", "sslaccept", "verify-full".into())?;
    }
    Ok(())
}

/// The old variable `PGREQUIRESSL` counts only if nothing sets `sslmode`.
#[cfg(feature = "postgres-tls")]
pub(super) fn translate_requiressl(params: &mut Params) -> Result<(), ParseError> {
    if params.text("requiressl").is_some() && params.flag("requiressl")? == Some(true) {
        params.fill("sslmode", "PGREQUIRESSL", "require")?;
    }
    Ok(())
}
