//! What the next borrower finds.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use ebbpool::imap::{Connection, ImapManager, imap};
use ebbpool::{Manager, Pool, Pooled, Release};
use server_tests::{Dovecot, Options, PATIENCE, Proxy, Server, eventually};

use crate::fake::{Fake, GREETING};
use crate::support::{Borrower, MAIL, connect, plaintext, pool_of_one};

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
    let borrowers: [Borrower; 7] = [
        |_| {},
        |conn| {
            drop(
                conn.select("INBOX")
                    .and(conn.select("missing"))
                    .unwrap_err(),
            )
        },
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

/// Where a session goes after a loan.
fn after_loan(manager: &ImapManager, borrower: Borrower) -> (Release, Connection) {
    let mut conn = connect(manager);
    borrower(&mut conn);
    (manager.on_release(&mut conn), conn)
}

#[test]
fn a_session_with_nothing_to_clear_is_lendable_at_once() {
    let server = Dovecot::new();
    let manager = plaintext(server.port());
    let borrowers: [Borrower; 5] = [
        |_| {},
        |conn| drop(conn.status("INBOX", "(MESSAGES)").unwrap()),
        |conn| drop(conn.list(None, Some("*")).unwrap()),
        |conn| drop(conn.append("INBOX", MAIL).finish().unwrap()),
        |conn| {
            conn.select("INBOX").unwrap();
            conn.fetch("1", "BODY[]").unwrap();
            conn.close().unwrap();
        },
    ];
    let releases = borrowers.map(|borrower| after_loan(&manager, borrower).0);
    assert_eq!(releases, [Release::ResetIfIdle; 5]);
}

#[test]
fn a_session_that_may_have_changed_is_reset_or_replaced() {
    use Release::{Broken, Reset, Retire};
    let server = Fake::new(&[
        ("REFUSED", "$ NO\r\n"),
        ("LEAVING", "* BYE Soon\r\n$ OK\r\n"),
        ("LOGOUT", "* BYE As you wish\r\n$ OK\r\n"),
        ("SELECT HIDDEN", ""),
    ]);
    let long = format!("FETCH {}1 (MODSEQ)", "1,".repeat(10_000));
    let manager = plaintext(server.port);
    for (command, expected) in [
        ("EXAMINE INBOX", Reset),
        ("REFUSED", Reset),
        ("SEARCH TEXT {4+}\r\ntide", Reset),
        ("REFUSED {15}\r\nx SELECT HIDDEN", Retire),
        ("SEARCH ALL\r\nx SELECT HIDDEN", Retire),
        ("ENABLE QRESYNC", Retire),
        (&long, Retire),
        ("LOGOUT", Retire),
        ("LEAVING", Broken),
    ] {
        let mut conn = connect(&manager);
        let _refused = conn.run_command_and_check_ok(command);
        assert_eq!(manager.on_release(&mut conn), expected, "{command:.40}");
    }
}

#[test]
fn a_search_with_a_literal_keeps_its_session() {
    let server = Dovecot::new();
    let manager = plaintext(server.port());
    let mut conn = connect(&manager);
    conn.append("INBOX", MAIL).finish().unwrap();
    for query in ["TEXT {4+}\r\nnoon", "TEXT {4}\r\nnoon"] {
        conn.select("INBOX").unwrap();
        conn.run_command_and_check_ok(format!("SEARCH {query}"))
            .unwrap();
        manager.reset(&mut conn, PATIENCE).unwrap();
    }
}

#[test]
fn the_reply_to_a_stray_line_break_does_not_reach_the_next_borrower() {
    let server = Dovecot::new();
    let manager = plaintext(server.port());
    let (release, mut conn) = after_loan(&manager, |conn| {
        conn.list(None, Some("*\n")).unwrap();
    });
    assert_eq!(release, Release::Reset);
    manager.reset(&mut conn, PATIENCE).unwrap();
    conn.select("INBOX").unwrap();
}

#[test]
fn a_session_that_skips_its_ping_passes_on_no_responses_and_no_debugging() {
    let server = Fake::new(&[("NOOP", "* 3 EXISTS\r\n$ OK\r\n")]);
    let (release, mut conn) = after_loan(&plaintext(server.port), |conn| {
        conn.noop().unwrap();
        conn.debug = true;
    });
    assert_eq!((release, conn.debug), (Release::ResetIfIdle, false));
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
        &[("UNSELECT", "$ BAD Request is throttled\r\n")],
        // CHECK works, so the mailbox is still selected.
        &[no_unselect, ("EXAMINE ebbpool", "$ NO Not now\r\n")],
        // A server that throttles may give no code, and still answer a NOOP.
        &[
            no_unselect,
            ("EXAMINE", "$ NO Busy\r\n"),
            ("CHECK", "$ NO Busy\r\n"),
        ],
        &[
            no_unselect,
            ("EXAMINE", "$ NO Busy\r\n"),
            ("CHECK", "$ NO Busy\r\n"),
            ("NOOP", "$ NO Busy\r\n"),
        ],
        &[
            no_unselect,
            ("EXAMINE ebbpool", "$ NO [LIMIT] Slow down\r\n"),
            ("CHECK", "$ NO [LIMIT] Slow down\r\n"),
        ],
        &[no_unselect, ("EXAMINE", "$ OK It exists\r\n")],
        &[no_unselect, ("EXAMINE", "$ BAD Pardon?\r\n")],
    ] {
        let server = Fake::new(rules);
        let manager = plaintext(server.port);
        let mut conn = connect(&manager);
        conn.select("INBOX").unwrap();
        let error = manager.reset(&mut conn, PATIENCE).unwrap_err();
        assert!(manager.is_isolated(&error), "{error:#}");
        manager.close(conn, PATIENCE);
        assert_eq!(server.count("CLOSE") + server.count("EXPUNGE"), 0);
    }
}

