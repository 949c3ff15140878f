//! Servers that go silent or crawl, and IDLE, where silence is no fault.

use std::io::{BufRead, BufReader, ErrorKind::TimedOut, Write};
use std::thread;
use std::time::{Duration, Instant};

use ebbpool::imap::Security::{Plaintext, StartTls, Tls};
use ebbpool::imap::imap::extensions::idle::{WaitOutcome, stop_on_any};
use ebbpool::imap::{Connection, Error, ImapManager, Phase};
use ebbpool::{Manager, Release};
use server_tests::{Certificates, Dovecot, HOST, PATIENCE, Proxy, Server, eventually};

use crate::fake::{Fake, GREETING, listen};
use crate::support::{
    MAIL, SHORT, address_for, connect, credentials, dovecot_with_tls, io_kind, plaintext,
    pool_of_one, promptly, trusting,
};

/// An `io_timeout` that a healthy server on a busy machine still meets.
const IO_TIMEOUT: Duration = Duration::from_secs(1);

#[track_caller]
fn phase_of_timeout(manager: &ImapManager, timeout: Duration) -> Phase {
    match promptly(|| manager.connect(timeout)) {
        Err(Error::Io { phase, source }) if source.kind() == TimedOut => phase,
        other => panic!("{other:?}"),
    }
}

fn idle_once(conn: &mut Connection, timeout: Duration) -> WaitOutcome {
    let mut idle = conn.idle();
    idle.timeout(timeout).keepalive(false);
    idle.wait_while(stop_on_any).unwrap()
}

#[test]
fn a_stall_in_any_phase_ends_at_the_connect_timeout() {
    let server = dovecot_with_tls();
    let stalls = [
        (Tls, 0, Phase::Handshake),
        (StartTls, 1, Phase::StartTls),
        (StartTls, 2, Phase::Handshake),
        (Plaintext, 0, Phase::Greeting),
        (Plaintext, 2, Phase::Login),
        (Plaintext, 3, Phase::Setup),
    ];
    thread::scope(|scope| {
        for (security, round_trips, expected) in stalls {
            let proxy = Proxy::new(address_for(&server, security));
            proxy.stall_handshakes(round_trips);
            let manager = trusting(&server, proxy.port(), security);
            scope.spawn(move || {
                assert_eq!(phase_of_timeout(&manager, 3 * IO_TIMEOUT), expected);
                drop(proxy);
            });
        }
    });
}

/// Sends `start`, and then a byte at a time for longer than any test waits.
fn dripping(start: &'static [u8]) -> u16 {
    listen(move |mut client| {
        client.write_all(start)?;
        loop {
            client.write_all(b"x")?;
            thread::sleep(Duration::from_millis(20));
        }
    })
}

#[test]
fn dripping_bytes_does_not_stretch_the_connect_timeout() {
    let greeting = plaintext(dripping(b"* OK "));
    assert_eq!(phase_of_timeout(&greeting, SHORT), Phase::Greeting);

    let login = plaintext(dripping(b"* OK\r\n* OK "));
    assert_eq!(phase_of_timeout(&login, IO_TIMEOUT), Phase::Login);

    let start_of_16_kb_record = &[22, 3, 3, 64, 0];
    let tls = ImapManager::new(HOST, dripping(start_of_16_kb_record), Tls, credentials());
    let tls = tls.ca_pem(Certificates::new().ca_pem()).unwrap();
    assert_eq!(phase_of_timeout(&tls, SHORT), Phase::Handshake);
}

#[test]
fn a_ping_and_a_logout_end_at_their_own_timeout() {
    let server = Fake::new(&[("NOOP", ""), ("LOGOUT", "")]);
    let manager = plaintext(server.port);
    promptly(|| manager.check(&mut connect(&manager), SHORT)).unwrap_err();
    promptly(|| manager.close(connect(&manager), SHORT));
    eventually("the server hears it", || server.count("LOGOUT") == 1);
}

