//! Passwords and tokens.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use ebbpool::Failure::{Permanent, Transient};
use ebbpool::imap::Credentials;
use server_tests::{Dovecot, PASSWORD, Server, USER};

use crate::fake::{Fake, GREETING};
use crate::support::{assert_fails, connect, plaintext, plaintext_as, pool_of_one};

fn token(token: &'static str) -> Credentials {
    Credentials::xoauth2(USER, move || io::Result::Ok(token.into()))
}

#[test]
fn quotes_spaces_and_accents_work_in_a_name_and_a_password() {
    let server = Dovecot::new();
    for (user, password) in [
        ("o'neil \"the\" 3rd", r#" a "b" \c\ {5} %* "#),
        ("zoë", "ascii"),
        ("ascii", "mot de passe \"été\" 密码"),
    ] {
        server.add_user(user, password);
        let manager = plaintext_as(server.port(), Credentials::password(user, password));
        connect(&manager).select("INBOX").unwrap();
    }
}

#[test]
fn accents_travel_in_base64_where_the_server_allows() {
    let server = Fake::new(&[]);
    connect(&plaintext_as(
        server.port,
        Credentials::password("zoë", "é"),
    ));
    assert_eq!(server.heard()[1..3], ["AUTHENTICATE PLAIN", "AHpvw6sAw6k="]);

    let server = Fake::new(&[("CAPABILITY", "* CAPABILITY IMAP4rev1\r\n$ OK\r\n")]);
    connect(&plaintext_as(
        server.port,
        Credentials::password("zoë", "é"),
    ));
    assert_eq!(server.heard()[1], r#"LOGIN "zoë" "é""#);
}

#[test]
fn a_server_may_welcome_an_accented_name() {
    let server = Fake::new(&[("LOGIN", "* OK Bonjour, zoë\r\n$ OK zoë authenticated\r\n")]);
    connect(&plaintext(server.port)).noop().unwrap();
}

#[test]
fn a_line_break_in_a_credential_is_refused_before_anything_is_sent() {
    let server = Fake::new(&[]);
    for (credentials, field) in [
        (Credentials::password("a\r\nb", "secret"), "user name"),
        (Credentials::password("a\0b", "secret"), "user name"),
        (Credentials::password(USER, "secret\n"), "password"),
        (Credentials::password(USER, "secret\rx LOGOUT"), "password"),
        (token("secret\nx"), "token"),
        (token("secret\x01user=root"), "token"),
    ] {
        let manager = plaintext_as(server.port, credentials);
        let text = assert_fails(
            &manager,
            Permanent,
            &format!("the {field} holds a line break"),
        );
        assert!(!text.contains("secret"), "{text}");
    }
    assert_eq!(server.heard(), [""; 0]);
}

#[test]
fn a_token_is_fetched_for_each_connect() {
    let server = Dovecot::new();
    let fetches = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&fetches);
    // With the line break that a command's output ends in.
    let fetch = move || io::Result::Ok(format!("token-{}\n", counter.fetch_add(1, SeqCst)));
    let credentials = Credentials::xoauth2(USER, fetch);
    let pool = pool_of_one(plaintext_as(server.port(), credentials));
    for current in ["token-0", "token-1"] {
        server.set_password(current);
        pool.invalidate();
        pool.get().unwrap().select("INBOX").unwrap();
    }
    assert_eq!(fetches.load(SeqCst), 2);
    assert!(server.log().contains("method=XOAUTH2"));
}

#[test]
fn a_wrong_token_is_permanent_and_a_failed_fetch_is_not() {
    let server = Dovecot::new();
    let stale = plaintext_as(server.port(), token("stale"));
    assert_fails(&stale, Permanent, "[AUTHENTICATIONFAILED]");
    let unfetched = Credentials::xoauth2(USER, || Err("the token service is down"));
    let unfetched = plaintext_as(server.port(), unfetched);
    assert_fails(&unfetched, Transient, "the token service is down");
}

#[test]
fn the_challenge_that_reports_a_failed_token_gets_an_empty_answer() {
    let server = Fake::scripted(GREETING, |line| match line {
        "" => Some("$ NO [AUTHENTICATIONFAILED] Invalid credentials (Failure)\r\n".into()),
        _ if line.starts_with("dXNlcj") => Some("+ eyJzdGF0dXMiOiI0MDAifQ==\r\n".into()),
        _ => None,
    });
    let manager = plaintext_as(server.port, token("stale"));
    assert_fails(&manager, Permanent, "Invalid credentials");
    assert_eq!(server.count("dXNlcj"), 1);
}

#[test]
fn no_secret_goes_to_a_server_that_would_not_take_it() {
    for (greeting, reply) in [
        (
            GREETING,
            "* CAPABILITY IMAP4rev1 STARTTLS LOGINDISABLED\r\n$ OK\r\n",
        ),
        (
            GREETING,
            "* capability imap4rev1  LoginDisabled \r\n$ OK\r\n",
        ),
        (
            "* OK [CAPABILITY IMAP4rev1 LOGINDISABLED] Hi\r\n",
            "$ BAD\r\n",
        ),
    ] {
        let server = Fake::greeting(greeting, &[("CAPABILITY", reply)]);
        assert_fails(&plaintext(server.port), Permanent, "may need TLS");
        let manager = plaintext_as(server.port, token("secret"));
        assert_fails(&manager, Permanent, "does not offer XOAUTH2");
        assert_eq!(server.heard(), ["CAPABILITY"; 2]);
    }
}

#[test]
fn any_list_of_capabilities_that_the_bare_crate_gets_by_with_works() {
    for (reply, has_unselect) in [
        (
            "* CAPABILITY IMAP4rev1  UNSELECT AUTH=XOAUTH2\r\n$ OK\r\n",
            true,
        ),
        (
            "* Capability Imap4Rev1 Unselect auth=xoauth2\r\n$ OK\r\n",
            true,
        ),
        (
            "* CAPABILITY IMAP4rev2 AUTH=XOAUTH2\r\n* X-Café\r\n$ OK\r\n",
            true,
        ),
        ("* CAPABILITY IMAP4rev1\r\n$ OK\r\n", false),
        ("$ OK\r\n", false),
        ("$ BAD Unknown command\r\n", false),
    ] {
        for credentials in [Credentials::password(USER, PASSWORD), token("secret")] {
            let gone = "* OK [CLOSED]\r\n$ NO\r\n";
            let server = Fake::new(&[("CAPABILITY", reply), ("EXAMINE", gone)]);
            let pool = pool_of_one(plaintext_as(server.port, credentials));
            pool.get().unwrap().select("INBOX").unwrap();
            let _next = pool.get().unwrap();
            let counts = ["CAPABILITY", "UNSELECT"].map(|verb| server.count(verb));
            assert_eq!(counts, [2, has_unselect.into()], "{reply}");
        }
    }
}

#[test]
fn debug_shows_no_secret() {
    let server = Dovecot::new();
    let manager = plaintext(server.port());
    let pool = pool_of_one(manager.clone());
    let conn = pool.get().unwrap();
    let text = format!("{manager:?} {pool:?} {conn:?} {:?}", **conn);
    assert!(text.contains(USER) && !text.contains(PASSWORD), "{text}");
}

#[test]
fn a_secret_that_the_server_echoes_stays_out_of_the_error() {
    let echoes: [fn(&str) -> String; 5] = [
        |line| format!("$ BAD cannot parse {line}\r\n"),
        |line| format!("$ NO {}\r\n", line.to_uppercase()),
        |line| format!("$ NO {}...\r\n", &line[..line.len() - 3]),
        |line| format!("* BYE {line}\r\n"),
        |line| format!("{line}\r\n"),
    ];
    for echo in echoes {
        for credentials in [
            Credentials::password(USER, PASSWORD),
            Credentials::password(USER, r#"a"b\c"d\e"f"#),
            Credentials::password(USER, "marée-haute"),
            token(PASSWORD),
        ] {
            let server = Fake::scripted(GREETING, move |line| {
                let holds_secret = line != "CAPABILITY" && !line.starts_with("AUTHENTICATE");
                holds_secret.then(|| echo(line))
            });
            let manager = plaintext_as(server.port, credentials);
            let error = pool_of_one(manager).get().unwrap_err();
            let text = format!("{error:#} {error:?}").to_lowercase();
            let sent = server.heard().pop();
            let sent = sent.unwrap().to_lowercase();
            assert!(text.contains("withheld"), "{text}");
            assert!(!text.contains(&sent[12..18]), "{sent} shows in {text}");
        }
    }
}