#[test]
fn a_server_with_neither_unselect_nor_closed_is_asked_whether_it_deselected() {
    let server = Fake::new(&[
        ("CAPABILITY", "* CAPABILITY IMAP4rev1\r\n$ OK\r\n"),
        ("EXAMINE ebbpool", "$ NO No such mailbox\r\n"),
        ("CHECK", "$ BAD No mailbox selected\r\n"),
    ]);
    let manager = plaintext(server.port);
    let mut conn = connect(&manager);
    conn.select("INBOX").unwrap();
    manager.reset(&mut conn, PATIENCE).unwrap();
    let nothing = "EXAMINE ebbpool-no-such-mailbox";
    let commands = [nothing, "EXAMINE INBOX", nothing, "CHECK"];
    assert_eq!(server.heard()[4..], commands);
    // The session counts as deselected, so its next reset is only a ping.
    manager.reset(&mut conn, PATIENCE).unwrap();
    assert_eq!(server.heard()[8..], ["NOOP"]);
}

#[test]
fn a_throttled_command_leaves_no_mailbox_to_the_next_borrower() {
    let borrowers: [Borrower; 3] = [
        |_| {},
        |conn| drop(conn.close().unwrap_err()),
        |conn| drop(conn.select("other").unwrap_err()),
    ];
    for borrower in borrowers {
        let server = Fake::scripted(GREETING, |command| {
            let throttled = ["UNSELECT", "CLOSE", "SELECT \"other\""].contains(&command);
            throttled.then(|| "$ BAD Request is throttled\r\n".into())
        });
        let pool = pool_of_one(plaintext(server.port));
        let mut conn = pool.get().unwrap();
        conn.select("INBOX").unwrap();
        borrower(&mut conn);
        drop(conn);
        let _next = pool.get().unwrap();
        assert_eq!(server.count("LOGIN"), 2);
    }
}

#[test]
fn a_session_that_refuses_everything_is_replaced_after_one_loan() {
    let borrowers: [Borrower; 3] = [
        |_| {},
        |conn| drop(conn.select("INBOX").unwrap_err()),
        |conn| drop(conn.search("ALL").unwrap_err()),
    ];
    for borrower in borrowers {
        let logged_in = AtomicBool::new(false);
        let server = Fake::scripted(GREETING, move |command| {
            let refuses = logged_in.fetch_or(command.starts_with("LOGIN"), SeqCst);
            (refuses && !command.starts_with("LOGIN"))
                .then(|| "$ BAD User is authenticated but not connected.\r\n".into())
        });
        let pool = pool_of_one(plaintext(server.port));
        borrower(&mut pool.get().unwrap());
        let _next = pool.get().unwrap();
        assert_eq!(server.count("LOGIN"), 2);
    }
}

#[test]
fn a_session_that_cannot_be_reset_casts_no_doubt_on_the_others() {
    for command in ["ENABLE QRESYNC", "SELECT INBOX"] {
        let server = Fake::new(&[("UNSELECT", "$ BAD Request is throttled\r\n")]);
        let builder = Pool::builder(plaintext(server.port))
            .min_size(3)
            .max_size(3);
        let pool = builder.check_after(Duration::MAX).build().unwrap();
        pool.warm_up(PATIENCE).unwrap();
        pool.get()
            .unwrap()
            .run_command_and_check_ok(command)
            .unwrap();
        let _all = [(); 3].map(|()| pool.get().unwrap());
        assert_eq!((server.count("LOGIN"), server.count("NOOP")), (4, 0));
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
