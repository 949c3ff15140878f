//! One IMAP command a checkout, on Dovecot over a 1 ms link.
//!
//! r2d2 gets a manager that pings with NOOP. Both pools have their defaults, but for their size.
//! A third contender never pings, which shows what the link and the server allow.

use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use ebbpool::Pool;
use ebbpool::imap::{Credentials, ImapManager, Security, Session, imap};
use server_benches::{Table, compare, time_per_op};
use server_tests::{Dovecot, HOST, PASSWORD, Proxy, Server, USER};

const MAX_SIZE: u16 = 16;
const ROUND: Duration = Duration::from_millis(250);

struct NoopManager(SocketAddr);

impl r2d2::ManageConnection for NoopManager {
    type Connection = Session;
    type Error = imap::Error;

    fn connect(&self) -> imap::Result<Session> {
        let stream = TcpStream::connect(self.0)?;
        stream.set_nodelay(true)?;
        let mut client = imap::Client::new(Box::new(stream) as imap::Connection);
        client.read_greeting()?;
        client.login(USER, PASSWORD).map_err(|(error, _)| error)
    }

    fn is_valid(&self, session: &mut Session) -> imap::Result<()> {
        session.noop()
    }

    fn has_broken(&self, _: &mut Session) -> bool {
        false
    }
}

fn status(session: &mut Session) {
    session.status("INBOX", "(MESSAGES)").unwrap();
}

/// Leaves a mailbox selected, so the reset has one to close.
fn examine(session: &mut Session) {
    session.examine("INBOX").unwrap();
}

fn one_command(criterion: &mut Criterion) {
    let server = Dovecot::new();
    let link = Proxy::with_delay(server.address(), Duration::from_millis(1));
    let mut table = Table::new("Command | Threads | ebbpool | × r2d2 | × r2d2 that never pings");
    for (name, command, threads) in [
        ("STATUS", status as fn(&mut Session), 1),
        ("STATUS", status, 4),
        ("STATUS", status, 8),
        ("STATUS", status, 32),
        ("EXAMINE", examine, 4),
    ] {
        let credentials = Credentials::password(USER, PASSWORD);
        let manager = ImapManager::new(HOST, link.port(), Security::Plaintext, credentials);
        let ours = Pool::builder(manager).max_size(MAX_SIZE.into());
        let ours = ours.build().unwrap();
        let theirs = r2d2::Pool::builder().max_size(MAX_SIZE.into());
        let theirs = theirs.build(NoopManager(link.address())).unwrap();
        let unchecked = r2d2::Pool::builder()
            .max_size(MAX_SIZE.into())
            .test_on_check_out(false);
        let unchecked = unchecked.build(NoopManager(link.address())).unwrap();
        let rounds = compare(
            criterion,
            &format!("imap, {name}, {threads} threads"),
            &mut [
                ("ebbpool", &mut || {
                    time_per_op(threads, ROUND, || command(&mut ours.get().unwrap()))
                }),
                ("r2d2", &mut || {
                    time_per_op(threads, ROUND, || command(&mut theirs.get().unwrap()))
                }),
                ("r2d2 without pings", &mut || {
                    time_per_op(threads, ROUND, || command(&mut unchecked.get().unwrap()))
                }),
            ],
        );
        if let Some(rounds) = rounds {
            table.push_result(&format!("`{name}` | {threads}"), &rounds, 0, &[1, 2]);
        }
    }
    print!("{table}");
}

criterion_group!(benches, one_command);
criterion_main!(benches);
