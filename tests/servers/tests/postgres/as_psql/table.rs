//! Chosen strings, variables and files.

use super::rig::*;
use server_tests::Server;

#[test]
fn urls_and_pairs_reach_what_they_name() {
    for (text, marks) in [
        ("{url}", "port={secure} TLSv1.3 user=app db=app"),
        (
            "postgresql://app:{password}@127.0.0.1:{plain}",
            "port={plain} plain db=app",
        ),
        (
            "{url}?dbname=postgres&port={plain}&",
            "port={plain} db=postgres",
        ),
        ("{url}?application_name=a%20b+c@d", "name=a b+c@d"),
        ("{url}?options=-c%20work_mem%3D7MB", "memory=7MB"),
        ("{url}?ssl%6Dode=disable", "plain"),
        ("{url}?ssl=true&sslmode=disable", "plain"),
        ("{url}?sslmode=disable&ssl=true", "TLSv1.3"),
        (
            "postgres:///app?host={folder}&port={secure}&user=app&password={password}",
            "socket",
        ),
        (
            "postgres://app:{password}@{escaped-folder}:{secure}?sslmode=require",
            "socket",
        ),
        (
            "postgres://app:{password}@127.0.0.1:{closed},127.0.0.1:{plain}",
            "port={plain}",
        ),
        (
            "{login} host = '127.0.0.1'\n\tport={closed} port={secure}",
            "port={secure}",
        ),
        (
            "{login} host={folder} port={secure} sslmode=verify-full",
            "socket",
        ),
        (
            "{login} host={folder} hostaddr=127.0.0.1 port={secure} sslmode=require",
            "TLSv1.3",
        ),
        (
            "{login} port={secure} sslmode=oops sslmode=disable",
            "plain",
        ),
        (
            "{login} port={secure} connect_timeout=-1 keepalives=0 client_encoding=UTF8",
            "TLSv1.3",
        ),
    ] {
        login(text).both_reach(marks);
    }
}

#[test]
fn a_password_in_the_query_may_hold_an_at_sign() {
    SECURE.sql("CREATE ROLE troubadour LOGIN PASSWORD 'Zq0ub@Zq3'");
    login("postgresql://127.0.0.1:{secure}/app?ssl=true&user=troubadour&password=Zq0ub@Zq3")
        .both_reach("TLSv1.3 user=troubadour");
    login("postgresql://127.0.0.1:{plain}/app?ssl=true&user=troubadour&password=Zq0ub@Zq3")
        .both_refuse("does not support TLS");
}

#[test]
fn mistakes_are_refused_with_their_cause() {
    for (text, reason) in [
        ("{url}?sslmode=", "`sslmode` must be one of"),
        ("{url}?sslmod=require", "`sslmod`"),
        (
            "{url}?target_session_attrs=writer",
            "`target_session_attrs`",
        ),
        ("{url}?connect_timeout=soon", "`connect_timeout`"),
        ("{url}?gssencmode=require", "`gssencmode`"),
        ("{url}?password=Zq", "password authentication failed"),
        ("{url}?password=", "password missing"),
        ("{url}?dbname=nowhere", "nowhere"),
        ("{url}?port=1,2", "`port`"),
        ("{url}?hostaddr=127.0.0.1,127.0.0.1", "`hostaddr`"),
        ("{url}?port={closed}", "127.0.0.1:{closed}"),
        (
            "{url}?port={closed}&host=localhost",
            "localhost:{closed} (127.0.0.1)",
        ),
        ("{url}@eu", "%40"),
        (
            "{login} port={secure} options= password={password}",
            "runs into the password",
        ),
    ] {
        login(text).both_refuse(reason);
    }
}

