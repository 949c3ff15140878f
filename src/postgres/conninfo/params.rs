//! Parameters by name, and their values by type.

use std::collections::BTreeMap;

use super::{ParseError, dialects, refuse};

/// libpq's parameters, each with the environment variable that fills it in, if there is one.
const KEYWORDS: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("client_encoding", Some("PGCLIENTENCODING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("datestyle", Some("PGDATESTYLE")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("geqo", Some("PGGEQO")),
    ("gssdelegation", None),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("gsslib", None),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("krbsrvname", None),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("replication", None),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("requiressl", Some("PGREQUIRESSL")),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcompression", None),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslpassword", None),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("timezone", Some("PGTZ")),
    ("user", Some("PGUSER")),
];

/// The parameter of this name, be it libpq's or another client's.
pub(super) fn keyword(name: &str) -> Option<&'static str> {
    libpq_keyword(name).or_else(|| dialects::keywords().find(|key| *key == name))
}

pub(in crate::postgres) fn libpq_keyword(name: &str) -> Option<&'static str> {
    KEYWORDS
        .iter()
        .map(|(key, _)| *key)
        .find(|key| *key == name)
}

pub(super) fn mentions_password(text: &str) -> bool {
    text.to_ascii_lowercase().contains("password=")
}

/// Whether a word of `options` sets something like `app.password`, as an application may.
fn is_custom_setting(word: &str) -> bool {
    let name = word.split('=').next().unwrap_or(word);
    name.contains('.') && !mentions_password(&word[name.len()..])
}

/// As in libpq, the last value of a name wins, and an empty one still overrides the environment.
#[derive(Default)]
pub(in crate::postgres) struct Params {
    values: BTreeMap<&'static str, Value>,
    password: Option<Vec<u8>>,
    count: usize,
}

struct Value {
    text: String,
    /// The parameter or variable as the user wrote it, for errors.
    origin: &'static str,
    /// How many values were set before it.
    position: usize,
}

impl Params {
    pub(super) fn set(
        &mut self,
        key: &'static str,
        origin: &'static str,
        value: Vec<u8>,
    ) -> Result<(), ParseError> {
        if value.contains(&0) {
            return refuse(format!("`{origin}` holds a zero byte"));
        }
        if key == "password" {
            self.password = Some(value);
            return Ok(());
        }
        let Ok(text) = String::from_utf8(value) else {
            return refuse(format!("`{origin}` is not UTF-8"));
        };
        // The resolver, the server or an error about a file would repeat such a value.
        let mut words = text.split_whitespace();
        if words.any(|w| mentions_password(w) && !(key == "options" && is_custom_setting(w))) {
            return refuse(format!(
                "`{origin}` runs into the password; separate parameters with spaces, or `&` in a URL"
            ));
        }
        let after_scheme = text.split_once("://").map(|(_, rest)| rest);
        let may_hold_url = key == "options" || key.ends_with("application_name");
        if after_scheme.is_some_and(|rest| !may_hold_url || rest.contains('@')) {
            return refuse(format!("`{origin}` holds a URL; give the URL on its own"));
        }
        let position = self.count;
        self.count += 1;
        self.values.insert(
            key,
            Value {
                text,
                origin,
                position,
            },
        );
        Ok(())
    }

    /// Sets `key` unless it is set already.
    pub(in crate::postgres) fn fill(
        &mut self,
        key: &'static str,
        origin: &'static str,
        value: impl Into<Vec<u8>>,
    ) -> Result<(), ParseError> {
        if self.values.contains_key(key) || (key == "password" && self.password.is_some()) {
            return Ok(());
        }
        self.set(key, origin, value.into())
    }

    /// Takes what is not set from the `PG*` variables, which `lookup` reads.
    #[cfg(feature = "postgres-tls")]
    pub(in crate::postgres) fn fill_from_environment(
        &mut self,
        lookup: impl Fn(&str) -> Option<std::ffi::OsString>,
    ) -> Result<(), ParseError> {
        for &(key, variable) in KEYWORDS {
            if let Some((variable, value)) = variable.and_then(|name| Some((name, lookup(name)?))) {
                self.fill(key, variable, value.into_encoded_bytes())?;
            }
        }
        dialects::translate_requiressl(self)
    }

    pub(super) fn password(&self) -> Option<&[u8]> {
        self.password.as_deref().filter(|bytes| !bytes.is_empty())
    }

    /// The value, unless it is empty.
    pub(in crate::postgres) fn text(&self, key: &str) -> Option<&str> {
        let text = &self.values.get(key)?.text;
        (!text.is_empty()).then_some(text)
    }

    /// Whether `key` was set after `other`, or without it.
    pub(super) fn follows(&self, key: &str, other: &str) -> bool {
        let position = |key| self.values.get(key).map(|value| value.position);
        position(key) > position(other)
    }

    /// A value with an entry for each host.
    pub(super) fn list(&self, key: &str) -> Vec<&str> {
        self.text(key)
            .map_or_else(Vec::new, |text| text.split(',').map(str::trim).collect())
    }

    /// A count. As in libpq, a negative one is zero.
    pub(super) fn number(&self, key: &str) -> Result<Option<u32>, ParseError> {
        let parse = |text: &str| match text.trim().parse::<i32>() {
            Ok(number) => Ok(number.max(0).unsigned_abs()),
            Err(_) => self.invalid(key, "must be a whole number"),
        };
        self.text(key).map(parse).transpose()
    }

    /// One of a few words. An empty value is refused: a default could be less than was meant.
    pub(in crate::postgres) fn choice<T: Copy>(
        &self,
        key: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, ParseError> {
        let Some(Value { text, .. }) = self.values.get(key) else {
            return Ok(None);
        };
        match choices.iter().find(|(w, _)| w.eq_ignore_ascii_case(text)) {
            Some(&(_, choice)) => Ok(Some(choice)),
            None => {
                let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
                self.invalid(key, &format!("must be one of: {}", words.join(", ")))
            }
        }
    }

    pub(in crate::postgres) fn flag(&self, key: &str) -> Result<Option<bool>, ParseError> {
        let choices = [("1", true), ("0", false), ("true", true), ("false", false)];
        self.choice(key, &choices)
    }

    /// Refuses the first of `keys` that has a value.
    pub(in crate::postgres) fn refuse_any(
        &self,
        keys: &[&str],
        why: &str,
    ) -> Result<(), ParseError> {
        let found = keys.iter().find(|key| self.text(key).is_some());
        found.map_or(Ok(()), |key| self.invalid(key, why))
    }

    /// Refuses the value of `key`, without quoting it.
    pub(in crate::postgres) fn invalid<T>(&self, key: &str, why: &str) -> Result<T, ParseError> {
        let origin = self.values.get(key).map_or(key, |value| value.origin);
        refuse(format!("`{origin}` {why}"))
    }
}
