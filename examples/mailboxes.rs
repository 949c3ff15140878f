//! Reads the mailboxes of many IMAP accounts in parallel, under one limit on sessions, and prints
//! what each holds. It can watch an inbox meanwhile.
//!
//! ```text
//! read -rs IMAP_PASSWORD && read -rs IMAP_PASSWORD_2 && export IMAP_PASSWORD IMAP_PASSWORD_2
//! cargo run --features imap --example mailboxes -- imap.example.org ada,sales --watch 60
//! ```

use std::collections::HashMap;
use std::error::Error;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, fs, iter, thread};

use clap::{Parser, ValueEnum};
use ebbpool::imap::imap::extensions::idle::stop_on_any;
use ebbpool::imap::imap::types::Flag;
use ebbpool::imap::imap_proto::NameAttribute;
use ebbpool::imap::{Credentials, ImapManager, Security, Session};
use ebbpool::{KeyedPool, Limit, Pool};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;
/// A pool for each user name.
type Accounts = KeyedPool<String, ImapManager>;

/// Counts the mail in many mailboxes at once, and changes nothing.
///
/// The passwords come from the environment: IMAP_PASSWORD for the first user, IMAP_PASSWORD_2 for
/// the second, and so on.
#[derive(Parser)]
struct Args {
    /// The server's name or address
    host: String,
    /// Whom to log in as, with commas between several
    users: String,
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
    /// The most sessions to open for one user
    #[arg(long, default_value = "4")]
    sessions: NonZeroUsize,
    /// The most sessions to open in all
    #[arg(long, default_value = "20")]
    limit: NonZeroUsize,
    /// Watch the first user's INBOX for this long, on one of those sessions
    #[arg(long, value_name = "SECONDS")]
    watch: Option<u32>,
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
    let users = Vec::from_iter(args.users.split(',').map(str::trim));
    let accounts = accounts(&args, &users)?;
    let code = thread::scope(|scope| -> Result<_> {
        let mut watcher = None;
        if let Some(seconds) = args.watch {
            // A borrowed session counts against both limits. A detached one would not.
            let (user, mut session) = (users[0], accounts.get(users[0])?);
            let end = Instant::now() + Duration::from_secs(seconds.into());
            let messages = session.examine("INBOX")?.exists;
            watcher = Some(scope.spawn(move || watch(&mut session, user, messages, end)));
        }
        let code = report(&args, &accounts, &users)?;
        watcher.map_or(Ok(()), |watcher| watcher.join().unwrap())?;
        Ok(code)
    });
    accounts.close(Duration::from_secs(5));
    code
}

fn accounts(args: &Args, users: &[&str]) -> Result<Accounts> {
    let mut managers = HashMap::new();
    for (number, &user) in (1..).zip(users) {
        let variable = match number {
            1 => "IMAP_PASSWORD".into(),
            _ => format!("IMAP_PASSWORD_{number}"),
        };
        let password = env::var(&variable)
            .map_err(|_| format!("set {variable} to the password of {user:?}"))?;
        let manager = manager(args, Credentials::password(user, password))?;
        managers.insert(user.to_owned(), manager);
    }
    let sessions = args.sessions.get();
    Ok(KeyedPool::new(
        &Limit::new(args.limit.get()),
        move |user: &String| {
            Pool::builder(managers[user].clone())
                .name(user.as_str())
                .max_size(sessions)
                // If the server allows fewer sessions, a reader waits for however long another takes.
                .acquire_timeout(Duration::from_secs(3600))
                .fail_fast(true)
        },
    ))
}

fn manager(args: &Args, credentials: Credentials) -> Result<ImapManager> {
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

/// Prints a line for each mailbox. A user or a mailbox that fails stops no other.
fn report(args: &Args, accounts: &Accounts, users: &[&str]) -> Result<ExitCode> {
    let threads = args.limit.get();
    let mut code = ExitCode::SUCCESS;
    let mut mailboxes = Vec::new();
    for (&user, names) in in_parallel(users, threads, |user| list(args, accounts, user)) {
        match names {
            Ok(names) => mailboxes.extend(names.into_iter().map(|name| (user, name))),
            Err(error) => code = complain(user, &*error),
        }
    }
    // Mixes the users, so that the threads do not all wait for the sessions of one.
    mailboxes.sort_by(|(_, a), (_, b)| a.cmp(b));
    let summaries = in_parallel(&mailboxes, threads, |(user, name)| {
        read(&mut *accounts.get(*user)?, name)
    });

    let mut out = io::stdout().lock();
    writeln!(out, " messages    unseen         bytes  mailbox")?;
    for ((user, name), summary) in summaries {
        let name = printable(&format!("{user}/{name}"));
        match summary {
            Ok(Summary {
                messages,
                unseen,
                bytes,
            }) => writeln!(out, "{messages:>9} {unseen:>9} {bytes:>13}  {name}")?,
            Err(error) => code = complain(&name, &*error),
        }
    }
    Ok(code)
}

fn list(args: &Args, accounts: &Accounts, user: &str) -> Result<Vec<String>> {
    // A wrong password then fails once, and not for each mailbox.
    let mut session = accounts.get(user)?;
    if !args.mailboxes.is_empty() {
        return Ok(args.mailboxes.clone());
    }
    let listed = session.list(None, Some("*"))?;
    let selectable =
        (listed.iter()).filter(|mailbox| !mailbox.attributes().contains(&NameAttribute::NoSelect));
    Ok(selectable.map(|mailbox| mailbox.name().into()).collect())
}

/// Shares the items among threads, and returns them in order, each with its result.
fn in_parallel<T: Ord + Sync, R: Send>(
    items: &[T],
    threads: usize,
    task: impl Fn(&T) -> R + Sync,
) -> Vec<(&T, R)> {
    let queue = std::sync::Mutex::new(items.iter());
    let next = || queue.lock().unwrap().next();
    let work = || Vec::from_iter(iter::from_fn(next).map(|item| (item, task(item))));
    let mut results: Vec<_> = thread::scope(|scope| {
        let workers = Vec::from_iter((0..threads.min(items.len())).map(|_| scope.spawn(work)));
        let results = workers.into_iter().map(|worker| worker.join().unwrap());
        results.flatten().collect()
    });
    results.sort_by_key(|&(item, _)| item);
    results
}

/// Prints the number of messages in the INBOX whenever it changes.
fn watch(session: &mut Session, user: &str, mut messages: u32, end: Instant) -> Result<()> {
    // Each line from the server starts an IDLE's timeout again, so a long one might never end.
    const LONGEST_IDLE: Duration = Duration::from_secs(60);
    loop {
        let wait = (end - Instant::now()).min(LONGEST_IDLE);
        if wait.is_zero() {
            return Ok(());
        }
        (session.idle().timeout(wait).keepalive(false)).wait_while(stop_on_any)?;
        // The crate drops whatever news comes as an IDLE ends.
        let now = session.examine("INBOX")?.exists;
        if now != messages {
            writeln!(io::stdout(), "{user}/INBOX now has {now}")?;
            messages = now;
        }
    }
}

fn read(session: &mut Session, name: &str) -> Result<Summary> {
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

fn complain(subject: &str, error: &dyn Error) -> ExitCode {
    // With `#`, the pool's errors print their causes too.
    eprintln!("{}", printable(&format!("{subject}: {error:#}")));
    ExitCode::FAILURE
}

/// Keeps a server's text from steering the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
