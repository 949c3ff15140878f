//! What the tests share.

use std::time::{Duration, Instant};
use std::{io, iter};

use ebbpool::imap::{Connection, Credentials, Error, ImapManager, Security, imap};
use ebbpool::{Failure, Manager, Pool};
use server_tests::{Dovecot, HOST, Options, PASSWORD, PATIENCE, Server, USER};

pub type Borrower = fn(&mut Connection);

pub const MAIL: &[u8] = b"Subject: high water\r\n\r\nat noon\r\n";

/// A timeout that a test means to run into.
pub const SHORT: Duration = Duration::from_millis(300);

pub fn credentials() -> Credentials {
    Credentials::password(USER, PASSWORD)
}

pub fn plaintext(port: u16) -> ImapManager {
    plaintext_as(port, credentials())
}

pub fn plaintext_as(port: u16, credentials: Credentials) -> ImapManager {
    ImapManager::new(HOST, port, Security::Plaintext, credentials)
}

pub fn dovecot_with_tls() -> Dovecot {
    Dovecot::with(Options::new().tls())
}

/// Where a server with TLS expects this kind of client.
pub fn address_for(server: &Dovecot, security: Security) -> std::net::SocketAddr {
    match security {
        Security::Tls => server.address(),
        Security::StartTls | Security::Plaintext => server.plaintext_address(),
    }
}

/// A manager that trusts `server`, which it reaches at `port`.
pub fn trusting(server: &Dovecot, port: u16, security: Security) -> ImapManager {
    let manager = ImapManager::new(HOST, port, security, credentials());
    manager.ca_pem(server.certificates().ca_pem()).unwrap()
}

/// With one slot, each checkout gets the last borrower's session, or its replacement.
pub fn pool_of_one(manager: ImapManager) -> Pool<ImapManager> {
    let builder = Pool::builder(manager).max_size(1);
    builder.acquire_timeout(PATIENCE).build().unwrap()
}

#[track_caller]
pub fn connect(manager: &ImapManager) -> Connection {
    manager.connect(PATIENCE).unwrap()
}

/// Asserts that a connect fails in this way, and returns all that the error can print.
#[track_caller]
pub fn assert_fails(manager: &ImapManager, expected: Failure, cause: &str) -> String {
    let error = manager.connect(PATIENCE).unwrap_err();
    let text = describe(&error);
    assert!(text.contains(cause), "no {cause:?} in: {text}");
    assert_eq!(manager.classify(&error), expected, "{text}");
    text
}

fn describe(error: &Error) -> String {
    let chain = iter::successors(Some(error as &dyn std::error::Error), |&e| e.source());
    chain.map(|e| format!("{e} ({e:?}): ")).collect()
}

#[track_caller]
pub fn io_kind<T>(result: imap::Result<T>) -> io::ErrorKind {
    match result.map(drop) {
        Err(imap::Error::Io(error)) => error.kind(),
        other => panic!("expected an I/O error, got {other:?}"),
    }
}

/// Runs a call that should end at a short timeout, and fails if it took one of the long ones.
#[track_caller]
pub fn promptly<T>(call: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let outcome = call();
    assert!(start.elapsed() < PATIENCE / 3, "{:?}", start.elapsed());
    outcome
}
