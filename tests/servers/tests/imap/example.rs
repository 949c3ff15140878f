//! The example program `mailboxes`.

use std::process::{Command, Output};

use ebbpool::imap::Security;
use ebbpool::imap::imap::types::Flag;
use server_tests::{Dovecot, HOST, PASSWORD, Server, USER, eventually, example};

use crate::support::{MAIL, connect, dovecot_with_tls, trusting};

fn mailboxes(server: &Dovecot) -> Command {
    let mut command = example("mailboxes");
    command.args([HOST, USER, "--port", &server.port().to_string()]);
    // This stands in for the system's roots.
    command.env("SSL_CERT_FILE", server.ca_file());
    command.env("IMAP_PASSWORD", PASSWORD);
    command
}

/// The words of each line after the heading.
fn rows(output: &Output) -> Vec<String> {
    let text = String::from_utf8_lossy(&output.stdout);
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    text.lines().skip(1).map(words).collect()
}

#[track_caller]
fn assert_complains(output: &Output, complaint: &str) {
    let text = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && text.contains(complaint),
        "{text}"
    );
}

#[test]
fn it_reads_every_mailbox_over_a_few_sessions_and_changes_nothing() {
    let server = dovecot_with_tls();
    let mut conn = connect(&trusting(&server, server.port(), Security::Tls));
    let mut expected = vec!["0 0 0 INBOX".to_owned()];
    for number in 10..30 {
        // Its parent, `tides`, cannot be selected.
        let name = format!("tides.port {number}");
        conn.create(&name).unwrap();
        conn.append(&name, MAIL).finish().unwrap();
        conn.append(&name, MAIL).flag(Flag::Seen).finish().unwrap();
        expected.push(format!("2 1 {} {name}", 2 * MAIL.len()));
    }
    for _ in 0..2 {
        let output = mailboxes(&server)
            .args(["--sessions", "3"])
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(rows(&output), expected);
    }
    eventually("its sessions end", || server.connections() == 1);
    assert!(server.log().matches("mpid=").count() <= 1 + 2 * 3);

    // With this test's own session, that leaves it one.
    server.limit_connections(Some(2));
    assert_eq!(rows(&mailboxes(&server).output().unwrap()), expected);
}

#[test]
fn it_reports_a_missing_mailbox_and_reads_the_rest() {
    let server = dovecot_with_tls();
    let mut command = mailboxes(&server);
    command
        .env_remove("SSL_CERT_FILE")
        .arg("--ca")
        .arg(server.ca_file());
    let output = command.args(["missing", "INBOX"]).output().unwrap();
    assert_complains(&output, "missing: No Response: Mailbox doesn't exist");
    assert_eq!(rows(&output), ["0 0 0 INBOX"]);
}

#[test]
fn it_says_why_it_cannot_log_in() {
    let server = dovecot_with_tls();
    let mut command = mailboxes(&server);
    let wrong = command.env("IMAP_PASSWORD", "wrong").output().unwrap();
    assert_complains(&wrong, "[AUTHENTICATIONFAILED]");
    let unset = command.env_remove("IMAP_PASSWORD").output().unwrap();
    assert_complains(&unset, "IMAP_PASSWORD");
}