#[test]
fn variables_fill_in_what_the_string_leaves_out() {
    let all = "PGPORT={secure} PGUSER=app PGPASSWORD={password} PGDATABASE=postgres PGAPPNAME=shop";
    no_string()
        .env(all)
        .both_reach("port={secure} user=app db=postgres name=shop");
    for (text, variables, marks) in [
        ("postgres:///app", "", "port={secure} db=app"),
        ("postgres://", "PGHOST={folder}", "socket"),
        (
            "postgres://tls_only@:{plain}",
            "",
            "port={plain} user=tls_only",
        ),
        ("dbname='' application_name=''", "", "db=app"),
        ("sslmode=require", "PGSSLMODE=disable", "TLSv1.3"),
        ("dbname=app", "PGSSLMODE=disable PGREQUIRESSL=1", "plain"),
        (
            "dbname=app",
            "PGSSLMODE=verify-full PGSSLROOTCERT={ca}",
            "TLSv1.3",
        ),
        ("dbname=app", "PGSSLMAXPROTOCOLVERSION=TLSv1.2", "TLSv1.2"),
        (
            "dbname=app",
            "PGHOST= PGHOSTADDR=127.0.0.1 PGSSLMODE=require",
            "TLSv1.3",
        ),
        (
            "dbname=app",
            "PGOPTIONS=-cwork_mem=7MB PGTZ=Asia/Tokyo",
            "memory=7MB zone=Asia/Tokyo",
        ),
        (
            "dbname=app",
            "PGDATESTYLE=German PGTZ=default",
            "dates=German,",
        ),
        ("dbname=app", "PGCHANNELBINDING=require", "TLSv1.3"),
    ] {
        login(text).env(all).env(variables).both_reach(marks);
    }
    for (variables, reason) in [
        ("PGSSLMODE=", "`PGSSLMODE`"),
        ("PGPORT=many", "`PGPORT`"),
        ("PGREQUIRESSL=1 PGPORT={plain}", "does not support TLS"),
        (
            "PGCHANNELBINDING=require PGSSLMODE=disable",
            "channel binding",
        ),
        ("PGTARGETSESSIONATTRS=standby", "standby"),
        ("PGDATABASE={url}", "`PGDATABASE` holds a URL"),
    ] {
        no_string().env(all).env(variables).both_refuse(reason);
    }
    login("app").env(all).only_we_refuse("key=value");
    let peer = no_string().env(all).env("PGREQUIREPEER=nobody");
    peer.only_we_refuse("`PGREQUIREPEER` is not supported");
}

#[test]
fn the_password_file_gives_each_host_its_first_matching_line() {
    let app = "user=app port={secure}";
    for (text, lines) in [
        (app, "127.0.0.1:{secure}:app:app:{password}"),
        (
            app,
            "#*:*:*:*:Zq\n\n*:*:*:ap:Zq\n*:*:*:*:{password}:Zq\r\n*:*:*:*:Zq\n",
        ),
        (
            app,
            "localhost:*:*:*:Zq\n\\*:*:*:*:Zq\n*:*:*:app\n*:*:*:a\\pp:{password}",
        ),
        ("user=app port={secure} password=''", "*:*:*:*:{password}"),
        ("{login} port={secure}", "*:*:*:*:Zq"),
        (
            "user=app port={closed},{secure} host=127.0.0.1,127.0.0.1",
            "*:{closed}:*:*:Zq\n*:*:*:*:{password}",
        ),
        (
            "user=app port={secure} host={folder}",
            "localhost:*:*:*:Zq\n{folder}:*:*:*:{password}",
        ),
        (
            "user=app port={secure} host=localhost hostaddr=127.0.0.1",
            "localhost:*:*:*:{password}",
        ),
    ] {
        login(text).file(".pgpass", lines).both_reach("user=app");
    }
    let right = "*:*:*:*:{password}";
    let elsewhere = login(app)
        .file("other", right)
        .file(".pgpass", "*:*:*:*:Zq");
    elsewhere
        .env("PGPASSFILE={home}/other")
        .both_reach("user=app");
    login(app)
        .file(".pgpass", &format!("\u{feff}{right}"))
        .reaches("user=app");
}

#[test]
fn a_password_file_that_gives_no_password_is_named() {
    let app = || login("user=app port={secure}");
    let public = |login: Login| {
        login
            .file(".pgpass", "*:*:*:*:{password}")
            .mode(".pgpass", 0o640)
    };
    public(app()).both_refuse("{home}/.pgpass\": other users");
    app()
        .file(".pgpass", "*:1:*:*:Zq")
        .both_refuse("{home}/.pgpass\": it has no password");
    app()
        .env("PGPASSFILE={home}/none")
        .both_refuse("{home}/none");
    app().env("PGPASSFILE={home}").both_refuse("{home}");

    let padded = app().file(".pgpass", "*:*:*:*:{password} ");
    padded.both_refuse("refused the password from \"{home}/.pgpass");

    let trusted = || login("user=trusted dbname=app port={secure}");
    public(trusted()).both_reach("user=trusted");
    trusted()
        .env("PGPASSFILE=/dev/null")
        .both_reach("user=trusted");
    trusted()
        .env("PGPASSFILE={home}/none")
        .only_we_refuse("{home}/none");
}

