//! Errors that a borrower ignores.

use std::io::ErrorKind;
use std::mem;
use std::time::Duration;

use ebbpool::imap::Security;
use ebbpool::imap::imap::extensions::idle::stop_on_any;
use ebbpool::{Manager, Pool};
use server_tests::{Dovecot, PATIENCE, Proxy, Server, eventually};

use crate::fake::Fake;
use crate::support::{
    Borrower, MAIL, address_for, connect, dovecot_with_tls, io_kind, plaintext, pool_of_one,
    trusting,
};

const SEARCH: Borrower = |conn| drop(conn.search("ALL").unwrap_err());

const LEAK_AN_IDLE: Borrower = |conn| {
    let mut idle = conn.idle();
    idle.wait_while(stop_on_any).unwrap();
    mem::forget(idle);
};

#[test]
fn a_session_that_is_out_of_step_is_replaced_and_sent_nothing_more() {
    let cases: [(&str, &str, Borrower); 6] = [
        ("SEARCH", "* gibberish\r\n$ OK\r\n", SEARCH),
        ("SEARCH", "a999 OK\r\n", SEARCH),
        ("SEARCH", "* BYE Leaving\r\n", SEARCH),
        ("SEARCH", "$ OK\r\n", |conn| {
            conn.run_command("SEARCH ALL").unwrap()
        }),
        // The server now takes whatever comes next for the message.
        ("APPEND", "* 1 EXISTS\r\n+ go on\r\n", |conn| {
            conn.append("INBOX", MAIL).finish().unwrap_err();
        }),
        ("IDLE", "+ idling\r\n* 1 EXISTS\r\n", LEAK_AN_IDLE),
    ];
    for (verb, reply, borrower) in cases {
        let server = Fake::new(&[(verb, reply)]);
        let pool = pool_of_one(plaintext(server.port));
        borrower(&mut pool.get().unwrap());
        let _next = pool.get().unwrap();
        assert_eq!(server.count("LOGIN"), 2, "after {reply:?}");
        assert_eq!(
            server.count("NOOP") + server.count("LOGOUT"),
            0,
            "after {reply:?}"
        );
    }
}

#[test]
fn a_command_after_a_half_read_reply_fails_and_is_not_sent() {
    for start in [
        "",
        "+ out of place\r\n",
        "* 1 FETCH (BODY[] {8}\r\n\r\n+ 44\r\n)\r\n",
        "* 1 FETCH (BODY[] {9}\r\n\r\n$ OK\r\n)\r\n",
    ] {
        let server = Fake::new(&[("SEARCH", &format!("{start}* gibberish\r\n$ OK\r\n"))]);
        let mut conn = connect(&plaintext(server.port));
        SEARCH(&mut conn);
        assert_eq!(io_kind(conn.expunge()), ErrorKind::InvalidData, "{start}");
        assert_eq!(server.count("EXPUNGE"), 0);
    }
}

#[test]
fn a_command_during_a_leaked_idle_or_after_a_hidden_one_fails_and_is_not_sent() {
    let server = Fake::new(&[("IDLE", "+ idling\r\n* 1 EXISTS\r\n")]);
    let hide_a_command: Borrower = |conn| drop(conn.search("ALL\r\nx CHECK").unwrap_err());
    for borrower in [LEAK_AN_IDLE, hide_a_command] {
        let mut conn = connect(&plaintext(server.port));
        borrower(&mut conn);
        assert_eq!(io_kind(conn.expunge()), ErrorKind::InvalidData);
    }
    assert_eq!(server.count("EXPUNGE"), 0);
}

#[test]
fn a_line_break_in_an_argument_runs_neither_command() {
    let server = Dovecot::new();
    server.create_mailbox("kept");
    let pool = pool_of_one(plaintext(server.port()));
    pool.get().unwrap().append("kept", MAIL).finish().unwrap();
    for line_break in ["\r\n", "\n"] {
        // The second is longer than the crate's buffer.
        for set in ["1".into(), "1,".repeat(5000) + "1"] {
            let mut conn = pool.get().unwrap();
            conn.select("kept").unwrap();
            let copied = conn.copy(set, format!("INBOX{line_break}x MOVE 1 INBOX"));
            assert_eq!(io_kind(copied), ErrorKind::InvalidInput);
        }
    }
    pool.get().unwrap().noop().unwrap();
    let counts = ["kept", "INBOX"].map(|mailbox| server.messages(mailbox).len());
    assert_eq!(counts, [1, 0]);
}