#[test]
fn silence_in_mid_reply_ends_the_call_and_the_session_even_after_an_idle() {
    let server = dovecot_with_tls();
    for (security, after_idle) in [(Plaintext, false), (Plaintext, true), (Tls, true)] {
        let proxy = Proxy::new(address_for(&server, security));
        let pool = pool_of_one(trusting(&server, proxy.port(), security).io_timeout(IO_TIMEOUT));
        let mut conn = pool.get().unwrap();
        conn.select("INBOX").unwrap();
        if after_idle {
            assert_eq!(idle_once(&mut conn, SHORT), WaitOutcome::TimedOut);
        }
        proxy.silence_mid_reply(10);
        assert_eq!(io_kind(promptly(|| conn.select("INBOX"))), TimedOut);

        // The rest of the reply arrives late, and must not be taken for the next one.
        proxy.resume();
        assert_eq!(io_kind(conn.noop()), TimedOut);
        drop(conn);
        pool.get().unwrap().noop().unwrap();
        assert_eq!(proxy.accepted(), 2);
    }
}

#[test]
fn a_write_that_the_server_never_takes_ends_at_the_io_timeout() {
    let server = dovecot_with_tls();
    let manager = trusting(&server, server.port(), Tls).io_timeout(IO_TIMEOUT);
    let mut conn = connect(&manager);
    let _frozen = server.backends()[0].freeze();
    let more_than_buffers_hold = "x".repeat(40 << 20);
    assert_eq!(
        io_kind(promptly(|| conn.run_command(more_than_buffers_hold))),
        TimedOut
    );
    assert_eq!(manager.on_release(&mut conn), Release::Broken);
}

#[test]
fn an_idle_outlasts_the_io_timeout_and_keeps_its_session() {
    let server = dovecot_with_tls();
    let manager = trusting(&server, server.port(), Tls).io_timeout(IO_TIMEOUT);
    let mut conn = connect(&manager);
    conn.select("INBOX").unwrap();
    let start = Instant::now();
    assert_eq!(idle_once(&mut conn, 2 * IO_TIMEOUT), WaitOutcome::TimedOut);
    assert!(start.elapsed() > IO_TIMEOUT * 3 / 2);
    assert_eq!(manager.on_release(&mut conn), Release::Reset);
    manager.reset(&mut conn, PATIENCE).unwrap();
}

#[test]
fn an_idle_that_renews_itself_hears_of_new_mail() {
    let server = Dovecot::new();
    let proxy = Proxy::new(server.address());
    let mut conn = connect(&plaintext(proxy.port()));
    conn.select("INBOX").unwrap();
    let before = proxy.round_trips();
    let idler = thread::spawn(move || {
        let outcome = conn.idle().timeout(IO_TIMEOUT).wait_while(stop_on_any);
        conn.noop().and(outcome).unwrap()
    });
    eventually("the IDLE is renewed", || proxy.round_trips() >= before + 3);
    // The crate drops what is announced during a renewal, so one message may not be enough.
    let mut sender = connect(&plaintext(server.port()));
    eventually("the IDLE ends", || {
        sender.append("INBOX", MAIL).finish().unwrap();
        idler.is_finished()
    });
    assert_eq!(idler.join().unwrap(), WaitOutcome::MailboxChanged);
}

#[test]
fn a_reply_that_is_owed_around_an_idle_ends_at_the_io_timeout() {
    for rules in [
        [("IDLE", ""), ("DONE", "")],
        [("IDLE", "+ idling\r\n* 1 EXI"), ("DONE", "")],
        [("IDLE", "+ idling\r\n* 1 EXISTS\r\n"), ("DONE", "")],
    ] {
        let server = Fake::new(&rules);
        let manager = plaintext(server.port).io_timeout(SHORT);
        let mut conn = connect(&manager);
        promptly(|| drop(conn.idle().wait_while(stop_on_any)));
        assert_eq!(manager.on_release(&mut conn), Release::Broken);
    }
}

#[test]
fn a_slow_reply_that_keeps_moving_outlasts_the_io_timeout() {
    let port = listen(|mut client| {
        client.write_all(GREETING.as_bytes())?;
        for line in BufReader::new(client.try_clone()?).lines() {
            let line = line?;
            let (tag, command) = line.split_once(' ').unwrap();
            for _ in (0..30).filter(|_| command == "NOOP") {
                thread::sleep(IO_TIMEOUT / 20);
                client.write_all(b"* OK working\r\n")?;
            }
            write!(client, "* CAPABILITY IMAP4rev1\r\n{tag} OK\r\n")?;
        }
        Ok(())
    });
    let mut conn = connect(&plaintext(port).io_timeout(IO_TIMEOUT));
    conn.run_command_and_check_ok("NOOP").unwrap();
}
