//! Seeded logins, with each setting put in the string, a variable or a file at random.

use fastrand::Rng;
use server_tests::PASSWORD;

use super::rig::*;

/// A parameter, its variable and its value.
type Setting = (&'static str, &'static str, &'static str);

fn pick(rng: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[rng.usize(..choices.len())]
}

fn settings(rng: &mut Rng) -> Vec<Setting> {
    let user = pick(rng, &["app", "tls_only", "plain_only", ODD_USER, ODD_USER]);
    let password = match user {
        _ if rng.u8(..12) == 0 => "Zq",
        ODD_USER => ODD_PASSWORD,
        _ => PASSWORD,
    };
    let (host, port) = [
        ("127.0.0.1", "{secure}"),
        ("127.0.0.1", "{secure}"),
        ("127.0.0.1", "{plain}"),
        ("{folder}", "{secure}"),
        ("127.0.0.1,127.0.0.1", "{closed},{secure}"),
        ("127.0.0.1,127.0.0.1", "{plain},{secure}"),
        ("127.0.0.1,{folder}", "{plain},{secure}"),
    ][rng.usize(..7)];
    let mut settings = vec![
        ("host", "PGHOST", host),
        ("port", "PGPORT", port),
        ("user", "PGUSER", user),
        ("password", "PGPASSWORD", password),
        ("dbname", "PGDATABASE", pick(rng, &["app", "postgres"])),
    ];
    let attrs = [
        "any",
        "read-write",
        "read-only",
        "primary",
        "prefer-standby",
    ];
    for (key, variable, values) in [
        ("sslmode", "PGSSLMODE", &SSL_MODES[..]),
        ("sslrootcert", "PGSSLROOTCERT", &["{ca}"]),
        ("target_session_attrs", "PGTARGETSESSIONATTRS", &attrs),
        (
            "application_name",
            "PGAPPNAME",
            &["a b", "a@b/c?d", r"'\", "=&%"],
        ),
        (
            "options",
            "PGOPTIONS",
            &["-c work_mem=7MB", r"-csearch_path=a,\ b"],
        ),
    ] {
        if rng.bool() {
            settings.push((key, variable, pick(rng, values)));
        }
    }
    settings
}

/// Escapes what a URL must, and some of what it need not. A placeholder stays as it is.
fn percent_encode(rng: &mut Rng, value: &str) -> String {
    if value.contains('{') {
        return value.replace("{folder}", "{escaped-folder}");
    }
    let encode = |byte: u8| match byte {
        b'a'..=b'z' | b'0'..=b'9' | b'.' | b',' if rng.u8(..8) > 0 => char::from(byte).into(),
        _ if rng.bool() => format!("%{byte:02x}"),
        _ => format!("%{byte:02X}"),
    };
    value.bytes().map(encode).collect()
}

fn backslash(value: &str, special: &str) -> String {
    let escape = |c| special.contains(c).then_some('\\').into_iter().chain([c]);
    value.chars().flat_map(escape).collect()
}

fn url(rng: &mut Rng, mut settings: Vec<Setting>) -> String {
    // Takes a setting out of the query, more often than not.
    let mut take = |rng: &mut Rng, key| {
        let at = settings.iter().position(|&(name, _, value)| {
            name == key && !(value.contains(',') && matches!(key, "host" | "port"))
        });
        let (.., value) = settings.remove(at.filter(|_| rng.u8(..4) > 0)?);
        Some(percent_encode(rng, value))
    };
    let mut url = pick(rng, &["postgres://", "postgresql://"]).to_owned();
    let user = take(rng, "user").unwrap_or_default();
    match take(rng, "password") {
        Some(password) => url += &format!("{user}:{password}@"),
        None if user.is_empty() => {}
        None => url += &format!("{user}@"),
    }
    for (lead, key) in [("", "host"), (":", "port"), ("/", "dbname")] {
        url.extend(take(rng, key).map(|value| format!("{lead}{value}")));
    }
    for (index, (key, _, value)) in settings.into_iter().enumerate() {
        let lead = if index == 0 { '?' } else { '&' };
        url += &format!("{lead}{key}={}", percent_encode(rng, value));
    }
    url
}

fn pairs(rng: &mut Rng, settings: Vec<Setting>) -> String {
    let pair = |(key, _, value): Setting| {
        let value = match rng.bool() {
            true => format!("'{}'", backslash(value, r"\'")),
            false => backslash(value, r"\' "),
        };
        let (equals, space) = (
            pick(rng, &["=", "=", " = "]),
            pick(rng, &[" ", "\t", "\n "]),
        );
        format!("{key}{equals}{value}{space}")
    };
    settings.into_iter().map(pair).collect()
}

fn generate(rng: &mut Rng) -> Login {
    let (mut in_string, mut variables, mut passfile) = (Vec::new(), Vec::new(), None);
    for setting @ (key, variable, value) in settings(rng) {
        match rng.u8(..4) {
            0 => variables.push((variable, value)),
            1 if key == "password" => passfile = Some(backslash(value, r"\:")),
            _ => {
                in_string.push(setting);
                // The string must win over this.
                if rng.bool() && key != "host" {
                    variables.push((variable, "{closed}"));
                }
            }
        }
    }
    rng.shuffle(&mut in_string);
    let mut case = match rng.bool() {
        _ if in_string.is_empty() => no_string(),
        true => login(&url(rng, in_string)),
        false => login(&pairs(rng, in_string)),
    };
    if let Some(password) = passfile {
        let line_end = pick(rng, &["", "\n", "\r\n"]);
        case = case.file(
            ".pgpass",
            &format!("*:{{closed}}:*:*:Zq\n*:*:*:*:{password}{line_end}"),
        );
    }
    (variables.into_iter()).fold(case, |case, (name, value)| case.var(name, value))
}

#[test]
fn we_reach_the_session_that_psql_reaches_or_both_refuse() {
    const CASES: u64 = 200;
    let mut logins = 0;
    for seed in 0..CASES {
        let case = generate(&mut Rng::with_seed(seed));
        let (ours, psql) = (case.ours(), case.psql());
        let is_same = ours.as_ref().ok() == psql.as_ref().ok();
        assert!(
            is_same,
            "seed {seed}: {case:?}\nours: {ours:?}\npsql: {psql:?}"
        );
        logins += u64::from(ours.is_ok());
    }
    assert!((CASES / 2..CASES).contains(&logins), "{logins} logins");
}