#[test]
fn accents_in_a_status_fail_no_command_and_those_in_mail_are_kept() {
    let reply =
        "* OK [ALERT] Fast überfüllt\r\n* 1 FETCH (BODY[] {9}\r\n\r\n* OK é)\r\n$ OK Terminé\r\n";
    let server = Fake::new(&[("FETCH", reply), ("COPY", "$ NO Boîte pleine\r\n")]);
    let mut conn = connect(&plaintext(server.port));
    let fetched = conn.fetch("1", "BODY[]").unwrap();
    let body = fetched.get(0).unwrap().body().unwrap();
    assert_eq!(body, "\r\n* OK é".as_bytes());
    let refusal = conn.copy("1", "full").unwrap_err();
    assert_eq!(refusal.to_string(), "No Response: Bo??te pleine");
}

#[test]
fn mail_and_names_that_look_like_protocol_pass_through_a_real_server() {
    let mail = b"Subject: x {3}\r\n\r\n+ 44\r\n* BYE\r\na6 OK Done\r\n{900}\r\n";
    let server = Dovecot::new();
    let manager = plaintext(server.port());
    let mut conn = connect(&manager);
    conn.append("INBOX", mail).finish().unwrap();
    conn.select("INBOX").unwrap();
    let fetched = conn.fetch("1", "BODY[]").unwrap();
    assert_eq!(fetched.get(0).unwrap().body().unwrap(), mail);
    conn.select("missing {5}").unwrap_err();
    manager.reset(&mut conn, PATIENCE).unwrap();
}

#[test]
fn a_message_that_mimics_the_end_of_its_reply_does_not_save_the_session() {
    let reply = "* 1 FETCH (BODY[] {9}\r\n\r\n$ OK\r\n)\r\n* gibberish\r\n$ OK\r\n";
    let server = Fake::new(&[("FETCH", reply)]);
    let pool = pool_of_one(plaintext(server.port));
    assert!(pool.get().unwrap().fetch("1", "BODY[]").is_err());
    let _next = pool.get().unwrap();
    assert_eq!(server.count("LOGIN"), 2);
}

#[test]
fn a_plain_no_or_bad_keeps_the_session() {
    let server = Dovecot::new();
    let pool = pool_of_one(plaintext(server.port()));
    let mut conn = pool.get().unwrap();
    let sessions = server.sessions();
    conn.select("missing").unwrap_err();
    conn.select("Entw&APw-rfe").unwrap_err();
    conn.append("missing", MAIL).finish().unwrap_err();
    conn.run_command_and_check_ok("NONSENSE").unwrap_err();
    drop(conn);
    pool.get().unwrap().noop().unwrap();
    assert_eq!(server.sessions(), sessions);
}

#[test]
fn a_session_that_the_server_ended_is_replaced() {
    let server = dovecot_with_tls();
    let pool = pool_of_one(trusting(&server, server.port(), Security::Tls));
    let mut conn = pool.get().unwrap();
    server.kill_connections();
    conn.noop().unwrap_err();
    drop(conn);
    pool.get().unwrap().noop().unwrap();
}

#[test]
fn a_session_that_the_server_has_closed_is_never_lent() {
    let server = dovecot_with_tls();
    for security in [Security::Plaintext, Security::Tls] {
        let proxy = Proxy::new(address_for(&server, security));
        let manager = trusting(&server, proxy.port(), security);
        let builder = Pool::builder(manager.clone()).min_size(3);
        let pool = builder.check_after(Duration::MAX).build().unwrap();
        pool.warm_up(PATIENCE).unwrap();
        proxy.cut();
        for mut conn in [(); 3].map(|()| pool.get().unwrap()) {
            conn.noop().unwrap();
        }

        // Here a BYE comes before the end.
        let mut conn = connect(&manager);
        assert!(manager.looks_alive(&mut conn, PATIENCE));
        conn.noop().unwrap();
        server.kill_connections();
        eventually("the end shows", || {
            !manager.looks_alive(&mut conn, PATIENCE)
        });
    }
}

#[test]
fn a_look_tells_a_notice_from_a_goodbye() {
    for (unasked, alive) in [
        ("* OK [ALERT] Maintenance at noon\r\n* 3 EXISTS\r\n", true),
        ("* BYE Autologout\r\n", false),
        ("a9 OK Whose?\r\n", false),
    ] {
        let server = Fake::new(&[("CHECK", &format!("$ OK\r\n{unasked}"))]);
        let manager = plaintext(server.port);
        let mut conn = connect(&manager);
        conn.check().unwrap();
        assert_eq!(manager.looks_alive(&mut conn, PATIENCE), alive, "{unasked}");
        if alive {
            conn.noop().unwrap();
            assert_eq!(conn.take_all_unsolicited().len(), 0);
        }
    }
}
