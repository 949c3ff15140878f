//! Watch a pool grow under a burst of load and shrink after it.
//!
//! `cargo run --example burst [-- --plot FILE.svg]`

mod plot;
mod server;

use std::error::Error;
use std::io::{self, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use ebbpool::{FnManager, Pool, Stats};

type TcpPool = Pool<FnManager<TcpStream, io::Error>>;

/// Requests a second, for each step of the run.
const LOAD: [u32; 20] = [
    40, 40, 40, 400, 1000, 1000, 1000, 1000, 400, 40, 40, 40, 40, 40, 40, 40, 40, 40, 40, 40,
];
const STEP: Duration = Duration::from_millis(450);

/// Pools TCP connections to a small server on loopback, under a burst of load.
#[derive(Parser)]
struct Options {
    /// Also draw the run into this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::parse();
    let address = server::start()?;
    let manager = FnManager::new(
        move |timeout| {
            let mut stream = TcpStream::connect_timeout(&address, timeout)?;
            server::ask(&mut stream, server::LOGIN, timeout).map(|()| stream)
        },
        |stream, timeout| server::ask(stream, server::PING, timeout),
    );
    let pool = Pool::builder(manager)
        .max_size(40)
        // The default is 30 s. This is short so that you need not wait.
        .shrink_after(Duration::from_millis(1500))
        .build()?;
    pool.warm_up(Duration::from_secs(5))?;

    let steps = match run(&pool) {
        // The reader has seen enough, as `head` does.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
        steps => steps?,
    };
    options
        .plot
        .map_or(Ok(()), |path| plot::draw(&path, &steps))
}

/// Prints a line for each step, and returns each step's figures.
fn run(pool: &TcpPool) -> io::Result<Vec<Stats>> {
    let mut out = io::stdout();
    writeln!(out, " time  requests/s  p99 wait  open  # lent  . idle")?;
    let (mut steps, mut before) = (Vec::new(), pool.stats());
    for rate in LOAD {
        send_requests(pool, rate);
        let after = pool.stats();
        let step = &after - &before;
        let (open, lent) = (step.status.open, step.status.in_use);
        writeln!(
            out,
            "{:4.1}s  {:10.0}  {:5.1} ms  {open:4}  {}{}",
            after.elapsed.as_secs_f64(),
            throughput(&step),
            step.wait.p99().as_secs_f64() * 1e3,
            "#".repeat(lent),
            ".".repeat(open - lent),
        )?;
        steps.push(step);
        before = after;
    }
    writeln!(out, "\n{}", pool.diagnose())?;
    Ok(steps)
}

/// Sends requests for one step, each on a thread of its own so that none waits for another.
fn send_requests(pool: &TcpPool, rate: u32) {
    let (start, gap) = (Instant::now(), Duration::from_secs(1) / rate);
    for due in (1..).map(|n| gap * n).take_while(|&due| due <= STEP) {
        thread::sleep(due.saturating_sub(start.elapsed()));
        let pool = pool.clone();
        thread::spawn(move || {
            if let Err(error) = query(&pool) {
                eprintln!("{error:#}");
            }
        });
    }
}

fn query(pool: &TcpPool) -> Result<(), Box<dyn Error>> {
    let mut conn = pool.get()?;
    Ok(server::ask(
        &mut conn,
        server::QUERY,
        Duration::from_secs(5),
    )?)
}

fn throughput(step: &Stats) -> f64 {
    step.counts.checkouts as f64 / step.elapsed.as_secs_f64()
}
