//! Connection strings as people type them.

use std::time::Duration;

use ebbpool::postgres::parse_config;
use postgres::Config;

/// All that a `Config` holds: its `Debug` leaves out the password.
fn contents(config: &Config) -> String {
    format!("{config:?} {:?}", config.get_password())
}

#[track_caller]
fn assert_reads_as(typed: &str, clean: &str) {
    let parsed = parse_config(typed).unwrap_or_else(|error| panic!("{typed}: {error}"));
    let mut expected: Config = clean.parse().unwrap();
    // An unset port is the same as the usual one.
    if parsed.get_ports() == [5432] && expected.get_ports().is_empty() {
        expected.port(5432);
    }
    assert_eq!(contents(&parsed), contents(&expected), "{typed}");
}

#[test]
fn what_surrounds_a_pasted_string_is_ignored() {
    for clean in [
        "postgres://u:p@h:1/d?sslmode=require",
        "host=h password='a b' dbname=d",
    ] {
        for typed in [
            "{}\n",
            "  {}\r\n",
            "\"{}\"",
            " '{}'\n",
            "\u{feff}{}",
            "\" {} \"",
        ] {
            assert_reads_as(&typed.replace("{}", clean), clean);
        }
    }
}

#[test]
fn the_forms_that_libpq_and_other_tools_accept_work() {
    for (typed, clean) in [
        ("POSTGRESQL://u@h/d", "user=u host=h dbname=d"),
        ("postgresql+psycopg2://u@h", "user=u host=h"),
        (
            "jdbc:postgresql://h/d?user=u&ssl=true",
            "host=h dbname=d user=u sslmode=require",
        ),
        (
            "postgres://[::1]:1,h/my%20db",
            "host=::1,h port=1,5432 dbname='my db'",
        ),
        (
            "postgres:///d?host=/run/postgresql",
            "host=/run/postgresql dbname=d",
        ),
        ("postgres://%2Ftmp:1", "host=/tmp port=1"),
        ("postgres://h:1?port=2&", "host=h port=2"),
        (
            "postgres://h/d?user=me@corp&password=p@ss",
            "host=h dbname=d user=me@corp password=p@ss",
        ),
        (
            "postgres://me@corp:p@h?application_name=a@b",
            "host=h user=me@corp password=p application_name=a@b",
        ),
        ("postgres://h?options=-c%20a%3Db", "host=h options='-c a=b'"),
        ("host = h\n\tport=1 port=2 password=", "host=h port=2"),
        ("host=h password=a://b", "host=h password=a://b"),
        ("host=h sslmode=verify-full", "host=h sslmode=require"),
        ("host=h sslmode=verify-ca", "host=h sslmode=require"),
        ("host=h sslmode=allow", "host=h sslmode=prefer"),
        (
            "postgresql://db.example:5432/shop?ssl=true&user=app&password=Tr0ub@dor3",
            "host=db.example dbname=shop sslmode=require user=app password=Tr0ub@dor3",
        ),
        ("postgres://h?password=p@ss", "host=h password=p@ss"),
        (
            "postgres://u:12/b@h/d",
            "user=u password=12/b host=h dbname=d",
        ),
        ("postgres://u:a/b@h", "user=u password=a/b host=h"),
        ("postgres://h/shop%40eu", "host=h dbname=shop@eu"),
        ("postgres://[fe80::1%25lo]", "host=fe80::1%lo"),
        ("host=h password=a\u{a0}b", "host=h password='a\u{a0}b'"),
        (
            "host=h options=-capp.password=1",
            "host=h options=-capp.password=1",
        ),
        ("postgres://h?pgbouncer=true&supa=base-pooler.x", "host=h"),
        (
            "postgres://h?currentSchema=a,b&options=-cx%3D1",
            "host=h options='-cx=1 -c search_path=a,b'",
        ),
        (
            "postgres://h?currentSchema=default",
            "host=h options='-c search_path=default'",
        ),
        (
            "postgres://h?schema=a%22%20-cx%3D1",
            r#"host=h options='-c search_path="a""\\ -cx=1"'"#,
        ),
        (
            "host=h target_session_attrs=primary",
            "host=h target_session_attrs=read-write",
        ),
        ("host=h keepalives_count=3", "host=h keepalives_retries=3"),
        (
            "host=h client_encoding=UTF8 gssencmode=disable sslcompression=0",
            "host=h",
        ),
        (
            "host=h fallback_application_name=b",
            "host=h application_name=b",
        ),
        (
            "host=h application_name=a fallback_application_name=b",
            "host=h application_name=a",
        ),
    ] {
        assert_reads_as(typed, clean);
    }
}

#[test]
fn a_tcp_user_timeout_of_zero_is_kept() {
    let config = parse_config("host=h tcp_user_timeout=0").unwrap();
    assert_eq!(config.get_tcp_user_timeout(), Some(&Duration::ZERO));
}

