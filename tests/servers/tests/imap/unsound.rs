//! Errors that a borrower ignores.

use std::io::ErrorKind;
use std::mem;

use ebbpool::imap::Security;
use ebbpool::imap::imap::extensions::idle::stop_on_any;
use server_tests::{Dovecot, Server};

use crate::fake::Fake;
use crate::support::{
    Borrower, MAIL, connect, dovecot_with_tls, io_kind, plaintext, pool_of_one, trusting,
};

const SEARCH: Borrower = |conn| drop(conn.search("ALL").unwrap_err());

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
        ("IDLE", "+ idling\r\n* 1 EXISTS\r\n", |conn| {
            let mut idle = conn.idle();
            idle.wait_while(stop_on_any).unwrap();
            mem::forget(idle);
        }),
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
    let server = Fake::new(&[("SEARCH", "* gibberish\r\n$ OK\r\n")]);
    let mut conn = connect(&plaintext(server.port));
    SEARCH(&mut conn);
    assert_eq!(io_kind(conn.expunge()), ErrorKind::InvalidData);
    assert_eq!(server.count("EXPUNGE"), 0);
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
