//! Puts each fault of the fault tests to ebbpool and to r2d2, and prints what they made of it.
//!
//! Arguments choose faults by part of their name: `cargo bench --bench faults -- frozen`.

use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use server_tests::faults::{Audit, Contender, Fault, Outcome, Rig, ServerKind, run_client};

/// This program is also its own client.
const AS_CLIENT: &str = "--client";

/// What one pool made of one fault on one server.
struct Trial {
    outcome: Outcome,
    audit: Audit,
}

impl Trial {
    fn run(contender: Contender, kind: ServerKind, fault: Fault) -> Self {
        let mut client = Command::new(env::current_exe().unwrap());
        client.arg(AS_CLIENT);
        let rig = Rig::start(client, contender, kind, false);
        Self {
            outcome: rig.suffer(fault),
            audit: rig.audit(),
        }
    }
}

type Column = (&'static str, fn(&Trial) -> String);

const COLUMNS: [Column; 9] = [
    ("Longest gap", |t| seconds(t.outcome.longest_gap())),
    ("Recovery", |t| seconds(t.outcome.recovery())),
    ("Slowest get", |t| seconds(Some(t.outcome.slowest_get()))),
    ("Slowest release", |t| {
        seconds(Some(t.outcome.slowest_release()))
    }),
    ("Failed jobs", |t| t.outcome.failed().to_string()),
    ("Connects", |t| t.outcome.connects.to_string()),
    ("Sessions", |t| t.outcome.most_sessions().to_string()),
    ("Lost writes", |t| t.audit.lost.to_string()),
    ("Committed by another", |t| {
        t.audit.committed_by_another.to_string()
    }),
];

fn seconds(time: Option<Duration>) -> String {
    time.map_or("never".into(), |time| format!("{:.2}", time.as_secs_f64()))
}

/// A row of the table, with both pools run at the same time.
fn row(kind: ServerKind, fault: Fault) -> String {
    let [ours, theirs] = [Contender::Ebbpool, Contender::R2d2]
        .map(|contender| thread::spawn(move || Trial::run(contender, kind, fault)))
        .map(|trial| trial.join().unwrap());
    let cells = COLUMNS.map(|(_, cell)| format!("{} / {}", cell(&ours), cell(&theirs)));
    format!("| {fault:?} | {} |", cells.join(" | "))
}

fn table(kind: ServerKind, faults: &[Fault]) -> String {
    let titles = COLUMNS.map(|(title, _)| title).join(" | ");
    let rule = "|---".repeat(COLUMNS.len() + 1);
    let mut table = format!("\n| {kind:?} | {titles} |\n{rule}|");
    for &fault in faults {
        eprintln!("{fault:?} on {kind:?}");
        table = table + "\n" + &row(kind, fault);
    }
    table
}

fn main() {
    let mut filters: Vec<_> = env::args().skip(1).map(|a| a.to_lowercase()).collect();
    if filters == [AS_CLIENT] {
        return run_client();
    }
    filters.retain(|argument| !argument.starts_with('-'));
    let mut faults = Fault::ALL.to_vec();
    faults.retain(|fault| {
        let name = format!("{fault:?}").to_lowercase();
        filters.is_empty() || filters.iter().any(|part| name.contains(part))
    });

    // The servers run side by side, since a trial mostly sleeps.
    let tables = ServerKind::ALL.map(|kind| {
        let faults = faults.clone();
        thread::spawn(move || table(kind, &faults))
    });
    println!("Each cell is ebbpool / r2d2. Times are in seconds.");
    for table in tables {
        println!("{}", table.join().unwrap());
    }
}
