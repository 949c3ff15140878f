//! What each refusal means for the next attempt.

use std::thread;
use std::time::Duration;

use ebbpool::Failure::{Permanent, ServerFull, Transient};
use ebbpool::imap::{Credentials, Error, ImapManager, Security};
use ebbpool::{Manager, Pool};
use server_tests::{Dovecot, PATIENCE, Port, Server, USER};

use crate::fake::{Fake, HANG_UP};
use crate::support::{
    assert_fails, connect, credentials, plaintext, plaintext_as, pool_of_one, promptly,
};

#[test]
fn a_wrong_password_is_permanent_and_reaches_the_caller() {
    let server = Dovecot::new();
    let manager = plaintext_as(server.port(), Credentials::password(USER, "wrong"));
    assert_fails(&manager, Permanent, "[AUTHENTICATIONFAILED]");
    let error = pool_of_one(manager).get().unwrap_err();
    let ebbpool::Error::Connect(cause) = &error else {
        panic!("{error}")
    };
    assert!(matches!(**cause, Error::Refused(_)), "{cause}");
}

#[test]
fn a_pool_larger_than_dovecots_limit_shares_what_it_is_allowed() {
    let server = Dovecot::new();
    server.limit_connections(Some(2));
    let manager = plaintext(server.port());
    let pool = Pool::builder(manager.clone()).build().unwrap();
    let held = [pool.get().unwrap(), pool.get().unwrap()];
    assert_fails(&manager, ServerFull, "Maximum number of connections");
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| pool.get().unwrap().examine("INBOX").unwrap());
        }
        drop(held);
    });
}

#[test]
fn replies_to_a_login_are_classified_by_code_and_by_known_wording() {
    for (expected, reply) in [
        (ServerFull, "$ NO [LIMIT] Slow down"),
        (ServerFull, "* BYE [limit] Slow down"),
        // Gmail, and then Dovecot before it had [LIMIT].
        (
            ServerFull,
            "$ NO [ALERT] Too many simultaneous connections. (Failure)",
        ),
        (
            ServerFull,
            "$ NO [UNAVAILABLE] Maximum number of connections from user+IP exceeded",
        ),
        (
            Permanent,
            "$ NO [AUTHENTICATIONFAILED] Invalid credentials (Failure)",
        ),
        (
            Permanent,
            "$ NO [ALERT] Application-specific password required (Failure)",
        ),
        (Permanent, "$ NO [AUTHENTICATIONFAILED] Connexion refusée"),
        (Permanent, "$ NO [AUTHORIZATIONFAILED] No"),
        (Permanent, "$ NO [CONTACTADMIN] No"),
        (Permanent, "$ NO [PRIVACYREQUIRED] No"),
        (Permanent, "* BYE [EXPIRED] No"),
        (Permanent, "$ NO LOGIN failed."),
        (Permanent, "$ BAD Pardon?"),
        (Transient, "$ NO [UNAVAILABLE] Réessayez plus tard"),
        (Transient, "$ NO [INUSE] Later"),
        (Transient, "$ NO [SERVERBUG] Oops"),
        (Transient, "* BYE Shutting down"),
    ] {
        let server = Fake::new(&[("LOGIN", &format!("{reply}\r\n"))]);
        assert_fails(&plaintext(server.port), expected, &reply[2..]);
    }
}

#[test]
fn a_refusal_without_a_tag_is_reported_in_the_servers_words() {
    let wrong = "* NO [AUTHENTICATIONFAILED] Wrong password";
    let full = "* NO [ALERT] Too many connections";
    for (expected, words, rest) in [
        // The server then stays silent, for longer than the test waits.
        (Permanent, wrong, ""),
        (Permanent, wrong, "* BYE\r\n"),
        (Permanent, "* NO Account locked", HANG_UP),
        (Permanent, "* BAD Pardon?", HANG_UP),
        (Transient, "* NO [UNAVAILABLE] Later", HANG_UP),
        (ServerFull, full, "$ NO LOGIN failed\r\n"),
    ] {
        let reply = format!("{words}\r\n{rest}");
        let server = Fake::new(&[("LOGIN", &reply), ("AUTHENTICATE", &reply)]);
        for user in [USER, "zoë"] {
            let manager = plaintext_as(server.port, Credentials::password(user, "s3cr3t"));
            promptly(|| assert_fails(&manager, expected, words));
        }
    }
}

#[test]
fn a_warning_before_an_ok_does_not_fail_a_login() {
    let server = Fake::new(&[("LOGIN", "* NO [CONTACTADMIN] Over quota\r\n$ OK\r\n")]);
    connect(&plaintext(server.port)).noop().unwrap();
}

#[test]
fn an_error_shows_its_cause_only_when_asked_for_the_chain() {
    let credentials = Credentials::xoauth2(USER, || Err("the service\nis down"));
    let error = plaintext_as(Fake::new(&[]).port, credentials)
        .connect(PATIENCE)
        .unwrap_err();
    assert_eq!(error.to_string(), "cannot fetch an access token");
    let chain = r"cannot fetch an access token: the service\nis down";
    assert_eq!(format!("{error:#}"), chain);
}

#[test]
fn only_an_ok_greeting_leads_to_a_login() {
    for (expected, greeting, cause) in [
        (Transient, "* BYE Restarting\r\n", "Restarting"),
        (ServerFull, "* BYE Too many connections\r\n", "Too many"),
        (Permanent, "* PREAUTH Welcome\r\n", "PREAUTH"),
        (Permanent, "220 mail ESMTP\r\n", "220 mail ESMTP"),
        (Permanent, "* NO \x1b[2J\r\n", "* NO \u{fffd}[2J"),
        (Transient, &"x".repeat(10_000), "a line over 8 KB"),
    ] {
        let server = Fake::greeting(greeting, &[]);
        assert_fails(&plaintext(server.port), expected, cause);
        assert_eq!(server.heard(), [""; 0]);
    }
}

#[test]
fn a_failed_set_up_fails_the_connect_with_its_own_cause() {
    let server = Dovecot::new();
    for (mailbox, cause) in [("missing", "doesn't exist"), ("a\nb", "Invalid character")] {
        let manager =
            plaintext(server.port()).setup(move |session| session.select(mailbox).map(drop));
        assert_fails(&manager, Permanent, cause);
    }
}

#[test]
fn a_closed_port_is_transient() {
    let port = Port::reserve();
    assert_fails(&plaintext(port.address().port()), Transient, "refused");
}

#[test]
fn a_setting_that_cannot_work_is_named() {
    let server = Fake::new(&[]);
    for host in ["", "localhost:993", "imaps://localhost", "app@localhost"] {
        let manager = ImapManager::new(host, server.port, Security::Plaintext, credentials());
        assert_fails(&manager, Permanent, "the host must be");
    }
    let manager = plaintext(server.port).io_timeout(Duration::ZERO);
    assert_fails(&manager, Permanent, "io_timeout");
    let padded = " localhost\n";
    connect(&ImapManager::new(
        padded,
        server.port,
        Security::Plaintext,
        credentials(),
    ));
}
