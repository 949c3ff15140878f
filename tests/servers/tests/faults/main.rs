//! Faults on real servers, under load. Each test runs on PostgreSQL, PgBouncer and Dovecot, with
//! and without TLS, side by side.

mod promises;
mod single;
mod soak;

use std::process::Command;
use std::thread;

use server_tests::faults::{Contender, Rig, ServerKind};

/// Runs `test` on each server, in a thread named for it.
fn on_each_server(contender: Contender, tls_choices: &[bool], test: impl Fn(Rig) + Sync) {
    let parent = thread::current();
    thread::scope(|scope| {
        for kind in ServerKind::ALL {
            for &tls in tls_choices {
                let name = format!("{} on {kind:?}, tls {tls}", parent.name().unwrap());
                let client = Command::new(env!("CARGO_BIN_EXE_fault-client"));
                let test = &test;
                let case = move || test(Rig::start(client, contender, kind, tls));
                let thread = thread::Builder::new().name(name);
                thread.spawn_scoped(scope, case).unwrap();
            }
        }
    });
}