#[test]
fn a_url_may_hold_a_password_unescaped() {
    for password in [
        "p@ss",
        "@@",
        "a/b",
        "a?b=c",
        "a#b",
        "a:b",
        "100%",
        "a b",
        "é'\"\\+&",
    ] {
        let config = parse_config(&format!("postgres://u:{password}@h/d?sslmode=require")).unwrap();
        let mut expected: Config = "user=u host=h dbname=d sslmode=require".parse().unwrap();
        assert_eq!(contents(&config), contents(expected.password(password)));
    }
}

#[test]
fn a_bad_string_is_refused_with_its_cause_and_without_its_password() {
    for (typed, cause) in [
        (" \n", "empty"),
        ("mysql://u:hunter2@h", "postgres://"),
        ("postgres:/u:hunter2@h?a=b", "name"),
        ("u:hunter2@h/d", "key=value"),
        ("postgres://u:hunter2@h:99999", "port"),
        ("postgres://u:hunter2", "port"),
        ("postgres://u:hunter2@/d", "no host"),
        ("postgres://u:a@b/hunter2@h", "%40"),
        ("postgres://u:a@b?hunter2@h", "%40"),
        ("postgres://u:a@b?hunter2=c@h", "password"),
        ("postgres://h?password=a&hunter2=b", "password"),
        ("postgres://u:hunter2@h?sslmod=require", "sslmod"),
        ("postgres://u:hunter2@h?sslrootcert=ca.pem", "TLS connector"),
        ("postgres://u:hunter2%00@h", "zero byte"),
        ("host=h password=hunter2 sslmode=maybe", "sslmode"),
        ("host=h password=hunter2 gssencmode=require", "gssencmode"),
        ("host=h password=hunter2 client_encoding=LATIN1", "UTF8"),
        ("host=h password=my hunter2", "quotes"),
        ("host=h password=my hunter2=", "password"),
        ("host=h password='hunter2", "closing quote"),
        ("host=h;password=hunter2", "spaces"),
        ("postgres://h:5432/shop@eu", "%40"),
        ("postgres://u:1/hunter2@h", "%40"),
        ("postgres://u:a@hunter2?user=b@h/d", "%40"),
        ("postgres://u:1/hunter2?pool=b@h/d", "%40"),
        ("postgres://h:5432?password=a@hunter2", "%40"),
        ("postgres://h:5432&password=a@hunter2", "%40"),
        ("postgres://h:54x2/d?pwd=a@hunter2", "%40"),
        ("postgres://h:5432/d?pwd=a@hunter2", "unknown"),
        ("postgres://h?password=a&user=b&hunter2=c", "password"),
        ("postgres://u:hunter2@h?sslmode=", "sslmode"),
        ("host=postgres://u:hunter2@h/d", "URL"),
        ("host=u:hunter2@h", "`host`"),
        ("host=h dbname=postgres://u:hunter2@h/d", "URL"),
        ("host=h options= password=hunter2", "spaces"),
        ("host=h user=apppassword=hunter2", "spaces"),
        (
            "host=h target_session_attrs=standby",
            "PostgresManager::parse",
        ),
    ] {
        let error = parse_config(typed).expect_err(typed);
        let text = format!("{error} {error:?}");
        assert!(
            text.contains(cause) && !text.contains("hunter2"),
            "{typed}: {text}"
        );
    }
}

#[test]
fn any_password_is_read_exactly_when_escaped_and_never_shown_when_not() {
    let mut rng = fastrand::Rng::with_seed(1);
    let pieces = [
        "ZQ", "ZQ", "@", "/", "?", "=", "&", ":", "%", "'", "\\", " ", ",", "[", "é",
    ];
    for _ in 0..3000 {
        let password: String = (0..rng.usize(1..8))
            .map(|_| rng.choice(pieces).unwrap())
            .collect();
        let encoded: String = password
            .bytes()
            .map(|byte| format!("%{byte:02X}"))
            .collect();
        let quoted = password.replace('\\', r"\\").replace('\'', r"\'");
        for text in [
            format!("postgres://u:{encoded}@h"),
            format!("password='{quoted}' host=h"),
        ] {
            let config = parse_config(&text).unwrap();
            assert_eq!(config.get_password(), Some(password.as_bytes()), "{text}");
        }
        for text in [
            format!("postgres://u:{password}@h/d"),
            format!("postgres://u:{password}@h:1"),
            format!("postgres://h:1/d?ssl=true&password={password}"),
            format!("postgres://h:1?user=u&password={password}"),
            format!("postgres://u@h?password={password}"),
            format!("host=h password={password}"),
            format!("host=postgres://u:{password}@h/d"),
        ] {
            let shown = format!("{:?}", parse_config(&text));
            assert!(!shown.contains("ZQ"), "{text}: {shown}");
        }
    }
}
