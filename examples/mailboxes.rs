//! Reads the mailboxes of an IMAP account in parallel, and prints what each holds.
//!
//! ```text
//! read -rs IMAP_PASSWORD && export IMAP_PASSWORD
//! cargo run --features imap --example mailboxes -- imap.example.org ada
//! ```

use std::error::Error;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs, iter, thread};

use clap::{Parser, ValueEnum};
use ebbpool::Pool;
use ebbpool::imap::imap::types::Flag;
use ebbpool::imap::imap_proto::NameAttribute;
use ebbpool::imap::{Credentials, ImapManager, Security};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// Counts the mail in many mailboxes at once, and changes nothing.
///
/// The password comes from the environment variable IMAP_PASSWORD.
#[derive(Parser)]
struct Args {
    /// The server's name or address
    host: String,
    /// Whom to log in as
    user: String,
    /// The mailboxes to read, as the server spells them [default: all]
    mailboxes: Vec<String>,
    /// How the connection is protected
    #[arg(long, default_value = "tls", ignore_case = true)]
    security: Protection,
    /// The server's port [default: 993 with tls, else 143]
    #[arg(long)]
    port: Option<u16>,
    /// A PEM file of authorities to trust in place of the system's
    #[arg(long)]
    ca: Option<PathBuf>,
    /// The most sessions to open
    #[arg(long, default_value = "4")]
    sessions: NonZeroUsize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Protection {
    Tls,
    Starttls,
    Plaintext,
}

#[derive(Default)]
struct Summary {
    messages: u64,
    unseen: u64,
    bytes: u64,
}

fn main() -> ExitCode {
    run(Args::parse()).unwrap_or_else(|error| complain("error", &*error))
}

fn run(args: Args) -> Result<ExitCode> {
    let pool = Pool::builder(manager(&args)?)
        .max_size(args.sessions.get())
        // If the server allows fewer sessions, a reader waits for however long another takes.
        .acquire_timeout(Duration::from_secs(3600))
        .fail_fast(true)
        .build()?;
    let names = match args.mailboxes {
        none if none.is_empty() => list(&pool)?,
        names => names,
    };

    let mut out = io::stdout().lock();
    let mut code = ExitCode::SUCCESS;
    writeln!(
        out,
        "{:>9} {:>9} {:>13}  mailbox",
        "messages", "unseen", "bytes"
    )?;
    for (name, summary) in read_all(&pool, &names, args.sessions.get()) {
        match summary {
            Ok(Summary {
                messages,
                unseen,
                bytes,
            }) => {
                writeln!(
                    out,
                    "{messages:>9} {unseen:>9} {bytes:>13}  {}",
                    printable(name)
                )?;
            }
            Err(error) => code = complain(name, &*error),
        }
    }
    pool.close(Duration::from_secs(5));
    Ok(code)
}

fn manager(args: &Args) -> Result<ImapManager> {
    let password = env::var("IMAP_PASSWORD").map_err(|_| "set IMAP_PASSWORD to the password")?;
    let credentials = Credentials::password(&args.user, password);
    let (security, usual_port) = match args.security {
        Protection::Tls => (Security::Tls, 993),
        Protection::Starttls => (Security::StartTls, 143),
        Protection::Plaintext => (Security::Plaintext, 143),
    };
    let port = args.port.unwrap_or(usual_port);
    let manager = ImapManager::new(&args.host, port, security, credentials);
    let Some(path) = &args.ca else {
        return Ok(manager);
    };
    let pem = fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?;
    Ok(manager.ca_pem(pem)?)
}

fn list(pool: &Pool<ImapManager>) -> Result<Vec<String>> {
    let listed = pool.get()?.list(None, Some("*"))?;
    let selectable =
        (listed.iter()).filter(|mailbox| !mailbox.attributes().contains(&NameAttribute::NoSelect));
    Ok(selectable.map(|mailbox| mailbox.name().into()).collect())
}

/// Shares the mailboxes among threads, and returns the results in order of name.
fn read_all<'a>(
    pool: &Pool<ImapManager>,
    names: &'a [String],
    threads: usize,
) -> Vec<(&'a String, Result<Summary>)> {
    let queue = std::sync::Mutex::new(names.iter());
    let next = || queue.lock().unwrap().next();
    let work = || Vec::from_iter(iter::from_fn(next).map(|name| (name, read(pool, name))));
    let mut results: Vec<_> = thread::scope(|scope| {
        let readers = Vec::from_iter((0..threads.min(names.len())).map(|_| scope.spawn(work)));
        (readers
            .into_iter()
            .flat_map(|reader| reader.join().unwrap()))
        .collect()
    });
    results.sort_by_key(|&(name, _)| name);
    results
}

fn read(pool: &Pool<ImapManager>, name: &str) -> Result<Summary> {
    let mut session = pool.get()?;
    let mut summary = Summary::default();
    if session.examine(name)?.exists == 0 {
        return Ok(summary);
    }
    for message in session.fetch("1:*", "(FLAGS RFC822.SIZE)")?.iter() {
        // A response without a size reports another client's change of flags.
        let Some(size) = message.size else { continue };
        summary.messages += 1;
        summary.unseen += u64::from(!message.flags().contains(&Flag::Seen));
        summary.bytes += u64::from(size);
    }
    Ok(summary)
}

fn complain(subject: &str, error: &(dyn Error + 'static)) -> ExitCode {
    let causes = iter::successors(Some(error), |&error| error.source());
    let causes: String = causes.map(|cause| format!(": {cause}")).collect();
    eprintln!("{}", printable(&format!("{subject}{causes}")));
    ExitCode::FAILURE
}

/// Keeps a server's text from steering the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
