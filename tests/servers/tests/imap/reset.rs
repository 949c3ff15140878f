//! What the next borrower finds.

use std::thread;
use std::time::{Duration, Instant};

use ebbpool::imap::{Connection, ImapManager, imap};
use ebbpool::{Manager, Pooled, Release};
use server_tests::{Dovecot, Options, PATIENCE, Proxy, Server, eventually};

use crate::fake::Fake;
use crate::support::{Borrower, MAIL, connect, plaintext, pool_of_one};

/// How long after a ping a session with nothing to clear needs no other.
const PING_INTERVAL: Duration = Duration::from_millis(100);

fn with_and_without_unselect() -> [Dovecot; 2] {
    let without = Options::new().setting("imap_capability", "IMAP4rev1");
    [Dovecot::new(), Dovecot::with(without)]
}

fn has_selection(conn: &mut Connection) -> bool {
    match conn.search("ALL") {
        Ok(_) => true,
        Err(imap::Error::Bad(_)) => false,
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn no_mailbox_stays_selected_and_no_mail_is_expunged() {
    for (server, has_unselect) in with_and_without_unselect().iter().zip([true, false]) {
        let pool = pool_of_one(plaintext(server.port()));
        let mut conn = pool.get().unwrap();
        assert_eq!(
            conn.capabilities().unwrap().has_str("UNSELECT"),
            has_unselect
        );
        conn.append("INBOX", MAIL).finish().unwrap();
        conn.select("INBOX").unwrap();
        conn.store("1", r"+FLAGS (\Deleted)").unwrap();
        let sessions = server.sessions();
        drop(conn);

        let mut conn = pool.get().unwrap();
        assert_eq!(server.sessions(), sessions);
        assert!(!has_selection(&mut conn));
        conn.select("INBOX").unwrap();
        assert_eq!(conn.search("DELETED").unwrap().len(), 1);

        // Nor does closing a session that has the mailbox selected.
        Pooled::discard(conn);
        eventually("the session logs out", || {
            server.log().contains("Logged out")
        });
        assert_eq!(server.messages("INBOX").len(), 1);
    }
}

#[test]
fn a_reset_is_one_round_trip_whatever_the_borrower_did() {
    let borrowers: [Borrower; 6] = [
        |_| {},
        |conn| drop(conn.select("INBOX").unwrap()),
        |conn| drop(conn.examine("INBOX").unwrap()),
        |conn| conn.run_command_and_check_ok("select inbox").unwrap(),
        |conn| drop(conn.select("missing").unwrap_err()),
        |conn| conn.select("INBOX").and_then(|_| conn.close()).unwrap(),
    ];
    for server in with_and_without_unselect() {
        let proxy = Proxy::new(server.address());
        let manager = plaintext(proxy.port());
        let mut conn = connect(&manager);
        for borrower in borrowers {
            borrower(&mut conn);
            let before = proxy.round_trips();
            manager.reset(&mut conn, PATIENCE).unwrap();
            assert_eq!(proxy.round_trips(), before + 1);
            assert!(!has_selection(&mut conn));
        }
    }
}

/// Where a session goes after a loan that ends soon after a ping.
fn after_short_loan(manager: &ImapManager, borrower: Borrower) -> (Release, Connection) {
    let mut outcome = None;
    eventually("a loan is that short", || {
        let mut conn = connect(manager);
        let started = Instant::now();
        manager.check(&mut conn, PATIENCE).unwrap();
        borrower(&mut conn);
        outcome = Some((manager.on_release(&mut conn), conn));
        started.elapsed() < PING_INTERVAL
    });
    outcome.unwrap()
}

#[test]
fn a_session_with_nothing_to_clear_is_pinged_only_now_and_then() {
    let server = Dovecot::new();
    let manager = plaintext(server.port());
    let borrowers: [Borrower; 3] = [
        |_| {},
        |conn| drop(conn.status("INBOX", "(MESSAGES)").unwrap()),
        |conn| drop(conn.list(None, Some("*")).unwrap()),
    ];
    for borrower in borrowers {
        let (release, mut conn) = after_short_loan(&manager, borrower);
        assert_eq!(release, Release::Reuse);
        thread::sleep(PING_INTERVAL);
        assert_eq!(manager.on_release(&mut conn), Release::Reset);
    }
}

#[test]
fn a_session_that_may_have_changed_is_reset_however_lately_it_was_pinged() {
    let server = Fake::new(&[
        ("REFUSED", "$ NO\r\n"),
        ("LEAVING", "* BYE Soon\r\n$ OK\r\n"),
        ("LIST", "* LIST () NIL {1}\r\nx\r\n$ OK\r\n"),
        ("TWO", "$ OK\r\n"),
        ("SELECT HIDDEN", ""),
    ]);
    let borrowers: [Borrower; 7] = [
        |conn| drop(conn.examine("INBOX").unwrap()),
        |conn| conn.run_command_and_check_ok("ENABLE QRESYNC").unwrap(),
        |conn| drop(conn.run_command_and_check_ok("REFUSED").unwrap_err()),
        |conn| conn.run_command_and_check_ok("LEAVING").unwrap(),
        |conn| drop(conn.list(None, None).unwrap()),
        |conn| (conn.run_command_and_check_ok("TWO\r\nx SELECT HIDDEN")).unwrap(),
        |conn| (conn.run_command_and_check_ok("LONG".repeat(10_000))).unwrap(),
    ];
    let manager = plaintext(server.port);
    let releases = borrowers.map(|borrower| after_short_loan(&manager, borrower).0);
    assert_eq!(releases, [Release::Reset; 7]);
}

#[test]
fn the_reply_to_a_stray_line_break_does_not_reach_the_next_borrower() {
    let server = Dovecot::new();
    let manager = plaintext(server.port());
    let (release, mut conn) = after_short_loan(&manager, |conn| {
        conn.list(None, Some("*\n")).unwrap();
    });
    assert_eq!(release, Release::Reset);
    manager.reset(&mut conn, PATIENCE).unwrap();
    conn.select("INBOX").unwrap();
}

#[test]
fn a_session_that_skips_its_ping_passes_on_no_responses_and_no_debugging() {
    let server = Fake::new(&[("NOOP", "* 3 EXISTS\r\n$ OK\r\n")]);
    let (release, mut conn) = after_short_loan(&plaintext(server.port), |conn| {
        conn.noop().unwrap();
        conn.debug = true;
    });
    assert_eq!((release, conn.debug), (Release::Reuse, false));
    assert_eq!(conn.take_all_unsolicited().len(), 0);
}

#[test]
fn queued_responses_and_debugging_do_not_reach_the_next_borrower() {
    let server = Dovecot::new();
    let manager = plaintext(server.port());
    let (mut conn, mut other) = (connect(&manager), connect(&manager));
    let mut hear_of_new_mail = |conn: &mut Connection| {
        conn.select("INBOX").unwrap();
        other.append("INBOX", MAIL).finish().unwrap();
        conn.noop().unwrap();
    };
    hear_of_new_mail(&mut conn);
    assert_ne!(conn.take_all_unsolicited().len(), 0);

    hear_of_new_mail(&mut conn);
    conn.debug = true;
    manager.reset(&mut conn, PATIENCE).unwrap();
    assert!(!conn.debug);
    conn.noop().unwrap();
    assert_eq!(conn.take_all_unsolicited().len(), 0);
}

#[test]
fn a_borrowers_enable_retires_the_session_and_the_managers_does_not() {
    let server = Dovecot::new();
    let manager = plaintext(server.port()).setup(|session| {
        session.run_command_and_check_ok("ENABLE CONDSTORE")?;
        session.select("INBOX").map(drop)
    });
    let pool = pool_of_one(manager);
    assert!(!has_selection(&mut pool.get().unwrap()));
    let first = server.sessions();

    let mut conn = pool.get().unwrap();
    assert_eq!(server.sessions(), first);
    assert!(conn.select("INBOX").unwrap().highest_mod_seq.is_some());
    conn.run_command_and_check_ok("ENABLE QRESYNC").unwrap();
    drop(conn);

    let _conn = pool.get().unwrap();
    eventually("the first session ends", || {
        !server.sessions().contains(&first[0])
    });
}

/// Each turns `CONDSTORE` on, with no `ENABLE`.
const USES_OF_CONDSTORE: [&str; 6] = [
    "EXAMINE INBOX (CONDSTORE)",
    "STATUS INBOX (MESSAGES HIGHESTMODSEQ)",
    "FETCH 1 (FLAGS modseq)",
    "UID FETCH 1 FLAGS (CHANGEDSINCE 1)",
    "SEARCH MODSEQ 1000000",
    r"STORE 1 (UNCHANGEDSINCE 1) +FLAGS (\Seen)",
];

#[test]
fn condstore_that_a_borrower_turned_on_does_not_reach_the_next() {
    let server = Dovecot::new();
    let replies_with_modseq = USES_OF_CONDSTORE.map(|command| {
        let pool = pool_of_one(plaintext(server.port()));
        let mut conn = pool.get().unwrap();
        conn.append("INBOX", MAIL).finish().unwrap();
        conn.select("INBOX").unwrap();
        conn.run_command_and_check_ok(command).unwrap();
        drop(conn);

        let mut next = pool.get().unwrap();
        next.select("INBOX").unwrap();
        let stored = next.store("*", r"+FLAGS (\Flagged)").unwrap();
        stored.get(0).unwrap().mod_seq().is_some()
    });
    assert_eq!(replies_with_modseq, [false; 6]);
}

#[test]
fn condstore_that_the_set_up_turned_on_costs_no_session() {
    let server = Dovecot::new();
    for enable in ["ENABLE CONDSTORE", "ENABLE QRESYNC"] {
        let manager = plaintext(server.port());
        let manager = manager.setup(move |session| session.run_command_and_check_ok(enable));
        let mut conn = connect(&manager);
        conn.append("INBOX", MAIL).finish().unwrap();
        for command in USES_OF_CONDSTORE {
            conn.select("INBOX").unwrap();
            conn.run_command_and_check_ok(command).unwrap();
            manager.reset(&mut conn, PATIENCE).unwrap();
        }
    }
}

#[test]
fn a_borrower_that_logs_out_harms_no_other() {
    let server = Dovecot::new();
    let pool = pool_of_one(plaintext(server.port()));
    pool.get().unwrap().logout().unwrap();
    pool.get().unwrap().noop().unwrap();
}

#[test]
fn a_reset_that_may_have_left_a_mailbox_selected_fails() {
    let no_unselect = ("CAPABILITY", "* CAPABILITY IMAP4rev1\r\n$ OK\r\n");
    for rules in [
        &[("UNSELECT", "$ NO Not now\r\n")][..],
        &[no_unselect, ("EXAMINE", "$ OK It exists\r\n")],
        &[no_unselect, ("EXAMINE", "$ BAD Pardon?\r\n")],
    ] {
        let server = Fake::new(rules);
        let manager = plaintext(server.port);
        let mut conn = connect(&manager);
        conn.select("INBOX").unwrap();
        manager.reset(&mut conn, PATIENCE).unwrap_err();
        manager.close(conn, PATIENCE);
        assert_eq!(server.count("CLOSE") + server.count("EXPUNGE"), 0);
    }
}

#[test]
fn the_longest_timeouts_do_not_overflow() {
    let server = Dovecot::new();
    let manager = plaintext(server.port()).io_timeout(Duration::MAX);
    let mut conn = manager.connect(Duration::MAX).unwrap();
    conn.noop().unwrap();
    manager.check(&mut conn, Duration::MAX).unwrap();
    manager.close(conn, Duration::MAX);
    eventually("the session logs out", || {
        server.log().contains("Logged out")
    });
}