#[test]
fn a_service_comes_after_the_string_and_before_the_variables() {
    let services = "[other]\nport=1\n\n[shop]\n# the shop\n port={secure} \r\nport=1\nuser=app\n\
                    password={password}\ndbname=postgres\n[last]\nsslmode=disable";
    let own = |login: Login| login.file(".pg_service.conf", services);
    own(login("service=shop dbname=app")).both_reach("port={secure} db=app TLSv1.3");
    own(no_string().env("PGSERVICE=shop PGDATABASE=app")).both_reach("db=postgres");
    let shared = login("service=shop").file("etc/pg_service.conf", services);
    shared
        .env("PGSYSCONFDIR={home}/etc")
        .both_reach("port={secure}");

    own(login("service=none")).both_refuse("{home}/.pg_service.conf");
    login("service=shop")
        .env("PGSERVICEFILE={home}/none")
        .both_refuse("{home}/none");
    login("service=shop")
        .file(".pg_service.conf", "[shop]\nZq=1")
        .both_refuse("line 2");
    // To accept and ignore one of these would give less protection than it asks for.
    for line in ["ssl=true", "sslaccept=strict", "requiressl=1"] {
        login("{login} port={plain} service=shop")
            .file(".pg_service.conf", &format!("[shop]\n{line}"))
            .both_refuse("line 2");
    }
}

#[test]
fn a_secret_in_place_of_its_files_name_is_not_quoted() {
    let key = "-----BEGIN PRIVATE KEY-----\nZq\n-----END PRIVATE KEY-----";
    for (variable, contents) in [
        ("PGSSLKEY", key),
        ("PGSSLKEY", "LS0tLS1CRUdJTiBQUklWQVRFIEtFWS0tLS0tZq"),
        ("PGSSLCERT", key),
        ("PGPASSFILE", "*:*:*:*:Zq"),
    ] {
        login("user=app port={secure}")
            .client_certificate(".postgresql/postgresql")
            .var(variable, contents)
            .both_refuse(&format!("`{variable}` must be a file's name"));
    }
}

#[test]
fn every_sslmode_gives_what_libpq_gives() {
    let (tls, plain) = (Some("TLSv1.3"), Some("plain"));
    for (place, sessions) in [
        ("port={secure}", [plain, plain, tls, tls, tls, tls]),
        (
            "port={secure} user=tls_only",
            [None, tls, tls, tls, tls, tls],
        ),
        (
            "port={secure} user=plain_only",
            [plain, plain, plain, None, None, None],
        ),
        ("port={plain}", [plain, plain, plain, None, None, None]),
        (
            "port={secure} host=127.0.0.2 hostaddr=127.0.0.1",
            [plain, plain, tls, tls, tls, None],
        ),
    ] {
        for (mode, session) in SSL_MODES.into_iter().zip(sessions) {
            let case = login(&format!(
                "{{login}} {place} sslmode={mode} sslrootcert={{ca}}"
            ));
            match session {
                Some(protection) => case.both_reach(protection),
                None => case.both_refuse("cannot connect"),
            }
        }
    }
}

#[test]
fn a_refused_login_ends_the_search_and_a_wrong_kind_of_server_does_not() {
    let both = "{login} host=127.0.0.1,127.0.0.1";
    let case = |rest: &str| login(&format!("{both} {rest}"));
    case("port={secure},{plain} user=certified").both_refuse("certificate");
    case("port={plain},{secure} sslmode=require").both_refuse("does not support TLS");
    case("port={plain},{secure} target_session_attrs=read-write").both_reach("port={secure}");
    case("port={secure},{plain} target_session_attrs=read-only").both_reach("port={plain}");
    case("port={plain},{secure} target_session_attrs=primary").both_reach("port={plain}");
}

