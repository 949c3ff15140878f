//! The example program `mailboxes`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Output, Stdio};

use ebbpool::imap::Security;
use ebbpool::imap::imap::types::Flag;
use server_tests::{Dovecot, HOST, PASSWORD, Proxy, Server, USER, eventually, example};

use crate::support::{MAIL, connect, dovecot_with_tls, trusting};

fn mailboxes(server: &Dovecot) -> Command {
    mailboxes_of(USER, server, server.port())
}

fn mailboxes_of(users: &str, server: &Dovecot, port: u16) -> Command {
    let mut command = example("mailboxes");
    command.args([HOST, users, "--port", &port.to_string()]);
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
    let mut expected = vec![format!("0 0 0 {USER}/INBOX")];
    for number in 10..30 {
        // Its parent, `tides`, cannot be selected.
        let name = format!("tides.port {number}");
        conn.create(&name).unwrap();
        conn.append(&name, MAIL).finish().unwrap();
        conn.append(&name, MAIL).flag(Flag::Seen).finish().unwrap();
        expected.push(format!("2 1 {} {USER}/{name}", 2 * MAIL.len()));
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
    assert_eq!(rows(&output), [format!("0 0 0 {USER}/INBOX")]);
}

#[test]
fn it_reads_many_accounts_under_one_limit_that_its_watcher_counts_against() {
    let server = dovecot_with_tls();
    let proxy = Proxy::new(server.address());
    let others = ["user2", "user3", "user4", "user5"];
    let users = format!("{USER}, {}", others.join(","));
    let mut command = mailboxes_of(&users, &server, proxy.port());
    for (number, user) in (2..).zip(others) {
        let password = format!("secret of {user}");
        server.add_user(user, &password);
        command.env(format!("IMAP_PASSWORD_{number}"), password);
    }
    command.args(["--limit", "3", "--watch", "60"]);
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let output = BufReader::new(child.stdout.take().unwrap());
    let mut lines = output.lines().map(Result::unwrap).skip(1);
    let rows = Vec::from_iter(lines.by_ref().take(5));

    // The watcher has kept its session while the others took turns at the remaining two.
    let mut conn = connect(&trusting(&server, server.port(), Security::Tls));
    conn.append("INBOX", MAIL).finish().unwrap();
    let news = lines.next();
    child.kill().unwrap();
    child.wait().unwrap();

    for user in others.iter().chain([&USER]) {
        let inbox = format!(" {user}/INBOX");
        assert!(rows.iter().any(|row| row.ends_with(&inbox)), "{rows:?}");
    }
    assert_eq!(news, Some(format!("{USER}/INBOX now has 1")));
    assert!(proxy.accepted() >= 6);
    assert_eq!(proxy.take_most_clients(), 3);
}

#[test]
fn it_reads_on_past_a_user_who_cannot_log_in_and_its_watch_ends() {
    let server = dovecot_with_tls();
    let mut command = mailboxes_of(&format!("{USER},stranger"), &server, server.port());
    command.args(["--watch", "1", "--limit", "1"]);
    assert_complains(&command.output().unwrap(), "IMAP_PASSWORD_2");
    let output = command.env("IMAP_PASSWORD_2", "wrong").output().unwrap();
    assert_complains(&output, "stranger: ");
    assert_eq!(rows(&output), [format!("0 0 0 {USER}/INBOX")]);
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
