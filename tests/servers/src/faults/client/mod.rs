//! The process that holds the pool.

mod lag;
mod ledger;
mod lender;
mod load;

use std::sync::{Arc, Barrier};
use std::time::Duration;
use std::{io, process, thread};

use ebbpool::imap::{Credentials, ImapManager, Security};
use ebbpool::postgres::PostgresManager;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use r2d2_postgres::PostgresConnectionManager;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::protocol::{Contender, Endpoint, Event, Order, now, receive, send};
use super::{CONNECT_TIMEOUT, MAX_SIZE};
use crate::certificates::trusting;
use crate::{HOST, PASSWORD, USER};
use lender::{Lender, NoopManager, build_ebbpool, build_r2d2};
use load::{Load, Write};

/// The whole of a client's `main`: obeys a [`Rig`](super::Rig) on standard input until it closes.
pub fn run_client() {
    log::set_logger(&StderrLog).unwrap();
    log::set_max_level(log::LevelFilter::Info);
    grow_the_table_of_parked_threads();
    let mut orders = receive(io::stdin().lock());
    report(Event::Done(0));
    while let Some(Order::BuildPool(contender, endpoint)) = orders.next() {
        match endpoint {
            Endpoint::Postgres { url, ca_pem } => {
                let mut config: postgres::Config = url.parse().unwrap();
                let tls = MakeRustlsConnect::new(tls_config(&ca_pem));
                if contender == Contender::R2d2 {
                    config.connect_timeout(CONNECT_TIMEOUT);
                    let pool = build_r2d2(PostgresConnectionManager::new(config, tls));
                    obey(pool, ledger::insert, contender, &mut orders);
                } else {
                    let manager = || PostgresManager::new(config.clone(), tls.clone());
                    let pool = build_ebbpool(manager, contender);
                    obey(pool, |c, e| ledger::insert(c, e), contender, &mut orders);
                }
            }
            Endpoint::Imap { port, ca_pem } => {
                let manager = imap_manager(port, ca_pem);
                if contender == Contender::R2d2 {
                    let pool = build_r2d2(NoopManager(manager));
                    obey(pool, |c, e| ledger::append(c, e), contender, &mut orders);
                } else {
                    let pool = build_ebbpool(|| manager.clone(), contender);
                    obey(pool, |c, e| ledger::append(c, e), contender, &mut orders);
                }
            }
        }
        report(Event::Done(0));
    }
}

/// parking_lot enlarges a table whenever more threads than ever have waited, and never frees it.
/// In a soak that would look like a leak.
fn grow_the_table_of_parked_threads() {
    const MORE_THAN_ANY_RUN: usize = 40;
    let (lock, all_parked) = (parking_lot::Mutex::new(()), Barrier::new(MORE_THAN_ANY_RUN));
    thread::scope(|scope| {
        for _ in 0..MORE_THAN_ANY_RUN {
            scope.spawn(|| {
                parking_lot::Condvar::new().wait_for(&mut lock.lock(), Duration::ZERO);
                all_parked.wait();
            });
        }
    });
}

/// Keeps no session tickets, which would add to the heap for as long as their cache fills.
fn tls_config(ca_pem: &str) -> rustls::ClientConfig {
    let mut config = trusting(ca_pem);
    config.resumption = rustls::client::Resumption::disabled();
    config
}

fn imap_manager(port: u16, ca_pem: Option<String>) -> ImapManager {
    let manager =
        |security| ImapManager::new(HOST, port, security, Credentials::password(USER, PASSWORD));
    match ca_pem {
        Some(ca_pem) => manager(Security::Tls).tls_config(tls_config(&ca_pem)),
        None => manager(Security::Plaintext),
    }
}

/// Returns when told to drop the pool.
fn obey<P: Lender>(
    pool: P,
    write: Write<P>,
    contender: Contender,
    orders: &mut impl Iterator<Item = Order>,
) {
    let pool = Arc::new(pool);
    let mut load = Load::new(pool.clone(), write, contender);
    let (usual, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    let limit_descriptors = |limit| setrlimit(Resource::RLIMIT_NOFILE, limit, most).unwrap();
    report(Event::Done(0));
    for order in orders {
        let mut answer = 0;
        match order {
            Order::StartLoad => load.start(),
            Order::StopLoad => load.stop(),
            Order::Park(borrowers) => load.park(borrowers),
            Order::Unpark => load.unpark(),
            // The standard streams have these three, so closing others frees none.
            Order::DenyDescriptors => limit_descriptors(3),
            Order::AllowDescriptors => limit_descriptors(usual),
            Order::BorrowAll => {
                // Under the congestion guard's ceiling, loans stop counting once they are long.
                let loans = (0..4 * MAX_SIZE)
                    .filter_map(|_| pool.lend(0).ok())
                    .take(MAX_SIZE);
                answer = loans.collect::<Vec<_>>().len();
            }
            Order::CountOpen => answer = pool.open(),
            Order::EmptyPool => pool.empty(),
            Order::WeighHeap => {
                let heap = stats_alloc::INSTRUMENTED_SYSTEM.stats();
                answer = heap.bytes_allocated - heap.bytes_deallocated;
            }
            Order::DropPool => return,
            Order::BuildPool(..) => panic!("there is a pool already"),
        }
        report(Event::Done(answer));
    }
    // The rig is gone, and borrowers may be stuck.
    process::exit(0);
}

fn report(event: Event) {
    if send(io::stdout().lock(), &event).is_err() {
        process::exit(0);
    }
}

/// The rig shows this log when a test fails.
struct StderrLog;

impl log::Log for StderrLog {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("ebbpool")
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            eprintln!("  {:.3?}: {}", now(), record.args());
        }
    }

    fn flush(&self) {}
}