/// Each is the shape that a provider or a client hands out, beside the same in libpq's terms.
#[test]
fn what_providers_hand_out_reaches_what_its_libpq_form_does() {
    SECURE.sql(r#"CREATE ROLE "postgres.abcdef" LOGIN PASSWORD 'Zq!-_~'"#);
    let supabase = "postgres://postgres.abcdef:Zq!-_~@127.0.0.1:{secure}/postgres?sslmode=require";
    let jdbc = "jdbc:postgresql://127.0.0.1:{secure}/app?user=app&password={password}";
    let same = |text: &str| (text.to_owned(), text.to_owned());
    let differs = |base: &str, theirs: &str, libpq: &str| (format!("{base}{theirs}"), libpq.into());
    for (theirs, libpq) in [
        // Neon, RDS and Heroku.
        same("{url}?sslmode=require&channel_binding=require"),
        same("{url}?sslmode=verify-full&sslrootcert={ca}"),
        differs("{url}", "?sslmode=no-verify", "{url}?sslmode=require"),
        differs(supabase, "&supa=base-pooler.x&pgbouncer=true", supabase),
        // Prisma.
        differs(
            "{url}",
            "?schema=My%20Shop&connection_limit=5&pool_timeout=2",
            r#"{url}?options=-csearch_path%3D"My\%20Shop""#,
        ),
        differs(
            jdbc,
            "&ssl=true&sslrootcert={ca}&currentSchema=a,b&ApplicationName=shop",
            "{url}?options=-csearch_path%3Da,b&application_name=shop",
        ),
        differs(
            jdbc,
            "&ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory",
            "{url}?ssl=true",
        ),
        differs(
            jdbc,
            "&targetServerType=primary&prepareThreshold=0&tcpKeepAlive=true",
            "{url}",
        ),
    ] {
        assert_eq!(Ok(login(&theirs).reaches("TLSv1.3")), login(&libpq).psql());
    }
    // In their own clients these verify the server.
    for text in [&format!("{jdbc}&ssl=true"), "{url}?sslaccept=strict"] {
        login(text)
            .stranger(".postgresql/root.crt")
            .is_refused("certificate");
        login(text).is_refused("set `sslrootcert`");
    }
}

#[test]
fn the_systems_roots_are_used_only_with_verify_full() {
    let system = || login("{url}?sslrootcert=system");
    let trusting = || system().env("SSL_CERT_FILE={ca}");
    trusting().reaches("TLSv1.3");
    trusting().env("PGHOSTADDR=127.0.0.1").reaches("TLSv1.3");
    trusting()
        .env("PGSSLMODE=require")
        .is_refused("needs `sslmode=verify-full`");
    system()
        .stranger("roots")
        .env("SSL_CERT_FILE={home}/roots")
        .is_refused("certificate");
    system()
        .env("SSL_CERT_FILE={home}/none")
        .is_refused("{home}/none");
    login("{url}?sslrootcert=system&host=127.0.0.2&hostaddr=127.0.0.1")
        .env("SSL_CERT_FILE={ca}")
        .is_refused("not valid for name");
}

#[test]
fn root_files_are_found_where_libpq_finds_them_and_named_when_they_are_wrong() {
    let (root, ca) = (".postgresql/root.crt", SECURE.certificates().ca_pem());
    let mode = |mode: &str| login(&format!("{{url}}?sslmode={mode}"));
    mode("verify-full").file(root, ca).both_reach("TLSv1.3");
    mode("verify-ca").both_refuse("{home}/.postgresql/root.crt");
    mode("verify-ca&sslrootcert={home}/none").both_refuse("{home}/none");
    mode("verify-ca")
        .file(root, "not PEM")
        .both_refuse("{home}/.postgresql/root.crt");
    for verifying in ["require", "verify-ca", "verify-full"] {
        mode(verifying).stranger(root).both_refuse("certificate");
    }
    mode("disable&sslrootcert={home}/none").both_reach("plain");

    // libpq goes on with less than the settings suggest.
    mode("require&sslrootcert={home}/none").only_we_refuse("{home}/none");
    mode("prefer").stranger(root).only_we_refuse("certificate");
}

#[test]
fn a_client_certificate_logs_in() {
    let text = "user=certified dbname=app port={secure} sslmode=require";
    let own = || login(text).client_certificate("my");
    let named = || own().env("PGSSLCERT={home}/my.crt PGSSLKEY={home}/my.key");
    named().both_reach("dn=/CN=certified");
    login(text)
        .client_certificate(".postgresql/postgresql")
        .both_reach("dn=/CN=certified");

    own().both_refuse("valid client certificate");
    named()
        .mode("my.key", 0o644)
        .both_refuse("{home}/my.key\": other users");
    named().file("my.key", "Zq").both_refuse("{home}/my.key");
    named()
        .env("PGSSLKEY={home}/none")
        .both_refuse("{home}/none");
    named()
        .env("PGSSLCERT={home}/none")
        .both_refuse("{home}/none");
    let mixed = named()
        .client_certificate("other")
        .env("PGSSLKEY={home}/other.key");
    mixed.both_refuse("{home}/other.key\": it is not the key of");
}
