//! TLS, STARTTLS and whom they trust.

use std::net::{TcpListener, TcpStream};
use std::{io, thread};

use ebbpool::Failure::Permanent;
use ebbpool::imap::Security::{Plaintext, StartTls, Tls};
use ebbpool::imap::{Error, ImapManager};
use server_tests::{Certificates, Dovecot, HOST, Server, eventually};

use crate::fake::Fake;
use crate::support::{
    MAIL, address_for, assert_fails, connect, credentials, dovecot_with_tls, plaintext,
    pool_of_one, trusting,
};

fn start_tls(port: u16) -> ImapManager {
    let manager = ImapManager::new(HOST, port, StartTls, credentials());
    manager.ca_pem(Certificates::new().ca_pem()).unwrap()
}

#[test]
fn large_mail_survives_each_kind_of_connection() {
    let server = dovecot_with_tls();
    // Lines that look like replies, and one far longer than any buffer.
    let lines = "+ go on\r\na1 OK\r\n* BYE\r\n".repeat(2_000) + &"x".repeat(300_000) + "\r\n";
    let mail = [MAIL, lines.as_bytes()].concat();
    for security in [Tls, StartTls, Plaintext] {
        let port = address_for(&server, security).port();
        let pool = pool_of_one(trusting(&server, port, security));
        pool.get().unwrap().append("INBOX", &mail).finish().unwrap();
        let mut conn = pool.get().unwrap();
        let newest = conn.examine("INBOX").unwrap().exists;
        let fetched = conn.fetch(newest.to_string(), "BODY[]").unwrap();
        assert!(fetched.get(0).unwrap().body() == Some(&mail));
    }
    let logins = || -> Vec<bool> {
        let log = server.log();
        let logins = log.lines().filter(|line| line.contains("mpid="));
        logins.map(|line| line.contains(" TLS")).collect()
    };
    eventually("three logins are logged", || logins().len() >= 3);
    assert_eq!(logins(), [true, true, false]);
}

#[test]
fn a_certificate_from_another_authority_is_refused() {
    let server = dovecot_with_tls();
    for security in [Tls, StartTls] {
        let port = address_for(&server, security).port();
        let system = ImapManager::new(HOST, port, security, credentials());
        assert_fails(&system, Permanent, "certificate");
        let other = system.ca_pem(Certificates::new().ca_pem()).unwrap();
        assert_fails(&other, Permanent, "invalid peer certificate");
    }
    assert!(!server.log().contains("user=<app>"));
}

#[test]
fn a_certificate_for_another_name_is_refused() {
    let server = dovecot_with_tls();
    let manager = |host, port| {
        let manager = ImapManager::new(host, port, Tls, credentials());
        manager.tls_config(server.certificates().client_config())
    };
    connect(&manager("localhost", server.port()));

    // Relays to the same server, from an address that its certificate does not list.
    let relay = TcpListener::bind("127.0.0.2:0").unwrap();
    let port = relay.local_addr().unwrap().port();
    let upstream = TcpStream::connect(server.address()).unwrap();
    thread::spawn(move || {
        let (client, _) = relay.accept().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &client, &mut &upstream));
            io::copy(&mut &upstream, &mut &client)
        })
    });
    assert_fails(&manager("127.0.0.2", port), Permanent, "not valid for name");
}

#[test]
fn a_ca_that_is_not_pem_is_refused_at_once() {
    let broken = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    for pem in ["", "ca.pem", broken] {
        assert!(matches!(plaintext(1).ca_pem(pem), Err(Error::Roots(_))));
    }
    let from_windows = format!("\u{feff}{}", Certificates::new().ca_pem()).replace('\n', "\r\n");
    plaintext(1).ca_pem(from_windows).unwrap();
}

#[test]
fn a_server_without_tls_gets_no_password() {
    let server = Dovecot::new();
    let manager = |security| trusting(&server, server.port(), security);
    assert_fails(&manager(StartTls), Permanent, "STARTTLS failed");
    assert_fails(&manager(Tls), Permanent, "TLS handshake");
    assert!(!server.log().contains("user=<app>"));
}

#[test]
fn plaintext_that_follows_the_reply_to_starttls_ends_the_attempt() {
    let server = Fake::new(&[("STARTTLS", "$ OK go\r\n* CAPABILITY IMAP4rev1\r\na1 OK\r\n")]);
    assert_fails(&start_tls(server.port), Permanent, "tampering");
    assert_eq!(server.heard(), ["STARTTLS"]);
}

#[test]
fn a_preauth_greeting_cannot_skip_starttls() {
    let server = Fake::greeting("* PREAUTH Welcome\r\n", &[]);
    assert_fails(&start_tls(server.port), Permanent, "PREAUTH");
    assert_eq!(server.heard(), [""; 0]);
}
